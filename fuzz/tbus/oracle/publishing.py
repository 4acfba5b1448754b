"""Messages and requests."""

import itertools
import time

from tbus.codec import wire
from tbus.common.text import quote
from tbus.conformance.engine.outcome import Breach
from tbus.conformance.suites.tbus.broker.steps import padded
from tbus.conformance.suites.tbus.harness.client import Client
from tbus.conformance.suites.tbus.harness.describe import describe

from ...engine.outcome import Violation
from ..script import Life, Message, Step
from . import deliveries, expiry, forwarding, stored
from .session import Session
from .state import Explanation, Item, Match, Peer, key_of, match, matching_rule

_LONGEST_TIMEOUT = 0xFFFFFFFF
# Beyond this, a broker may refuse the BULK (WIRE-7) or shed the load (MSG-3).
_LARGEST_BATCH = wire.SLOWEST_READER_BYTES
_PAYLOADS = {"empty": b"", "same": b"same"}
_BINARY = b" \xff\xc3\x28\x30\x03\r\n\0\0"


def payload_of(message: Message, serial: int) -> bytes:
    if message.data:
        return bytes.fromhex(message.data)
    text = b"item %d" % serial
    return _PAYLOADS.get(message.payload, text + _BINARY * (message.payload == "binary"))


def _make(session: Session, peer: Peer, message: Message, serial: int) -> wire.Publish:
    timeouts = {Life.ZERO: 0, Life.LONG: session.item_timeout, Life.LONGEST: _LONGEST_TIMEOUT}
    packet = wire.Publish(
        request=message.request,
        priority=message.priority,
        topic=session.topic(message.topic),
        timeout=min(message.timeout, _LONGEST_TIMEOUT) or timeouts.get(message.life),
        payload=payload_of(message, serial),
    )
    if message.request:
        packet.packet_id = message.packet_id % 0x10000 or 1
    if peer.is_neighbour and message.request:
        packet.response_destination = peer.online.destination(peer_id(session, "far"))
    elif peer.is_neighbour and packet.timeout:
        packet.packet_id = serial % 0xFFFF + 1  # as if its own broker had stored it
    return (
        padded(session, packet, message.length)
        if message.length > len(packet.topic or "") + 99
        else packet
    )


def peer_id(session: Session, name: str) -> str:
    has_separator = session.script.ids == "separator"
    return session.client_id(name + session.codec.destination_separator * has_separator)


def _is_clear(session: Session, item: Item, batch: list[Item]) -> bool:
    """Whether the MUST rules say what becomes of the item, and we can tell it from others."""
    packet, model_store = item.packet, session.model_store
    if packet.request and any(
        each.owner is item.owner
        and each.packet.packet_id == packet.packet_id
        and each.state != "ended"
        for each in (*session.requests, *(each for each in batch if each.packet.request))
    ):
        return False  # REQ-10
    if not packet.payload.startswith(b"item ") and any(
        key_of(each.packet) == key_of(packet) for each in (*model_store.possible, *batch)
    ):
        return False
    if not packet.timeout:
        return True
    if not session.mode.most_stored:
        others = (each for each in session.online() if each is not item.owner)
        return any(each.match(item.topic) is Match.YES for each in others)
    waiting = sum(bool(each.packet.timeout) for each in batch)
    # Across priorities the order of arrival is open, and with it who evicts whom.
    is_crowded = waiting and model_store.most + waiting >= model_store.limit
    return not is_crowded and len(model_store.possible) + waiting < session.mode.most_stored


def _describe(message: Message, item: Item) -> str:
    packet = item.packet
    kind = "priority " * packet.priority + ("request" if packet.request else "message")
    details = [f"PacketId {packet.packet_id}"] * (packet.packet_id is not None)
    details += [f"Timeout {packet.timeout}"] * (packet.timeout is not None)
    details += [f"{message.payload} payload"] * (message.payload != "text")
    details += [f"payload {quote(packet.payload)}"] * bool(message.data)
    details += [f"length {message.length}"] * bool(message.length)
    more = f" ({', '.join(details)})" if details else ""
    return f"item {item.serial}, a {kind} on {message.topic!a}{more}"


async def publish(session: Session, step: Step) -> bool:
    peer = session.peers_by_name.get(step.who)
    if not (peer and peer.client):
        return False
    batch: list[Item] = []
    lines: list[str] = []
    size = 0
    for message in step.messages * step.repeat:
        serial = len(session.items) + len(batch) + 1
        item = Item(_make(session, peer, message, serial), peer, serial)
        size += len(item.topic) + len(item.packet.payload)
        if batch and size > _LARGEST_BATCH:
            break
        if _is_clear(session, item, batch if step.repeat == 1 or item.packet.timeout else []):
            batch.append(item)
            lines += [_describe(message, item)] * (len(lines) < 4)
    if not batch:
        return False
    more = f"; {len(batch)} in all" if len(batch) > len(lines) else ""
    session.tell(f"{peer.name} publishes {'; '.join(lines[: 1 if more else None])}{more}")
    session.items += batch
    session.just_published = batch
    sent_at = time.monotonic()
    await session.transmit(peer.client, step, *(item.packet for item in batch))
    await session.fence(peer.client, priority=any(item.packet.priority for item in batch))
    expiry.start(batch, sent_at)
    await _judge(session, peer, batch)
    return True


async def _judge(session: Session, publisher: Peer, batch: list[Item]) -> None:
    delivered = {item: await _judge_delivery(session, publisher, item) for item in batch}
    for item in batch:
        if item.packet.request:
            _open_request(session, item, delivered[item])
        if delivered[item]:
            item.explanation = Explanation("STORE-2", "it has reached a subscriber")
        elif publisher.is_neighbour:
            item.explanation = Explanation("MESH-2", "it came from a neighbour")
    # First, because a wrong delivery explains why an item was not stored or forwarded.
    for peer in session.online(neighbours=False):
        deliveries.check_no_stray(session, peer, batch)
    if publisher.is_neighbour:
        for item in batch:
            await forwarding.check_acknowledged(session, item, is_delivered=delivered[item])
    else:
        session.coverage.rules.add("STORE-2")
        kept = [item for item in batch if item.packet.timeout and not delivered[item]]
        has_room = session.model_store.most + len(kept) <= session.model_store.limit
        for item in batch:
            is_stored = (has_room or None) if item in kept else False
            await forwarding.check_forwarded(
                session, item, is_delivered=delivered[item], stored=is_stored
            )
        await stored.admit(session, kept)
    if len(batch) > 1:
        for peer in session.online():
            _check_order(session, peer.online, batch)


async def _judge_delivery(session: Session, publisher: Peer, item: Item) -> bool:
    """Whether any local client got it."""
    matches = {peer: peer.match(item.topic) for peer in session.online(neighbours=False)}
    if publisher in matches:
        matches[publisher] = min(matches[publisher], Match.MAYBE)  # MSG-8
    sure = [peer for peer, found in matches.items() if found is Match.YES]
    allowed = [peer for peer, found in matches.items() if found]
    if item.packet.request and sure:
        # REQ-10: one of them is enough.
        takers = [peer for peer in allowed if deliveries.has(session, peer.online, item)]
        if not takers and len(allowed) > 1:
            await session.wait_briefly(
                lambda: any(deliveries.has(session, each.online, item) for each in allowed)
            )
        sure = (
            [] if any(deliveries.has(session, each.online, item) for each in allowed) else sure[:1]
        )
    for peer in allowed:
        if peer in sure:
            rule = "REQ-1" if item.packet.request else _delivery_rule(session, peer, item)
            await deliveries.receive(session, peer.online, item, rule, "delivery")
        elif not deliveries.take(session, peer.online, item):
            continue
        if peer.gets_one_copy(item.topic) and not item.packet.request:
            if seen := deliveries.take(session, peer.online, item):
                raise Violation(
                    "MSG-1", "duplicate", Breach(f"{peer.name} gets it once", describe(seen))
                )
        else:
            copies = 1 + deliveries.more_copies(session, peer.online, item)
            session.observe(None, f"{peer.name} gets item {item.serial}", True)
            session.observe("SUB-8", f"the copies of item {item.serial} for {peer.name}", copies)
            expected = f"{peer.name} gets one copy of item {item.serial}"
            session.require_should(copies == 1, "SUB-8", "copies", expected, f"{copies} copies")
    session.observe(
        None, f"the receivers of item {item.serial}", [each.name for each in item.holders]
    )
    return bool(item.holders)


def _delivery_rule(session: Session, peer: Peer, item: Item) -> str:
    rules = {matching_rule(each) for each in peer.filters if match(each, item.topic)}
    session.coverage.rules |= rules
    if item.owner.is_neighbour:
        return "MESH-2"
    return "SUB-3" if rules == {"SUB-3"} and not item.holders else "MSG-1"


def _open_request(session: Session, item: Item, is_delivered: bool) -> None:
    session.requests.append(item)
    session.coverage.rules.add("REQ-3")
    has_timeout = bool(item.packet.timeout)
    if item.owner.is_neighbour:
        session.advance(item, "from_neighbor", "relayed" if is_delivered else "unknown")
    elif is_delivered:
        session.advance(item, "subscriber", "sent")
    else:
        session.advance(item, "no_subscriber" + "_no_timeout" * (not has_timeout), "stored")
    if not has_timeout:
        item.state = "unknown"  # REQ-10 lets it end at any time


def _check_order(session: Session, client: Client, batch: list[Item]) -> None:
    place = {id(each.packet): index for index, each in enumerate(client.link.arrivals)}
    for priority in (False, True):
        seen = [
            item.holders[client]
            for item in batch
            if client in item.holders
            and item.packet.priority == priority
            and not item.packet.request
        ]
        for earlier, later in itertools.pairwise(seen):
            session.coverage.rules.add("MSG-3")
            if place[id(later)] < place[id(earlier)]:
                expected = f"{client.name} gets {describe(earlier)} before {describe(later)}"
                raise Violation("MSG-3", "order", Breach(expected, "the opposite order"))
