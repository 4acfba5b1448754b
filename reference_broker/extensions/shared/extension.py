"""Where groups hook into the broker."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tbus.codec import wire
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX, Note

from ...core.broker import Broker
from ...core.connection import Connection, Route
from ...core.lifecycle import Action
from ...core.topics import is_valid_topic
from ...shell.extension import Extension
from .groups import Subscribers, inner_filter, why_invalid
from .jobs import Assignment, Queued
from .loads import Loads
from .peers import Peers
from .planner import GroupPlanner
from .redelivery import Redelivery
from .unsent import Unsent


class Shared(Extension):
    layer = 35  # above those that drop or count messages: a job that is passed on is no new one
    goes_by_filters = True

    def __init__(self, broker: Broker, flags: Mapping[str, Any]) -> None:
        super().__init__(broker, flags)
        context = self.context
        self._subscribers = context.subscribers = subscribers = Subscribers(
            context.routes.note_filter
        )
        self._peers = peers = Peers(context, subscribers)
        self._planner = context.planner = planner = GroupPlanner(broker, subscribers, peers)
        self._redelivery = Redelivery(broker, subscribers, planner, peers)
        self._unsent = Unsent(broker, planner)

        planner.job_of, planner.on_unsent = self._redelivery.job_of, self._unsent.take_back
        peers.on_joined = self._joined
        peers.on_taken, peers.on_returned = self._redelivery.failed_elsewhere, self._returned
        loads = Loads(broker.requests.table.held)
        planner.load_of = loads.of
        broker.requests.observe(loads)
        # Ahead of error replies: a request that another member can take has not failed.
        broker.requests.observe(self._redelivery, is_first=True)
        context.on_closed.insert(0, self._closed)
        broker.mesh.on_dialed.append(peers.greet)
        fetched_by = broker.clients.fetched_by
        broker.clients.fetched_by = lambda it: (
            None if it.startswith(SHARE_PREFIX) else fetched_by(it)
        )
        for action, method in (
            ("subscribe", self._subscribe),
            ("offer_stored", self._subscribe_for_neighbor),
            ("relay_message", self._relay),
            ("relay_request", self._relay),
        ):
            broker.lifecycle.wrap(action, partial(partial, method))  # gives it the action first

    def needs_payload(self, packet: wire.Publish) -> bool:
        return bool(self._subscribers.groups_for(packet.topic or ""))

    def reads(self, topic_filter: str) -> list[str] | None:
        if not topic_filter.startswith(SHARE_PREFIX):
            return None
        return [] if self._objection_to(topic_filter) else [inner_filter(topic_filter)]

    def _objection_to(self, shared_filter: str) -> str | None:
        if why := why_invalid(shared_filter):
            return why
        inner = inner_filter(shared_filter)
        if not self.broker.clients.is_plain(inner):
            return "a filter of another extension cannot be shared"  # it would match nothing
        return None

    def _subscribe(
        self, proceed: Action, client: Connection, packet: wire.Subscribe, frame: bytes
    ) -> Route | None:
        text = packet.topic_filter
        if not text.startswith(SHARE_PREFIX):
            return proceed(client, packet, frame)
        if why := self._objection_to(text):
            reason = wire.SubackReason.INVALID_TOPIC_FILTER
            answer = wire.Suback(packet_id=packet.packet_id, reason=reason, reason_string=why)
            client.send_control(self.context.codec.encode(answer))
            self.context.note_refusal("subscribe failed", id=client.id, filter=text, why=why)
            return None
        proceed(client, packet, frame)
        if text in client.filters:
            self._joined(text)
            self._ask_plain_neighbors(replace(packet, topic_filter=inner_filter(text)))
        return None

    def _ask_plain_neighbors(self, packet: wire.Subscribe) -> None:
        """SHARE-10."""
        for neighbor in self.context.neighbors.values():
            if neighbor not in self._peers:
                neighbor.send_control(self.context.codec.encode(packet))

    def _subscribe_for_neighbor(
        self, proceed: Action, link: Connection, packet: wire.Subscribe, frame: bytes
    ) -> Route | None:
        if (note := Note.from_filter(packet.topic_filter)) is None:
            return proceed(link, packet, frame)
        self._peers.heard(link, note)
        return None

    def _relay(
        self, proceed: Action, link: Connection, packet: wire.Publish, frame: bytes
    ) -> Route | None:
        if (instructions := self._peers.take_instructions(link)) is None:
            return proceed(link, packet, frame)
        self._planner.instructions = instructions
        try:
            if packet.request:
                if not (
                    instructions.is_repeat and self._redelivery.extend(link, packet, instructions)
                ):
                    proceed(link, packet, frame)
            elif not (instructions.is_exclusive and is_valid_topic(packet.topic or "")):
                proceed(link, packet, frame)
            elif plan := self._planner.plan(link, packet, ()):
                self._unsent.send(plan)
        finally:
            self._planner.instructions = None
        self._peers.hand_back(link, instructions)
        return None

    def _joined(self, group: str, link: Connection | None = None) -> None:
        """SHARE-6, SHARE-15: what has been waiting goes to a new member, here or behind a link."""
        self._redelivery.joined(group, link)
        for item in self.context.store.match(inner_filter(group)):
            if item.packet.request:
                self._redelivery.deliver_stored(item.packet, item.since, group)
            else:
                self._unsent.deliver_stored(item, group)

    def _returned(self, assignments: list[Assignment]) -> None:
        if not self.broker.is_stopping:
            self._unsent.returned(each for each in assignments if each.job.request is None)
            self._redelivery.returned(assignments)

    def _closed(self, connection: Connection) -> None:
        self._subscribers.set_away(connection, False)
        # At a shutdown the queues are written out, and the other members are next to go.
        unsent = [] if self.broker.is_stopping else connection.withdraw(Queued)
        if connection.state == "client":
            self._unsent.returned(assignment for each in unsent for assignment in each.assignments)
        else:
            self._peers.closed(connection)


EXTENSION = Shared
