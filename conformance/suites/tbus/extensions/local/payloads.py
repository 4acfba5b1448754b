"""LOCAL-4 to LOCAL-9: what an envelope brings, and which ones are refused."""

import os
from collections.abc import Callable

from tbus.codec import wire
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach
from tbus.spec.protocols.tbus.extensions.local import MOST_SKIPPED_DESCRIPTORS

from ...harness.bus import Bus
from ...harness.traffic import PLAIN_KINDS, Kind
from ...registry import case
from .steps import ALL_SEALS, SEALS, WRITABLE_BY_OLD_MAPPINGS, Near, large, machine_of

Forgery = Callable[[Near, wire.Publish], bytes]  # hands over what it likes, and gives the envelope


@case("LOCAL-4", each=PLAIN_KINDS)
async def every_subscriber_gets_the_payload(bus: Bus, kind: Kind) -> None:
    """A subscriber with a channel gets it in either form, and a plain one as bytes."""
    async with machine_of(bus) as machine:
        publisher, near = await machine.attached(), await machine.attached("near", "a")
        plain = await bus.subscriber("a")
        await publisher.share(sent := publisher.client.message("a", large(), kind=kind))
        await plain.receive(sent)
        await near.receive(sent)


@case("LOCAL-4", clients=2)
async def plain_requester_gets_the_response(bus: Bus) -> None:
    """A response in an envelope reaches a requester without a channel."""
    async with machine_of(bus) as machine:
        responder, requester = await machine.attached("responder", "a"), await bus.client()
        with given("REQ-1"):
            seen = await responder.client.receive(await requester.request("a"))
        await responder.share(sent := responder.client.response(seen, large()))
        await requester.receive(sent)


@case("LOCAL-4", stored=1)
async def stored_payload_outlives_its_sender(bus: Bus) -> None:
    """A later subscriber gets it from the store."""
    async with machine_of(bus) as machine:
        near = await machine.attached()
        await near.share(sent := near.client.message("a", large(), timeout=bus.item_timeout))
        await bus.settle(near.client)
        await near.client.leave()
    await (await bus.subscriber("a")).receive(sent)


@case("LOCAL-4", mesh=True, clients=1)
async def neighbour_gets_bytes(bus: Bus) -> None:
    """A message in an envelope is forwarded as the ordinary packet."""
    async with machine_of(bus) as machine:
        near, neighbour = await machine.attached(), await bus.neighbour()
        await near.share(sent := near.client.message("a", large()))
        await neighbour.receive(sent)


@case("LOCAL-5", clients=2, each=PLAIN_KINDS)
async def same_file_is_passed_on(bus: Bus, kind: Kind) -> None:
    """The subscriber gets the publisher's own file, and a requester the responder's."""
    async with machine_of(bus) as machine:
        publisher, subscriber = await machine.attached(), await machine.attached("subscriber", "a")
        sent = publisher.client.message("a", large(), kind=kind)
        seen = await _pass_uncopied(publisher, subscriber, sent)
        if kind.request:
            await _pass_uncopied(subscriber, publisher, subscriber.client.response(seen, large()))


async def _pass_uncopied(sender: Near, recipient: Near, sent: wire.Publish) -> wire.Publish:
    own = await sender.share(sent)
    with given("LOCAL-4"):
        seen, file = await recipient.receive(sent)
    if not (file and os.path.samestat(own, file)):
        raise Breach("an envelope with the sender's file", "another file" if file else "bytes")
    return seen


@case("LOCAL-6")
async def both_forms_keep_one_order(bus: Bus) -> None:
    """Envelopes and small messages, sent by turns in one write, come by turns."""
    async with machine_of(bus) as machine:
        publisher, near = await machine.attached(), await machine.attached("near", "a")
        plain, client = await bus.subscriber("a"), publisher.client
        sent = [client.message("a", payload) for _ in range(3) for payload in (large(), None)]
        frames = (each if index % 2 else _true(publisher, each) for index, each in enumerate(sent))
        await client.send(*frames)
        await plain.receive_in_order(sent)
        for each in sent:
            await near.receive(each)


def _true(near: Near, packet: wire.Publish, seals: int = ALL_SEALS) -> bytes:
    return near.envelope(packet, near.hand_over(near.file(packet.payload, seals)))


def _sealed_with(seals: int) -> Forgery:
    return lambda near, packet: _true(near, packet, seals)


def _reopened(mode: int) -> Forgery:
    def forge(near: Near, packet: wire.Publish) -> bytes:
        file = os.open(f"/proc/self/fd/{near.file(packet.payload)}", mode)
        try:
            return near.envelope(packet, near.hand_over(file))
        finally:
            os.close(file)

    return forge


def _sized(actual: int, stated: int) -> Forgery:
    """Both are counted from the smallest size that is allowed."""

    def forge(near: Near, packet: wire.Publish) -> bytes:
        size = len(packet.payload)
        file = near.file((packet.payload + b"more")[: size + actual])
        return near.envelope(packet, near.hand_over(file), size + stated)

    return forge


def _with_descriptors(count: int) -> Forgery:
    return lambda near, it: near.envelope(it, near.hand_over(*[near.file(it.payload)] * count))


_UNSAFE = {
    **{f"may-{name}": _sealed_with(ALL_SEALS - seal) for name, seal in SEALS.items()},
    "future-write": _sealed_with(WRITABLE_BY_OLD_MAPPINGS),
    "write-only": _reopened(os.O_WRONLY),
}
_UNTRUE: dict[str, Forgery] = {
    "no-datagram": lambda near, packet: near.envelope(packet, 1),
    "no-descriptor": _with_descriptors(0),
    "two-descriptors": _with_descriptors(2),
    "shorter-file": _sized(0, 1),
    "longer-file": _sized(1, 0),
    "too-small": _sized(-1, -1),
}


@case("LOCAL-7", each=_UNSAFE)
async def unsafe_file_is_refused(bus: Bus, forge: Forgery) -> None:
    """The sender of a file that could change, or cannot be read, is disconnected."""
    await _expect_refusal(bus, forge)


@case("LOCAL-8", each=_UNTRUE)
async def untrue_envelope_is_refused(bus: Bus, forge: Forgery) -> None:
    """The sender of an envelope that does not fit its datagram is disconnected."""
    await _expect_refusal(bus, forge)


async def _expect_refusal(bus: Bus, forge: Forgery) -> None:
    async with machine_of(bus) as machine:
        near, subscriber = await machine.attached(), await bus.subscriber("a")
        await bus.send_hostile(near.client, forge(near, near.client.message("a", large())))
        await near.client.expect_close()
        await subscriber.expect_nothing(after=await bus.witness(subscriber))


@case("LOCAL-9", clients=2)
async def stray_descriptors_are_skipped(bus: Bus) -> None:
    """An envelope gets the file that it names, and not those that came before."""
    async with machine_of(bus) as machine:
        near, subscriber = await machine.attached(), await bus.subscriber("a")
        stray = near.file(large())
        for _ in range(MOST_SKIPPED_DESCRIPTORS):
            near.hand_over(stray)
        await near.share(sent := near.client.message("a", large()))
        await subscriber.receive(sent)
