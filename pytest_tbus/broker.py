"""The broker of the `tbus_broker` fixture."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pytest

from tbus.conformance.transport.spawn import LOOPBACK, free_port

_PROGRAM = (sys.executable, "-P", "-c", "from tbus.reference_broker.cli import main; main()")
_START_SECONDS = 60
_STOP_SECONDS = 10


class Broker:
    """A reference broker in a process of its own.

    Attributes:
        address: `host:port`, as the commands take it.
        host: The loopback address.
        port: A port that was free.
    """

    def __init__(self, flags: Iterable[object], folder: Path) -> None:
        self.host: str = LOOPBACK
        self.port: int = free_port()
        self.address: str = f"{self.host}:{self.port}"
        self._command = [*_PROGRAM, *map(str, flags), "--ip", self.host, "--port", str(self.port)]
        self._folder = folder
        self._log = folder / "broker.log"
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def log(self) -> str:
        """All that it has written so far."""
        return self._log.read_text("utf-8", "replace")

    def start(self) -> None:
        """After `stop`, start it again on the same port. Returns once it listens."""
        if self._process:
            return
        # What it stores by default belongs to this test, and not to the user.
        environment = os.environ | {"XDG_STATE_HOME": str(self._folder)}
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection((self.host, self.port), timeout=1):
                return
            time.sleep(0.01)
        self.stop()
        why = self.log.strip().rpartition("\n")[2]
        raise pytest.fail.Exception(f"the broker did not start: {why}", pytrace=False)

    def stop(self) -> None:
        """Shut it down, as SIGTERM does, and wait for that."""
        if self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS)
            self.kill()

    def kill(self) -> None:
        """End it at once, as a crash would."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None
