"""The keys without which no message gets through: the two empty blocks, and the varint order."""

import contextlib
import time

from tbus.codec import wire

from .findings import CONNECT_PROPERTIES, SUBSCRIBE_PROPERTIES, VARINT_ORDER
from .prober import CannotProceed, Prober

# 130 with the high group first, and 257 with the low one first.
_AMBIGUOUS_LENGTH = b"\x81\x02"
_SHORTER, _LONGER = 130, 257
_LONG_TEXT = 200


async def find_connect_properties(prober: Prober) -> None:
    """CONN-1 accepts one form of CONNECT, and CONN-4 refuses the other."""

    async def is_accepted(with_block: bool) -> bool:
        codec, started = prober.codec_with(connect_properties=with_block), time.monotonic()
        if session := await prober.try_connect(codec=codec):
            session.close()
            if not prober.target.answers_connect:  # so the round trip has not been measured
                prober.target.set_round_trip(min(1, time.monotonic() - started))
        return session is not None

    assumed = prober.findings[CONNECT_PROPERTIES]
    if await is_accepted(assumed):
        prober.findings.see(CONNECT_PROPERTIES, assumed)
    elif await is_accepted(not assumed):
        # A broker that turns away only some connections deserves a second chance.
        prober.findings.see(CONNECT_PROPERTIES, assumed == await is_accepted(assumed))
    else:
        raise CannotProceed


async def find_subscribe_properties(prober: Prober) -> None:
    """SUB-1: after the right form of SUBSCRIBE, messages arrive. That client is the watcher."""
    assumed = prober.findings[SUBSCRIBE_PROPERTIES]
    for with_block in (assumed, not assumed):
        if (watcher := await prober.try_connect()) is None:
            raise CannotProceed
        prober.watcher = watcher
        if await _subscribe(prober, prober.topic, with_block) and await _arrives(prober):
            prober.findings.see(SUBSCRIBE_PROPERTIES, with_block)
            return
        watcher.close()
    raise CannotProceed


async def avoid_wildcard_subscribers(prober: Prober) -> None:
    """Move to a `$` topic if one works: a subscriber to `#` takes requests and stored items."""
    topic = wire.SYSTEM_TOPIC_PREFIX + prober.topic
    with contextlib.suppress(CannotProceed):
        if await _subscribe(prober, topic, prober.findings[SUBSCRIBE_PROPERTIES]):
            tag = prober.new_tag()
            if await _arrives(prober, wire.Publish(topic=topic, payload=tag)):
                prober.topic = topic if prober.has_arrived(tag) else prober.topic
    if prober.watcher.ended:
        await find_subscribe_properties(prober)


async def find_varint_order(prober: Prober) -> None:
    """Send bytes that are one PUBLISH in one order and two in the other, the second to nobody."""
    stray_topic = prober.new_topic()
    first = _body(prober, prober.topic).ljust(_SHORTER, b".")
    second = _body(prober, stray_topic).ljust(_LONGER - _SHORTER - 2, b".")
    header = prober.encode(wire.Publish(topic=prober.topic))[:1]
    data = header + _AMBIGUOUS_LENGTH + first + header + bytes([len(second)]) + second
    if not await _arrives(prober, data):
        raise CannotProceed
    order = "low-first" if stray_topic.encode() in prober.watcher.received else "high-first"
    prober.findings.see(VARINT_ORDER, order)
    if prober.findings.differs(VARINT_ORDER) and not await _long_topic_works(prober):
        prober.findings.doubt(VARINT_ORDER)
        raise CannotProceed


async def _long_topic_works(prober: Prober) -> bool:
    topic, tag = prober.new_topic().ljust(_LONG_TEXT, "."), prober.new_tag()
    if not await _subscribe(prober, topic, prober.findings[SUBSCRIBE_PROPERTIES]):
        return False
    await _arrives(prober, wire.Publish(topic=topic, payload=tag))
    delivery = prober.delivery(tag)
    return delivery is not None and delivery.fields["topic"] == topic.encode()


def _body(prober: Prober, topic: str) -> bytes:
    return prober.encode(wire.Publish(topic=topic))[2:]


# These two look for their bytes in the stream, which cannot be cut into packets yet.


async def _subscribe(prober: Prober, topic: str, with_block: bool) -> bool:
    number = prober.new_number()
    packet = wire.Subscribe(packet_id=number, topic_filter=topic)
    data = prober.codec_with(subscribe_properties=with_block).encode(packet, {})
    return await prober.watcher.ask(
        data, prober.reply_seconds, lambda x: prober.written(number) in x
    )


async def _arrives(prober: Prober, before: wire.Packet | bytes = b"") -> bool:
    tag = prober.new_tag()
    async with prober.client() as sender:
        sender.write(before if isinstance(before, bytes) else prober.encode(before))
        sender.send(wire.Publish(topic=prober.topic, payload=tag))
        await prober.watch.until(
            lambda: prober.has_arrived(tag) or sender.ended, prober.reply_seconds
        )
    return prober.has_arrived(tag)
