"""Where operators hook into the broker.

The core keeps an operator filter like any other, so its limits and its UNSUBSCRIBE apply. Nothing
reaches a client that way, because whatever is published to such a topic is dropped (OP-14).
"""

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any

from tbus.codec import wire
from tbus.spec.protocols.tbus.extensions.operators import KEYWORD, PARTICIPANTS, RESUME_PREFIX
from tbus.spec.protocols.tbus.extensions.operators.expression import Expression, parse
from tbus.spec.protocols.tbus.extensions.operators.syntax import BadFilter, is_operator_filter

from ...core.broker import Broker
from ...core.connection import Connection, Route
from ...core.lifecycle import Action
from ...errors import CannotStart
from ...shell.extension import Extension, Host
from .buffers import BufferLimits
from .computation import Environment
from .extraction import Extraction
from .extractors import find_extractors, why_missing
from .inputs import Inputs
from .periods import Calendar
from .registry import Registry

_LONGEST_FILTER = 4096  # characters: this bounds the length of a chain and of a list


class _OverLimit(Exception):
    pass


class Operators(Extension):
    layer = 30
    goes_by_filters = True

    def __init__(self, broker: Broker, flags: Mapping[str, Any]) -> None:
        super().__init__(broker, flags)
        self._flags = flags
        self._naming = flags["result_topics"].lower()
        if self._naming not in (KEYWORD, PARTICIPANTS):
            raise CannotStart(
                f"--result-topics must be {KEYWORD} or {PARTICIPANTS}, not {self._naming!r}"
            )
        self.environment = Environment(
            self.context,
            BufferLimits(
                flags["max_expression_topics"], flags["max_window_readings"], flags["max_buffered"]
            ),
            Calendar(flags["period_zone"]),
            flags["last_value_seconds"],
            self._naming == PARTICIPANTS,
        )
        self.extraction = Extraction(
            self.context, find_extractors(flags), flags["max_waiting_images"], flags["max_image"]
        )
        self._inputs = Inputs(self.context, self.extraction)
        self._registry = Registry(self.environment, self._inputs, flags["absence_seconds"])
        self.computations = self._registry.computations
        self._resuming: dict[Connection, str] = {}  # the filter that each has last announced

        wrap = broker.lifecycle.wrap
        wrap("subscribe", self._subscribing)
        wrap("unsubscribe", self._unsubscribing)
        for action in ("publish", "relay_message"):
            wrap(action, self._feeding)
        for action in ("publish", "relay_message", "open_request", "relay_request"):
            wrap(action, self._guarding)
        self.context.on_closed.append(self._forget)

    def needs_payload(self, packet: wire.Publish) -> bool:
        return self._inputs.concerns(packet.topic or "")

    def capabilities(self) -> dict[str, Any]:
        return {
            "result_topics": self._naming,
            "extractors": sorted(self.extraction.extractors),
            "period_zone": str(self.environment.calendar.zone),
            "last_value_seconds": self.environment.last_value_seconds,
        }

    def reads(self, topic_filter: str) -> list[str] | None:
        if _resumed_filter(topic_filter):
            return []
        if not is_operator_filter(topic_filter):
            return None
        try:
            return _parse(topic_filter).sources()
        except (BadFilter, _OverLimit):
            return []  # it will be refused, with its reason

    @contextlib.asynccontextmanager
    async def running(self, server: Host) -> AsyncIterator[None]:
        # The broker does not listen yet, so whoever has subscribed was restored from a store.
        server.act(self._registry.note_restart)
        with self.extraction.working(
            lambda step: server.loop.call_soon_threadsafe(server.act, step)
        ):
            yield

    def _subscribing(self, proceed: Action) -> Action:
        def subscribe(client: Connection, packet: wire.Subscribe, frame: bytes) -> Route | None:
            topic_filter = packet.topic_filter
            if resumed := _resumed_filter(topic_filter):
                self._resuming[client] = resumed[: _LONGEST_FILTER + 1]
                answer = wire.Suback(packet_id=packet.packet_id, reason=wire.SubackReason.SUCCESS)
                client.send_control(self.context.codec.encode(answer))
                return None
            if not is_operator_filter(topic_filter):
                return proceed(client, packet, frame)
            is_resumed = self._resuming.pop(client, None) == topic_filter
            if topic_filter in self._registry.held_by(client):
                return proceed(client, packet, frame)
            try:
                expression = self._admit(client, topic_filter)
            except BadFilter as error:
                self._refuse(client, packet, wire.SubackReason.INVALID_TOPIC_FILTER, str(error))
            except _OverLimit as error:
                self._refuse(client, packet, wire.SubackReason.UNSPECIFIED_ERROR, str(error))
            else:
                proceed(client, packet, frame)
                if topic_filter in client.filters:  # the core has limits of its own
                    self._registry.join(client, topic_filter, expression, is_resumed=is_resumed)
            return None

        return subscribe

    def _admit(self, client: Connection, topic_filter: str) -> Expression:
        expression = _parse(topic_filter)
        if expression.extractor and expression.extractor not in self.extraction.extractors:
            raise BadFilter(why_missing(expression.extractor))
        most_each, most = self._flags["max_client_expressions"], self._flags["max_expressions"]
        if len(self._registry.held_by(client)) >= most_each:
            raise _OverLimit(f"the limit of {most_each} operator filters a client is reached")
        if not self._registry.make_place(topic_filter, most):
            raise _OverLimit(f"the limit of {most} different operator filters is reached")
        return expression

    def _refuse(
        self, client: Connection, packet: wire.Subscribe, reason: wire.SubackReason, why: str
    ) -> None:
        answer = wire.Suback(packet_id=packet.packet_id, reason=reason, reason_string=why)
        client.send_control(self.context.codec.encode(answer))
        note = self.context.note_refusal
        note("subscribe failed", id=client.id, filter=packet.topic_filter, why=why)

    def _unsubscribing(self, proceed: Action) -> Action:
        def unsubscribe(client: Connection, packet: wire.Unsubscribe, frame: bytes) -> None:
            proceed(client, packet, frame)
            if packet.topic_filter in self._registry.held_by(client):
                self._registry.leave(client, packet.topic_filter, has_unsubscribed=True)

        return unsubscribe

    def _forget(self, connection: Connection) -> None:
        self._resuming.pop(connection, None)
        for topic_filter in list(self._registry.held_by(connection)):
            self._registry.leave(connection, topic_filter, has_unsubscribed=False)
        self._inputs.forget(connection)

    def _feeding(self, proceed: Action) -> Action:
        def publish(sender: Connection, packet: wire.Publish, frame: bytes) -> Route | None:
            route = proceed(sender, packet, frame)
            if packet.topic and self._inputs.feed(sender, packet.topic, packet):
                return None  # on a remembered route, the next reading would pass unseen
            return route

        return publish

    def _guarding(self, proceed: Action) -> Action:
        def publish(sender: Connection, packet: wire.Publish, frame: bytes) -> Route | None:
            topic = packet.topic or ""
            if not is_operator_filter(topic) or wire.WILDCARD in topic:  # the core refuses that
                return proceed(sender, packet, frame)
            why = "only the broker publishes results"
            self.context.note_refusal("publish dropped", id=sender.id, topic=topic, why=why)
            return None

        return publish


def _resumed_filter(topic_filter: str) -> str | None:
    inner = topic_filter.removeprefix(RESUME_PREFIX)
    return inner if inner != topic_filter and is_operator_filter(inner) else None


def _parse(topic_filter: str) -> Expression:
    if len(topic_filter) > _LONGEST_FILTER:
        raise _OverLimit(f"the filter is over the limit of {_LONGEST_FILTER} characters")
    return parse(topic_filter)


EXTENSION = Operators
