"""ReTCP as a `Protocol`."""

from functools import cache
from pathlib import Path

from tbus.spec.protocol import Protocol, constants_of

from ..tbus.protocol import tbus
from . import constants
from .packets import FRAMES


@cache
def retcp(carried: Protocol) -> Protocol:
    """ReTCP under `carried`, which is TBus in some dialect. The frames follow that dialect."""
    return Protocol(
        title=constants.PROTOCOL_NAME,
        doc="Sessions that outlive connections and processes.",
        port=constants.DEFAULT_PORT,
        packets=FRAMES,
        params=carried.params,
        inline=carried.inline,
        types=carried.types,
        constants=constants_of(constants),
        carries={("DATA", "payload"): carried},
        folder=Path(__file__).parent,
    )


def default() -> Protocol:
    return retcp(tbus())
