"""One session as the core sees it: the transport of a TBus connection."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tbus.codec.extensions.resilient.session import Session

from ... import wire
from ...core.broker import Broker
from ...core.connection import Connection
from ...core.timers import Timer

_FRAME_BYTES = 64 * 1024  # writes are joined up to this size


class Carrier:
    """The core's output gathers here until the commit. Flow sees no queue: it is on disk."""

    def __init__(
        self,
        broker: Broker,
        session: Session,
        key: bytes,
        on_change: "Callable[[Carrier], None]",
    ) -> None:
        self._broker = broker
        self._codec = broker.context.codec
        self._on_change = on_change
        self.session = session
        self.key = key
        self.validity = 0
        self.peer = "away"
        self.connection: Connection | None = None  # from the first DATA on
        self.client_id: str | None = None
        self.patience = 0.0  # seconds of silence that close a link
        self.written: list[bytes] = []
        self.is_paused = self.is_closed = False
        self.expiry: Timer | None = None
        self.stall: Timer | None = None
        self.acked_at_stall = 0

    def write(self, data: bytes) -> None:
        if data:
            self.written.append(data)
            self._on_change(self)

    def unsent(self) -> int:
        return 0

    def pause_reading(self) -> None:
        self.is_paused = True

    def resume_reading(self) -> None:
        self.is_paused = False
        self._on_change(self)

    def close(self) -> None:
        self.is_closed, self.is_paused = True, False
        self._on_change(self)

    def feed(self, payload: bytes, now: float) -> None:
        """Hand the core a payload of the client's."""
        if self.is_closed:
            return
        if self.connection is None:
            self.connection = self._broker.accepted(self, self.peer, now)
        connection = self.connection
        self._broker.received(connection, payload, now)
        if not self.is_closed and (connection.partial or not payload):  # RETCP-8
            self._broker.refuse(connection, "a DATA frame must hold whole packets", now)

    def hang_up(self, why: str, now: float) -> None:
        """End the TBus connection as if its socket had dropped."""
        if self.connection is not None:
            self._broker.lost(self.connection, why, now)
        self.close()

    @contextmanager
    def watched(self) -> Iterator[list[bytes]]:
        """The list gets what the core sends to this client during the block."""
        self._flush()
        earlier, seen = len(self.written), list[bytes]()
        yield seen
        self._flush()
        seen += self.written[earlier:]

    @contextmanager
    def muted(self) -> Iterator[list[bytes]]:
        """Likewise, but the client does not get it."""
        with self.watched() as seen:
            yield seen
        del self.written[len(self.written) - len(seen) :]

    def spool(self) -> None:
        """Put what the core has written into frames."""
        session, written, self.written = self.session, self.written, []
        if session.is_closing or session.is_over:
            return
        batch, size = list[bytes](), 0
        for piece in self._pieces(written):
            if batch and size + len(piece) > _FRAME_BYTES:
                session.send(b"".join(batch))
                batch, size = [], 0
            batch.append(piece)
            size += len(piece)
        if batch:
            session.send(b"".join(batch))
        if self.is_closed:
            session.close()

    def _flush(self) -> None:
        if self.connection is not None:
            self.connection.flush()

    def _pieces(self, written: list[bytes]) -> Iterator[bytes]:
        for data in written:
            if len(data) > wire.GUARANTEED_PACKET_BYTES:
                yield from packets_in(self._codec, data)
            else:
                yield data


def packets_in(codec: wire.Codec, data: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        end = codec.frame_end(data, start)
        yield data[start:end]
        start = end
