"""CLI-6: when a client bulks. Nothing here can fail."""

import time

from tbus.codec import wire

from ...registry import case
from .. import steps
from ..rig import Rig
from .well_formed import burst


@case("CLI-6", each={"on": True, "off": False})
async def burst_with_bulking(rig: Rig, bulking: bool) -> str:
    """How a burst of messages is sent, and how long the one behind it is held back."""
    await steps.connect(rig, bulking=bulking)
    await burst(rig)
    frames = rig.connection.frames
    sizes = [len(frame.packets) for frame in frames if isinstance(frame, wire.Bulk)]
    total = sum(sizes) + sum(map(steps.is_publish, frames))
    commanded_at = time.monotonic()
    rig.driver.command("publish", topic=steps.TOPIC, payload=b"straggler")
    delay = (await rig.packet("PUBLISH", steps.is_publish)).time - commanded_at
    bulked = f"{sum(sizes)} came in {len(sizes)} BULK" if sizes else "none came in a BULK"
    return (
        f"with bulking {'on' if bulking else 'off'}, of a burst of {total} messages {bulked};"
        f" the next one took {delay * 1000:.0f} ms"
    )
