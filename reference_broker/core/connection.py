"""One connection: who is at the other end, and what waits to be read from it or sent to it."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

from .timers import Timer

# The most that is committed to the transport at once, and so cannot be overtaken any more.
_WRITE_SIZE = 256 * 1024

_B = TypeVar("_B", bound=bytes)


class Transport(Protocol):
    """What the shell provides for each connection. No method may block."""

    def write(self, data: bytes) -> None:
        """Take all of `data`, and set `Connection.congested` if that fills the buffer."""

    def unsent(self) -> int:
        """How many written bytes are still buffered."""

    def pause_reading(self) -> None: ...

    def resume_reading(self) -> None: ...

    def close(self) -> None:
        """End the connection so that what was written still reaches the peer."""


class Deferred:
    """Stands in a queue for a packet of over `_WRITE_SIZE` bytes, until its turn comes."""

    def bytes_for(self, connection: "Connection") -> bytes | None:
        """What to write. After None, someone must call `Broker.writable` when there is room."""
        raise NotImplementedError


class Route(NamedTuple):
    """How packets like one that was decoded can be passed on without that."""

    targets: "tuple[Connection, ...]"
    priority: bool
    topic: str  # of that packet
    # For requests and responses. It is given the sender, this route, and a run as data, start and
    # stop. It serves the run's first packets, and says where they end.
    carry: "Callable[[Connection, Route, bytes, int, int], int] | None" = None


RouteKey = tuple[bytes, bytes]  # a packet's flags and properties, and its topic's region
Routes = dict[RouteKey, Route]


class Connection:
    """The core's state for one socket.

    Output has two queues, indexed by the Priority flag. It is collected in a batch while one read
    is handled, so that it leaves in one write. What the transport cannot take is the backlog.
    """

    __slots__ = (
        "_batch",
        "_batched",
        "_unflushed",
        "_waiting",
        "_waiting_size",
        "added_bytes",
        "backed_up",
        "burst",
        "congested",
        "dialed",
        "disconnect_sent",
        "filters",
        "filters_size",
        "id",
        "idle_timeout",
        "last_early_pingresp",
        "last_heard",
        "max_packet",
        "messages_in",
        "messages_out",
        "missing",
        "partial",
        "paused",
        "peer",
        "pinged",
        "read",
        "routes",
        "since",
        "state",
        "timer",
        "transport",
        "written",
    )  # fmt: skip

    def __init__(
        self,
        transport: Transport,
        peer: str,
        state: str,
        max_packet: int,
        unflushed: "dict[Connection, None]",
    ) -> None:
        self.transport = transport
        self.peer = peer
        self.state = state
        self.id: str | None = None
        self.dialed: str | None = None  # the address, if this broker opened the connection
        self.filters: set[str] = set()
        self.filters_size = 0
        self.since = 0.0
        self.read = self.messages_in = self.messages_out = 0

        self.last_heard = 0.0
        self.idle_timeout = 0.0  # seconds of silence that end the connection
        self.timer: Timer | None = None

        self.max_packet = max_packet
        self.partial = bytearray()  # the start of a packet
        self.missing = 0  # bytes to wait for before `partial` is worth another look
        self.routes: Routes = {}
        self.paused = False
        self.burst = 0  # bytes added to long queues since the last pause
        self.last_early_pingresp = 0.0  # when it last got a PINGRESP ahead of its PINGREQ
        self.pinged = 0.0  # when its last PINGREQ came
        # The time and `read` since when every read has ended inside a packet.
        self.backed_up: tuple[float, int] | None = None
        self.added_bytes = 0  # bytes that the broker has added to the packets of this read

        self.disconnect_sent = False  # it has had its DISCONNECT, and is only read from
        self.congested = False
        self.written = 0
        self._unflushed = unflushed
        self._batch: tuple[list[bytes], list[bytes]] = ([], [])
        self._batched = 0
        self._waiting: tuple[deque[bytes], deque[bytes]] | None = None
        self._waiting_size = 0

    def send(self, data: bytes, priority: bool) -> None:
        """Queue whole packets; priority ones overtake the rest (MSG-8)."""
        self._batch[priority].append(data)
        self._batched += len(data)
        self._unflushed[self] = None

    def send_control(self, data: bytes, priority: bool = True) -> None:
        """Queue a packet that nothing later overtakes, and that overtakes only a real backlog.

        With `priority` False it stays behind the backlog too.
        """
        if not self.congested:
            ordinary, urgent = self._batch
            urgent += ordinary
            ordinary.clear()
            priority = True
        self.send(data, priority)

    def backlog(self) -> int:
        return self._waiting_size + self.transport.unsent()

    def queued(self) -> int:
        """The backlog, with what the present read has added."""
        return self.backlog() + self._batched

    def taken(self) -> int:
        """How many bytes the network has accepted so far."""
        return self.written - self.transport.unsent()

    def flush(self) -> int:
        """Write what the transport has room for, and return the size of the batch."""
        ordinary, urgent = self._batch
        size, self._batched = self._batched, 0
        if self.disconnect_sent:
            size = 0
        elif self._waiting is None and not self.congested and size <= _WRITE_SIZE:
            self.written += size
            self.transport.write(b"".join(urgent + ordinary if urgent else ordinary))
        else:
            self._waiting = self._waiting or (deque(), deque())
            for queue, batch in zip(self._waiting, self._batch, strict=True):
                queue.extend(batch)  # joined only when written, so that readers share the bytes
            self._waiting_size += size
            self.drain()
        ordinary.clear()
        urgent.clear()
        return size

    def drain(self, *, everything: bool = False) -> None:
        """Move waiting output to the transport while that has room."""
        if self._waiting is None:
            return
        ordinary, urgent = self._waiting
        while (urgent or ordinary) and (everything or not self.congested):
            queue = urgent or ordinary
            if not isinstance(queue[0], Deferred):
                size = len(data := _take_up_to(_WRITE_SIZE, queue))
            elif ready := queue[0].bytes_for(self):
                size, data = len(queue.popleft()), ready
            else:
                self.congested = True
                break
            self._waiting_size -= size
            self.written += size
            self.transport.write(data)
        if not self._waiting_size:
            self._waiting = None

    def withdraw(self, kind: type[_B]) -> list[_B]:
        """Take back what was sent as a `kind` and is not written yet, priority ones first."""
        found: list[_B] = []
        for priority in (True, False):
            if self._waiting is not None:
                found += (waiting := _remove_all(kind, self._waiting[priority]))
                self._waiting_size -= sum(map(len, waiting))
            found += (batched := _remove_all(kind, self._batch[priority]))
            self._batched -= sum(map(len, batched))
        return found

    def drop_backlog(self) -> None:
        """Discard the backlog, except for subclasses of bytes, which an extension will withdraw."""
        for queue in self._waiting or ():
            kept = [
                piece for piece in queue if type(piece) is not bytes and isinstance(piece, bytes)
            ]
            self._waiting_size -= sum(map(len, queue)) - sum(map(len, kept))
            queue.clear()
            queue.extend(kept)


def _remove_all(kind: type[_B], queue: list[bytes] | deque[bytes]) -> list[_B]:
    found = [piece for piece in queue if isinstance(piece, kind)]
    if found:
        kept = [piece for piece in queue if not isinstance(piece, kind)]
        queue.clear()
        queue.extend(kept)
    return found


def _take_up_to(limit: int, queue: deque[bytes]) -> bytes:
    pieces = [queue.popleft()]
    limit -= len(pieces[0])
    while queue and (limit := limit - len(queue[0])) >= 0:
        pieces.append(queue.popleft())
    return b"".join(pieces)
