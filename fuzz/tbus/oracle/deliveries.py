"""Judging the PUBLISH packets that arrive: those that must, those that may, and all the rest."""

from typing import cast

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, Symptom
from tbus.conformance.suites.tbus.harness.client import Client
from tbus.conformance.suites.tbus.harness.describe import describe

from ...engine.outcome import Violation
from .session import Session
from .state import Item, Key, Match, Peer, key_of, match, matching_rule


def unclaimed(session: Session, client: Client) -> dict[Key, list[wire.Publish]]:
    """The script's PUBLISH packets that a client has got and that are not yet accounted for."""
    by_key, rest = session.unclaimed.setdefault(client, {}), []
    for packet in client.link.inbox:
        if isinstance(packet, wire.Publish) and not session.is_unrelated(packet):
            by_key.setdefault(key_of(packet), []).append(packet)
        else:
            rest.append(packet)
    client.link.inbox[:] = rest
    return by_key


def _unaccounted(session: Session, client: Client) -> list[wire.Publish]:
    return [packet for copies in unclaimed(session, client).values() for packet in copies]


def has(session: Session, client: Client, item: Item) -> bool:
    return bool(unclaimed(session, client).get(key_of(item.packet)))


def take(session: Session, client: Client, item: Item) -> wire.Publish | None:
    """The first copy of `item` that the client has, checked for its flags."""
    copies = unclaimed(session, client).get(key_of(item.packet))
    seen = copies.pop(0) if copies else None
    if seen:
        sent = item.packet
        flags = [(each.request, each.response, each.priority) for each in (sent, seen)]
        session.require(flags[0] == flags[1], "MSG-2", "flags", "the flags as they were sent", seen)
        if sent.request:
            has_destination = seen.response_destination is not None
            session.require(has_destination, "REQ-1", "destination", "a ResponseDestination", seen)
        item.holders.setdefault(client, seen)
    return seen


async def await_copy(session: Session, client: Client, item: Item, rule: str, check: str) -> None:
    def found() -> bool | None:
        if has(session, client, item):
            return True
        _check_not_altered(session, client, item)
        return None

    await session.need(
        client, found, rule, check, lambda: f"{client.name} gets {describe(item.packet)}"
    )


async def receive(
    session: Session, client: Client, item: Item, rule: str, check: str
) -> wire.Publish:
    await await_copy(session, client, item, rule, check)
    return cast(wire.Publish, take(session, client, item))


def _check_not_altered(session: Session, client: Client, item: Item) -> None:
    """A packet that is like `item`, and like nothing that was sent, is `item` with a change."""
    sent, known = item.packet, {key_of(each.packet) for each in session.items}
    for packet in _unaccounted(session, client):
        if key_of(packet) in known:
            continue
        expected = f"{client.name} gets {describe(sent)}"
        if (packet.topic, packet.payload) == (sent.topic, sent.payload):
            rule = "REQ-1" if sent.request else "REQ-2"
            raise Violation(rule, "packet-id", Breach(expected, describe(packet)))
        if packet.topic == sent.topic or packet.payload == sent.payload:
            raise Violation("MSG-2", "content", Breach(expected, describe(packet)))


def more_copies(session: Session, client: Client, item: Item) -> int:
    count = 0
    while take(session, client, item):
        count += 1
    return count


def check_no_stray(session: Session, peer: Peer, just_published: list[Item]) -> None:
    for packet in _unaccounted(session, peer.online):
        _check_leftover(session, peer, packet, just_published)


def check_leftovers(session: Session, just_published: list[Item]) -> None:
    """Only what brokers are free to send may be left."""
    session.coverage.rules.add("WIRE-1")
    for fault in session.wire_faults:
        raise Violation("WIRE-1", "malformed", Breach("only well-formed packets", fault))
    for peer in (*session.online(), Peer("bystander", client=session.bystander)):
        link = peer.online.link
        if link.closed:
            breach = Breach(f"{peer.name} stays connected", link.ending(), Symptom.CLOSED)
            raise Violation("CONN-1", "closed", breach)
        check_no_stray(session, peer, just_published)
        for packet in link.inbox:
            if not session.is_unrelated(packet):
                _check_leftover(session, peer, packet, just_published)
        link.forget()
    session.unclaimed.clear()


def _check_leftover(
    session: Session, peer: Peer, packet: wire.Packet, just_published: list[Item]
) -> None:
    def stray(rule: str, check: str, why: str) -> Violation:
        return Violation(
            rule, check, Breach(f"{peer.name} does not get it: {why}", describe(packet))
        )

    if isinstance(packet, wire.Unsubscribe):
        raise stray("MESH-6", "unsubscribe-forwarded", "UNSUBSCRIBE is not forwarded")
    if not isinstance(packet, wire.Publish):
        return
    item = next(
        (each for each in reversed(session.items) if key_of(each.packet) == key_of(packet)), None
    )
    if item is None:
        raise stray("MSG-2", "content", "nobody published it")
    if packet.response and peer is not item.owner:
        raise stray("MESH-7" if peer.is_neighbour else "REQ-2", "stray-response", "it is another's")
    if item not in just_published:
        raise stray(item.explanation.rule, "stray-stored", item.explanation.why)
    if packet.response:
        raise stray("REQ-2", "second-response", "it has had it")
    if peer.is_neighbour:
        rule = "MESH-5" if packet.request else "MESH-2"
        raise stray(rule, "stray-forward", "it is not to be forwarded, or not again")
    raise stray(*_why_no_subscriber(peer, item))


def _why_no_subscriber(peer: Peer, item: Item) -> tuple[str, str, str]:
    for topic_filter, rule in peer.ended.items():
        valid_part = "".join(topic_filter.partition(wire.WILDCARD)[:2])
        if match(valid_part, item.topic) is not Match.NO:
            return rule, "stray-ended", "it no longer has, or never got, that subscription"
    rules = [matching_rule(each) for each in peer.filters]
    return max(rules, default="MSG-1"), "stray-unmatched", "none of its filters matches"
