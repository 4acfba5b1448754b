"""Follows one connection's control packets, and notes the MUST rules that they break."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from tbus.codec.runtime import MalformedPacket
from tbus.common.text import printable
from tbus.spark.common.times import EARLIEST, LATEST, SECOND
from tbus.spark.tcp.connection import Connection, FrameRef
from tbus.spec.protocols.tbus import codes
from tbus.spec.protocols.tbus.acknowledgements import ACKNOWLEDGED
from tbus.spec.protocols.tbus.constants import PING_SECONDS, REPLY_SECONDS, WILDCARD
from tbus.spec.protocols.tbus.extensions import CAPABILITIES_TOPIC
from tbus.spec.protocols.tbus.extensions.auth import NOT_AUTHORIZED
from tbus.spec.protocols.tbus.extensions.errors import ERRORS_TOPIC, NEIGHBOR_FILTER
from tbus.spec.protocols.tbus.extensions.local import Offer
from tbus.spec.protocols.tbus.extensions.operators import RESUME_PREFIX

from .extensions import AUTH, ERRORS, Extensions
from .findings import Evidence, Findings
from .subscriptions import ClientFilters

_SUCCESS = codes.CONNACK_REASON.value_of("Success")
_MALFORMED = codes.CONNACK_REASON.value_of("MalformedPacket")
_FULL = codes.CONNACK_REASON.value_of("ClientLimitReached")
_INVALID_FILTER = codes.SUBACK_REASON.value_of("InvalidTopicFilter")
_NOT_SUBSCRIBED = codes.UNSUBACK_REASON.value_of("NoSubscriptionExisted")
_MOST_AWAITED = 1 << 16
_EXPECTED = {each.packet: each for each in ACKNOWLEDGED}
_ASKED_BY = {each.answer: each.packet for each in ACKNOWLEDGED}
CONTROL_PACKETS = (*_EXPECTED, *_ASKED_BY, "DISCONNECT")  # a Session must see all of these


@dataclass(slots=True)
class _Awaited:
    packet: Any
    stamp: FrameRef
    is_due: bool
    was_alone: bool = True  # no other packet about a subscription was under way


class Session:
    def __init__(self, connection: Connection, extensions: Extensions) -> None:
        self.extensions = extensions
        self.connection = connection
        self.findings = Findings()
        self.subscriptions = ClientFilters(extensions)
        self.connect: Any = None
        self._connected: FrameRef | None = None
        self.accepted_at = LATEST
        self.has_forwarded = False  # a request, from the side that connected
        self.wants_errors = [False, False]  # the broker, the client
        self.capability_requests: set[int] = set()  # the PacketIds of those that are open
        # The packet, whether it is from the client, and when.
        self.closing_packet: tuple[Any, bool, FrameRef] | None = None
        self.last_client_packet = EARLIEST
        self.last_unsuback = LATEST
        self.silent_since: FrameRef | None = None
        self._has_spoken = [False, False]  # the broker, the client
        self._malformed_connect = self._token_was_malformed = self._was_greeted = False
        self.was_offered_memory = False
        self._awaited: dict[str, deque[_Awaited]] = {}

    @property
    def is_neighbour(self) -> bool | None:
        return self.connect.broker_connect if self.connect else None

    @property
    def client_id(self) -> str | None:
        return self.connect.client_id if self.connect else self.connection.client_id

    @property
    def ended_at(self) -> int:
        return min(
            self.connection.closed_at,
            self.closing_packet[2].time if self.closing_packet else LATEST,
        )

    def both(self, start: int, end: int) -> tuple[Evidence, Evidence]:
        connection = self.connection
        return Evidence(connection.client, start, end), Evidence(connection.server, start, end)

    def may_be_overdue(self, time: int) -> bool:
        """Whether a delivery may have been held up since before an UNSUBACK."""
        return self.last_unsuback <= time and self.connection.stalled.touches(
            self.last_unsuback - REPLY_SECONDS * SECOND, time
        )

    def on_packet(self, packet: Any, from_client: bool, stamp: FrameRef, in_bulk: bool) -> None:
        name = packet.NAME
        is_first = not self._has_spoken[from_client]
        if is_first:
            self._has_spoken[from_client] = True
            self._on_first(packet, from_client, stamp)
        if name == "SUBSCRIBE" and packet.topic_filter in (ERRORS_TOPIC, NEIGHBOR_FILTER):
            self.wants_errors[from_client] = True
        if name == "PUBLISH":
            self._on_publish(packet, from_client)
        elif name == "DISCONNECT":
            self.closing_packet = self.closing_packet or (packet, from_client, stamp)
        elif from_client and name in _EXPECTED:
            self._on_question(packet, stamp, is_first, in_bulk)
        elif not from_client and name in _ASKED_BY:
            self._on_answer(packet, stamp)

    def on_malformed(
        self, error: MalformedPacket, from_client: bool, stamp: FrameRef, is_first: bool
    ) -> None:
        connection = self.connection
        if self.is_neighbour is not False and error.missing == ("message_id",):
            return  # MESH-11, in a BULK too
        self._has_spoken[from_client] = True
        if from_client and is_first:
            is_flag = error.field in ("flags", "token")  # one that is reserved (CONN-13)
            self._malformed_connect = error.packet == "CONNECT" and not is_flag
        stream = connection.client if from_client else connection.server
        # An opening that was only presumed needs the other side's to confirm it.
        is_presumed = not stream.has_start and not stream.is_uncertain(EARLIEST, EARLIEST)
        evidence = self.both(EARLIEST, EARLIEST) if is_presumed else ()
        rule = "CLI-1" if from_client and not self.is_neighbour else "WIRE-1"
        self.findings.add(
            rule, stamp, f"malformed packet: {error}", *evidence, by_client=from_client
        )

    def close(self) -> None:
        until = min(self.ended_at, self.connection.server.last_time)
        for awaited in self._awaited.values():
            for each in awaited:
                self._check_deadline(each, until, is_answered=False)
        if self._connected and self.connect.has_token:
            self._check_token(self._connected)
        self.extensions.close()

    def _check_token(self, stamp: FrameRef) -> None:
        if self._token_was_malformed or not self.extensions.allow(AUTH, stamp.time, stamp.time):
            rule = "WIRE-1" if self.is_neighbour else "CLI-1"
            detail = "malformed packet: a CONNECT with a token, to a broker without auth"
            is_real = Evidence(self.connection.client, stamp.time, stamp.time)
            self.findings.add(rule, stamp, detail, is_real, by_client=True)

    def _on_publish(self, packet: Any, from_client: bool) -> None:
        """Only those that may show an extension come here."""
        if self.is_neighbour:
            return
        if from_client:
            if packet.request and packet.topic == CAPABILITIES_TOPIC:
                self.capability_requests.add(packet.packet_id)
        elif packet.response and packet.packet_id in self.capability_requests:
            self.capability_requests.remove(packet.packet_id)
            self.extensions.show_capabilities(packet.payload)
        elif packet.topic == ERRORS_TOPIC:
            self._was_greeted = True

    def _on_first(self, packet: Any, from_client: bool, stamp: FrameRef) -> None:
        history = self.both(EARLIEST, stamp.time)
        if from_client and packet.NAME != "CONNECT":
            detail = f"{packet.NAME} before CONNECT"
            self.findings.add("CLI-1", stamp, detail, history[0], by_client=True)
        elif not from_client and packet.NAME != "CONNACK" and self.connect:
            self.findings.add("CONN-1", stamp, f"{packet.NAME} before CONNACK", *history)

    def _on_question(self, packet: Any, stamp: FrameRef, is_first: bool, in_bulk: bool) -> None:
        name = packet.NAME
        if name == "CONNECT":
            if self.connect:
                return
            self.connect, self._connected = packet, stamp
        if name == "SUBSCRIBE":
            self.subscriptions.add(packet.topic_filter, stamp.time)
        if self.connect is None:
            # Joined late: only a ping is due whether this is a client or a neighbour.
            is_due = name == "PINGREQ" and self.connection.client.is_uncertain(EARLIEST, EARLIEST)
        elif name == "CONNECT":
            is_due = bool(packet.client_id) and is_first
        else:  # CONN-12, MESH-11
            is_due = self.accepted_at <= stamp.time and (name == "PINGREQ" or not self.is_neighbour)
        new = _Awaited(packet, stamp, is_due and not in_bulk)  # MSG-8
        if name.endswith("SUBSCRIBE"):
            for other in ("SUBSCRIBE", "UNSUBSCRIBE"):
                if under_way := self._awaited.get(other):
                    new.was_alone = under_way[-1].was_alone = False
        self._awaited.setdefault(name, deque(maxlen=_MOST_AWAITED)).append(new)

    def _on_answer(self, packet: Any, stamp: FrameRef) -> None:
        name = packet.NAME
        history = self.both(EARLIEST, stamp.time)
        if name == "CONNACK":
            self._on_connack(packet, stamp)
        awaited = self._awaited.get(_ASKED_BY[name], deque())
        if name == "PINGRESP":
            # Pings have no number: one that is overdue is passed over for a later one.
            while len(awaited) > 1 and awaited[0].stamp.time + PING_SECONDS * SECOND < stamp.time:
                self._check_deadline(awaited.popleft(), stamp.time, is_answered=False)
        number = getattr(packet, "packet_id", None)
        alike = (one for one in awaited if number is None or one.packet.packet_id == number)
        asked = next(alike, None)
        if asked is None:
            if number is not None and self.connect and not self.is_neighbour:
                detail = f"{name} for packet id {number}, which no {_ASKED_BY[name]} is waiting on"
                self.findings.add(_EXPECTED[_ASKED_BY[name]].rule, stamp, detail, *history)
                if awaited:
                    awaited[0].is_due = False  # one fault, not two
            return
        if not asked.is_due or self.connection.server.is_uncertain(asked.stamp.time, stamp.time):
            for later in alike:  # the answer may as well be to one of these
                later.is_due = False
        awaited.remove(asked)
        if self.connect is None:
            detail = f"{name} to a client that had sent no CONNECT"
            self.findings.add("CONN-2", stamp, detail, *history)
        self._check_deadline(asked, stamp.time, is_answered=True)
        if name == "SUBACK":
            self._on_suback(asked, packet.reason, stamp)
        elif name == "UNSUBACK":
            self._on_unsuback(asked, packet.reason, stamp)

    def _on_connack(self, packet: Any, stamp: FrameRef) -> None:
        if packet.reason != _SUCCESS:
            self.closing_packet = self.closing_packet or (packet, False, stamp)
        elif self.connect:
            self.accepted_at = min(self.accepted_at, stamp.time)
            self.was_offered_memory = Offer.among(packet.reason_string) is not None
            self.extensions.show(AUTH, self.connect.has_token, is_used=True)
        due = [one for one in self._awaited.get("CONNECT", ()) if one.is_due]
        if packet.reason == _MALFORMED and due:
            if self.connect.has_token and not self.extensions.is_certain(AUTH):
                self._token_was_malformed = True
            else:
                detail = f"a valid CONNECT got CONNACK {_MALFORMED}"
                self.findings.add("CONN-1", stamp, detail, *self.both(EARLIEST, stamp.time))
        elif self._malformed_connect and packet.reason not in (_MALFORMED, _FULL):
            detail = f"a malformed CONNECT got CONNACK {packet.reason}, not {_MALFORMED}"
            self.findings.add("CONN-4", stamp, detail, self.both(EARLIEST, stamp.time)[1])

    def _on_suback(self, asked: _Awaited, reason: int, stamp: FrameRef) -> None:
        topic_filter, broker = asked.packet.topic_filter, self.connection.server
        if reason != _SUCCESS:
            self.subscriptions.end(topic_filter, stamp.time)
        elif topic_filter == ERRORS_TOPIC and not self.is_neighbour:  # ERR-1
            was_seen = not broker.is_uncertain(asked.stamp.time, stamp.time)
            if self._was_greeted or was_seen:
                self.extensions.show(ERRORS, self._was_greeted, is_used=True)
        # Either refusal may come first. A neighbour's filter registers nothing (MESH-6).
        is_refused = reason in (_INVALID_FILTER, NOT_AUTHORIZED)
        if WILDCARD in topic_filter[:-1] and not is_refused and self.is_neighbour is False:
            detail = f"the filter {shown(topic_filter)} got SUBACK {reason}, not {_INVALID_FILTER}"
            self.findings.add("SUB-5", stamp, detail, *self.both(EARLIEST, stamp.time))

    def _on_unsuback(self, asked: _Awaited, reason: int, stamp: FrameRef) -> None:
        topic_filter = asked.packet.topic_filter
        held = self.subscriptions.plain.count(topic_filter)
        if reason == _SUCCESS:
            self.last_unsuback = stamp.time
            # What the broker had already queued is still due.
            self.subscriptions.end(topic_filter, stamp.time + REPLY_SECONDS * SECOND)
        is_wrong = (held, reason) == (0, _SUCCESS)
        is_wrong |= (held, reason) == (1, _NOT_SUBSCRIBED) and self.subscriptions.plain.is_certain(
            topic_filter
        )
        is_wrong &= not topic_filter.startswith(RESUME_PREFIX)  # OP-23
        if is_wrong and asked.is_due and asked.was_alone:
            holding = "held" if held else "did not hold"
            detail = f"UNSUBACK {reason} for {shown(topic_filter)}, which the client {holding}"
            self.findings.add("SUB-6", stamp, detail, *self.both(EARLIEST, stamp.time))

    def _check_deadline(self, asked: _Awaited, until: int, is_answered: bool) -> None:
        expected = _EXPECTED[asked.packet.NAME]
        answer, rule, seconds = expected.answer, expected.rule, expected.seconds
        start = asked.stamp.time
        deadline = start + seconds * SECOND + self.connection.unproven(start, until)
        if not asked.is_due or min(until, self.ended_at) <= deadline:
            return
        if self.connection.stalled.touches(start, until if is_answered else deadline):
            return
        if is_answered:
            detail = (
                f"{answer} came after {(until - start) / SECOND:.1f} s; {seconds} s are allowed"
            )
        else:
            detail = f"{asked.packet.NAME} got no {answer} within {seconds} s"
        self.findings.add(rule, asked.stamp, detail, *self.both(start, deadline))


def shown(text: str) -> str:
    return f"'{printable(text, 200)}'"
