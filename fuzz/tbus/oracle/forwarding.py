"""What neighbours are sent, and what their acknowledgements do."""

from tbus.codec import wire
from tbus.conformance.suites.tbus.broker.steps import is_broker_id

from ..script import Step
from . import deliveries
from .session import Session
from .state import KEPT, Explanation, Item


async def check_forwarded(
    session: Session, item: Item, *, is_delivered: bool, stored: bool | None
) -> None:
    """A client's item. `stored` is None if the store may have turned it away."""
    if item.packet.request and is_delivered:
        session.coverage.rules.add("MESH-5")
        return
    rule = "MESH-5" if item.packet.request else "MESH-2"
    for neighbour in session.online(neighbours=True):
        seen = await deliveries.receive(session, neighbour.online, item, rule, "forwarded")
        check_form(session, item, seen, "MESH-3", stored=stored)


def check_form(
    session: Session, item: Item, seen: wire.Publish, rule: str, *, stored: bool | None
) -> None:
    if item.packet.request:
        ending = session.codec.destination_separator + item.owner.client_id
        destination = seen.response_destination or ""
        is_right = destination.endswith(ending) and is_broker_id(destination.removesuffix(ending))
        expected = f"a ResponseDestination of the broker's id and {ending!a}"
        session.require(is_right, "MESH-7", "destination", expected, seen)
    elif stored is not None:
        expected = "a PacketId, as it is stored" if stored else "no PacketId, as it is not stored"
        session.require((seen.packet_id is not None) == stored, rule, "packet-id", expected, seen)


async def check_acknowledged(session: Session, item: Item, *, is_delivered: bool) -> None:
    """A neighbour's item."""
    sent, neighbour = item.packet, item.owner.online
    if sent.request:
        fields = {
            "packet_id": sent.packet_id,
            "request_state": wire.RequestState.DELIVERED,
            "response_destination": sent.response_destination,
        }
        with session.checking("MESH-5", "reqack-2"):
            if is_delivered:
                await neighbour.find(wire.Reqack, within=None, **fields)
            else:
                neighbour.rule_out(wire.Reqack, **fields)
    elif sent.packet_id is not None:
        with session.checking("MESH-4", "msgack"):
            if is_delivered:
                await neighbour.find(wire.Msgack, message_id=sent.packet_id, topic=sent.topic)
            else:
                neighbour.rule_out(wire.Msgack, message_id=sent.packet_id, topic=sent.topic)


async def acknowledge(session: Session, step: Step) -> bool:
    candidates = [
        (item, peer.online)
        for item in session.model_store.possible
        for peer in session.online(neighbours=True)
        if peer.online in item.holders and item.holders[peer.online].packet_id is not None
    ]
    if not candidates:
        return False
    item, neighbour = candidates[step.number % len(candidates)]
    packet = neighbour.acknowledgement(item.holders[neighbour])
    session.tell(f"{neighbour.name} acknowledges item {item.serial} with {packet.NAME}")
    await session.transmit(neighbour, step, packet)
    await session.fence(neighbour)
    rule = "MESH-5" if item.packet.request else "MESH-3"
    for other in session.model_store.possible:
        if other.packet.request == item.packet.request and not other.packet.response:
            other.explanation = Explanation(rule, KEPT)
    session.model_store.remove([item], Explanation(rule, "a neighbour acknowledged it"))
    item.acknowledged_by.add(neighbour)
    if item.state == "stored":
        session.advance(item, "neighbor_delivered", "sent")
    return True
