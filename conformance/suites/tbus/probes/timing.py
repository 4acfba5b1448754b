"""Measures the broker's pace."""

import contextlib
import time
from collections.abc import Awaitable, Callable

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, ServerFull, Skip

from ..harness.bus import Bus
from ..harness.target import TBusTarget
from ..harness.traffic import MESSAGES

_BATCHES = (8, 32, 128)
_ENOUGH_SECONDS = 0.1
_TRIES = 5
_QUICK_SECONDS_A_PACKET = 0.0005


async def measure_pace(target: TBusTarget) -> None:
    """Sets `target.pace`, as far as the broker works well enough to be timed."""
    bus = Bus(target)
    kinds = list(MESSAGES.values())

    async def subscribe(count: int) -> None:
        await subscriber.send(*(subscriber.subscription(f"s{n}", n + 1) for n in range(count)))
        for _ in range(count):
            await subscriber.expect(wire.Suback, within=target.timeout)

    async def publish(count: int) -> None:
        sent = [publisher.message("s0", kind=kinds[n % len(kinds)]) for n in range(count)]
        await publisher.send(*sent)
        for _ in sent:
            await subscriber.expect(wire.Publish, within=target.timeout / 2)

    control = publishing = latency = 0.0
    try:
        with contextlib.suppress(Breach, ServerFull, Skip):
            publisher, subscriber = await bus.clients("publisher", "subscriber")
            control = await _seconds_a_packet(subscribe)
            publishing = await _seconds_a_packet(publish)
            latency = min([await _timed(publish, 1) for _ in range(_TRIES)])
    finally:
        bus.close()
    target.pace.control_seconds, target.pace.message_seconds = control, publishing
    target.pace.latency = latency


async def _timed(batch: Callable[[int], Awaitable[None]], count: int) -> float:
    started = time.monotonic()
    await batch(count)
    return time.monotonic() - started


async def _seconds_a_packet(batch: Callable[[int], Awaitable[None]]) -> float:
    """What one more packet adds to a batch. It takes the least of a few tries, to ignore stalls."""
    found = []
    for _ in range(_TRIES):
        latency = await _timed(batch, 1)
        for count in _BATCHES:
            if (added := await _timed(batch, count) - latency) > _ENOUGH_SECONDS + latency:
                break
        found.append(max(0, added) / (count - 1))
        if found[-1] < _QUICK_SECONDS_A_PACKET:
            break
    return min(found)
