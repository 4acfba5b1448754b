"""Which messages the broker is known to have read (CLI-7), and errors that are yet to be raised."""

import copy
import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

from tbus.codec import wire

from ..errors import TBusError
from .inbox import handler_depth
from .outcome import Outcome

_BARRIER_GAP_SECONDS = 0.1
# No socket buffers this much, so what lies further back has been read, confirmed or not.
_MOST_KEPT_BYTES = 64 << 20


class Barrier(Outcome):
    """An UNSUBSCRIBE that changes nothing. Its UNSUBACK shows that all before it was read."""

    __slots__ = ("frame", "published")

    def __init__(self, frame: bytes, published: int) -> None:
        super().__init__()
        self.frame = frame
        self.published = published


class Confirmations:
    def __init__(self, codec: wire.Codec, *, keeps_copies: bool) -> None:
        self._codec = codec
        self.keeps_copies = keeps_copies
        self.published = 0
        self.barriers: dict[int, Barrier] = {}
        self.refusal: TBusError | None = None  # for the next flush or disconnect
        self.possible_loss: TBusError | None = None  # for the next flush
        self._confirmed = 0
        self._written: deque[list[bytes]] = deque()
        self._written_bytes = 0
        self._next_barrier_at = 0.0
        self._needs_barrier = False  # messages were written behind the last barrier

    @property
    def has_unconfirmed(self) -> bool:
        return self.published > self._confirmed

    @property
    def barrier_due(self) -> float:
        """When to send the next barrier, so that the copies of written packets can be dropped."""
        return self._next_barrier_at if self._needs_barrier and not self.barriers else math.inf

    def new_barrier(self, packet_id: int, now: float, *, unsent: bool = False) -> Barrier:
        """With `unsent`, it goes ahead of messages that are still queued."""
        packet = wire.Unsubscribe(packet_id=packet_id, topic_filter=wire.FLUSH_FILTER)
        barrier = Barrier(self._codec.encode(packet), self._confirmed if unsent else self.published)
        self.barriers[packet_id] = barrier
        self._needs_barrier, self._next_barrier_at = False, now + _BARRIER_GAP_SECONDS
        return barrier

    def note_written(self, frames: list[bytes]) -> None:
        if self._codec.packet_type(frames[0], 0) == wire.Publish.TYPE:
            self._needs_barrier |= self.has_unconfirmed
        self._written.append(frames)
        self._written_bytes += sum(map(len, frames))
        while self._written_bytes > _MOST_KEPT_BYTES and len(self._written) > 1:
            self._forget_oldest()

    def confirm(self, packet_id: int) -> None:
        barrier = self.barriers.pop(packet_id)
        self._confirmed = max(self._confirmed, barrier.published)
        if any(frames[0] is barrier.frame for frames in self._written):
            while self._forget_oldest()[0] is not barrier.frame:
                pass
        barrier.finish()

    def lose_socket(self, error: TBusError) -> list[wire.Publish]:
        """The messages that were written to it, and may not have been read."""
        for barrier in self.barriers.values():
            barrier.finish(error)
        self.barriers.clear()
        unconfirmed = [*messages_among(self._codec, chain.from_iterable(self._written))]
        self._written.clear()
        self._written_bytes, self._needs_barrier = 0, False
        return unconfirmed

    def settle(self) -> None:
        """The connection has ended, and any error for its messages has been noted."""
        self._confirmed = self.published

    def clear_errors(self) -> None:
        """A call has raised for the connection's end. In a handler that is only logged, and so
        does not count.
        """
        if not handler_depth.get():
            self.refusal = self.possible_loss = None

    def raise_any(self, *, with_possible_loss: bool) -> None:
        if error := self.refusal or (self.possible_loss if with_possible_loss else None):
            self.clear_errors()
            raise copy.copy(error)

    def _forget_oldest(self) -> list[bytes]:
        frames = self._written.popleft()
        self._written_bytes -= sum(map(len, frames))
        return frames


def messages_among(codec: wire.Codec, frames: Iterable[bytes]) -> Iterator[wire.Publish]:
    for frame in frames:
        if codec.packet_type(frame, 0) == wire.Publish.TYPE:
            packet = codec.decode(bytes(frame))
            if isinstance(packet, wire.Publish) and not (packet.request or packet.response):
                yield packet
