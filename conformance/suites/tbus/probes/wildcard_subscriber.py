"""Tells another client's subscription to `#` from a store that does not work."""

import asyncio
import contextlib
import random

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, ServerFull, Skip

from ..harness.bus import Bus
from ..harness.target import TBusTarget
from ..harness.traffic import Verbatim

_TRIES = 40  # to find two free client slots
REASON = "another client is subscribed to '#' and takes what should be stored; disconnect it"


async def has_wildcard_subscriber(target: TBusTarget) -> bool:
    """True if an item under a `$` topic is stored, while a like one under a plain topic is not."""
    for _ in range(_TRIES):
        with contextlib.suppress(ServerFull):
            return await _probe(target)
        await asyncio.sleep(random.uniform(0.1, 0.5))
    return False


async def _probe(target: TBusTarget) -> bool:
    bus = Bus(target)
    plain_topic = Verbatim(f"{bus.namespace}/probe")
    system_topic = Verbatim(wire.SYSTEM_TOPIC_PREFIX + plain_topic)
    try:
        with contextlib.suppress(Breach, Skip):
            publisher, subscriber = await bus.clients("publisher", "subscriber")
            plain = await bus.store(publisher, plain_topic)
            system = await bus.store(publisher, system_topic)
            await subscriber.subscribe(plain_topic, system_topic)
            await subscriber.catch_up(publisher)
            if await bus.poll(lambda: subscriber.has(system) or None, bus.slack):
                return not await bus.poll(lambda: subscriber.has(plain) or None, bus.slack)
        return False
    finally:
        bus.close()
