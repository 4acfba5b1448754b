"""Puts groups in the place of the broker's index of subscribers."""

from collections.abc import Mapping
from typing import Any

from tbus.spec.extensions.shared import SHARE_PREFIX

from ... import wire
from ...core.broker import Broker
from ...core.connection import Connection, Route
from ...core.extension import Extension
from ...core.lifecycle import Action
from .groups import Subscribers, fault_of, inner_filter
from .redelivery import Redelivery


class Shared(Extension):
    layer = 10

    def __init__(self, broker: Broker, flags: Mapping[str, Any]) -> None:
        super().__init__(broker, flags)
        self._subscribers = self.context.subscribers = Subscribers(broker.requests.table.held)
        broker.requests.watch(Redelivery(broker, self._subscribers))
        fetched_by = broker.clients.fetched_by
        broker.clients.fetched_by = lambda topic_filter: fetched_by(inner_filter(topic_filter))
        broker.lifecycle.wrap("subscribe", self._checking_filters)
        broker.lifecycle.wrap("publish", self._choosing_anew)
        broker.lifecycle.wrap("relay_message", self._choosing_anew)

    def reads(self, topic_filter: str) -> list[str] | None:
        if not topic_filter.startswith(SHARE_PREFIX):
            return None
        return [] if self._objection_to(topic_filter) else [inner_filter(topic_filter)]

    def _objection_to(self, shared_filter: str) -> str | None:
        if why := fault_of(shared_filter):
            return why
        inner = inner_filter(shared_filter)
        if not self.broker.clients.is_plain(inner):
            return "a filter of another extension cannot be shared"  # it would match nothing
        return None

    def _checking_filters(self, proceed: Action) -> Action:
        def subscribe(client: Connection, packet: wire.Subscribe, frame: bytes) -> Route | None:
            text = packet.topic_filter
            if not (text.startswith(SHARE_PREFIX) and (why := self._objection_to(text))):
                return proceed(client, packet, frame)
            reason = wire.SubackReason.INVALID_TOPIC_FILTER
            answer = wire.Suback(packet_id=packet.packet_id, reason=reason, reason_string=why)
            client.send_control(self.context.codec.encode(answer))
            self.context.note_refusal("subscribe failed", id=client.id, filter=text, why=why)
            return None

        return subscribe

    def _choosing_anew(self, proceed: Action) -> Action:
        """A remembered route would give every later message to the same member."""

        def publish(sender: Connection, packet: wire.Publish, frame: bytes) -> Route | None:
            route = proceed(sender, packet, frame)
            return None if route and self._subscribers.groups_for(route.topic) else route

        return publish


EXTENSION = Shared
