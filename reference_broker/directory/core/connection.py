"""One connection: its stream of messages, its flow control and its end."""

from collections.abc import Callable, Mapping
from typing import Any

from tbus.codec.direct import CODEC, Error, Packet
from tbus.codec.direct_stream import Stream
from tbus.codec.runtime import MalformedPacket
from tbus.spec.protocols.direct.constants import FAREWELL

from .context import Context, Link

_LONGEST_REASON = 1000


class Refusal(Exception):
    """The peer has broken the protocol, and its connection ends with this sentence. DIR-4"""


def _nothing(*_: object) -> None:
    pass


class Connection:
    """Its owner says which messages it takes now, in `receivers`."""

    def __init__(self, context: Context, link: Link, max_packet: int) -> None:
        self._context, self.link = context, link
        self.stream = Stream(max_packet)
        self.receivers: Mapping[type, Callable[[Any], None]] = {}
        self.on_close: Callable[[], None] = _nothing
        # A peer that does not read its answers is not read either.
        self.on_full: Callable[[bool], None] = lambda is_full: self.hold("full", is_full)
        self.is_open = True
        self.said_farewell = False  # the peer did
        self.written = 0
        self._holds: set[str] = set()
        context.connections += 1
        if context.connections > context.settings.max_connections:
            context.timers.start(0, self.close, "the directory has too many connections")
            self.hold("refused", True)

    @property
    def is_local(self) -> bool:
        """Whether the peer is on the directory's machine."""
        ip = self.link.peer_ip
        return ip is None or ip.is_loopback or ip == self.link.own_ip

    def receive(self, data: bytes, despite_holds: bool = False) -> None:
        self.stream.feed(data)
        try:
            while self.is_open and (despite_holds or not self._holds):
                if (message := self.stream.next_message()) is None:
                    return
                if isinstance(message, Error):
                    self.said_farewell = message.message == FAREWELL
                    self.close()
                elif receiver := self.receivers.get(type(message)):
                    receiver(message)
                else:
                    raise Refusal(f"a {message.NAME} is not allowed here")
        except (MalformedPacket, Refusal) as error:
            self.close(str(error))

    def peer_closed(self) -> None:
        """What it sent before still counts, such as the last signals for the relay."""
        self.receive(b"", despite_holds=True)
        self.close()

    def hold(self, reason: str, is_held: bool) -> None:
        """Nothing is read while there is any reason not to."""
        was_held = bool(self._holds)
        (self._holds.add if is_held else self._holds.discard)(reason)
        if self.is_open and was_held != bool(self._holds):
            self.link.set_reading(was_held)
            if was_held:  # later, since the caller may be in the middle of a change
                self._context.timers.start(0, self.receive, b"")

    def send(self, *messages: Packet) -> None:
        if not self.is_open:
            return
        data = b"".join(map(CODEC.encode, messages))
        self.written += len(data)
        limit = self._context.settings.max_backlog_bytes
        if self.link.backlog() <= limit:
            self.link.write(data)
        else:  # it ends later, as the caller may be walking a table that this would change
            self.is_open = False
            self._context.timers.start(0, self._end, f"it has not read {limit} bytes")

    def has_delivered(self, count: int) -> bool:
        """Whether that many of the bytes written have reached the peer's socket, or never will."""
        return not self.is_open or self.written - self.link.undelivered() >= count

    def close(self, why: str = "") -> None:
        """With a reason, the peer is told it."""
        if self.is_open:
            self.is_open = False
            if why:
                self.link.write(CODEC.encode(Error(message=why[:_LONGEST_REASON])))
            self._end(why)

    def _end(self, why: str) -> None:
        if why:
            peer = str(self.link.peer_ip or "unix")
            self._context.log.warn("connection refused", peer=peer, why=why)
        self._context.connections -= 1
        self.on_close()
        self.link.close()
