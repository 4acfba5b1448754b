"""Starting and stopping a program under test."""

import asyncio
import atexit
import contextlib
import os
import random
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Sequence

from tbus.common.address import Address

from .credentials import conceal_text

LOOPBACK = "127.0.0.1"
_KEPT_STDERR = 64 << 10
_STOP_SECONDS = 2
_SPAWN_PORTS = range(10_000, 20_000)
_KEPT_CLAIMS = 32
_CRASHES = {signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL}
_SHELL_SIGNAL_BASE = 128
_claims: deque[int] = deque()


class DidNotStart(Exception):
    """The message says what the program did instead of listening."""


def free_port() -> int:
    """A port that stays free while a program starts.

    It lies below the ports that systems hand out. The UDP port of the same number is held for a
    while, which keeps other callers of this function away from it, in any process.
    """
    for port in random.SystemRandom().sample(_SPAWN_PORTS, 200):
        claim, probe = socket.socket(type=socket.SOCK_DGRAM), socket.socket()
        with claim, probe, contextlib.suppress(OSError):
            claim.bind((LOOPBACK, port))
            probe.bind((LOOPBACK, port))
            _claims.append(claim.detach())
            if len(_claims) > _KEPT_CLAIMS:
                os.close(_claims.popleft())
            return port
    raise DidNotStart("found no free port")


class Program:
    """A shell command in a process group of its own, with the end of its stderr kept."""

    def __init__(self, command: str, *, piped: bool = False) -> None:
        pipe = subprocess.PIPE if piped else subprocess.DEVNULL
        # What it keeps by default is neither left to the user, nor found by the next program.
        self._state = tempfile.TemporaryDirectory(prefix="tbus-state-", ignore_cleanup_errors=True)
        self.process = subprocess.Popen(
            command,
            env=os.environ | {"XDG_STATE_HOME": self._state.name},
            shell=True,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        # A task that is cancelled as it cleans up may never get to `stop`.
        atexit.register(self._kill)
        assert self.process.stderr
        self._pipe = self.process.stderr
        self._stderr = bytearray()
        os.set_blocking(self._pipe.fileno(), False)
        asyncio.get_running_loop().add_reader(self._pipe, self._read_stderr)

    @property
    def stderr(self) -> str:
        self._read_stderr()
        return conceal_text(self._stderr.decode(errors="replace"))

    @property
    def ending(self) -> str | None:
        """How it ended, or None while it runs."""
        code = self.process.poll()
        if code is None:
            return None
        return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"

    @property
    def has_crashed(self) -> bool:
        """Whether a signal ended it that nobody sends from outside."""
        code = self.process.poll() or 0
        return -code in _CRASHES or code - _SHELL_SIGNAL_BASE in _CRASHES

    async def ended(self, within: float) -> None:
        deadline = time.monotonic() + within
        # The pipe closes when the last process of the group has gone.
        while not (self.ending and self._pipe.closed) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    def _read_stderr(self) -> None:
        if self._pipe.closed:
            return
        with contextlib.suppress(BlockingIOError):
            chunk = os.read(self._pipe.fileno(), _KEPT_STDERR)
            self._stderr += chunk
            del self._stderr[:-_KEPT_STDERR]
            if not chunk:
                self._close_pipe()

    def _close_pipe(self) -> None:
        if not self._pipe.closed:
            asyncio.get_running_loop().remove_reader(self._pipe)
            self._pipe.close()

    async def stop(self) -> None:
        """End the whole group: politely, then by force."""
        if self.process.returncode is not None and self._pipe.closed:
            atexit.unregister(self._kill)
            return self._state.cleanup()
        try:
            self._signal(signal.SIGTERM)
            await self.ended(within=_STOP_SECONDS)
        finally:
            self._kill()
            atexit.unregister(self._kill)
            self.process.wait()
            self._read_stderr()
            self._close_pipe()
            self._state.cleanup()

    def _kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)


class SpawnedServer(Program):
    def __init__(self, template: str, flags: Sequence[str]) -> None:
        self.address = Address(LOOPBACK, free_port())
        self.flags = tuple(flags)
        command = template.replace("{port}", str(self.address.port)).replace("{host}", LOOPBACK)
        super().__init__(" ".join([command.rstrip(), *map(shlex.quote, flags)]))

    def check_running(self) -> None:
        if ending := self.ending:
            last_line = self.stderr.strip().rpartition("\n")[2][:200]
            raise DidNotStart(ending + (f" ({last_line})" if last_line else ""))

    async def listening(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            with socket.socket() as probe:
                probe.settimeout(0.1)
                if probe.connect_ex(self.address) == 0:
                    return
            self.check_running()
            if time.monotonic() > deadline:
                raise DidNotStart(f"was not listening on {self.address} after {seconds:g} s")
            await asyncio.sleep(0.02)


class Launcher:
    """Starts servers from one `CMD {port}`, and stops them all at the end."""

    def __init__(self, template: str, start_seconds: float) -> None:
        self.template = template
        self.start_seconds = start_seconds
        self.servers: list[SpawnedServer] = []

    def start(self, *flags: str) -> SpawnedServer:
        self.servers.append(SpawnedServer(self.template, flags))
        return self.servers[-1]

    async def listening(self, *flags: str) -> SpawnedServer:
        """A running server with these flags: the last such one, or else a new one."""
        alike = (each for each in reversed(self.servers) if each.flags == flags)
        server = next(alike, None)
        if server is None or server.ending:
            server = self.start(*flags)
        await server.listening(self.start_seconds)
        return server

    @property
    def stderr(self) -> str:
        texts = [(server, server.stderr) for server in self.servers]
        return "\n".join(
            (f"--- with {' '.join(server.flags)} ---\n" if server.flags else "") + text
            for server, text in texts
            if text
        )

    async def stop(self) -> None:
        await asyncio.gather(*(server.stop() for server in self.servers))
