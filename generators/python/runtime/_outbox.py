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

    def add(self, packet: wire.Packet) -> None:
        """Queue a packet that no BULK may hold (MSG-8). It ends the window."""
        self.add_frame(CODEC.encode(packet))

    def add_frame(self, frame: bytes) -> None:
        self._room = 0
        self.held_until = None
        self.size += len(frame)
        self._batches.append([frame])

    def add_first(self, packet: wire.Packet) -> None:
        frame = CODEC.encode(packet)
        self.held_until = None
        self.size += len(frame)
        self._batches.appendleft([frame])

    def tick(self, now: float) -> None:
        if self.held_until is not None and now >= self.held_until:
            self.held_until = None

    def take(self) -> bytes:
        """The next bytes to send, or none."""
        if self.held_until is not None and len(self._batches) == 1:
            return b""
        if not self._batches:
            self.size = 0  # Ctrl-C inside `add` can leave the count too high
            return b""
        if len(self._batches) == 1:
            self._room = 0
        frames = self._batches.popleft()
        data = b"".join(frames)
        self.size -= len(data)
        if self._bulking and len(frames) > 1:
            return _BULK_HEADER + CODEC.encode_varint(len(data)) + data
        return data

    def keep_only(self, is_wanted: Callable[[wire.Packet], bool]) -> None:
        def is_kept(frame: bytes) -> bool:
            try:
                return is_wanted(CODEC.decode(frame))
            except wire.MalformedPacket:
                return False  # an extension's, which the next broker may not have

        kept = (list(filter(is_kept, batch)) for batch in self._batches)
        self._batches = deque(batch for batch in kept if batch)
        self.size = sum(len(frame) for batch in self._batches for frame in batch)
        self._room = 0

    def clear(self) -> None:
        self._batches.clear()
        self.size = self._room = 0
        self.held_until = None

    def _watch_rate(self, now: float) -> None:
        """CLI-6, as published: open a window once the last gaps are short on average."""
        recent = self._recent
        recent.append(now)
        is_fast = now - recent[0] < wire.BULK_GAP_SECONDS * wire.BULK_GAP_COUNT
        if is_fast and len(recent) == recent.maxlen and self.held_until is None:
            self.held_until = now + wire.BULK_WINDOW_SECONDS
