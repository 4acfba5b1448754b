"""One TCP connection of a session. It speaks ReTCP, and looks like any other link to a case."""

import asyncio
import secrets
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tbus.codec import Framer, MalformedPacket
from tbus.codec.loading import load
from tbus.conformance.transport.credentials import conceal
from tbus.spec.protocols.retcp.constants import DEFAULT_WINDOW, SEQUENCE_MODULUS
from tbus.spec.protocols.retcp.protocol import retcp
from tbus.spec.protocols.tbus.protocol import tbus

from ...harness.base import TBusHarness
from ...harness.link import Link
from .transcript import describe_frame, show_as_frames

EXTENSION = "resilient"
_SPARE_BYTES = 1 << 20
_MOST_FRAMES = 5000


def after(number: int, steps: int = 1) -> int:
    return (number + steps) % SEQUENCE_MODULUS


def distance(earlier: int, later: int) -> int:
    """Negative if they are the other way round."""
    half = SEQUENCE_MODULUS // 2
    return (later - earlier + half) % SEQUENCE_MODULUS - half


@dataclass(kw_only=True)
class Session:
    """What a client keeps from link to link."""

    validity: int
    peer_name: str = field(default_factory=lambda: secrets.token_hex(16))
    connection_id: int = 0x01020304
    window: int = DEFAULT_WINDOW
    first: int = 1000
    token: str | None = None  # with one, even an empty one, its CONN has Extended

    def __post_init__(self) -> None:
        self.sent = self.received = after(self.first, -1)


class Incoming(NamedTuple):
    frame: Any
    time: float


class FrameLink(Link):
    """`write` puts packets in the next DATA frame, and those of DATA frames reach the inbox."""

    def __init__(self, harness: TBusHarness[Link], name: str, session: Session) -> None:
        super().__init__(harness, name)
        self.session = session
        self.retcp = load(retcp(tbus(harness.target.dialect)))
        self.incoming: list[Incoming] = []
        self.acknowledges = True
        self.has_session = False
        self._frames: Framer[Any] = Framer(self.retcp.CODEC)
        self._pieces: set[bytes] = set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        show_as_frames(self.harness.decoder, self.ends, self.retcp.CODEC, in_pieces=self._pieces)

    def describe(self, frame: Any) -> str:
        return describe_frame(frame, self.codec)

    def numbered(self, payload: bytes) -> Any:
        """The next DATA frame, not yet sent."""
        self.session.sent = after(self.session.sent)
        return self.retcp.Data(sequence=self.session.sent, payload=payload)

    def write(self, data: bytes) -> None:
        self.write_frames(self.numbered(data))

    def write_frames(self, *frames: Any) -> None:
        encode = self.retcp.CODEC.encode
        super().write(
            b"".join(each if isinstance(each, bytes) else encode(each) for each in frames)
        )

    def write_piece(self, piece: bytes) -> None:
        self._pieces.add(piece)
        super().write(piece)

    def acknowledge(self, number: int | None = None) -> None:
        number = self.session.received if number is None else number
        self.write_frames(self.retcp.Ack(ack_number=number))

    def close(self, *, reset: bool = False) -> None:
        """A reset leaves the session behind. Otherwise the broker is told that it may forget it."""
        if self.has_session and not reset:
            self.acknowledge()
            self.write_frames(self.retcp.Disconn())
        super().close(reset=reset)

    def data_received(self, data: bytes) -> None:
        self._last_data = time.monotonic()
        self._frames.max_packet = budget = _SPARE_BYTES + 4 * self.harness.bytes_sent
        self._frames.feed(data)
        try:
            while not self.closed and (content := self._frames.next_frame()) is not None:
                super()._record(conceal(content))
                self._receive_frame(self.retcp.CODEC.decode(content))
                if len(self.incoming) > _MOST_FRAMES or self._kept_bytes > 2 * budget:
                    self._give_up("far more frames than the case gave any cause for")
        except MalformedPacket as error:
            self.malformed = f"a malformed frame, or one without whole packets: {error}"
            self._give_up(self.malformed)
        self.harness.wake()

    def _receive_frame(self, frame: Any) -> None:
        self.incoming.append(Incoming(frame, self._last_data))
        if not isinstance(frame, self.retcp.Data):
            return
        if frame.sequence == after(self.session.received):
            self.session.received = frame.sequence
            start = 0
            while start < len(frame.payload) or not start:
                _, end = self.codec.decode_at(frame.payload, start)
                self._receive(frame.payload[start:end])
                start = end
        if self.acknowledges:
            self.acknowledge()

    def _record(self, frame: bytes) -> None:
        """The trace has these packets already, inside their frame."""

    def frames(self, kind: type[Any]) -> list[Any]:
        return [each.frame for each in self.incoming if isinstance(each.frame, kind)]

    @property
    def ack_numbers(self) -> list[int]:
        numbers = (getattr(each.frame, "ack_number", None) for each in self.incoming)
        return [number for number in numbers if number is not None]

    def unread_summary(self) -> str:
        if not self.incoming:
            return ""
        return f"; the last frame to {self.name} was {self.describe(self.incoming[-1].frame)}"
