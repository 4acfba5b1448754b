"""The byte order: shown by two reason codes, and confirmed by a number that the broker reads."""

import asyncio

from tbus.codec import wire

from .findings import BYTE_ORDER, SUBSCRIBE_PROPERTIES, TIMEOUT
from .prober import Prober


async def find_byte_order(prober: Prober) -> None:
    """SUB-5 and SUB-6 fix two codes of two bytes each."""
    findings, topic = prober.findings, prober.new_topic()
    misplaced = wire.LEVEL_SEPARATOR.join([topic, wire.WILDCARD, topic])
    subscribe = wire.Subscribe(packet_id=prober.new_number(), topic_filter=misplaced)
    unsubscribe = wire.Unsubscribe(packet_id=prober.new_number(), topic_filter=topic)
    for question, kind, code in (
        (subscribe, wire.Suback, wire.SubackReason.INVALID_TOPIC_FILTER),
        (unsubscribe, wire.Unsuback, wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED),
    ):
        async with prober.client() as client:
            client.send(question)
            answer = await client.expect(kind)
        reason = answer.fields.get("reason", b"") if answer else b""
        for order in ("big", "little"):
            if reason == code.to_bytes(2, order):
                findings.see(BYTE_ORDER, order)
        if question is unsubscribe and not answer and findings.differs(SUBSCRIBE_PROPERTIES):
            findings.doubt(SUBSCRIBE_PROPERTIES)


async def confirm_byte_order(prober: Prober) -> None:
    """Codes that are merely written the wrong way round are a fault, not a dialect."""
    if not prober.findings.differs(BYTE_ORDER):
        return
    if not (await ends_silent_client(prober) or await _expires_item(prober)):
        prober.findings.doubt(BYTE_ORDER)


async def ends_silent_client(prober: Prober) -> bool:
    """CONN-8, for a keep-alive of 1 that the other order would make 256."""
    seconds = wire.KEEP_ALIVE_FACTOR + wire.KEEP_ALIVE_GRACE_SECONDS + prober.target.slack
    async with prober.client(keep_alive=1) as client:
        return await prober.watch.until(lambda: client.is_out, seconds)


async def _expires_item(prober: Prober) -> bool:
    """STORE-3. Both items are collected, since the other order would keep them for years."""
    if not prober.findings.has(TIMEOUT):
        return False
    topic = prober.new_topic()
    brief, lasting = (
        wire.Publish(topic=topic, timeout=seconds, payload=prober.new_tag())
        for seconds in (1, prober.target.item_timeout)
    )
    async with prober.client() as sender:
        await prober.settle(sender, prober.encode(brief) + prober.encode(lasting))
        await asyncio.sleep(1 + wire.EXPIRY_GRACE_SECONDS + 0.1)
        await prober.collect(topic, sender)
    return prober.has_arrived(lasting.payload) and not prober.has_arrived(brief.payload)
