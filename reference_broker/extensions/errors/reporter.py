"""Decides when nobody is left to answer a request, and tells whoever waits for it."""

from dataclasses import dataclass, field

from tbus.codec import wire
from tbus.codec.tbus.layered import extended_wire
from tbus.spec.protocols.tbus.extensions.errors import (
    ERRORS_TOPIC,
    NEIGHBOR_FILTER,
    NEIGHBOR_PATIENCE_SECONDS,
    REASON_CHARACTERS,
)

from ...core.broker import Broker
from ...core.connection import Connection
from ...core.limits import RECORD_SIZE
from ...core.request_table import Request, RequestObserver
from ...core.timers import Timer


def has_opted_in(client: Connection) -> bool:
    return ERRORS_TOPIC in client.filters


@dataclass(slots=True)
class _Progress:
    """What is known about a request, apart from its local recipients."""

    state: int  # to report, if nobody is left
    reason: str | None = None
    # Neighbours that have not answered, each with its deadline, and those that delivered it.
    silent: dict[Connection, float] = field(default_factory=dict)
    takers: set[Connection] = field(default_factory=set)
    timer: Timer | None = None


class Reporter(RequestObserver):
    def __init__(self, broker: Broker) -> None:
        self._context = broker.context
        self._requests = broker.requests
        self._wire = extended_wire(broker.context.codec)
        states = self._wire.RequestState
        self.handler_failed: int = states.HANDLER_FAILED
        self.responder_gone: int = states.RESPONDER_GONE
        self.no_responder: int = states.NO_RESPONDER
        # ERR-7: of several, the first is reported.
        self.states = (self.handler_failed, self.responder_gone, self.no_responder)
        self.asked: set[Connection] = set()  # neighbours that we have asked for errors
        self.asking: set[Connection] = set()  # neighbours that have asked us
        self._progress: dict[Request, _Progress] = {}
        self._unreported: dict[str, dict[Request, None]] = {}  # by requester, until it opts in

    # Events from the core.

    def forwarding(self, request: Request, neighbor: Connection) -> None:
        self._of(request).silent[neighbor] = self._context.timers.now + NEIGHBOR_PATIENCE_SECONDS
        if neighbor not in self.asked and self._peer_to_notify(request):  # ERR-10
            self.asked.add(neighbor)
            question = wire.Subscribe(packet_id=1, topic_filter=NEIGHBOR_FILTER)
            neighbor.send_control(self._context.codec.encode(question))

    def released(self, request: Request, recipient: Connection, *, is_gone: bool) -> None:
        if is_gone:
            self._note(request, self.responder_gone)

    def reconsider(self, request: Request) -> None:
        if request.state not in ("sent", "relayed") or self._requests.is_expected(request):
            return
        progress = self._of(request)
        if progress.takers or self._awaits_silent_neighbors(request, progress):
            return
        if self._notify(request):
            self._requests.end(request)
        elif request.state == "sent":
            self._unreported.setdefault(request.origin, {})[request] = None

    def reports_unstorable(self, request: Request) -> bool:
        progress = self._of(request)
        return not (progress.silent or progress.takers) and self._notify(request)

    def settled(self, request: Request) -> None:
        if progress := self._progress.pop(request, None):
            self._context.timers.cancel(progress.timer)
        if unreported := self._unreported.get(request.origin):
            unreported.pop(request, None)
            if not unreported:
                del self._unreported[request.origin]

    # Events from peers.

    def opted_in(self, client: Connection) -> None:
        """ERR-9."""
        for request in self._unreported.pop(client.id or "", {}):
            self.reconsider(request)

    def failed(self, request: Request, client: Connection, reason: str | None) -> None:
        if request in self._requests.table.held.get(client, ()):  # ERR-8
            self._note(request, self.handler_failed, reason)
            self._requests.release(request, client)

    def taken(self, request: Request, neighbor: Connection) -> None:
        progress = self._progress.get(request)
        if progress and neighbor.id in request.forwarded_to:
            progress.silent.pop(neighbor, None)
            progress.takers.add(neighbor)

    def given_up(
        self, request: Request, neighbor: Connection, state: int, reason: str | None = None
    ) -> None:
        progress = self._progress.get(request)
        if progress and (neighbor in progress.silent or neighbor in progress.takers):
            progress.silent.pop(neighbor, None)
            progress.takers.discard(neighbor)
            self._note(request, state, reason)
            self.reconsider(request)

    def closed(self, connection: Connection) -> None:
        if connection.state == "neighbor":
            self.asked.discard(connection)
            self.asking.discard(connection)
            for request in list(self._progress):
                self.given_up(request, connection, self.responder_gone)

    def send(
        self,
        peer: Connection,
        state: int,
        packet_id: int | None,
        destination: str | None,
        topic: str | None,
        reason: str | None = None,
    ) -> None:
        report = self._wire.Reqack(
            packet_id=packet_id,
            request_state=state,
            response_destination=destination,
            topic=topic,
            reason_string=reason,
        )
        peer.send_control(self._context.codec.encode(report))
        self._context.log.debug(
            "request failed", to=peer.id, packet_id=packet_id, topic=topic, state=int(state)
        )

    def _of(self, request: Request) -> _Progress:
        if request not in self._progress:
            self._progress[request] = _Progress(self.no_responder)
            self._requests.table.charge(request, RECORD_SIZE)
        return self._progress[request]

    def _note(self, request: Request, state: int, reason: str | None = None) -> None:
        progress = self._of(request)
        progress.state = min(progress.state, state, key=self.states.index)
        if reason and state == self.handler_failed and progress.reason is None:
            progress.reason = reason[:REASON_CHARACTERS]
            self._requests.table.charge(request, len(progress.reason.encode()))

    def _awaits_silent_neighbors(self, request: Request, progress: _Progress) -> bool:
        """ERR-11. A plain neighbour says nothing of a request that it has no subscriber for."""
        if not progress.silent:
            return False
        if progress.state == self.no_responder:
            return True
        timers = self._context.timers
        timers.cancel(progress.timer)
        if (left := max(progress.silent.values()) - timers.now) > 0:
            progress.timer = timers.start(left, self.reconsider, request)
        return left > 0

    def _peer_to_notify(self, request: Request) -> Connection | None:
        """The peer that sent the request, if it is here and wants errors."""
        if request.state == "relayed":
            neighbor = self._context.neighbors.get(request.origin)
            return neighbor if neighbor in self.asking else None
        client = self._context.clients.get(request.origin)
        return client if client and has_opted_in(client) else None

    def _notify(self, request: Request) -> bool:
        if (listener := self._peer_to_notify(request)) is None:
            return False
        found = self._of(request)
        destination = request.destination if request.state == "relayed" else request.origin
        self.send(
            listener, found.state, request.packet_id, destination, request.topic, found.reason
        )
        return True
