"""SHARE-12 to SHARE-15: one group over several brokers."""

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach
from tbus.spec.protocols.tbus.extensions.shared import Note, Verb

from ...broker.steps import answer
from ...harness.bus import Bus
from ...harness.client import Client
from ...harness.describe import describe
from ...harness.traffic import PLAIN_KINDS, Kind, Verbatim
from ...registry import case
from .steps import join, shared

# Some notes do not name the case that they belong to.
_ALONE = Stage.STORE


def _note(peer: Client, verb: Verb, number: int = 0, group: str = "") -> wire.Subscribe:
    return peer.subscription(Verbatim(Note(verb, number, group).as_filter()))


async def _expect_note(peer: Client, verb: Verb, number: int = 0, group: str = "") -> None:
    await peer.find(wire.Subscribe, topic_filter=Note(verb, number, group).as_filter())


async def _peer(bus: Bus) -> Client:
    peer = await bus.neighbour()
    peer.link.gets_all_traffic = False  # or it would drop a filter that is not of this case
    await peer.send(_note(peer, Verb.HELLO))
    with given("SHARE-12"):
        await _expect_note(peer, Verb.HELLO)
    return peer


async def _tell_of_a_member(bus: Bus, peer: Client) -> None:
    await peer.send(_note(peer, Verb.MEMBERS, 1, shared(peer)))
    await bus.settle(peer)


def _notes_before(peer: Client, seen: wire.Publish) -> list[Note]:
    notes: list[Note] = []
    for packet in (each.packet for each in peer.link.arrivals):
        if packet is seen:
            break
        if isinstance(packet, wire.Subscribe) and (note := Note.from_filter(packet.topic_filter)):
            notes.append(note)
        elif isinstance(packet, wire.Publish):
            notes = []
    return notes


def _number_to_take(peer: Client, seen: wire.Publish) -> int | None:
    """None if the notes say that it is not for the group."""
    notes, group = _notes_before(peer, seen), shared(peer)
    for note in notes:
        if (note.verb, note.group) == (Verb.TAKE, group):
            return note.number
    if any(
        it.verb == Verb.ONLY or (it.verb == Verb.SKIP and it.group in (group, "")) for it in notes
    ):
        return None
    raise Breach(f"a note says whether {describe(seen)} is for the group", "there was none")


@case("SHARE-12", stage=_ALONE, mesh=True)
async def peer_hears_of_each_member(bus: Bus) -> None:
    """It is told of a member that was there before it, of a second, and that they have left."""
    [first] = await join(bus, 1)
    peer = await _peer(bus)
    await _expect_note(peer, Verb.MEMBERS, 1, shared(peer))
    [second] = await join(bus, 1)
    await _expect_note(peer, Verb.MEMBERS, 2, shared(peer))
    await first.unsubscribe(shared(first))
    await second.leave()
    await _expect_note(peer, Verb.MEMBERS, 0, shared(peer))


@case("SHARE-13", each=PLAIN_KINDS, stage=_ALONE, mesh=True)
async def one_member_of_the_mesh_gets_each(bus: Bus, kind: Kind) -> None:
    """Each of four is for the member here or for the peer's, and comes here if handed back."""
    peer, [member], publisher = await _peer(bus), await join(bus, 1), await bus.client()
    await _tell_of_a_member(bus, peer)
    sent = [await publisher.publish("t", kind=kind, timeout=bus.item_timeout) for _ in range(4)]
    await member.catch_up(publisher)
    await peer.catch_up(publisher)
    taken = {}
    for each in sent:
        number = _number_to_take(peer, await peer.receive(each)) if peer.has(each) else None
        if (number is not None) == member.has(each):
            observed = "both did" if member.has(each) else "neither did"
            raise Breach(f"{member.name} or {peer.name} takes {describe(each)}", observed)
        if number:
            taken[number] = each
    await peer.send(_note(peer, Verb.MEMBERS, 0, shared(peer)))
    await peer.send(*(_note(peer, Verb.BACK, number) for number in taken))
    await member.receive_all(list(taken.values()))


@case("SHARE-14", clients=2, stage=_ALONE, mesh=True)
async def notes_say_who_gets_a_message(bus: Bus) -> None:
    """A member gets what it is to take, and a plain subscriber all but what is only for a group."""
    peer, [member], plain = await _peer(bus), await join(bus, 1), await bus.subscriber("t")
    skipped, taken, exclusive = (peer.message("t") for _ in range(3))
    await peer.send(_note(peer, Verb.SKIP, 0, shared(peer)), skipped)
    await peer.send(_note(peer, Verb.TAKE, 7, shared(peer)), taken)
    await peer.send(_note(peer, Verb.TAKE, 8, shared(peer)), _note(peer, Verb.ONLY), exclusive)
    for client, due in ((member, [taken, exclusive]), (plain, [skipped, taken])):
        await client.receive_all(due)
        await client.expect_nothing(after=peer, because="the notes say so")
    for number in (7, 8):
        await _expect_note(peer, Verb.TOOK, number)


@case("SHARE-14", clients=2, stage=_ALONE, mesh=True)
async def job_without_a_member_goes_back(bus: Bus) -> None:
    """A request whose member leaves is handed back, and so is a message that comes afterwards."""
    peer, [member] = await _peer(bus), await join(bus, 1)
    await peer.send(_note(peer, Verb.TAKE, 7, shared(peer)), request := peer.forwarded_request("t"))
    await member.receive(request)
    await member.leave()
    await _expect_note(peer, Verb.BACK, 7)
    await peer.send(_note(peer, Verb.TAKE, 8, shared(peer)), peer.message("t"))
    await _expect_note(peer, Verb.BACK, 8)


@case("SHARE-15", each=PLAIN_KINDS, clients=2, stage=_ALONE, mesh=True, stored=1)
async def stored_item_waits_for_a_peers_member(bus: Bus, kind: Kind) -> None:
    """It is forwarded for no group, and once more, to be taken, when the peer has a member."""
    peer, publisher = await _peer(bus), await bus.client()
    sent = await bus.store(publisher, "t", kind=kind)
    with given("MESH-5" if kind.request else "MESH-3"):
        forwarded = await peer.receive(sent)
    if _number_to_take(peer, forwarded) is not None:
        raise Breach("a stored item is forwarded for no group", "a note said to take it")
    await _tell_of_a_member(bus, peer)
    number = _number_to_take(peer, seen := await peer.receive(sent))
    if number is None:
        raise Breach(f"{peer.name} is told to take {describe(sent)}", "it was told not to")
    if kind.request:
        await answer(peer, seen, publisher)
    else:
        await peer.send(_note(peer, Verb.TOOK, number))
