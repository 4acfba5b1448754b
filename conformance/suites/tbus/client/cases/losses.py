"""CLI-7 and CLI-8: what a client does so as to lose no message. Nothing here can fail."""

import asyncio
import time

from tbus.codec import wire

from ...registry import case
from .. import steps
from ..rig import Rig

_MOMENT = 0.3
_OUTAGE_SECONDS = 1.5


@case("CLI-7")
async def flush(rig: Rig) -> str:
    """Whether a flush sends its UNSUBSCRIBE, and waits for the answer."""
    connection = rig.connection
    await steps.connect(rig)
    connection.answers_flushes = False
    rig.driver.command("publish", topic=steps.TOPIC, payload=b"news", flush=True)
    await steps.expect(rig, wire.Publish, payload=b"news")
    await rig.until(lambda: connection.flushes or rig.driver.answers or None, "a flush, or none")
    rig.send(wire.Pingresp())  # which confirms nothing
    await asyncio.sleep(_MOMENT)
    if not connection.flushes:
        return f"sends no UNSUBSCRIBE {wire.FLUSH_FILTER}"
    if rig.driver.answers:
        return f"sends UNSUBSCRIBE {wire.FLUSH_FILTER}, but does not wait for its UNSUBACK"
    connection.answers_flushes = True
    for each in connection.flushes:
        connection.answer_flush(each)
    await rig.success("the flush to succeed on UNSUBACK 17")
    return f"flushes: sends UNSUBSCRIBE {wire.FLUSH_FILTER}, and waits for its UNSUBACK"


@case("CLI-8", seconds=_OUTAGE_SECONDS)
async def redials(rig: Rig) -> str:
    """Whether, and how soon, it dials again when the connection is lost."""
    await steps.connect(rig, reconnect=True)
    rig.connection.close()
    lost_at = time.monotonic()
    await asyncio.sleep(_OUTAGE_SECONDS)
    if not rig.redials:
        return f"does not dial again within {_OUTAGE_SECONDS:g} s"
    first = (rig.redials[0] - lost_at) * 1000
    return f"dials again after {first:.0f} ms; dials in {_OUTAGE_SECONDS:g} s: {len(rig.redials)}"
