"""Encoded packets that wait for the socket, and how they are joined into BULK.

There are two queues. The main one keeps the order in which packets were added. After a
reconnection it is paused for a while, because subscribers that are not back yet would miss its
messages (CLI-8). Packets that need not wait for them then go into the express queue, which is
always sent first. Each `add_` method chooses the queue for one kind of packet.
"""

from collections import deque
from collections.abc import Callable
from itertools import chain

from tbus.codec import wire

# Large enough to save the system calls, small enough that a ping can get in between.
BATCH_BYTES = min(64 << 10, wire.GUARANTEED_PACKET_BYTES // 2)
_MOST_BULK_HEADER_BYTES = 16  # in any dialect


class Outbox:
    def __init__(self, codec: wire.Codec, *, bulking: bool, window: bool) -> None:
        self.size = 0
        # While the bulking window is open (CLI-6), the last batch stays until this time.
        self.held_until: float | None = None
        self.paused_until: float | None = None
        self.on_taken: Callable[[list[bytes]], None] | None = None
        self._enclose_bulk = codec.enclose_bulk
        self._bulking = bulking and wire.Publish.NAME not in wire.Bulk.EXCLUDED
        self._window = self._bulking and window
        self._recent: deque[float] = deque(maxlen=wire.BULK_GAP_COUNT + 1)
        self._express: deque[bytes] = deque()
        # The main queue. A batch is one packet of any kind, or several PUBLISH.
        self._batches: deque[list[bytes]] = deque()
        self._room = 0  # in the last batch
        self._batch_bytes = BATCH_BYTES

    @property
    def is_blocked(self) -> bool:
        """Whether something waits for the end of the pause."""
        return self.paused_until is not None and bool(self._batches)

    def limit_bulks(self, max_packet: int) -> None:
        self._batch_bytes = min(BATCH_BYTES, max_packet - _MOST_BULK_HEADER_BYTES)

    def add_message(self, frame: bytes, now: float) -> None:
        """A PUBLISH that waits out a pause, and may share a BULK with its neighbours."""
        if self._window:
            self._watch_rate(now)
        size = len(frame)
        self.size += size
        if size <= self._room:
            self._room -= size
            self._batches[-1].append(frame)
        else:
            self._batches.append([frame])
            self._room = self._batch_bytes - size

    def add_request(self, frame: bytes, now: float) -> None:
        """It skips a pause, unless it would overtake a message by that."""
        if self.paused_until is None or self._batches:
            self.add_message(frame, now)
        else:
            self.add_express(frame)

    def add_response(self, frame: bytes, now: float) -> None:
        """It skips a pause."""
        if self.paused_until is None:
            self.add_message(frame, now)
        else:
            self.add_express(frame)

    def add_control(self, frame: bytes) -> None:
        """A packet such as SUBSCRIBE, which travels alone and skips a pause."""
        if self.paused_until is None:
            self.add_last(frame)
        else:
            self.add_express(frame)

    def add_last(self, frame: bytes) -> None:
        """A packet that travels alone, behind all that is queued. It closes the bulking window."""
        self._room = 0
        self.held_until = None
        self.size += len(frame)
        self._batches.append([frame])

    def add_express(self, frame: bytes) -> None:
        """A packet that travels alone, ahead of the main queue."""
        self.size += len(frame)
        self._express.append(frame)

    def tick(self, now: float) -> None:
        if self.held_until is not None and now >= self.held_until:
            self.held_until = None
        if self.paused_until is not None and now >= self.paused_until:
            self.paused_until = None

    def take(self) -> bytes:
        """The next bytes to send, or none."""
        if self._express:
            frames = [self._express.popleft()]
        elif not self._batches:
            self.size = 0  # Ctrl-C inside an `add_` method can leave the count too high
            return b""
        elif self.paused_until is not None:
            return b""
        elif len(self._batches) > 1:
            frames = self._batches.popleft()
        elif self.held_until is None:
            frames, self._room = self._batches.popleft(), 0
        else:
            return b""
        if self.on_taken:
            self.on_taken(frames)
        data = b"".join(frames) if len(frames) > 1 else frames[0]  # which may be a side channel's
        self.size -= len(data)
        if self._bulking and len(frames) > 1:
            return self._enclose_bulk(data)
        return data

    def frames(self) -> list[bytes]:
        return [*map(bytes, chain(self._express, *self._batches))]

    def clear(self) -> None:
        self._express.clear()
        self._batches.clear()
        self.size = self._room = 0
        self.held_until = self.paused_until = None

    def _watch_rate(self, now: float) -> None:
        """CLI-6, as published: open a window once the last gaps are short on average."""
        recent = self._recent
        recent.append(now)
        is_fast = now - recent[0] < wire.BULK_GAP_SECONDS * wire.BULK_GAP_COUNT
        if is_fast and len(recent) == recent.maxlen and self.held_until is None:
            self.held_until = now + wire.BULK_WINDOW_SECONDS
