"""A client's steps, and what it expects of the broker."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tbus.common.text import quote
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Inconclusive, Skip, Symptom

from ..registry import Feature
from .base import Verbatim
from .link import Link
from .packets import Packet, describe, encode, matches, wire

T = TypeVar("T")

Code = wire.ConnectReturnCode
FAILURE = wire.SubscribeReturnCode.FAILURE


class Refused(Skip):
    """The broker has refused something that it is free to refuse."""


def wrong(expected: str, got: Packet, sent: Packet | None = None) -> Breach:
    return Breach(expected, describe(got), got=encode(got), sent=sent and encode(sent))


def require(holds: object, expected: str, got: Packet) -> None:
    if not holds:
        raise wrong(expected, got)


@contextlib.contextmanager
def may_refuse(what: str, *, silently: bool = False) -> Iterator[None]:
    """A broker may close the connection over `what`, or even drop it (MQTT-3.3.5-2)."""
    try:
        yield
    except Breach as breach:
        if breach.symptom is Symptom.CLOSED or (silently and breach.symptom is Symptom.SILENCE):
            raise Inconclusive(f"the broker does not take {what}") from None
        raise


class Client(Link):
    client_id = ""
    connack: Packet = None
    granted = 0  # the QoS of its last subscription

    # Expectations

    async def wait(self, found: Callable[[], T | None], expected: str, sent: Packet = None) -> T:
        try:
            value = await self.harness.until(self, found, expected)
        except Breach as breach:
            breach.sent = sent and encode(sent)
            raise self.fault or breach from None
        if self.fault:
            raise self.fault
        return value

    async def expect(self, kind: Any, sent: Packet = None) -> Packet:
        return await self.wait(lambda: self.take(kind), f"a {kind.NAME}", sent)

    async def ask(self, request: Packet, kind: Any) -> Packet:
        """Send a packet, and take its answer."""
        self.send(request)
        return await self.expect(kind, request)

    async def expect_same_id(self, request: Packet, kind: Any) -> Packet:
        """Like `ask`, and the answer has the packet identifier of the request."""
        answer = await self.ask(request, kind)
        if answer.packet_id != request.packet_id:
            raise wrong(f"a {kind.NAME} with packet_id={request.packet_id}", answer, request)
        return answer

    async def expect_message(self, *sent: Packet) -> Packet:
        """The first delivery of any of these. A broker may change the topic, within the filter."""
        harness, wanted = self.harness, {it.payload for it in sent}
        harness.used.add(Feature.DELIVERY)
        expected = f"the message {quote(sent[0].payload)} on {quote(sent[0].topic)}"

        def is_wanted(got: Packet) -> bool:
            return got.payload in wanted or got.payload not in harness.payloads

        got = await self.wait(lambda: self.take(wire.Publish, is_wanted), expected, sent[0])
        is_subscribed = any(matches(it, got.topic) for it in harness.filters[self.client_id])
        if got.payload not in wanted or not is_subscribed:
            raise wrong(expected, got, sent[0])
        return got

    async def expect_none(self, *sent: Packet, why: str) -> None:
        """No delivery of these has come, or comes by the time that a later message has."""
        harness, payloads = self.harness, {it.payload for it in sent}
        marker = Verbatim(f"{harness.root}/marker/{harness.number()}")
        await self.subscribe(marker)
        await self.expect_message(await self.publish(marker))
        # Only messages of one topic keep their order, so the marker may have overtaken them.
        got = await harness.poll(
            lambda: self.take(wire.Publish, lambda it: it.payload in payloads), harness.slack
        )
        if got:
            stray = next(it for it in sent if it.payload == got.payload)
            raise wrong(f"no such message, because {why}", got, stray)

    async def expect_no_more(self, *kinds: type) -> None:
        await self.ping()
        if got := await self.harness.poll(lambda: self.take(kinds), self.harness.slack):
            raise wrong(f"no {got.NAME} here", got)

    async def acceptance(self) -> Packet | None:
        """Wait for the answer to a CONNECT, and give it if it is a CONNACK 0."""
        await self.harness.poll(lambda: self.has_connack or self.closed or None, self._patience)
        self.connack = self.take(wire.Connack, lambda it: it.reason == Code.ACCEPTED)
        return self.connack

    async def closes_within(self, seconds: float) -> bool:
        self.may_be_closed = True
        return bool(await self.harness.poll(lambda: self.closed or None, seconds))

    async def expect_close(self, after: str, sent: bytes | None = None) -> None:
        """Whatever the broker sends first."""
        if not await self.closes_within(self._patience):
            raise self._still_open(after, sent)

    def _still_open(self, after: str, sent: bytes | None) -> Breach:
        observed = f"it was still open after {self._patience:.2g} s{self.unread_summary()}"
        return Breach(f"the connection closes after {after}", observed, Symptom.SILENCE, sent=sent)

    @property
    def _patience(self) -> float:
        return self.harness.target.timeout + self.harness.slack

    # Steps. They leave it to the cases to check the details of an answer.

    async def ping(self) -> None:
        self.harness.used.add(Feature.PING)
        with given("MQTT-3.12.4-1"):
            await self.ask(wire.Pingreq(), wire.Pingresp)

    async def request(self, *wanted: tuple[str, int]) -> Packet:
        """Subscribe to these filters, and give the SUBACK."""
        harness = self.harness
        harness.used.add(Feature.SUBSCRIBE)
        packet = harness.subscribe_packet(*wanted)
        filters = {it.topic_filter for it in packet.subscriptions}
        harness.filters[self.client_id] |= filters
        has_wildcard = {"+", "#"} & set("".join(filters))
        if has_wildcard:
            harness.used.add(Feature.WILDCARD)
        refusing = may_refuse("wildcards") if has_wildcard else contextlib.nullcontext()
        with refusing, given("MQTT-3.8.4-1"):
            return await self.ask(packet, wire.Suback)

    async def subscribe(self, topic_filter: str = "t", qos: int = 1, *, at_least: int = 0) -> None:
        """The case is skipped if the broker refuses, or grants less than `at_least`."""
        if why := self.harness.target.why_no_messages:
            raise Skip(why)
        suback = await self.request((topic_filter, qos))
        with given("MQTT-3.8.4-5"):
            require(len(suback.reasons) == 1, "one return code", suback)
        [self.granted] = suback.reasons
        if self.granted == FAILURE:
            raise Refused("the broker refuses a subscription that the case needs")
        if self.granted < at_least:
            raise Refused(f"the broker does not grant QoS {at_least}")

    async def unsubscribe(self, *filters: str) -> None:
        self.harness.used.add(Feature.UNSUBSCRIBE)
        with given("MQTT-3.10.4-4"):
            await self.ask(self.harness.unsubscribe_packet(*filters), wire.Unsuback)

    def will_publish(self, qos: int) -> None:
        """Note that the case depends on the broker's taking messages of this QoS."""
        if why := self.harness.target.why_no_messages:
            raise Skip(why)
        if qos:
            self.harness.used.add(Feature.QOS_1 if qos == 1 else Feature.QOS_2)

    async def publish(self, topic: str = "t", qos: int = 1, **fields: Any) -> Packet:
        """Send a message, go through the exchange of its QoS, and give the PUBLISH."""
        self.will_publish(qos)
        message = self.harness.message(topic, qos, **fields)
        if message.retain:
            self.harness.used.add(Feature.RETAIN)
        if qos == 0:
            self.send(message)
        elif qos == 1:
            with given("MQTT-4.3.2-2"):
                await self.ask(message, wire.Puback)
        else:
            with given("MQTT-4.3.3-2"):
                await self.ask(message, wire.Pubrec)
                await self.ask(wire.Pubrel(packet_id=message.packet_id), wire.Pubcomp)
        return message

    async def disconnect(self) -> None:
        """Leave in good order, and wait until the broker has seen it."""
        self.send(wire.Disconnect())
        if not await self.closes_within(self.harness.slack):
            self.half_close()
            await self.closes_within(self.harness.target.timeout)
        self.close()

    # Breaking the protocol

    async def send_invalid(self, *packets: Packet | bytes) -> bytes:
        """Gives the bytes as the trace has them."""
        self.may_be_closed, sent = True, b""

        async def send() -> None:
            nonlocal sent
            self.send(*packets)
            sent = self.last_sent

        await self.harness.guard(send)
        return sent

    async def expect_refusal(self, sent: bytes, what: str) -> None:
        """No CONNACK 0 comes, and the connection closes."""
        if accepted := await self.acceptance():
            raise wrong(f"the connection closes after {what}", accepted, sent)
        if not (self.has_connack or self.closed):
            raise self._still_open(what, sent)
        await self.expect_close(what, sent)

    async def violate(self, packet: Packet | bytes, what: str) -> None:
        """The broker closes the connection over this packet.

        It may first answer what is under way, so only a second PINGRESP proves that it will not.
        """
        sent = await self.send_invalid(packet)
        harness, expected = self.harness, f"the connection closes after {what}"
        for pause in (harness.slack, harness.slack + harness.target.timeout / 6):
            if await self.closes_within(pause):
                return
            self.take(wire.Pingresp)  # the answer to an invalid PINGREQ
            self.send(wire.Pingreq())
            if not await harness.poll(
                lambda: self.closed or self.take(wire.Pingresp), self._patience
            ):
                raise self._still_open(what, sent)
        if not self.closed:
            raise Breach(expected, f"it stayed open, and in use{self.unread_summary()}", sent=sent)
