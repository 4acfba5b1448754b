"""Requests that go by a known route and are answered soon, which is nearly all of them.

Such a request takes two rows of the life cycle: it is delivered, and its response is delivered.
For that, a note of its recipients is enough. Before anything else can become of it, the note is
*settled*: the table gets the `Request` in the state `sent` that it would have had all along.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from tbus.codec import wire

from .connection import Connection, Route
from .context import Context
from .limits import RECORD_SIZE
from .request_table import Request, RequestTable

_LONGEST_CLIENT_ID = 256  # it is added to each request of a read before any limit is checked
_SETTLING_SECONDS = 0.25  # a note lasts under twice that, which is less than any Timeout

_Note = tuple[Route, bytes, int | None, float]  # the route, the topic, the Timeout and the time


@dataclass(slots=True)
class _Requester:
    client: Connection
    notes: dict[int, _Note] = field(default_factory=dict)  # by PacketId, oldest first


class QuickRequests:
    def __init__(
        self,
        context: Context,
        table: RequestTable,
        prefix: str,
        start_expiry: Callable[[Request, int | None, float], None],
    ) -> None:
        self._table = table
        self._scanner, self._timers, self._meter = context.scanner, context.timers, context.meter
        self._counts, self._settings = context.counts, context.settings
        self._prefix, self._start_expiry = prefix, start_expiry
        self._requesters: dict[str, _Requester] = {}  # by ResponseDestination
        self._is_sweeping = False

    def open(self, client: Connection, route: Route, data: bytes, start: int, stop: int) -> int:
        """Deliver the first requests of a run, and say where they end."""
        assert client.id is not None
        if len(client.id) > _LONGEST_CLIENT_ID:
            return start
        destination, table, now = self._prefix + client.id, self._table, self._timers.now
        requests = self._scanner.requests(data, start, stop, destination)
        notes = (self._requesters.get(destination) or self._add(destination, client)).notes
        settled, overhead = table.settled.get(destination, ()), RECORD_SIZE + len(destination)
        added = client.added_bytes + len(requests) * len(destination)
        if (
            len(settled) + len(notes) + len(requests) > self._settings.max_open_requests
            or len(requests) * overhead + stop - start > table.room
            or added > self._settings.max_queued
        ):
            return start
        frames, size, reached = [], 0, start
        for packet_id, timeout, topic, frame, end in requests:
            if packet_id in notes or packet_id in settled:
                break
            notes[packet_id] = route, topic, timeout, now
            frames.append(frame)
            size, reached = size + len(topic), end
        if count := len(frames):
            table.room -= size + count * overhead
            self._counts.open_requests += count
            client.added_bytes += count * len(destination)
            joined = b"".join(frames)
            for target in route.targets:
                target.send(joined, route.priority)
            if self._meter:
                self._meter.passed(client, route, data, start, reached)
        return reached

    def respond(self, sender: Connection, route: Route, data: bytes, start: int, stop: int) -> int:
        """Deliver the first responses of a run, and say where they end."""
        current, requester, count, size, reached = None, None, 0, 0, start
        for destination, packet_id, end in self._scanner.responses(data, start, stop):
            if destination != current:
                if requester and count:
                    self._return(sender, requester, data[start:reached], route, count, size)
                current, start, count, size = destination, reached, 0, 0
                requester = self._requesters.get(destination)
            note = requester.notes.get(packet_id) if requester else None
            if requester is None or note is None or sender not in note[0].targets:
                break
            del requester.notes[packet_id]
            count, size, reached = count + 1, size + len(note[1]) + len(destination), end
        if requester and count:
            self._return(sender, requester, data[start:reached], route, count, size)
        return reached

    def settle(self, destination: str | None = None, packet_id: int | None = None) -> None:
        """One request, or all of one requester, or all."""
        if destination is None:
            for each in self._requesters:
                self.settle(each)
        elif requester := self._requesters.get(destination):
            for each_id in list(requester.notes) if packet_id is None else [packet_id]:
                if each_id in requester.notes:
                    self._settle(destination, requester, each_id)

    def forget(self, connection: Connection) -> None:
        """A connection has closed, and its requests stay open (REQ-6)."""
        destination = f"{self._prefix}{connection.id}"
        if (requester := self._requesters.get(destination)) and requester.client is connection:
            self.settle(destination)
            del self._requesters[destination]

    def _return(
        self, sender: Connection, to: _Requester, data: bytes, route: Route, count: int, size: int
    ) -> None:
        to.client.send(data, route.priority)
        self._table.room += size + count * RECORD_SIZE
        self._counts.open_requests -= count
        if self._meter:
            self._meter.received(sender, None, len(data), count)
            self._meter.delivered(None, (to.client,), count)

    def _add(self, destination: str, client: Connection) -> _Requester:
        if not self._is_sweeping:
            self._is_sweeping = True
            self._timers.start(_SETTLING_SECONDS, self._sweep, None)
        return self._requesters.setdefault(destination, _Requester(client))

    def _sweep(self, _: None) -> None:
        late = self._timers.now - _SETTLING_SECONDS
        for destination, requester in self._requesters.items():
            for packet_id in [each for each, note in requester.notes.items() if note[3] <= late]:
                self._settle(destination, requester, packet_id)
        self._requesters = {name: each for name, each in self._requesters.items() if each.notes}
        self._is_sweeping = bool(self._requesters)
        if self._is_sweeping:
            self._timers.start(_SETTLING_SECONDS, self._sweep, None)

    def _settle(self, destination: str, requester: _Requester, packet_id: int) -> None:
        route, topic, timeout, since = requester.notes.pop(packet_id)
        packet = wire.Publish(priority=route.priority, packet_id=packet_id, timeout=timeout)
        request = Request(
            destination.removeprefix(self._prefix), destination, topic.decode(), packet
        )
        request.state, request.packet, request.recipients = "sent", None, route.targets
        self._table.room += RECORD_SIZE + len(topic) + len(destination)
        self._counts.open_requests -= 1
        self._table.add(request)
        self._start_expiry(request, timeout, self._timers.now - since)
