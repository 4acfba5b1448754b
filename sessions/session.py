"""One end of a session: frames and the time go in, and bytes come out once they are on disk."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

from .store import Store
from .timer import Estimator

_FLIGHT_BYTES = 1 << 20  # no frame is sent while so much is unacknowledged
_HELD_BYTES = 4 * _FLIGHT_BYTES  # so a peer like us never makes us stop reading its ACKs
_ROW_BYTES = 64  # what a frame is counted as, beside its payload
_SLOW_FRAME_BYTES = 128 << 10  # a larger one may be long on its way
_PROGRESS_ACK_SECONDS = 1.0


class LinkFault(Exception):
    """The link must close. The session stays."""


class Session:
    """`wire` is the module of the frames. Numbers here do not wrap; only those on the wire do.

    Whatever the caller writes to the store for a payload from `take` is committed together with
    the number that acknowledges the payload.
    """

    def __init__(
        self, wire: Any, store: Store, row: int, numbers: tuple[int, int, int], is_closing: bool
    ) -> None:
        self._wire = wire
        self._store = store
        self.row = row
        self._saved = self.sent, self.acked, self.received = numbers
        self.is_closing = is_closing  # it takes no more to send
        self.is_over = False
        self.backlog = 0  # bytes that the peer has not acknowledged
        self._sizes: deque[int] = deque()
        self._secrets: dict[int, bytes] = {}
        self._estimator = Estimator(wire)
        self._last_transmitted = self.sent  # without a link: no later frame has been on one
        self._window = 0
        self.detach()

    @classmethod
    def begin(cls, wire: Any, store: Store, row: int, key: bytes, first: int) -> "Session":
        numbers = (first - 1,) * 3
        store.put("sessions", row, key, *numbers, False, 0, None, None, first - 1)
        return cls(wire, store, row, (first - 1, first - 1, first - 1), False)

    @classmethod
    def load(cls, wire: Any, store: Store, row: int) -> "Session":
        query = "SELECT sent, acked, received, closing, reach FROM sessions WHERE id = ?"
        [(sent, acked, received, closing, reach)] = store.read(query, row)
        session = cls(wire, store, row, (sent, acked, received), bool(closing))
        if reach is None:
            session._save_last_transmitted()
        else:
            session._last_transmitted = reach
        query = "SELECT length(payload) FROM frames WHERE session = ? ORDER BY number"
        session._sizes.extend(size for (size,) in store.read(query, row))
        session.backlog = sum(session._sizes) + _ROW_BYTES * len(session._sizes)
        return session

    @property
    def ack_number(self) -> int:
        return int(self.received % self._wire.SEQUENCE_MODULUS)

    @property
    def has_input(self) -> bool:
        return self.received + 1 in self._held

    @property
    def has_room(self) -> bool:
        """If not, read no more from the link until some payloads have been taken."""
        return self._held_size < _HELD_BYTES or not self.has_input

    def can_resume_at(self, ack_number: int) -> bool:
        """Whether a resuming peer can have got this far (RETCP-5).

        A store that was restored from an older copy reuses the numbers of the frames that it lost.
        So the peer can only have frames that were really transmitted.
        """
        return self._ahead(ack_number, self.acked) <= max(0, self._last_transmitted - self.acked)

    def resume_gap(self, ack_number: int) -> int:
        """By how many frames such a peer is ahead of this store, or, if negative, behind."""
        modulus = self._wire.SEQUENCE_MODULUS
        ahead = self._ahead(ack_number, self.acked)
        return int(
            ahead - modulus
            if ahead >= modulus // 2
            else self.acked + ahead - self._last_transmitted
        )

    def attach(self, window: int, now: float, ack_number: int | None = None) -> None:
        """A handshake has succeeded."""
        self.detach()
        if ack_number is not None:
            self._acknowledge(ack_number, now)
        self._window = window
        self._store.update("sessions", self.row, reach=None)

    def detach(self) -> None:
        if self._window:
            self._save_last_transmitted()
        self._window = 0
        self._held: dict[int, bytes] = {}
        self._held_size = 0
        self._in_flight: deque[tuple[int, float | None]] = deque()  # size, and when, if sent once
        self._in_flight_size = 0
        self._expiries = self._silent_expiries = 0
        self._has_received = False  # since the timer started
        self._arriving_since = math.inf
        self.deadline = math.inf
        self._is_ack_due = self._is_retransmission_due = self._has_sent_disconn = False
        self.peer_is_closing = False

    def send(self, payload: bytes, *, is_secret: bool = False) -> None:
        """A secret payload stays off the disk. While it is unacknowledged, `load` cannot work."""
        assert payload and not self.is_closing
        self.sent += 1
        self._sizes.append(len(payload))
        self.backlog += len(payload) + _ROW_BYTES
        if is_secret:
            self._secrets[self.sent], payload = payload, b""
        self._store.put("frames", self.row, self.sent, payload)

    def unacknowledged(self, larger_than: int = 0) -> Iterator[tuple[int, bytes]]:
        """The number and payload of each such frame, as far as the last commit has them."""
        for number, size in enumerate(list(self._sizes), self.acked + 1):
            if size > larger_than and number <= self._saved[0] and number not in self._secrets:
                yield number, self._payload(number)

    def replace(self, number: int, payload: bytes) -> None:
        """Only for a frame that the peer can never have taken, before a link carries it."""
        place = number - self.acked - 1
        self.backlog += len(payload) - self._sizes[place]
        self._sizes[place] = len(payload)
        self._store.put("frames", self.row, number, payload)

    def note_bytes(self, now: float, *, is_unfinished: bool) -> None:
        """Bytes have come. While a frame is slow to arrive, repeat our ACK as a keep-alive."""
        self._has_received = True
        if not is_unfinished:
            self._arriving_since = math.inf
        elif now >= self._arriving_since + _PROGRESS_ACK_SECONDS:
            self._arriving_since, self._is_ack_due = now, True
        else:
            self._arriving_since = min(self._arriving_since, now)

    def repeat_ack(self) -> None:
        """Send an ACK as a keep-alive. Unlike a ping, it needs no place in the window."""
        self._is_ack_due = True

    def receive(self, frame: Any, now: float) -> None:
        wire = self._wire
        if isinstance(frame, wire.Data):
            if frame.ack:
                self._acknowledge(frame.ack_number, now)
            self._hold(self._ahead(frame.sequence, self.received), frame.payload)
        elif isinstance(frame, wire.Ack):
            self._acknowledge(frame.ack_number, now)
        elif not isinstance(frame, wire.Disconn):
            raise LinkFault("a second CONN")
        elif not frame.ack:
            self.peer_is_closing = True
        elif not self._has_sent_disconn:
            raise LinkFault("an answer to a DISCONN that was not sent")
        else:
            self.discard()

    def take(self) -> bytes | None:
        """The next payload in order, which the next commit acknowledges."""
        payload = self._held.pop(self.received + 1, None)
        if payload is not None:
            self._held_size -= len(payload)
            self.received += 1
            self._is_ack_due = True
        return payload

    def close(self) -> None:
        """Begin the orderly end, or agree to the peer's (RETCP-7)."""
        if not (self.is_closing or self.is_over):
            self.is_closing = True
            self._store.update("sessions", self.row, closing=True)

    def discard(self) -> None:
        self.is_over, self.deadline = True, math.inf
        self._store.write("DELETE FROM sessions WHERE id = ?", self.row)
        self._store.write("DELETE FROM frames WHERE session = ?", self.row)
        self._store.write("DELETE FROM filters WHERE session = ?", self.row)

    def tick(self, now: float, *, is_write_blocked: bool) -> None:
        """`is_write_blocked`: earlier bytes still wait to be written, and more would not help."""
        if now < self.deadline:
            return
        self._expiries = min(self._expiries + 1, self._wire.MAX_RETRANSMISSIONS)
        self._silent_expiries = 0 if self._has_received else self._silent_expiries + 1
        if self._silent_expiries >= self._wire.MAX_RETRANSMISSIONS:
            raise LinkFault(f"no acknowledgement after {self._silent_expiries} timeouts")
        is_on_its_way = self._has_received and self._in_flight[0][0] > _SLOW_FRAME_BYTES
        self._is_retransmission_due = not (is_write_blocked or is_on_its_way)
        self._start_timer(now)

    def save(self) -> None:
        """Add the numbers to the commit that is due. No commit of the store may go without."""
        numbers = self.sent, self.acked, self.received
        if numbers == self._saved or self.is_over:
            return
        sent, acked, received = self._saved
        # To forget an acknowledgement is harmless: the peer repeats it when it resumes.
        self._store.update(
            "sessions",
            self.row,
            sent=self.sent,
            acked=self.acked,
            received=self.received,
            sync=(sent, received) != (self.sent, self.received),
        )
        if acked != self.acked:
            statement = "DELETE FROM frames WHERE session = ? AND number <= ?"
            self._store.write(statement, self.row, self.acked, sync=False)
        self._saved = numbers

    def output(self, now: float) -> bytes:
        """Commit, and give what is then to be written to the link."""
        self.save()
        self._store.commit()
        if not self._window:
            return b""
        wire, frames = self._wire, []
        if self._is_ack_due:
            frames.append(wire.Ack(ack_number=self.ack_number))
        if self._is_retransmission_due and self._in_flight and not self.is_over:
            self._in_flight[0] = self._in_flight[0][0], None
            frames.append(self._data(self.acked + 1))
        self._is_ack_due = self._is_retransmission_due = False
        while self._may_send_more():
            frames.append(data := self._data(self.acked + len(self._in_flight) + 1))
            self._in_flight.append((len(data.payload), now))
            self._in_flight_size += len(data.payload)
        if self._in_flight and self.deadline == math.inf and not self.is_over:
            self._start_timer(now)
        if self.is_closing and self.sent == self.acked:
            frames += self._disconn_frames()
        return b"".join(map(wire.CODEC.encode, frames))

    def _may_send_more(self) -> bool:
        most = min(self._window, self.sent - self.acked)  # RETCP-13
        return (
            len(self._in_flight) < most
            and self._in_flight_size < _FLIGHT_BYTES
            and not self.is_over
        )

    def _disconn_frames(self) -> list[Any]:
        if self.peer_is_closing:
            self.peer_is_closing = False
            self.discard()
            self._store.commit()
            return [self._wire.Disconn(ack=True)]
        was_sent, self._has_sent_disconn = self._has_sent_disconn, True
        return [] if was_sent else [self._wire.Disconn()]

    def _data(self, number: int) -> Any:
        payload = self._secrets.get(number) or self._payload(number)
        return self._wire.Data(sequence=number % self._wire.SEQUENCE_MODULUS, payload=payload)

    def _payload(self, number: int) -> bytes:
        rows = self._store.rows("frames", "WHERE session = ? AND number = ?", self.row, number)
        if not rows:
            raise self._store.damaged("frames are missing")
        return bytes(rows[0][2])

    def _save_last_transmitted(self) -> None:
        self._last_transmitted = self.sent
        if not self.is_over:
            self._store.update("sessions", self.row, reach=self.sent, sync=False)

    def _hold(self, distance: int, payload: bytes) -> None:
        self._is_ack_due = True  # RETCP-9
        number = self.received + distance
        if not 0 < distance <= self._wire.DEFAULT_WINDOW or number in self._held:
            return  # RETCP-10, RETCP-13
        if distance == 1 or self.has_input or self._held_size < _HELD_BYTES:  # RETCP-11
            self._held[number] = payload
            self._held_size += len(payload)

    def _acknowledge(self, ack_number: int, now: float) -> None:
        count = self._ahead(ack_number, self.acked)
        if count == 0 or count >= self._wire.SEQUENCE_MODULUS // 2:
            return
        if count > self.sent - self.acked:
            raise LinkFault("an acknowledgement of a frame that was never sent")
        acknowledged = [self._in_flight.popleft() for _ in range(min(count, len(self._in_flight)))]
        self._in_flight_size -= sum(size for size, _ in acknowledged)
        # Frames behind one that was repeated have waited for it, and measure nothing either.
        if acknowledged and (sent_at := acknowledged[0][1]) is not None:
            self._estimator.measure(acknowledged[0][0], now - sent_at)
        for _ in range(count):
            self.acked += 1
            self.backlog -= self._sizes.popleft() + _ROW_BYTES
            self._secrets.pop(self.acked, None)
        self._expiries = self._silent_expiries = 0
        self._is_retransmission_due, self.deadline = False, math.inf
        if self._in_flight:
            self._start_timer(now)

    def _start_timer(self, now: float) -> None:
        seconds = self._estimator.timeout(self._in_flight[0][0]) * 2**self._expiries
        self.deadline = now + min(seconds, self._wire.MAX_RTO_SECONDS)
        self._has_received = False

    def _ahead(self, wrapped: int, of: int) -> int:
        return int((wrapped - of) % self._wire.SEQUENCE_MODULUS)
