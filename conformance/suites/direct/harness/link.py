"""One connection to the directory or the node that is judged: bytes out, messages in."""

import asyncio
import socket
import struct
import time
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

from tbus.common.address import Address
from tbus.conformance.transport.trace import Endpoints, EventKind, Trace

from .messages import FRAMES, TYPE_AT, Message, describe, encode, wire, wrong

T = TypeVar("T")

_MOST_BYTES = 64 << 20
_SHOWN_UNREAD = 3
_PIECE_SECONDS = 0.002
_STALLED_SECONDS = 1


class Owner(Protocol):
    """What a connection needs of the harness that it belongs to."""

    role: str
    trace: Trace
    links: list["Link"]

    def heard(self, link: "Link") -> None:
        """A message has arrived on it, or it has ended."""

    def wrote(self, link: "Link") -> None: ...

    async def until(
        self, link: Any, found: Callable[[], T | None], expected: str, within: float | None = None
    ) -> T: ...


class Link(asyncio.Protocol):
    name: str
    ends: Endpoints
    is_incoming = False  # the subject has opened it
    is_served = False  # by a node, which only answers on it

    def __init__(self, owner: Owner, name: str, *kinds: type) -> None:
        """`kinds` are the messages that may come this way, apart from an Error."""
        namesakes = sum(it.name.rstrip(" 0123456789") == name for it in owner.links)
        owner.links.append(self)
        self.owner = owner
        self.name = f"{name} {namesakes + 1}" if namesakes else name
        self.inbox: list[Message] = []  # arrived, and not yet taken by an expectation
        self.closed = True  # until it is open
        self.may_be_closed = False
        self.malformed = ""
        self.is_misdirected = False  # what is `malformed` is only out of place
        self.with_spare_flag: bytes | None = None  # the first message that had one set
        self.types_seen: set[int] = set()  # of malformed messages too
        self.bytes_ahead = self.bytes_read = 0
        self.progress_at = time.monotonic()
        self._kinds = (*kinds, wire.Error)
        self._buffer = bytearray()
        self._read_at = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        names = (transport.get_extra_info(end) for end in ("sockname", "peername"))
        suite, subject = (
            Address(*it[:2]) if isinstance(it, tuple) else Address("0.0.0.0", 0) for it in names
        )
        self.ends, self.closed = Endpoints(self.name, suite, subject, self.is_incoming), False
        self.owner.trace.add(self.ends, EventKind.OPENED)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed:
            self._trace_unfinished()
            is_node = self.owner.role == "node"
            self._end(EventKind.CLIENT_CLOSED if is_node else EventKind.SERVER_CLOSED)
            self.owner.heard(self)

    def eof_received(self) -> None:
        self.connection_lost(None)

    # Sending

    def send(self, *messages: Message | bytes) -> None:
        """In one write."""
        if (data := encode(*messages)) and not (self.closed or self.transport.is_closing()):
            self.owner.trace.add(self.ends, EventKind.SENT, data)
            self.bytes_ahead += len(data)
            self.transport.write(data)
            self.owner.wrote(self)

    async def send_in_pieces(self, *messages: Message, size: int) -> None:
        data = encode(*messages)
        for start in range(0, len(data), size):
            self.send(data[start : start + size])
            await asyncio.sleep(_PIECE_SECONDS)

    @property
    def unsent(self) -> int:
        return 0 if self.closed else self.transport.get_write_buffer_size()

    def set_option(self, name: int, value: int | bytes) -> None:
        if not self.transport.is_closing():
            self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, name, value)

    def close(self, *, reset: bool = False) -> None:
        self.may_be_closed = True
        if not self.closed:
            if reset:
                self.set_option(socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._end(EventKind.RESET if reset else EventKind.CLOSED)

    def _end(self, how: EventKind) -> None:
        self.closed = True
        self.owner.trace.add(self.ends, how)
        self.transport.abort()

    # Receiving

    def data_received(self, data: bytes) -> None:
        self.bytes_read += len(data)
        self._read_at = time.monotonic()
        self._buffer += data
        for frame in FRAMES.take(self._buffer):
            self._read(frame)
        if self.bytes_read > _MOST_BYTES:
            self.complain("a flood of data")
            self.close()
        self.owner.heard(self)

    def _read(self, frame: bytes) -> None:
        self.types_seen.update(frame[TYPE_AT : TYPE_AT + 1])
        try:
            message = wire.CODEC.decode(frame)
        except wire.MalformedPacket:
            message = None
        if self.is_foreign(message):
            return
        self.owner.trace.add(self.ends, EventKind.RECEIVED, frame)
        self.progress_at = time.monotonic()
        if message is None:
            self.complain(describe(frame))
        elif not isinstance(message, self._kinds):
            self.is_misdirected |= not self.malformed
            self.complain(f"a message that may not go this way: {describe(message)}")
        else:
            if self.with_spare_flag is None and encode(message) != frame:
                self.with_spare_flag = frame
            self.receive(message)

    def is_foreign(self, message: Message) -> bool:
        """Whether it is about somebody else, whom no report may show."""
        return False

    def receive(self, message: Message) -> None:
        self.inbox.append(message)

    def complain(self, words: str) -> None:
        self.malformed = self.malformed or words

    def _trace_unfinished(self) -> None:
        if self._buffer:
            self.owner.trace.add(self.ends, EventKind.RECEIVED, bytes(self._buffer))
        self._buffer.clear()

    # Expecting

    def take(self, *kinds: type, **values: object) -> Message | None:
        """The first such message in the inbox."""
        for index, it in enumerate(self.inbox):
            if isinstance(it, kinds) and all(getattr(it, k) == v for k, v in values.items()):
                return self.inbox.pop(index)
        return None

    async def expect(self, *kinds: Any, within: float | None = None, **values: object) -> Message:
        expected = " or ".join(kind.NAME for kind in kinds)
        expected += "".join(f" with {key}={FRAMES.shown(it)}" for key, it in values.items())
        return await self.owner.until(self, lambda: self.take(*kinds, **values), expected, within)

    def expect_no(self, expected: str, *kinds: type) -> None:
        """After a later message has shown that it would have come by now."""
        if message := self.take(*kinds):
            raise wrong(expected, message)

    # For the engine's waits

    def check_stalled_packet(self) -> None:
        if self._buffer and time.monotonic() - self._read_at > _STALLED_SECONDS:
            self.complain(f"a message that stopped after {len(self._buffer)} bytes")
            self._trace_unfinished()

    def ending(self) -> str:
        return f"the {self.owner.role} closed the {self.name}'s connection{self.unread_summary()}"

    def unread_summary(self) -> str:
        shown = "; ".join(map(describe, self.inbox[-_SHOWN_UNREAD:]))
        return f" (it sent {shown})" if shown else ""
