"""Direct as a `Protocol`."""

from functools import cache
from pathlib import Path
from string import ascii_letters, digits

from tbus.spec.protocol import Protocol, constants_of

from . import constants
from .fields import Identifier, ShortString
from .packets import INLINE, MESSAGES

_ANY = bytes(range(256))
_WORD = (ascii_letters + digits + "_").encode()
_OPENINGS = (  # Length, Type, Flags, and the first field
    (b"\0", b"\0", b"\0\1", _ANY, b"\1", b"\0", b"\0", b"\1"),  # a ClientHello
    (b"\0", b"\0", _ANY, _ANY, b"\5", b"\0", _ANY[1:], _WORD),  # a RelayHello
    (b"\0\1", _ANY, _ANY, _ANY, b"\x11\x12", b"\0\2", _ANY[1:], _WORD),  # a Signal or a Request
)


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
        openings=_OPENINGS,
        folder=Path(__file__).parent,
    )
