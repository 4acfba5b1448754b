"""The byte order: shown by two reason codes, and confirmed by a number that the broker reads."""

import asyncio

from tbus.codec import wire

from .bench import Bench
from .findings import BYTE_ORDER, SUBSCRIBE_PROPERTIES, TIMEOUT


async def find_byte_order(bench: Bench) -> None:
    """SUB-5 and SUB-6 fix two codes of two bytes each."""
    findings, topic = bench.findings, bench.new_topic()
    misplaced = wire.LEVEL_SEPARATOR.join([topic, wire.WILDCARD, topic])
    subscribe = wire.Subscribe(packet_id=bench.new_number(), topic_filter=misplaced)
    unsubscribe = wire.Unsubscribe(packet_id=bench.new_number(), topic_filter=topic)
    for question, kind, code in (
        (subscribe, wire.Suback, wire.SubackReason.INVALID_TOPIC_FILTER),
        (unsubscribe, wire.Unsuback, wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED),
    ):
        async with bench.client() as client:
            client.send(question)
            answer = await client.expect(kind)
        reason = answer.fields.get("reason", b"") if answer else b""
        for order in ("big", "little"):
            if reason == code.to_bytes(2, order):
                findings.see(BYTE_ORDER, order)
        if question is unsubscribe and not answer and findings.differs(SUBSCRIBE_PROPERTIES):
            findings.doubt(SUBSCRIBE_PROPERTIES)


async def confirm_byte_order(bench: Bench) -> None:
    """Codes that are merely written the wrong way round are a fault, not a dialect."""
    if not bench.findings.differs(BYTE_ORDER):
        return
    if not (await ends_silent_client(bench) or await _expires_item(bench)):
        bench.findings.doubt(BYTE_ORDER)


async def ends_silent_client(bench: Bench) -> bool:
    """CONN-8, for a keep-alive of 1 that the other order would make 256."""
    seconds = wire.KEEP_ALIVE_FACTOR + wire.KEEP_ALIVE_GRACE_SECONDS + bench.target.slack
    async with bench.client(keep_alive=1) as client:
        return await bench.watch.until(lambda: client.is_out, seconds)


async def _expires_item(bench: Bench) -> bool:
    """STORE-3. Both items are collected, since the other order would keep them for years."""
    if not bench.findings.has(TIMEOUT):
        return False
    topic = bench.new_topic()
    brief, lasting = (
        wire.Publish(topic=topic, timeout=seconds, payload=bench.new_tag())
        for seconds in (1, bench.target.item_life)
    )
    async with bench.client() as sender:
        await bench.settle(sender, bench.encode(brief) + bench.encode(lasting))
        await asyncio.sleep(1 + wire.EXPIRY_GRACE_SECONDS + 0.1)
        await bench.collect(topic, sender)
    return bench.has_arrived(lasting.payload) and not bench.has_arrived(brief.payload)
