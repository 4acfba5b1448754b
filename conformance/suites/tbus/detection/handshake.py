"""The keys without which no message gets through: the two empty blocks, and the varint order."""

import contextlib
import time

from tbus.codec import wire

from .bench import Bench, Stuck
from .findings import CONNECT_PROPERTIES, SUBSCRIBE_PROPERTIES, VARINT_ORDER

# 130 with the high group first, and 257 with the low one first.
_TWO_FACED_LENGTH = b"\x81\x02"
_SHORTER, _LONGER = 130, 257
_LONG_TEXT = 200


async def find_connect_properties(bench: Bench) -> None:
    """CONN-1 accepts one form of CONNECT, and CONN-4 refuses the other."""

    async def is_accepted(with_block: bool) -> bool:
        framing, started = bench.framing_with(connect_properties=with_block), time.monotonic()
        if session := await bench.knock(framing=framing):
            session.close()
            if not bench.target.answers_connect:  # so the round trip has not been measured
                bench.target.set_round_trip(min(1, time.monotonic() - started))
        return session is not None

    assumed = bench.findings[CONNECT_PROPERTIES]
    if await is_accepted(assumed):
        bench.findings.see(CONNECT_PROPERTIES, assumed)
    elif await is_accepted(not assumed):
        # A broker that turns away only some connections deserves a second chance.
        bench.findings.see(CONNECT_PROPERTIES, assumed == await is_accepted(assumed))
    else:
        raise Stuck


async def find_subscribe_properties(bench: Bench) -> None:
    """SUB-1: after the right form of SUBSCRIBE, messages arrive. That client is the watcher."""
    assumed = bench.findings[SUBSCRIBE_PROPERTIES]
    for with_block in (assumed, not assumed):
        if (watcher := await bench.knock()) is None:
            raise Stuck
        bench.watcher = watcher
        if await _subscribe(bench, bench.topic, with_block) and await _arrives(bench):
            bench.findings.see(SUBSCRIBE_PROPERTIES, with_block)
            return
        watcher.close()
    raise Stuck


async def avoid_bystanders(bench: Bench) -> None:
    """Move to a `$` topic if one works: a subscriber to `#` takes requests and stored items."""
    topic = wire.SYSTEM_TOPIC_PREFIX + bench.topic
    with contextlib.suppress(Stuck):
        if await _subscribe(bench, topic, bench.findings[SUBSCRIBE_PROPERTIES]):
            tag = bench.new_tag()
            if await _arrives(bench, wire.Publish(topic=topic, payload=tag)):
                bench.topic = topic if bench.has_arrived(tag) else bench.topic
    if bench.watcher.ended:
        await find_subscribe_properties(bench)


async def find_varint_order(bench: Bench) -> None:
    """Send bytes that are one PUBLISH in one order and two in the other, the second to nobody."""
    stray_topic = bench.new_topic()
    first = _body(bench, bench.topic).ljust(_SHORTER, b".")
    second = _body(bench, stray_topic).ljust(_LONGER - _SHORTER - 2, b".")
    header = bench.encode(wire.Publish(topic=bench.topic))[:1]
    data = header + _TWO_FACED_LENGTH + first + header + bytes([len(second)]) + second
    if not await _arrives(bench, data):
        raise Stuck
    order = "low-first" if stray_topic.encode() in bench.watcher.heard else "high-first"
    bench.findings.see(VARINT_ORDER, order)
    if bench.findings.differs(VARINT_ORDER) and not await _long_topic_works(bench):
        bench.findings.doubt(VARINT_ORDER)
        raise Stuck


async def _long_topic_works(bench: Bench) -> bool:
    topic, tag = bench.new_topic().ljust(_LONG_TEXT, "."), bench.new_tag()
    if not await _subscribe(bench, topic, bench.findings[SUBSCRIBE_PROPERTIES]):
        return False
    await _arrives(bench, wire.Publish(topic=topic, payload=tag))
    delivery = bench.delivery(tag)
    return delivery is not None and delivery.fields["topic"] == topic.encode()


def _body(bench: Bench, topic: str) -> bytes:
    return bench.encode(wire.Publish(topic=topic))[2:]


# These two look for their bytes in the stream, which cannot be cut into packets yet.


async def _subscribe(bench: Bench, topic: str, with_block: bool) -> bool:
    number = bench.new_number()
    packet = wire.Subscribe(packet_id=number, topic_filter=topic)
    data = bench.framing_with(subscribe_properties=with_block).encode(packet, {})
    return await bench.watcher.ask(data, bench.patience, lambda x: bench.written(number) in x)


async def _arrives(bench: Bench, before: wire.Packet | bytes = b"") -> bool:
    tag = bench.new_tag()
    async with bench.client() as sender:
        sender.write(before if isinstance(before, bytes) else bench.encode(before))
        sender.send(wire.Publish(topic=bench.topic, payload=tag))
        await bench.watch.until(lambda: bench.has_arrived(tag) or sender.ended, bench.patience)
    return bench.has_arrived(tag)
