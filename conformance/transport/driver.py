"""The program that controls a client: commands to its stdin, JSON lines from its stdout."""

import asyncio
import json
import signal
from collections import deque
from collections.abc import Callable
from typing import Any, cast

from tbus.common.address import Address
from tbus.common.text import quote

from .spawn import DidNotStart, Program
from .trace import DRIVER, EventKind, Trace

VERSION = 1
GREETING = json.dumps({"driver": VERSION})
_MOST_BYTES = 32 << 20
_MOST_LINES = 20_000
_TRACED_STRAYS = 10
_TRACED_BYTES = 240

Message = dict[str, Any]


class Driver(Program, asyncio.Protocol):
    def __init__(self, template: str, at: Address, trace: Trace, wake: Callable[[], None]) -> None:
        command = template.replace("{host}", at.host).replace("{port}", str(at.port))
        super().__init__(command, piped=True)
        self.greeting: Message | None = None
        self.answers: deque[Message] = deque()
        self.events: list[Message] = []
        self.strays: list[bytes] = []
        self.is_mute = False  # its stdout is closed
        self.floods = False
        self._trace, self._wake = trace, wake
        self._line = bytearray()
        self._bytes = self._lines = self._unanswered = 0
        self._stdin: asyncio.WriteTransport | None = None
        self._stdout: asyncio.ReadTransport | None = None

    async def attach(self) -> None:
        loop = asyncio.get_running_loop()
        self._stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, self.process.stdin)
        await loop.connect_read_pipe(lambda: self, self.process.stdout)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._stdout = cast(asyncio.ReadTransport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_mute = True
        self._wake()

    def data_received(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        self._bytes += len(data)
        self._lines += len(ends)
        if self._bytes > _MOST_BYTES or self._lines > _MOST_LINES:
            assert self._stdout
            self.floods = True
            self._stdout.pause_reading()
        else:
            for end in ends:
                line, self._line = bytes(self._line + end).strip(), bytearray()
                if line:
                    self._read(line)
            self._line += rest
        self._wake()

    def _read(self, line: bytes) -> None:
        message = _parsed(line)
        if self.greeting is None and "driver" in message:
            self.greeting = message
            return
        if "event" in message:
            self.events.append(message)
        elif self._unanswered and (message.get("ok") is True or "error" in message):
            self._unanswered -= 1
            self.answers.append(message)
        elif len(self.strays) < _TRACED_STRAYS:
            self.strays.append(line[:_TRACED_BYTES])
        else:
            return
        self._trace.add(DRIVER, EventKind.PRINTED, _shortened(line))

    def command(self, op: str, **keys: object) -> None:
        """Keys that are None are left out. It never waits for the driver to read."""
        assert self._stdin
        given = {key: value for key, value in keys.items() if value is not None}
        line = json.dumps({"op": op, **given}, default=bytes.hex).encode()
        self._trace.add(DRIVER, EventKind.COMMANDED, _shortened(line))
        self._unanswered += 1
        if not self._stdin.is_closing():
            self._stdin.write(line + b"\n")

    async def how_it_ended(self) -> str:
        await self.ended(within=1)  # its stdout closes before it is gone
        return self.ending or "closed its stdout"

    async def check_greeting(self, waited: float) -> None:
        if self.greeting is not None:
            version = self.greeting["driver"]
            if version != VERSION or version is True:
                spoken = quote(json.dumps(version))
                raise DidNotStart(f"speaks driver version {spoken}, and this suite only {VERSION}")
            return
        if self.floods:
            what = f"flooded its stdout, and did not print {GREETING}"
        elif self.is_mute:
            what = f"{await self.how_it_ended()} before it printed {GREETING}"
        else:
            what = f"did not print {GREETING} within {waited:g} s; flush stdout, or raise --wait"
        stray = b"".join(self.strays[-1:]) or self._line[:_TRACED_BYTES]
        last_line = self.stderr.strip().rpartition("\n")[2] or stray.decode(errors="replace")
        raise DidNotStart(what + (f" (it said {quote(last_line, 200)})" if last_line else ""))

    async def stop(self) -> None:
        try:
            await super().stop()
        finally:
            self._signal(signal.SIGKILL)  # a child may outlive it without holding its stderr
            if self._stdin and not self._stdin.is_closing():
                self._stdin.abort()
            if self._stdout:
                self._stdout.close()


def payload_of(message: Message) -> bytes | None:
    try:
        return bytes.fromhex(message["payload"])
    except (KeyError, TypeError, ValueError):
        return None


def shown(message: Message) -> str:
    return _shortened(json.dumps(message).encode()).decode()


def _parsed(line: bytes) -> Message:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def _shortened(line: bytes) -> bytes:
    is_long = len(line) > _TRACED_BYTES
    return line[:_TRACED_BYTES] + b" ... (%d bytes)" % len(line) * is_long
