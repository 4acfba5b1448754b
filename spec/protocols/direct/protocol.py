"""Direct as a `Protocol`."""

from functools import cache
from pathlib import Path

from tbus.spec.protocol import Protocol, constants_of

from . import constants
from .fields import Identifier, ShortString
from .packets import INLINE, MESSAGES


@cache
def default() -> Protocol:
    hello = {"header": {}, "version": constants.VERSION, "self_id": ""}
    return Protocol(
        title="Direct",
        doc="The peer-to-peer Testos Bus of 2019.",
        port=constants.DEFAULT_PORT,
        packets=MESSAGES,
        inline=INLINE,
        types={"identifier": Identifier, "string": ShortString},
        constants=constants_of(constants),
        handshake=(MESSAGES[0].build({"frame": hello}),),
        folder=Path(__file__).parent,
    )
