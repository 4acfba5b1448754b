"""Subscribing and unsubscribing."""

from tbus.codec import wire
from tbus.conformance.suites.tbus.harness.describe import describe

from ..script import EVERYTHING, Step
from . import deliveries, forwarding, stored
from .session import Session
from .state import Explanation, Item, Match, Peer, match, matching_rule


def _filter_of(session: Session, name: str) -> str:
    return wire.WILDCARD if name == EVERYTHING else session.topic(name)


async def subscribe(session: Session, step: Step) -> bool:
    peer = session.peers_by_name.get(step.who)
    if not (peer and peer.client):
        return False
    topic_filter = _filter_of(session, step.name)
    is_misplaced = wire.WILDCARD in topic_filter[:-1]
    is_doubtful = topic_filter.endswith(wire.WILDCARD) and topic_filter[-2:-1] not in ("", "/")
    if peer.is_neighbour and (is_misplaced or is_doubtful or step.name == EVERYTHING):
        return False
    fillers = 0 if peer.is_neighbour else step.repeat - 1
    others = f"{fillers} other filters and " if fillers > 0 else ""
    session.tell(f"{peer.name} subscribes to {others}{step.name!a}")
    packet = wire.Subscribe(packet_id=step.number % 0x10000, topic_filter=topic_filter)
    if peer.is_neighbour:
        await session.transmit(peer.client, step, packet)
        await session.fence(peer.client)
        await _offer_stored(session, peer, topic_filter)
        return True

    with session.checking("SUB-1", "suback"):
        serial = len(session.story)
        await peer.client.subscribe(*(f"filler/{serial}/{each}" for each in range(fillers)))
        peer.client.link.gets_all_traffic |= step.name == EVERYTHING
        await session.transmit(peer.client, step, packet)
        suback = await peer.client.expect(wire.Suback, packet_id=packet.packet_id)
    if is_misplaced:
        is_refused = suback.reason == wire.SubackReason.INVALID_TOPIC_FILTER
        session.require(is_refused, "SUB-5", "suback-143", "SUBACK 143", suback)
        peer.ended[topic_filter] = "SUB-5"
        await session.fence(None)
    elif is_doubtful:
        session.observe("SUB-7", f"the SUBACK for {step.name!a}", suback.reason)
        is_refused = suback.reason == wire.SubackReason.INVALID_TOPIC_FILTER
        session.require_should(is_refused, "SUB-7", "suback-143", "SUBACK 143", describe(suback))
        # No rule says what such a filter matches, so the script cannot go on.
        session.is_over = suback.reason == wire.SubackReason.SUCCESS
    elif topic_filter in peer.filters:
        session.observe("SUB-8", "the SUBACK for a second SUBSCRIBE", suback.reason)
        session.require_should(not suback.reason, "SUB-8", "suback-0", "SUBACK 0", describe(suback))
        peer.filters[topic_filter] = 2 * (suback.reason == wire.SubackReason.SUCCESS)
        await _deliver_stored(session, peer, topic_filter, is_sure=False)
        if not suback.reason:
            await _check_forwarded(session, packet)
    else:
        rule = "SUB-4" if "+" in topic_filter else "SUB-1"
        session.require(not suback.reason, rule, "suback-0", "SUBACK 0", suback)
        peer.filters[topic_filter] = 1
        peer.ended.pop(topic_filter, None)
        await _deliver_stored(session, peer, topic_filter, is_sure=True)
        await _check_forwarded(session, packet)
    return True


async def _deliver_stored(session: Session, peer: Peer, topic_filter: str, is_sure: bool) -> None:
    await session.fence(None)
    due: list[Item] = []
    optional: list[Item] = []
    for item in session.model_store.possible:
        # MSG-8 lets a broker withhold a client's own items.
        certainty = Match.YES if is_sure and item.owner is not peer else Match.MAYBE
        found = (
            Match.NO if item.packet.response else min(match(topic_filter, item.topic), certainty)
        )
        if found or (not item.packet.response and peer.match(item.topic)):
            (due if found is Match.YES else optional).append(item)
        elif deliveries.has(session, peer.online, item):
            item.explanation = Explanation(matching_rule(topic_filter), "its filter does not match")
    if due or optional:
        got = await stored.collect(session, peer, due, optional, "STORE-1")
        session.model_store.remove(got, Explanation("STORE-1", "it has been delivered"))
        for item in got:
            if not peer.gets_one_copy(item.topic):
                deliveries.more_copies(session, peer.online, item)
            if item.state == "stored":
                session.advance(item, "subscriber", "sent")


async def _offer_stored(session: Session, neighbour: Peer, topic_filter: str) -> None:
    items = [each for each in session.model_store.possible if not each.packet.response]
    due, optional = (
        [each for each in items if match(topic_filter, each.topic) is wanted]
        for wanted in (Match.YES, Match.MAYBE)
    )
    for item in items:
        if item not in (*due, *optional) and deliveries.has(session, neighbour.online, item):
            item.explanation = Explanation(matching_rule(topic_filter), "its filter does not match")
    for item in await stored.collect(session, neighbour, due, optional, "MESH-6"):
        forwarding.check_form(session, item, item.holders[neighbour.online], "MESH-6", stored=True)
        session.model_store.maybe_remove(item)  # keeping it is only a SHOULD (MESH-10)


async def _check_forwarded(session: Session, packet: wire.Subscribe) -> None:
    if packet.topic_filter == wire.WILDCARD:
        return  # a neighbour keeps only what names the run
    for neighbour in session.online(neighbours=True):
        with session.checking("MESH-6", "subscribe-forwarded"):
            await neighbour.online.find(wire.Subscribe, topic_filter=packet.topic_filter)


async def unsubscribe(session: Session, step: Step) -> bool:
    peer = session.peers_by_name.get(step.who)
    if not (peer and peer.client) or peer.is_neighbour:
        return False
    session.tell(f"{peer.name} unsubscribes from {step.name!a}")
    topic_filter = _filter_of(session, step.name)
    packet = wire.Unsubscribe(packet_id=step.number % 0x10000, topic_filter=topic_filter)
    with session.checking("SUB-6", "unsuback"):
        await session.transmit(peer.client, step, packet)
        unsuback = await peer.client.expect(wire.Unsuback, packet_id=packet.packet_id)
    count = peer.filters.pop(topic_filter, None)
    held, not_held = wire.UnsubackReason.SUCCESS, wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED
    allowed = {None: [not_held], 0: [held, not_held]}.get(count, [held])
    rule = peer.ended.get(topic_filter, "SUB-6") if count is None else "SUB-6"
    expected = describe(wire.Unsuback(packet_id=packet.packet_id, reason=allowed[0]))
    session.require(unsuback.reason in allowed, rule, "unsuback-reason", expected, unsuback)
    if count == 0:
        session.observe("SUB-8", "the UNSUBACK for a filter subscribed twice", unsuback.reason)
    if count != 1 and count is not None and unsuback.reason == held:
        peer.filters[topic_filter] = 0
    elif count is not None:
        peer.ended[topic_filter] = "SUB-6"
    for request in session.requests:
        if peer.match(request.topic) is not Match.YES:
            request.released.add(peer.client)
    return True
