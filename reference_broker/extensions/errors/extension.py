"""The packets of error replies: opting in, and reports from clients and neighbours."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tbus.codec import wire
from tbus.spec.protocols.tbus.extensions.errors import ERRORS_TOPIC, NEIGHBOR_FILTER

from ...core.broker import Broker
from ...core.connection import Connection, Route
from ...core.lifecycle import Action, Refusal
from ...shell.extension import Extension
from .reporter import Reporter, has_opted_in


class Errors(Extension):
    layer = 20
    goes_by_filters = True

    def __init__(self, broker: Broker, flags: Mapping[str, Any]) -> None:
        super().__init__(broker, flags)
        self._reporter = Reporter(broker)
        self._find = broker.requests.table.find
        self._greeting = self.context.codec.encode(wire.Publish(topic=ERRORS_TOPIC, payload=b""))
        broker.requests.observe(self._reporter)
        self.context.on_closed.append(self._reporter.closed)
        fetched_by = broker.clients.fetched_by
        broker.clients.fetched_by = lambda text: None if text == ERRORS_TOPIC else fetched_by(text)
        for action, method in (
            ("subscribe", self._subscribe),
            ("offer_stored", self._subscribe_for_neighbor),
            ("publish", self._publish),
            ("relay_message", self._publish),
            ("open_request", self._publish),
            ("relay_request", self._relay_request),
            ("cancel_request", self._report),
            ("update_request", self._report_for_neighbor),
        ):
            broker.lifecycle.wrap(action, partial(partial, method))  # gives it the action first

    def needs_payload(self, packet: wire.Publish) -> bool:
        return False

    def reads(self, topic_filter: str) -> list[str] | None:
        return [] if topic_filter == ERRORS_TOPIC else None

    def _subscribe(
        self, proceed: Action, client: Connection, packet: wire.Subscribe, frame: bytes
    ) -> Route | None:
        text = packet.topic_filter
        if text != ERRORS_TOPIC or self.broker.clients.objection_to(client, text):
            return proceed(client, packet, frame)
        client.send_control(self._greeting)  # ERR-1
        proceed(client, packet, frame)
        self._reporter.opted_in(client)
        return None

    def _subscribe_for_neighbor(
        self, proceed: Action, neighbor: Connection, packet: wire.Subscribe, frame: bytes
    ) -> Route | None:
        if packet.topic_filter == NEIGHBOR_FILTER:
            self._reporter.asking.add(neighbor)
        return proceed(neighbor, packet, frame)

    def _publish(
        self, proceed: Action, sender: Connection, packet: wire.Publish, frame: bytes
    ) -> Route | None:
        if packet.topic != ERRORS_TOPIC:
            return proceed(sender, packet, frame)
        why = "only the broker publishes there"  # ERR-2
        self.context.note_refusal("publish refused", id=sender.id, topic=packet.topic, why=why)
        if packet.request and has_opted_in(sender):
            self._say_no_responder(sender, packet, sender.id)
        return None

    def _relay_request(
        self, proceed: Action, neighbor: Connection, packet: wire.Publish, frame: bytes
    ) -> None:
        self._publish(proceed, neighbor, packet, frame)
        if neighbor in self._reporter.asking and self._find(packet) is None:
            self._say_no_responder(neighbor, packet, packet.response_destination)

    def _report(
        self, proceed: Action, client: Connection, packet: wire.Reqack, frame: bytes
    ) -> Route | None:
        reason = _reason_in(packet, is_allowed=has_opted_in(client))
        if packet.request_state != self._reporter.handler_failed or not has_opted_in(client):
            return proceed(client, packet, frame)
        if request := self._find(packet):
            self._reporter.failed(request, client, reason)
        return None

    def _report_for_neighbor(
        self, proceed: Action, neighbor: Connection, packet: wire.Reqack, frame: bytes
    ) -> Route | None:
        is_asked = neighbor in self._reporter.asked
        reason = _reason_in(packet, is_allowed=is_asked)
        if request := self._find(packet):
            if packet.request_state == wire.RequestState.DELIVERED:
                self._reporter.taken(request, neighbor)
            elif is_asked and packet.request_state in self._reporter.states:
                self._reporter.given_up(request, neighbor, packet.request_state, reason)
        return proceed(neighbor, packet, frame)

    def _say_no_responder(
        self, peer: Connection, request: wire.Publish, destination: str | None
    ) -> None:
        state = self._reporter.no_responder
        self._reporter.send(peer, state, request.packet_id, destination, request.topic)


def _reason_in(packet: wire.Reqack, *, is_allowed: bool) -> str | None:
    reason: str | None = getattr(packet, "reason_string", None)
    if reason is not None and not is_allowed:  # as in plain TBus: WIRE-6
        raise Refusal(f"malformed packet: a REQACK has a ReasonString only after {ERRORS_TOPIC}")
    return reason


EXTENSION = Errors
