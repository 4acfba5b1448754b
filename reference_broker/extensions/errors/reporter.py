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
from ...core.request_table import Request, Watcher
from ...core.timers import Timer


def has_opted_in(client: Connection) -> bool:
    return ERRORS_TOPIC in client.filters


@dataclass(slots=True)
class _Prospects:
    """What is known of a request beside its local recipients."""

    state: int  # to report, if nobody is left
    reason: str | None = None
    # Neighbours that have said nothing, with the time by which they should; those that took it.
    silent: dict[Connection, float] = field(default_factory=dict)
    takers: set[Connection] = field(default_factory=set)
    timer: Timer | None = None


class Verdicts(Watcher):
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
        self._prospects: dict[Request, _Prospects] = {}
        self._untold: dict[str, dict[Request, None]] = {}  # by requester, until it opts in

    # What the core tells.

    def forwarding(self, request: Request, neighbor: Connection) -> None:
        self._of(request).silent[neighbor] = self._context.timers.now + NEIGHBOR_PATIENCE_SECONDS
        if neighbor not in self.asked and self._listener_of(request):  # ERR-10
            self.asked.add(neighbor)
            question = wire.Subscribe(packet_id=1, topic_filter=NEIGHBOR_FILTER)
            neighbor.send_control(self._context.codec.encode(question))

    def released(self, request: Request, recipient: Connection, *, is_gone: bool) -> None:
        if is_gone:
            self._note(request, self.responder_gone)

    def reconsider(self, request: Request) -> None:
        if request.state not in ("sent", "relayed") or self._requests.is_expected(request):
            return
        prospects = self._of(request)
        if prospects.takers or self._awaits_silent_neighbors(request, prospects):
            return
        if self._tell(request):
            self._requests.end(request)
        elif request.state == "sent":
            self._untold.setdefault(request.origin, {})[request] = None

    def reports_unstorable(self, request: Request) -> bool:
        prospects = self._of(request)
        return not (prospects.silent or prospects.takers) and self._tell(request)

    def settled(self, request: Request) -> None:
        if prospects := self._prospects.pop(request, None):
            self._context.timers.cancel(prospects.timer)
        if untold := self._untold.get(request.origin):
            untold.pop(request, None)
            if not untold:
                del self._untold[request.origin]

    # What peers tell.

    def opted_in(self, client: Connection) -> None:
        """ERR-9."""
        for request in self._untold.pop(client.id or "", {}):
            self.reconsider(request)

    def failed(self, request: Request, client: Connection, reason: str | None) -> None:
        if request in self._requests.table.held.get(client, ()):  # ERR-8
            self._note(request, self.handler_failed, reason)
            self._requests.release(request, client)

    def taken(self, request: Request, neighbor: Connection) -> None:
        prospects = self._prospects.get(request)
        if prospects and neighbor.id in request.forwarded_to:
            prospects.silent.pop(neighbor, None)
            prospects.takers.add(neighbor)

    def given_up(
        self, request: Request, neighbor: Connection, state: int, reason: str | None = None
    ) -> None:
        prospects = self._prospects.get(request)
        if prospects and (neighbor in prospects.silent or neighbor in prospects.takers):
            prospects.silent.pop(neighbor, None)
            prospects.takers.discard(neighbor)
            self._note(request, state, reason)
            self.reconsider(request)

    def closed(self, connection: Connection) -> None:
        if connection.state == "neighbor":
            self.asked.discard(connection)
            self.asking.discard(connection)
            for request in list(self._prospects):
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

    def _of(self, request: Request) -> _Prospects:
        if request not in self._prospects:
            self._prospects[request] = _Prospects(self.no_responder)
            self._requests.table.charge(request, RECORD_SIZE)
        return self._prospects[request]

    def _note(self, request: Request, state: int, reason: str | None = None) -> None:
        prospects = self._of(request)
        prospects.state = min(prospects.state, state, key=self.states.index)
        if reason and state == self.handler_failed and prospects.reason is None:
            prospects.reason = reason[:REASON_CHARACTERS]
            self._requests.table.charge(request, len(prospects.reason.encode()))

    def _awaits_silent_neighbors(self, request: Request, prospects: _Prospects) -> bool:
        """ERR-11. A plain neighbour says nothing of a request that it has no subscriber for."""
        if not prospects.silent:
            return False
        if prospects.state == self.no_responder:
            return True
        timers = self._context.timers
        timers.cancel(prospects.timer)
        if (left := max(prospects.silent.values()) - timers.now) > 0:
            prospects.timer = timers.start(left, self.reconsider, request)
        return left > 0

    def _listener_of(self, request: Request) -> Connection | None:
        """The peer that sent the request, if it is here and wants errors."""
        if request.state == "relayed":
            neighbor = self._context.neighbors.get(request.origin)
            return neighbor if neighbor in self.asking else None
        client = self._context.clients.get(request.origin)
        return client if client and has_opted_in(client) else None

    def _tell(self, request: Request) -> bool:
        if (listener := self._listener_of(request)) is None:
            return False
        found = self._of(request)
        destination = request.destination if request.state == "relayed" else request.origin
        self.send(
            listener, found.state, request.packet_id, destination, request.topic, found.reason
        )
        return True
