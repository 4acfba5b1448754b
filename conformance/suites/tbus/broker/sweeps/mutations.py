"""Every packet that a client may send, cut short at each byte and with each byte changed."""

from collections.abc import Iterator, Sequence

from tbus.codec import wire
from tbus.conformance.engine.case import Stage

from ...harness.bus import Bus
from ...registry import case
from .rounds import in_batches

_TOPIC = "~"  # short, as each byte is changed in turn
_PACKETS: dict[str, wire.Packet] = {
    "message": wire.Publish(topic=_TOPIC, timeout=0),
    "request": wire.Publish(topic=_TOPIC, request=True, packet_id=1, timeout=0),
    "response": wire.Publish(response=True, packet_id=1, response_destination="d", payload=b"p"),
    "cancel": wire.Reqack(packet_id=1, request_state=6, response_destination="d", topic=_TOPIC),
    "subscribe": wire.Subscribe(packet_id=1, topic_filter=_TOPIC),
    "unsubscribe": wire.Unsubscribe(packet_id=1, topic_filter=_TOPIC),
    "disconnect": wire.Disconnect(reason=0, reason_string="r"),
    "bulk": wire.Bulk(packets=[wire.Publish(topic=_TOPIC, timeout=0)]),
}


def _mutants(bus: Bus, packet: wire.Packet) -> Iterator[bytes]:
    """Each has a true Remaining Length, so the broker gets to its fields."""
    data = bus.codec.encode(packet)
    body = data[bus.codec.body_start(data) :]
    bodies = [body[:size] for size in range(len(body))]
    for position, byte in enumerate(body):
        others = {(byte + 1) % 0x100, (byte - 1) % 0x100, 0x7F, 0xFF}
        bodies += [
            body[:position] + bytes([each]) + body[position + 1 :] for each in sorted(others)
        ]
    seen = set()
    for each in bodies:
        mutant = data[:1] + bus.codec.encode_varint(len(each)) + each
        try:
            bus.codec.decode(mutant)
        except wire.MalformedPacket as error:
            # One for each way in which each place can be wrong.
            if (key := (error.field, error.offset, error.kind, len(each))) not in seen:
                seen.add(key)
                yield mutant


@case("WIRE-6", each=_PACKETS, clients=3, stage=Stage.HOSTILE)
async def every_mutation(bus: Bus, packet: wire.Packet) -> None:
    """The packet is refused wherever a cut or a changed byte makes it malformed."""
    accepted = []

    async def turn(mutants: Sequence[bytes]) -> None:
        offender = await bus.client("offender")
        await bus.send_hostile(offender, *mutants)
        if not offender.link.closed:  # one that is let through must not hide one that kills
            accepted.append(mutants[0])
        await offender.leave("close")

    await in_batches(bus, list(_mutants(bus, packet)), turn, window=1)
    for mutant in accepted:
        offender = await bus.client("offender")
        await bus.send_hostile(offender, mutant)
        await offender.expect(wire.Disconnect, reason=wire.DisconnectReason.UNSPECIFIED_ERROR)
        await offender.expect_close()


@case("MSG-5", clients=3, stage=Stage.HOSTILE)
async def bulk_with_an_invalid_topic(bus: Bus) -> None:
    """What follows a refused PUBLISH in a BULK is not delivered, if it is not when sent alone."""
    publisher, subscriber = await bus.pair("t")
    for in_bulk in (False, True):
        offender = await bus.client("offender")
        packets: list[wire.Packet] = [offender.message("a/#"), after := offender.message("t")]
        await bus.send_hostile(offender, *([wire.Bulk(packets=packets)] if in_bulk else packets))
        await offender.pause_for_close(bus.slack)
        await subscriber.catch_up(publisher)
        if subscriber.has(after) and not in_bulk:
            return
        subscriber.check_no_delivery(because="its connection had been refused")
