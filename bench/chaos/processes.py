"""The processes of one run, in one folder, and the record that its subscriber keeps."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from bench.broker.run import BenchError
from bench.broker.servers import BROKER, HOST

_PEERS = Path(__file__).with_name("peers.py")
_STALL_SECONDS = 60


class Processes:
    """`client` is the folder of a generated Python client."""

    def __init__(self, folder: Path, client: Path, **environment: str) -> None:
        self.folder = folder
        self._environment = os.environ | environment | {"PYTHONPATH": str(client)}
        self._commands: dict[str, list[str]] = {}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._journal = folder / "handled"
        self._journal.touch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in self._processes:
            self.kill(name)

    def start(self, name: str, command: list[str] | None = None) -> None:
        self._commands[name] = command or self._commands[name]
        with open(self.folder / f"{name}.log", "ab") as log:
            self._processes[name] = subprocess.Popen(
                self._commands[name], stdout=log, stderr=log, env=self._environment
            )

    def start_broker(self, port: int) -> None:
        store = str(self.folder / "broker.db")
        flags = ["--extension", "resilient", "--retcp-port", str(port), "--retcp-store", store]
        self.start("broker", [*BROKER, "--port", "0", *flags])

    def start_peer(self, role: str, port: int, count: int) -> None:
        self.start(
            role, [sys.executable, str(_PEERS), role, str(port), str(self.folder), str(count)]
        )

    def kill(self, name: str) -> None:
        self._processes[name].kill()
        self._processes[name].wait()

    def lines(self) -> list[str]:
        return self._journal.read_text().split()

    def progress(self) -> int:
        """One more than the number that was handled last."""
        with open(self._journal, "rb") as journal:
            journal.seek(max(0, self._journal.stat().st_size - 4096))
            whole_lines = journal.read().split(b"\n")[1:-1]
        return next((int(line) + 1 for line in reversed(whole_lines) if line.isdigit()), 0)

    def await_listener(self, port: int) -> None:
        def is_listening() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex((HOST, port)) == 0

        self.wait(is_listening, "the broker to listen")

    def await_subscriber(self) -> None:
        self.wait((self.folder / "subscribed").exists, "the subscriber")

    def await_progress(self, count: int) -> None:
        self.wait(lambda: self.progress() >= count, f"message {count - 1}")

    def wait(self, is_true: Callable[[], bool], what: str) -> None:
        seen, deadline = -1, 0.0
        while not is_true():
            if seen != (seen := self._journal.stat().st_size):
                deadline = time.monotonic() + _STALL_SECONDS
            for name, process in self._processes.items():
                if process.poll() is not None:
                    said = (self.folder / f"{name}.log").read_text()[-2000:]
                    raise BenchError(f"the {name} ended by itself:\n{said}")
            if time.monotonic() > deadline:
                raise BenchError(f"waited {_STALL_SECONDS} s for {what}")
            time.sleep(0.005)
