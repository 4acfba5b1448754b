"""The exchanges that client cases are made of, each with the checks that always apply to it."""

import time
from dataclasses import replace
from typing import Any, TypeVar, cast

from tbus.codec import wire
from tbus.common.text import quote
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Symptom
from tbus.conformance.transport.driver import Message, payload_of

from ..harness.describe import describe
from ..registry import Feature
from .rig import Rig

P = TypeVar("P", bound=wire.Packet)

CLIENT_ID = "judged"
TOPIC = "t"
NON_ASCII = "žluťoučký/主题/🚌"
EVERY_BYTE = bytes(range(256))
# ‡ How far a timer of the client may be off.
EARLY_SECONDS, LATE_SECONDS = 0.25, 1.0
_LONG_KEEP_ALIVE = 60


async def expect(rig: Rig, kind: type[P], **fields: object) -> P:
    """The next packet of that type, which must have these fields."""
    wanted = " ".join([kind.NAME, *(_field(name, value) for name, value in fields.items())])
    packet = (await rig.packet(wanted, lambda each: isinstance(each, kind))).packet
    if any(getattr(packet, name) != value for name, value in fields.items()):
        raise Breach(wanted, describe(packet))
    return cast(P, packet)


def _field(name: str, value: object) -> str:
    return f"{name}={quote(value) if isinstance(value, str | bytes) else value}"


async def connect(rig: Rig, keep_alive: int = _LONG_KEEP_ALIVE, **keys: Any) -> None:
    with given("CLI-1"):
        rig.driver.command("connect", client_id=CLIENT_ID, keep_alive=keep_alive, **keys)
        await expect(rig, wire.Connect)
        rig.send(wire.Connack(reason=wire.ConnackReason.SUCCESS))
        await rig.success("`connect` to succeed on CONNACK 0")


async def subscribe(rig: Rig, topic_filter: str = TOPIC, **keys: Any) -> None:
    rig.used.add(Feature.SUBSCRIBE)
    with given("CLI-1"):
        rig.driver.command("subscribe", filter=topic_filter, **keys)
        asked = await expect(rig, wire.Subscribe, topic_filter=topic_filter)
        rig.send(wire.Suback(packet_id=asked.packet_id, reason=wire.SubackReason.SUCCESS))
        await rig.success("`subscribe` to succeed on SUBACK 0")


async def serve(rig: Rig, topic_filter: str = TOPIC, **keys: Any) -> None:
    """Connect, and subscribe a handler that is going to get requests."""
    await connect(rig)
    await subscribe(rig, topic_filter, **keys)
    rig.used.add(Feature.RESPONSES)


def message(payload: bytes = b"news") -> wire.Publish:
    return wire.Publish(topic=TOPIC, payload=payload)


def incoming(packet_id: int = 7, requester: str = "asker", **changes: Any) -> wire.Publish:
    """A request as a broker delivers it. Its payload tells it from any other."""
    request = wire.Publish(
        request=True,
        topic=TOPIC,
        packet_id=packet_id,
        response_destination=requester,
        timeout=60,
        payload=f"{packet_id} of {requester[:20]}".encode(),
    )
    return replace(request, **changes)


def response_to(request: wire.Publish, payload: bytes | None = None) -> wire.Publish:
    return wire.Publish(
        response=True,
        priority=request.priority,
        packet_id=request.packet_id,
        response_destination=request.response_destination or CLIENT_ID,
        payload=request.payload if payload is None else payload,
    )


async def expect_responses(rig: Rig, *requests: wire.Publish) -> None:
    """One echo to each, in any order."""
    due = [response_to(request) for request in requests]
    while due:
        got = (await rig.packet(describe(due[0]), is_publish)).packet
        assert isinstance(got, wire.Publish)
        bare = replace(got, timeout=None)  # no rule gives or denies a response a Timeout
        if bare not in due:
            meant = next((each for each in due if each.payload == got.payload), due[0])
            with given("CLI-3"):
                raise Breach(describe(meant), describe(got))
        due.remove(bare)


def is_publish(packet: wire.Packet) -> bool:
    return isinstance(packet, wire.Publish)


async def expect_handled(rig: Rig, *payloads: bytes) -> None:
    """The handler has been called with each of these, in any order."""
    events = rig.driver.events
    await rig.until(
        lambda: (
            (len(events) >= len(payloads) and {*payloads} <= {*map(payload_of, events)}) or None
        ),
        f"a `message` event for {quote(payloads[0])}"
        + " and each of the rest" * bool(payloads[1:]),
    )


async def request(rig: Rig, payload: bytes = b"question", **keys: Any) -> wire.Publish:
    """Have the client publish a request, and give it as it came."""
    rig.used.add(Feature.REQUESTS)
    with given("CLI-4"):
        rig.driver.command("request", topic=TOPIC, payload=payload, **keys)
        priority = keys.get("priority", False)
        sent = await expect(
            rig, wire.Publish, request=True, priority=priority, topic=TOPIC, payload=payload
        )
        expected = f"`request` to give packet_id {sent.packet_id}, as on the wire"
        if (answer := await rig.success(expected)).get("packet_id") != sent.packet_id:
            raise rig.wrong_answer(expected, answer)
    return sent


def report(sent: wire.Publish, state: wire.RequestState) -> wire.Reqack:
    """The broker's REQACK about a request in either direction."""
    assert sent.packet_id is not None
    return wire.Reqack(
        packet_id=sent.packet_id,
        request_state=state,
        response_destination=sent.response_destination or CLIENT_ID,
        topic=sent.topic,
    )


async def expect_result(rig: Rig, sent: wire.Publish, payload: bytes) -> None:
    rig.driver.command("await", packet_id=sent.packet_id)
    expected = f"`await` to give the payload {quote(payload)}"
    if payload_of(answer := await rig.success(expected)) != payload:
        raise rig.wrong_answer(expected, answer)


async def expect_error(rig: Rig, sent: wire.Publish, kind: str) -> None:
    rig.driver.command("await", packet_id=sent.packet_id)
    expected = f"`await` to give the error `{kind}`"
    if (answer := await rig.answer(expected)).get("error") != kind:
        raise rig.wrong_answer(expected, answer)


async def round_trip(rig: Rig, payload: bytes = b"answer") -> None:
    sent = await request(rig, timeout=60)
    rig.send(response_to(sent, payload))
    await expect_result(rig, sent, payload)


async def expect_giving_up(rig: Rig, seconds: float, commanded_at: float) -> Message:
    """Called once the packet has come. The timer began between `commanded_at` and now."""
    expected = f"an error after {seconds:g} s"
    answer = await rig.answer(expected, seconds + LATE_SECONDS)
    if "error" not in answer:
        raise rig.wrong_answer(expected, answer)
    if (waited := time.monotonic() - commanded_at) < seconds - EARLY_SECONDS:
        raise Breach(expected, f"one after {waited:.2f} s", Symptom.WRONG)
    return answer


async def cancel(rig: Rig, sent: wire.Publish) -> None:
    with given("CLI-4"):
        rig.driver.command("cancel", packet_id=sent.packet_id)
        state = wire.RequestState.CANCELED
        got = await expect(rig, wire.Reqack, packet_id=sent.packet_id, request_state=state)
        # REQ-9 makes these two optional; a broker that reads them must find them right.
        if got.response_destination not in (None, CLIENT_ID) or got.topic not in (None, TOPIC):
            raise Breach(describe(report(sent, state)), describe(got))
        await rig.success("`cancel` to succeed")
