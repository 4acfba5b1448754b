"""Finds out whether one case's simulated neighbour could fail another case just by leaving."""

import contextlib

from tbus.conformance.engine.outcome import Breach, ServerFull, Skip

from ..harness.bus import Bus
from ..harness.target import TBusTarget


async def fails_on_neighbour_loss(target: TBusTarget) -> bool:
    """Whether a client stops being served when a neighbour leaves: only a SHOULD forbids that."""
    bus = Bus(target)
    try:
        with contextlib.suppress(Breach, ServerFull, Skip):
            publisher, subscriber = await bus.pair("t")
            await subscriber.catch_up(publisher)
            for how in ("disconnect", "close"):
                await (await bus.neighbour()).go_offline(how)
            try:
                await subscriber.catch_up(publisher)
            except Breach:
                return True
        return False
    finally:
        bus.close()
