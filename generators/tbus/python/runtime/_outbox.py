"""Encoded packets that wait for the socket, and how they are joined into BULK."""

from collections import deque
from collections.abc import Callable

from . import wire
from .wire import CODEC

# Large enough to save the system calls, small enough that a ping can get in between.
BATCH_BYTES = min(64 << 10, wire.GUARANTEED_PACKET_BYTES // 2)
_BULK_HEADER = CODEC.encode(wire.Bulk(packets=[]))[:1]


class Outbox:
    def __init__(self, *, bulking: bool, window: bool) -> None:
        self.size = 0
        # The last batch stays until this time, while the published window is open.
        self.held_until: float | None = None
        # After a break, all but what is added `ahead` stays until this time (CLI-8).
        self.paused_until: float | None = None
        self.on_taken: Callable[[list[bytes]], None] | None = None
        self._ahead: deque[bytes] = deque()
        self._bulking = bulking
        self._window = bulking and window
        self._recent: deque[float] = deque(maxlen=wire.BULK_GAP_COUNT + 1)
        # A batch is one packet of any kind, or several PUBLISH.
        self._batches: deque[list[bytes]] = deque()
        self._room = 0  # in the last batch

    def add_publish(self, frame: bytes, now: float) -> None:
        if self._window:
            self._watch_rate(now)
        size = len(frame)
        self.size += size
        if size <= self._room:
            self._room -= size
            self._batches[-1].append(frame)
        else:
            self._batches.append([frame])
            self._room = BATCH_BYTES - size

    @property
    def is_blocked(self) -> bool:
        """Whether something waits for the end of the pause."""
        return self.paused_until is not None and bool(self._batches)

    def add(self, packet: wire.Packet) -> None:
        """Queue a packet that no BULK may hold (MSG-8). It ends the window."""
        self.add_frame(CODEC.encode(packet))

    def add_frame(self, frame: bytes) -> None:
        self._room = 0
        self.held_until = None
        self.size += len(frame)
        self._batches.append([frame])

    def add_unpaused(self, frame: bytes) -> None:
        """Queue a packet that need not wait for the end of a pause."""
        if self.paused_until is None:
            return self.add_frame(frame)
        self.add_ahead(frame)

    def add_ahead(self, frame: bytes) -> None:
        self.size += len(frame)
        self._ahead.append(frame)

    def tick(self, now: float) -> None:
        if self.held_until is not None and now >= self.held_until:
            self.held_until = None
        if self.paused_until is not None and now >= self.paused_until:
            self.paused_until = None

    def take(self) -> bytes:
        """The next bytes to send, or none."""
        if self._ahead:
            frames = [self._ahead.popleft()]
        elif not self._batches:
            self.size = 0  # Ctrl-C inside `add` can leave the count too high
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
        data = b"".join(frames)
        self.size -= len(data)
        if self._bulking and len(frames) > 1:
            return _BULK_HEADER + CODEC.encode_varint(len(data)) + data
        return data

    def frames(self) -> list[bytes]:
        return [*self._ahead, *(frame for batch in self._batches for frame in batch)]

    def clear(self) -> None:
        self._ahead.clear()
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
