"""Comparing a batch of PUBLISH packets that arrived with the batch that was sent."""

from collections.abc import Sequence

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach
from tbus.conformance.suites.tbus.harness.describe import describe

from ...engine.outcome import Violation


def wrong(rule: str, check: str, expected: str, got: wire.Packet) -> Violation:
    return Violation(rule, check, Breach(expected, describe(got)))


def content(packet: wire.Publish) -> tuple[object, ...]:
    """All that has to arrive unchanged."""
    number = packet.packet_id if packet.request or packet.response else None
    return packet.payload, packet.topic, packet.request, packet.response, packet.priority, number


def check_same(
    name: str,
    sent: Sequence[wire.Publish],
    seen: list[wire.Publish],
    rule: str,
    *,
    is_live: bool,
) -> tuple[list[wire.Publish], list[wire.Publish]]:
    """Returns what `name` has seen, in the order of `sent`, and what it has not seen."""
    wanted = list(map(content, sent))
    if wanted == list(map(content, seen)):
        return seen, []
    places = {each: place for place, each in enumerate(wanted)}
    matched: dict[int, wire.Publish] = {}
    latest = {False: -1, True: -1}
    for packet in seen:
        place = places.get(content(packet))
        if place is None:
            raise _unknown(name, packet, sent, rule)
        if place in matched:
            raise wrong(rule, "duplicate", f"{name} gets it once", packet)
        matched[place] = packet
        if is_live and not (packet.request or packet.response):
            if place < latest[packet.priority]:
                later = describe(sent[latest[packet.priority]])
                breach = Breach(f"{name} gets {describe(packet)} before {later}", "the opposite")
                raise Violation("MSG-3", "order", breach)
            latest[packet.priority] = place
    missing = [each for place, each in enumerate(sent) if place not in matched]
    return [matched[place] for place in sorted(matched)], missing


def _unknown(name: str, packet: wire.Publish, sent: Sequence[wire.Publish], rule: str) -> Violation:
    stamp = packet.payload.partition(b":")[0]
    for each in sent:
        if each.payload == packet.payload or each.payload.partition(b":")[0] == stamp:
            pairs = enumerate(zip(each.payload, packet.payload, strict=False))
            first = next((place for place, (ours, theirs) in pairs if ours != theirs), None)
            where = f", which differs from byte {first}" * (first is not None)
            breach = Breach(f"{name} gets {describe(each)}", describe(packet) + where)
            return Violation("MSG-2", "content", breach)
    return wrong(rule, "stray", f"{name} gets only the {len(sent):,} that are due", packet)
