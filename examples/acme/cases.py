from dataclasses import asdict

from tbus.extend import Breach, Bus, case, extended_wire


@case("ACME-1", clients=2)
async def trace_id_is_passed_on(bus: Bus) -> None:
    """A subscriber gets the TraceId of a message."""
    wire = extended_wire(bus.codec)
    publisher, subscriber = await bus.pair("t")
    await publisher.send(wire.Publish(**asdict(publisher.message("t")), trace_id="7f"))
    await subscriber.expect(wire.Publish, trace_id="7f")


@case("ACME-2", clients=1)
async def tally_counts_a_traced_message(bus: Bus) -> None:
    """After a message with a TraceId, the tally is at least 1."""
    wire = extended_wire(bus.codec)
    client = await bus.client()
    await client.send(wire.Publish(**asdict(client.message("t")), trace_id="7f"))
    await client.send(wire.Tally(traced=0))
    if (await client.expect(wire.Tally)).traced == 0:
        raise Breach("a tally of 1 or more", "a tally of 0")
