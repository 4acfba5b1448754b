"""Runs the request life cycle of the specification."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from tbus.codec import wire

from .connection import Connection, Route
from .context import Context
from .delivery import Plan
from .lifecycle import bind
from .messages import topic_to_route
from .quick_requests import QuickRequests
from .request_table import Request, RequestObserver, RequestTable
from .store import Item

_Response = tuple[wire.Publish, bytes]  # decoded, and as it came
_SECONDS_WITHOUT_TIMEOUT = 5  # REQ-10


class Requests:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._encode: Callable[[Any], bytes] = context.codec.encode
        self._log = context.log
        # Local requests carry this prefix too (REQ-10), so that no client id, however it is
        # spelled, can be mistaken for the client of another broker.
        self._prefix = context.broker_id + context.codec.destination_separator
        self._meter = context.meter
        self._settings = context.settings
        self.table = self._requests = RequestTable(
            context, lambda *which: self.quick.settle(*which)
        )
        self.quick: QuickRequests = QuickRequests(
            context, self.table, self._prefix, self._start_expiry
        )
        context.on_closed.append(self.quick.forget)
        self._find = self._requests.find
        self._stored: dict[Item, Request] = {}
        self._observers: list[RequestObserver] = []
        self._arriving: Request | None = None  # on its way into the store
        actions: dict[str, Callable[[Request, Any], None]] = {
            "deliver": self._deliver,
            "store": self._store,
            "forward": self._forward,
            "relay": self._relay,
            "deliver_response": self._deliver_response,
            "store_response": self._store_response,
            "return_response": self._return_response,
            "spread_cancel": self._spread_cancel,
            "report_eviction": self._report_eviction,
        }
        self._table = bind(wire.REQUEST_LIFECYCLE, actions)

    # Events: from connections, the store and the clock.

    def open(self, client: Connection, packet: wire.Publish, _: bytes) -> Route | None:
        topic = topic_to_route(self._context, client, packet)
        if topic is None:
            return None
        packet.response_destination = destination = f"{self._prefix}{client.id}"  # REQ-9
        own = self._requests.of(destination)
        client.added_bytes += len(destination)
        if len(own) >= self._settings.max_open_requests and packet.packet_id not in own:
            why = f"the limit of {self._settings.max_open_requests} open requests is reached"
            self._refuse(client, packet, why)
            return None
        if client.added_bytes > self._settings.max_queued:
            self._refuse(client, packet, "too many requests at once for so long a client id")
            return None
        request = self._begin(client, destination, topic, packet)
        takers, plan = self._announce(client, topic, packet)
        self._route(request, takers, plan)
        # It has a route if it went to those who can answer it, and nobody else has seen it.
        if takers and plan is None and self._may_be_quick():
            shown = self._context.observers
            is_shown = shown.watchers.match(topic) or shown.listeners.match(topic)
            if not is_shown and takers == self._context.subscribers.takers(topic):
                return Route(takers, packet.priority, topic, self.quick.open)
        return None

    def open_for_neighbor(self, neighbor: Connection, packet: wire.Publish, _: bytes) -> None:
        topic = topic_to_route(self._context, neighbor, packet)
        if topic is None:
            return
        destination = packet.response_destination
        if destination is None or destination.startswith(self._prefix):
            why = "its ResponseDestination does not lead back to the neighbor"
            self._log.warn("request dropped", id=neighbor.id, topic=topic, why=why)
            return
        subscribers, plan = self._announce(neighbor, topic, packet)
        if subscribers:
            request = self._begin(neighbor, destination, topic, packet)
            request.plan = plan
            self._fire(request, "from_neighbor", subscribers)

    def respond(self, sender: Connection, packet: wire.Publish, frame: bytes) -> Route | None:
        self._answer(sender, self._find(packet), packet, frame)
        return Route((), packet.priority, "", self.quick.respond) if self._may_be_quick() else None

    def respond_for_neighbor(self, sender: Connection, packet: wire.Publish, frame: bytes) -> None:
        request = self._find(packet)
        if request is not None and request.state == "relayed":
            request = None  # a response crosses one link at most
        self._fire(request, "neighbor_delivered")
        self._answer(sender, request, packet, frame)

    def cancel(self, client: Connection, packet: wire.Reqack, _: bytes) -> None:
        if packet.request_state == wire.RequestState.CANCELED:
            destination = f"{self._prefix}{client.id}"  # REQ-9
            self._fire(self._requests.get(destination, packet.packet_id), "cancel")

    def update(self, neighbor: Connection, packet: wire.Reqack, _: bytes) -> None:
        request = self._find(packet)
        is_its_own = request and request.state == "relayed" and request.origin == neighbor.id
        if packet.request_state == wire.RequestState.DELIVERED:
            self._fire(request, "neighbor_delivered")
        elif packet.request_state == wire.RequestState.CANCELED and is_its_own:
            self._fire(request, "cancel")

    def requester_connected(self, client_id: str, *, clean_start: bool) -> None:
        requests = self._requests.of(self._prefix + client_id).values()
        for request in sorted(requests, key=lambda it: it.item.sequence if it.item else 0):
            self._fire(request, "clean_start" if clean_start else "reconnect")

    def restore(self, item: Item, subscriber: Connection) -> None:
        request = self._stored[item]
        if self._responders((subscriber,), request.topic):
            self._note("request restored", request)
            self._fire(request, "subscriber", (subscriber,))

    def offer(self, item: Item, neighbor: Connection) -> None:
        self._offer(self._stored[item], item.packet, (neighbor,))

    def evicted(self, item: Item) -> None:
        request = self._stored[item]
        self._note("response evicted" if item.packet.response else "request evicted", request)
        self._fire(request, "evicted")

    # For extensions.

    def encode_with(self, encode: Callable[[wire.Publish], bytes]) -> None:
        """Replace the function that makes the frame in which a request is passed on."""
        self._encode = encode

    def observe(self, observer: RequestObserver, *, is_first: bool = False) -> None:
        """Call this before any client connects. Observers are called in the order of the list."""
        if not self._observers:
            self._context.on_closed.append(self._release_all)
        self._observers.insert(0 if is_first else len(self._observers), observer)

    def release(self, request: Request, recipient: Connection, *, is_gone: bool = False) -> None:
        """Stop counting on one of the request's recipients."""
        self._requests.let_go(request, (recipient,))
        for observer in self._observers:
            observer.released(request, recipient, is_gone=is_gone)
        self.reconsider(request)

    def reconsider(self, request: Request) -> None:
        for observer in self._observers:
            observer.reconsider(request)

    def is_expected(self, request: Request) -> bool:
        """Whether a recipient, or someone that an observer knows of, has yet to answer."""
        expected = (observer.expects_response(request) for observer in self._observers)
        return bool(request.recipients) or any(expected)

    def hand_over(self, request: Request, packet: wire.Publish, recipient: Connection) -> None:
        """Deliver a request that was delivered before to one more client."""
        request.packet = packet
        self._deliver(request, (recipient,))
        request.packet = None

    def reopen(self, request: Request, packet: wire.Publish) -> None:
        """Treat a client's request that has no recipient left as new. Its Timeout runs on."""
        request.state, request.packet = "new", packet
        plain = self._responders(self._context.subscribers.takers(request.topic), request.topic)
        plan = self._context.planner.plan(None, packet, plain)
        self._route(request, plan.clients if plan else plain, plan)

    def deliver_by_plan(self, request: Request, packet: wire.Publish, plan: Plan) -> None:
        """Deliver a request that is stored, or was delivered before, to a plan's recipients."""
        request.packet, request.plan = packet, plan
        if request.state == "stored":
            self._note("request restored", request)
            self._fire(request, "subscriber", plan.clients)
        else:
            self._deliver(request, plan.clients)
            request.packet = None

    def end(self, request: Request) -> None:
        """Forget a request, and tell nobody."""
        self._fire(request, "expired")

    def _announce(
        self, sender: Connection, topic: str, packet: wire.Publish
    ) -> tuple[tuple[Connection, ...], Plan | None]:
        """Show a new request to those who cannot answer it, and give those who can."""
        plain = self._context.subscribers.takers(topic)
        responders = self._responders(plain, topic)
        plan = self._context.planner.plan(sender, packet, responders)
        takers, observers = plan.clients if plan else responders, self._context.observers
        if plan is None and len(responders) == len(plain):
            observers.show_request(topic, packet, plain)
        elif not (plan and plan.is_repeat):
            listeners = observers.listeners.match(topic)
            observers.show_request(topic, packet, listeners)  # to the watchers
            self._show(packet, set(plain).difference(responders, takers), plan)
            unanswerable = replace(packet, response_destination=None)
            self._show(unanswerable, set(listeners).difference(plain, takers), plan)
        return takers, plan

    def _show(self, packet: wire.Publish, readers: set[Connection], plan: Plan | None) -> None:
        frame = self._encode(packet) if readers else b""
        for reader in readers:
            reader.send(plan.frame_for(reader, frame) if plan else frame, packet.priority)

    def _route(self, request: Request, takers: tuple[Connection, ...], plan: Plan | None) -> None:
        if takers or (plan and plan.neighbors):
            request.plan = plan
            self._fire(request, "subscriber", takers)
        else:
            self._route_without_subscriber(request)

    def _responders(self, clients: tuple[Connection, ...], topic: str) -> tuple[Connection, ...]:
        may_answer = self._context.may_answer
        return tuple(each for each in clients if may_answer(each, topic)) if may_answer else clients

    def _release_all(self, client: Connection) -> None:
        for request in list(self._requests.held.get(client, ())):
            self.release(request, client, is_gone=True)

    def _route_without_subscriber(self, request: Request) -> None:
        self._arriving = request
        self._fire(request, "no_subscriber" if request.has_timeout else "no_subscriber_no_timeout")
        self._arriving = None
        self.reconsider(request)

    def _may_be_quick(self) -> bool:
        return self._context.routes.may_skip_requests and not self._observers

    def _start_expiry(self, request: Request, timeout: int | None, age: float = 0) -> None:
        left = (timeout or _SECONDS_WITHOUT_TIMEOUT) - age
        request.expiry = self._context.timers.start(left, self._expire, request)

    def _expire(self, request: Request) -> None:
        self._note("request expired", request)
        self._fire(request, "expired")

    def _begin(
        self, sender: Connection, destination: str, topic: str, packet: wire.Publish
    ) -> Request:
        assert sender.id is not None
        request = Request(sender.id, destination, topic, packet)
        if older := self._find(packet):
            self._fire(older, "cancel")  # REQ-10
        if self._requests.room < request.size:
            self._make_room()
        self._requests.add(request)
        self._start_expiry(request, packet.timeout)
        if self._log.debugging:
            self._note("request received", request, size=len(packet.payload))
        return request

    def _refuse(self, client: Connection, packet: wire.Publish, why: str) -> None:
        assert packet.packet_id is not None
        state = wire.RequestState.DELETED_FROM_STORAGE
        client.send_control(
            self._encode(wire.Reqack(packet_id=packet.packet_id, request_state=state))
        )
        self._context.note_refusal("request refused", id=client.id, topic=packet.topic, why=why)

    def _make_room(self) -> None:
        surplus, limit = self._requests.surplus(), self._settings.max_total
        why = f"open requests are over the limit of {limit} bytes"
        self._context.note_refusal("requests dropped", count=len(surplus), why=why)
        for request in surplus:
            if request.state != "relayed":
                self._report_eviction(request, None)
            if not self._fire(request, "cancel"):
                self._fire(request, "expired")

    def _answer(
        self, sender: Connection, request: Request | None, packet: wire.Publish, frame: bytes
    ) -> None:
        if self._log.debugging:
            self._log.debug("response received", id=sender.id, packet_id=packet.packet_id)
        keep = (
            request is not None
            and request.origin not in self._context.clients
            and request.has_timeout
            and request.state != "relayed"
        )
        if not self._fire(request, "response_offline" if keep else "response", (packet, frame)):
            why = "no request awaits it"  # REQ-8
            self._log.debug("response dropped", id=sender.id, packet_id=packet.packet_id, why=why)

    def _fire(self, request: Request | None, event: str, cause: object = None) -> bool:
        """Run the row for `event`, if there is one. A stored copy lasts for one state."""
        if request is None or (row := self._table.get((request.state, event))) is None:
            return False
        action, next_state = row
        old_item = request.item
        if action is not None:
            action(request, cause)
        request.state = next_state or request.state
        if self._observers and next_state in ("answered", "ended"):
            self._requests.let_go(request, request.recipients)
            for observer in self._observers:
                observer.settled(request)
        if old_item is not None and next_state is not None:
            self._context.store.discard(old_item)
            del self._stored[old_item]
        if request.item is not old_item:
            self._context.store.trim()
        elif next_state is not None:
            request.item = request.packet = None
        if next_state == "ended":
            self._context.timers.cancel(request.expiry)
            self._requests.remove(request)
        return True

    # Actions, as the table names them.

    def _deliver(self, request: Request, subscribers: tuple[Connection, ...]) -> None:
        assert request.packet is not None
        frame = self._encode(request.packet)
        held, newcomers = request.recipients, subscribers
        if held:
            newcomers = tuple(each for each in subscribers if each not in held)
        request.recipients += newcomers
        if self._observers:
            self._requests.hold(request, newcomers)
            for observer in self._observers:
                observer.delivered(request, request.packet)
        plan, request.plan = request.plan, None
        if self._meter:
            self._meter.delivered(request.topic, subscribers)
        for subscriber in subscribers:
            subscriber.send(plan.frame_for(subscriber, frame) if plan else frame, request.priority)
            if self._log.debugging:
                self._note("request delivered", request, to=subscriber.id)
        if plan:
            for neighbor in plan.neighbors:
                self._send_to_neighbor(request, neighbor, plan.frame_for(neighbor, frame))

    def _relay(self, request: Request, subscribers: tuple[Connection, ...]) -> None:
        self._deliver(request, subscribers)
        answer = self._reqack(request, wire.RequestState.DELIVERED, request.destination)
        self._context.neighbors[request.origin].send_control(answer)

    def _forward(self, request: Request, _: None) -> None:
        assert request.packet is not None
        if self._context.neighbors:
            self._offer(request, request.packet, self._context.neighbors.values())

    def _store(self, request: Request, _: None) -> None:
        self._forward(request, None)
        self._keep(request, "request stored")

    def _store_response(self, request: Request, response: _Response) -> None:
        request.packet = response[0]
        self._keep(request, "response stored")

    def _deliver_response(self, request: Request, response: _Response | None) -> None:
        """Deliver `response`, or else the stored one."""
        requester = self._context.clients.get(request.origin)
        if requester is None:
            self._note("response dropped", request, why="the requester is offline")
            return
        if response is None:
            assert request.packet is not None
            response = request.packet, self._encode(request.packet)
            self._note("response restored", request)
        packet, frame = response
        requester.send(frame, packet.priority)
        if self._meter:
            self._meter.delivered(None, (requester,))
        if self._log.debugging:
            self._note("response delivered", request, to=requester.id)

    def _return_response(self, request: Request, response: _Response) -> None:
        neighbors, separator = self._context.neighbors, self._context.codec.destination_separator
        # MESH-7. A broker may call itself by another address than the one that it was dialed at.
        named = (name for name in neighbors if request.destination.startswith(name + separator))
        neighbor = neighbors.get(next(named, request.origin))
        if neighbor is None:
            self._note("response dropped", request, why="the neighbor is gone")
            return
        packet, frame = response
        neighbor.send(frame, packet.priority)
        if self._meter:
            self._meter.delivered(None, (neighbor,))
        self._note("response delivered", request, to=neighbor.id)

    def _spread_cancel(self, request: Request, _: None) -> None:
        self._note("request canceled", request)
        neighbors = self._context.neighbors
        subscribed = set(self._context.subscribers.match(request.topic))
        targets = [recipient for recipient in request.recipients if recipient in subscribed]
        targets += [neighbors[name] for name in request.forwarded_to if name in neighbors]
        cancel = self._reqack(request, wire.RequestState.CANCELED, request.destination)
        for target in targets:
            target.send_control(cancel, request.priority)  # never ahead of its request

    def _report_eviction(self, request: Request, _: None) -> None:
        if request is self._arriving and any(
            observer.reports_unstorable(request) for observer in self._observers
        ):
            return
        if requester := self._context.clients.get(request.origin):
            state = wire.RequestState.DELETED_FROM_STORAGE
            requester.send_control(self._reqack(request, state, request.origin))

    def _keep(self, request: Request, event: str) -> None:
        assert request.packet is not None
        request.item = self._context.store.add(request.packet, self)
        self._stored[request.item] = request
        self._note(event, request)

    def _offer(self, request: Request, packet: wire.Publish, links: Iterable[Connection]) -> None:
        frame, planner = self._encode(packet), self._context.planner
        for link in links:
            prefix = planner.prefix_for(link, packet, is_repeat=link.id in request.forwarded_to)
            self._send_to_neighbor(request, link, prefix + frame)

    def _send_to_neighbor(self, request: Request, neighbor: Connection, frame: bytes) -> None:
        assert neighbor.id is not None
        if neighbor.id not in request.forwarded_to:
            request.forwarded_to += (neighbor.id,)
        for observer in self._observers:
            observer.forwarding(request, neighbor)
        neighbor.send(frame, request.priority)
        if self._meter:
            self._meter.delivered(request.topic, (neighbor,))
        self._note("request forwarded", request, to=neighbor.id)

    def _reqack(self, request: Request, state: wire.RequestState, destination: str) -> bytes:
        packet = wire.Reqack(
            packet_id=request.packet_id,
            request_state=state,
            response_destination=destination,
            topic=request.topic,
        )
        return self._encode(packet)

    def _note(self, event: str, request: Request, **fields: object) -> None:
        if self._log.debugging:
            self._log.debug(
                event, id=request.origin, packet_id=request.packet_id, topic=request.topic, **fields
            )
