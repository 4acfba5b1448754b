"""CLI-1: what a client sends. Every other case checks its packets for this rule too."""

from typing import Any

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach

from ...harness.describe import describe
from ...registry import Feature, case
from .. import steps
from ..rig import Rig
from ..steps import EVERY_BYTE, NON_ASCII, TOPIC

# Both sides of each step in the size of a length.
_LENGTHS = (127, 128, 16_383, 16_384)
_BURST = 200


async def _connect_with(rig: Rig, **keys: Any) -> None:
    rig.driver.command("connect", **keys)
    await steps.expect(rig, wire.Connect, broker_connect=False, **keys)
    rig.send(wire.Connack(reason=wire.ConnackReason.SUCCESS))
    await rig.success("`connect` to succeed on CONNACK 0")


async def _publish(rig: Rig, topic: str, payload: bytes, **keys: Any) -> wire.Publish:
    rig.used.add(Feature.DELIVERY)
    rig.driver.command("publish", topic=topic, payload=payload, **keys)
    fields = {"request": False, "priority": False, "topic": topic, "payload": payload} | keys
    sent = await steps.expect(rig, wire.Publish, **fields)
    await rig.success("`publish` to succeed")
    return sent


@case("CLI-1", proves=Feature.CONNECT)
async def connect_comes_first(rig: Rig) -> None:
    """The first packet is a CONNECT with the client's id and keep-alive, and CONNACK 0 is taken."""
    await _connect_with(rig, client_id=steps.CLIENT_ID, keep_alive=60)


@case(
    "CLI-1",
    each={
        "clean-start": {"client_id": NON_ASCII, "clean_start": True, "keep_alive": 0x1234},
        "no-clean-start": {"client_id": "c" * 200, "clean_start": False, "keep_alive": 0xFFFF},
    },
)
async def connect_carries_its_arguments(rig: Rig, keys: dict[str, Any]) -> None:
    """CleanStart, a two-byte keep-alive and a long or non-ASCII id are encoded as given."""
    await _connect_with(rig, **keys)


@case("CLI-1", proves=Feature.SUBSCRIBE)
async def subscribe(rig: Rig) -> None:
    """SUBSCRIBE carries the filter, and SUBACK 0 is taken."""
    await steps.connect(rig)
    await steps.subscribe(rig)


@case("CLI-1")
async def any_filter_is_subscribed_and_unsubscribed(rig: Rig) -> None:
    """SUBSCRIBE and UNSUBSCRIBE carry wildcard, non-ASCII and long filters unchanged."""
    await steps.connect(rig)
    for topic_filter in ("a/#", NON_ASCII, "f" * 128):
        await steps.subscribe(rig, topic_filter)
        rig.driver.command("unsubscribe", filter=topic_filter)
        asked = await steps.expect(rig, wire.Unsubscribe, topic_filter=topic_filter)
        rig.send(wire.Unsuback(packet_id=asked.packet_id, reason=wire.UnsubackReason.SUCCESS))
        await rig.success("`unsubscribe` to succeed on UNSUBACK 0")


@case("CLI-1", proves=Feature.DELIVERY)
async def publish(rig: Rig) -> None:
    """PUBLISH carries the topic and the payload."""
    await steps.connect(rig)
    await _publish(rig, TOPIC, b"news")


@case("CLI-1")
async def publish_carries_its_arguments(rig: Rig) -> None:
    """Priority, a Timeout beyond 16 bits and any payload are encoded, and none of it lingers."""
    await steps.connect(rig)
    await _publish(rig, TOPIC, EVERY_BYTE, priority=True, timeout=70_000)
    if (plain := await _publish(rig, TOPIC, b"")).timeout:
        raise Breach("a message without a Timeout", describe(plain))


@case("CLI-1")
async def string_lengths(rig: Rig) -> None:
    """A topic's length counts bytes, and takes one, two or three `varint` bytes."""
    await steps.connect(rig)
    for topic in (NON_ASCII, *("t" * length for length in _LENGTHS)):
        await _publish(rig, topic, b"news")


@case("CLI-1")
async def packet_lengths(rig: Rig) -> None:
    """A Remaining Length takes one to four `varint` bytes, in its shortest form."""
    await steps.connect(rig)
    head = len(rig.codec.encode(steps.message(b""))) - 2
    for length in (*_LENGTHS, 1 << 21):
        await _publish(rig, TOPIC, b"p" * (length - head))


async def burst(rig: Rig) -> None:
    """Have the client publish as fast as its driver can, and see every message arrive."""
    rig.used.add(Feature.DELIVERY)
    due = {b"%d" % number for number in range(_BURST)}
    for payload in sorted(due):
        rig.driver.command("publish", topic=TOPIC, payload=payload)
    while due:
        got = await steps.expect(rig, wire.Publish, topic=TOPIC)
        if got.payload not in due:
            raise Breach("each message of the burst once", describe(got))
        due.remove(got.payload)
        await rig.success("`publish` to succeed")


@case("CLI-1")
async def burst_of_messages(rig: Rig) -> None:
    """A burst is well-formed and whole, in BULK packets or not."""
    await steps.connect(rig, bulking=True)
    await burst(rig)


@case("CLI-1")
async def disconnect(rig: Rig) -> None:
    """What a client sends as it disconnects is whole and well-formed, with a listed reason."""
    await steps.connect(rig)
    rig.driver.command("disconnect")
    connection = rig.connection
    await rig.until(
        lambda: (
            connection.take(lambda each: isinstance(each, wire.Disconnect)) or connection.closed_at
        ),
        "DISCONNECT, or a close",
    )
