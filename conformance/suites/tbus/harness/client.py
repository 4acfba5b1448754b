"""A connected peer that publishes and subscribes: a client, or a simulated neighbour."""

import itertools
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from tbus.codec import wire
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Symptom

from ..registry import Feature
from .base import TBusHarness
from .describe import describe, difference
from .link import Link
from .peer import Peer, about
from .traffic import MESSAGE, REQUEST, Kind, Verbatim

_MARKER_MARK = "~"
_NUMBERED = re.compile(rb"[a-z][\w@-]{2,}:\d+")


class Client(Peer):
    def __init__(self, harness: TBusHarness[Link], link: Link, client_id: str) -> None:
        super().__init__(harness, link)
        self.id = client_id
        self.connack: wire.Connack | None = None
        self.taken: list[wire.Publish] = []
        self._subscription_ids = itertools.count(1)
        self._packet_ids = itertools.count(1)
        self._marker_topic: str | None = None
        self._number = next(harness.client_numbers)

    def topic(self, name: str) -> str:
        if isinstance(name, Verbatim):
            return str(name)
        return f"{self.harness.target.topic_prefix}{self.harness.namespace}/{name}"

    # Building packets

    def message(
        self,
        topic: str,
        payload: bytes | None = None,
        *,
        kind: Kind = MESSAGE,
        timeout: int | None = None,
        packet_id: int | None = None,
    ) -> wire.Publish:
        """A PUBLISH, not yet sent. By default, its payload is unique in the case."""
        if kind.request and packet_id is None:
            packet_id = next(self._packet_ids)
        return wire.Publish(
            request=kind.request,
            priority=kind.priority,
            topic=self.topic(topic),
            timeout=timeout,
            packet_id=packet_id,
            payload=self._payload(payload),
        )

    def response(self, request: wire.Publish, payload: bytes | None = None) -> wire.Publish:
        if request.response_destination is None:
            with given("REQ-1"):
                raise Breach("a request with a ResponseDestination", describe(request))
        return wire.Publish(
            response=True,
            priority=request.priority,
            response_destination=request.response_destination,
            packet_id=request.packet_id,
            payload=self._payload(payload),
        )

    def cancellation(self, request: wire.Publish) -> wire.Reqack:
        return wire.Reqack(
            packet_id=cast(int, request.packet_id),
            request_state=wire.RequestState.CANCELED,
            response_destination=request.response_destination or self.id,
            topic=request.topic,
        )

    def destination(self, client_id: str) -> str:
        """The ResponseDestination that this simulated neighbour gives a client of its own."""
        return self.id + self.link.codec.destination_separator + client_id

    def forwarded_request(
        self,
        topic: str,
        *,
        kind: Kind = REQUEST,
        packet_id: int | None = None,
        client_id: str = "far",
    ) -> wire.Publish:
        life = self.harness.target.item_timeout
        request = self.message(topic, kind=kind, timeout=life, packet_id=packet_id)
        request.response_destination = self.destination(f"{self.harness.namespace}-{client_id}")
        return request

    def acknowledgement(self, item: wire.Publish) -> wire.Msgack | wire.Reqack:
        """What a neighbour answers once it has delivered a stored item."""
        if item.packet_id is None:
            with given("MESH-3"):
                raise Breach("a stored message is forwarded with a PacketId", describe(item))
        if not item.request:
            return wire.Msgack(message_id=item.packet_id, topic=cast(str, item.topic))
        return wire.Reqack(
            packet_id=item.packet_id,
            request_state=wire.RequestState.DELIVERED,
            response_destination=item.response_destination,
        )

    def subscription(self, topic_filter: str, packet_id: int = 1) -> wire.Subscribe:
        return wire.Subscribe(packet_id=packet_id, topic_filter=self.topic(topic_filter))

    def unsubscription(self, topic_filter: str, packet_id: int = 1) -> wire.Unsubscribe:
        return wire.Unsubscribe(packet_id=packet_id, topic_filter=self.topic(topic_filter))

    def _payload(self, chosen: bytes | None) -> bytes:
        if chosen is not None:
            return chosen
        return f"{self.name}{self.harness.round_tag}:{next(self.harness.numbers)}".encode()

    # Acting

    async def publish(
        self,
        topic: str,
        payload: bytes | None = None,
        *,
        kind: Kind = MESSAGE,
        timeout: int | None = None,
        packet_id: int | None = None,
    ) -> wire.Publish:
        packet = self.message(topic, payload, kind=kind, timeout=timeout, packet_id=packet_id)
        await self.send(packet)
        return packet

    async def request(
        self,
        topic: str,
        payload: bytes | None = None,
        *,
        kind: Kind = REQUEST,
        timeout: int | None = None,
        packet_id: int | None = None,
    ) -> wire.Publish:
        """A request with a Timeout, because REQ-10 lets one without end at any time."""
        timeout = timeout or self.harness.target.item_timeout
        return await self.publish(topic, payload, kind=kind, timeout=timeout, packet_id=packet_id)

    async def respond(self, request: wire.Publish, payload: bytes | None = None) -> wire.Publish:
        response = self.response(request, payload)
        await self.send(response)
        return response

    async def cancel(self, request: wire.Publish) -> None:
        await self.send(self.cancellation(request))

    async def subscribe(self, *topic_filters: str) -> None:
        with given("SUB-1"):
            for topic_filter in topic_filters:
                await self.send(self.subscription(topic_filter, next(self._subscription_ids)))
                await self.expect(wire.Suback, reason=wire.SubackReason.SUCCESS)

    async def unsubscribe(self, topic_filter: str) -> None:
        with given("SUB-6"):
            await self.send(self.unsubscription(topic_filter, next(self._subscription_ids)))
            await self.expect(wire.Unsuback, reason=wire.UnsubackReason.SUCCESS)

    # Expecting

    async def receive(self, sent: wire.Publish, within: float | None = None) -> wire.Publish:
        """Wait until `sent` is delivered here, and give it as it came."""

        def found() -> wire.Publish | None:
            packet = self.link.take(lambda each: _is_delivery_of(sent, each))
            return cast(wire.Publish | None, packet)

        def expected() -> str:
            return f"{self.name} gets {describe(replace(sent, timeout=None))}"

        def changed(packet: wire.Publish) -> Breach:
            observed = describe(packet) + difference(sent.payload, packet.payload)
            breach = Breach(expected(), observed, Symptom.ALTERED, sent=sent, got=packet)
            came = (each.packet for each in reversed(self.link.arrivals))
            later = itertools.takewhile(lambda each: each is not packet, came)
            breach.equal_ones_after = sum(each == packet for each in later)
            return breach

        try:
            packet = found() or await self.harness.until(self.link, found, expected, within)
        except Breach as breach:
            breach.sent = sent
            if breach.symptom is Symptom.SILENCE and (altered := self._altered(sent)):
                raise changed(altered) from None
            if breach.symptom is Symptom.SILENCE and self._has_later_than(sent):
                breach.observed += ", although later ones came"
            raise
        self.taken.append(packet)
        if _content(packet) != _content(sent):
            raise changed(packet)
        if (sent.request or sent.response) and packet.packet_id != sent.packet_id:
            with given("REQ-1" if sent.request else "REQ-2"):
                raise Breach(expected(), describe(packet), sent=sent, got=packet)
        return packet

    def _altered(self, sent: wire.Publish) -> wire.Publish | None:
        """The unread packet that is most likely `sent`, changed: nobody sent it in this form."""
        due = Counter((each.topic, each.payload) for each in self.harness.published)
        due.subtract((each.topic, each.payload) for each in self.taken)
        surplus = []
        for each in self.unread(wire.Publish):
            due[each.topic, each.payload] -= 1
            is_alike = each.topic == sent.topic or each.payload == sent.payload
            if due[each.topic, each.payload] < 0 and is_alike and not self._is_marker(each):
                surplus.append(each)
        taken = {(each.topic, each.payload) for each in self.taken if _is_numbered(each)}
        return max(
            (each for each in surplus if (each.topic, each.payload) not in taken),
            key=lambda each: sent.payload.startswith(each.payload),
            default=None,
        )

    def _is_marker(self, packet: wire.Publish) -> bool:
        return self.harness.namespace + _MARKER_MARK in (packet.topic or "")

    def _has_later_than(self, sent: wire.Publish) -> bool:
        published = self.harness.published
        position = next((n for n, each in enumerate(published) if each is sent), len(published))
        return any(map(self.has, published[position + 1 : position + 4]))

    async def acknowledged(
        self, sent: Sequence[wire.Subscribe | wire.Unsubscribe], reason: int = 0
    ) -> None:
        """Each of these, which were sent back to back, gets its answer with this reason."""
        for each in sent:
            kind = wire.Suback if isinstance(each, wire.Subscribe) else wire.Unsuback
            with about(each):
                answer = cast(wire.Suback, await self.find(kind, packet_id=each.packet_id))
            if answer.reason != reason:
                due = describe(replace(answer, reason=reason, reason_string=None))
                raise Breach(f"{self.name} gets {due}", describe(answer), sent=each, got=answer)

    async def receive_all(self, sent: Sequence[wire.Publish]) -> list[wire.Publish]:
        """In any order."""
        inbox, got = self.link.inbox, []
        for each in sent:
            # Most come in order and as they were sent, and a long run has many.
            if inbox and type(first := inbox[0]) is wire.Publish and _is_exactly(each, first):
                self.taken.append(first)
                del inbox[0]
            else:
                first = await self.receive(each)
            got.append(first)
        return got

    async def receive_in_order(self, sent: Sequence[wire.Publish]) -> None:
        self.check_order(await self.receive_all(sent))

    def check_order(self, got: Sequence[wire.Publish]) -> None:
        """These, as they were received, came in this order."""
        if len(got) < 2:
            return
        position = {id(each.packet): index for index, each in enumerate(self.link.arrivals)}
        for earlier, later in itertools.pairwise(got):
            if position[id(later)] < position[id(earlier)]:
                expected = f"{self.name} gets {describe(earlier)} before {describe(later)}"
                raise Breach(expected, "the opposite order", got=later)

    async def expect_cancel(self, request: wire.Publish) -> wire.Reqack:
        """`request` as this peer received it."""
        self.harness.used.add(Feature.CANCEL)
        return await self.find(
            wire.Reqack,
            packet_id=request.packet_id,
            request_state=wire.RequestState.CANCELED,
            response_destination=request.response_destination,
        )

    async def catch_up(self, *senders: "Client") -> None:
        """Return once the broker has dealt with all that `senders` sent so far.

        Only a later PUBLISH of the same priority proves that (MSG-8).
        """
        topic = await self._markers_topic()
        with given("MESH-2" if any(each.is_neighbour for each in (self, *senders)) else "MSG-1"):
            stamps = [stamp for sender in senders for stamp in await sender._send_markers(topic)]
            for stamp in stamps:
                await self._expect_marker(stamp)
        for sender in senders:
            sender.link.bytes_ahead = 0

    async def prepare_markers(self) -> None:
        """Subscribe now to what `catch_up` needs, so that each later call sends the same."""
        await self._markers_topic()

    async def _markers_topic(self) -> Verbatim:
        if self._marker_topic is None:
            first_level = self.topic("").removesuffix("/")
            self._marker_topic = f"{first_level}{_MARKER_MARK}{self._number}"
            if not self.is_neighbour:
                await self.subscribe(Verbatim(self._marker_topic))
        return Verbatim(self._marker_topic)

    async def _send_markers(self, topic: str) -> list[bytes]:
        stamps = []
        for priority in (True, False) if self.sent_priority else (False,):
            stamps.append(f"({self.harness.round_tag}{next(self.harness.numbers)})".encode())
            await self.publish(topic, b"marker%s.." % stamps[-1], kind=Kind(priority=priority))
        return stamps

    async def _expect_marker(self, stamp: bytes) -> None:
        await self.wait_for(
            lambda each: isinstance(each, wire.Publish) and stamp in each.payload,
            f"the message 'marker{stamp.decode()}..'",
        )

    @property
    def is_neighbour(self) -> bool:
        return self.link.is_neighbour

    def deliveries(self) -> list[wire.Publish]:
        """What has come from this case and has not been taken, markers apart."""
        # A response has no topic to tell its case by.
        responses = {each.payload for each in self.harness.published if each.response}

        def is_ours(packet: wire.Publish) -> bool:
            if packet.topic is None:
                return packet.payload in responses
            return self.harness.is_ours(packet.topic) and not self._is_marker(packet)

        return list(filter(is_ours, self.unread(wire.Publish)))

    def has(self, sent: wire.Publish) -> bool:
        return any(_is_delivery_of(sent, each) for each in self.link.inbox)

    async def expect_nothing(self, *, after: "Client", because: str = "") -> None:
        """No further PUBLISH has come. `expect_no_copy` checks for second copies."""
        await self.catch_up(after)
        self.check_no_delivery(because=because)

    def check_no_delivery(self, *, because: str = "") -> None:
        expected = f"{self.name} gets nothing{' more' * bool(self.taken)}"
        expected += f", because {because}" if because else ""
        if self.link.malformed:
            raise Breach(expected, self.link.malformed, Symptom.MALFORMED)
        for packet in self.deliveries():
            if not any(_is_delivery_of(each, packet) for each in self.taken):
                raise Breach(expected, describe(packet), got=packet)

    async def expect_no_copy(self, *, after: "Client") -> None:
        await self.catch_up(after)
        for packet in self.deliveries():
            if any(_is_delivery_of(each, packet) for each in self.taken):
                raise Breach(
                    f"{self.name} gets it once", f"a second {describe(packet)}", got=packet
                )

    # Leaving

    async def leave(self, how: str = "disconnect") -> float:
        """End the connection by "disconnect", "close" or "reset", and say when."""
        self.link.may_be_closed = True
        if how == "disconnect":
            await self.send(wire.Disconnect(reason=wire.DisconnectReason.NORMAL))
        left = time.monotonic()
        if how != "reset" and not self.link.transport.is_closing():
            self.link.half_close()
            await self.pause_for_close(self.harness.slack)
        self.link.close(reset=how == "reset")
        return left

    async def go_offline(self, how: str = "disconnect") -> None:
        """Leave, and wait until the broker has most likely noticed; on a retry, for certain."""
        await self.until_noticed(await self.leave(how))

    async def until_noticed(self, left: float) -> None:
        if not self.is_neighbour:
            self.harness.offline_ids.add(self.id)
        grace = wire.RELEASE_SECONDS + self.harness.slack if self.harness.careful else 0.02
        await self.harness.sleep_until(left + grace + self.harness.target.round_trip)


def _is_delivery_of(sent: wire.Publish, packet: wire.Packet) -> bool:
    """Close enough to be the same PUBLISH, even if the broker has changed something."""
    if not isinstance(packet, wire.Publish) or packet.payload != sent.payload:
        return False
    # Where a case chose the payload, several packets may share it.
    has_its_number = not (sent.request or sent.response) or packet.packet_id == sent.packet_id
    return (packet.topic == sent.topic and has_its_number) or _is_numbered(sent)


def _is_exactly(sent: wire.Publish, packet: wire.Publish) -> bool:
    has_its_number = not (sent.request or sent.response) or packet.packet_id == sent.packet_id
    return has_its_number and packet.payload == sent.payload and _content(packet) == _content(sent)


def _is_numbered(packet: wire.Publish) -> bool:
    """Whether the suite chose its payload, which no other packet then has."""
    return _NUMBERED.fullmatch(packet.payload) is not None


def _content(packet: wire.Publish) -> tuple[object, ...]:
    return packet.topic, packet.request, packet.response, packet.priority
