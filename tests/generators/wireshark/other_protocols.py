"""The protocols of tests/schemas.py and two more, with what the Python codec makes of packets."""

from functools import cache

import construct as c
from construct import this

from tbus.codec import MalformedPacket
from tbus.codec.loading import load
from tbus.codec.plain import to_plain
from tbus.spec.protocol import Protocol
from tests import schemas

# fmt: off
# Numbers that a double cannot hold, which is all that Lua 5.2 has.
_WIDE = c.Struct(
    "magic" / c.Const(0xFEDCBA9876543211, c.Int64ul),
    "word" / c.BitStruct("top" / c.Flag, "most" / c.BitsInteger(60, signed=True), c.Padding(3)),
    "code" / c.Enum(c.Int64ub, last=2**64 - 1),
    "mask" / c.BytesInteger(7),
    "odd" / c.If(this.mask & 1, c.Int8ub),
    "high" / c.If((this.mask >> 1 ^ 5) | 2 == 2**55 - 6, c.Int8ub),
    "tail" / c.Switch(this.code, {"last": c.Int8ub}, default=c.Pass),
    "blob" / c.Prefixed(c.Int64ub, c.GreedyBytes),
)
_WIDE_VALUES = (
    dict(word=dict(top=True, most=1 - 2**59), code="last", mask=2**56 - 1, odd=1, high=2, tail=3,
         blob=b"b"),
    dict(word=dict(top=False, most=2**59 - 1), code=2**64 - 2, mask=2**56 - 4, odd=None,
         high=None, tail=None, blob=b""),
)

# Several messages and no size. Its names are those of the generated code's own classes and fields.
_SAY = "Say" / c.Struct(
    "op" / c.Const(-1, c.Int16sl),
    "malformed" / c.PascalString(c.Int8ub, "utf_16_be"),
    "malformed_length" / c.Int8ub,
    "load" / c.Array(2, c.Flag),
)
_ERROR = "Error" / c.Struct("op" / c.Const(7, c.Int16sl), "show" / c.CString("ascii"))
# fmt: on

_SAMPLES = {each: schemas.samples(each) for each in schemas.PROTOCOLS.values()} | {
    Protocol(title="Wide", port=7100, packets=("Wide" / _WIDE,)): [*map(_WIDE.build, _WIDE_VALUES)],
    Protocol(title="Record", port=7101, packets=(_SAY, _ERROR)): [
        _SAY.build({"malformed": "a🚌", "malformed_length": 5, "load": [True, False]}),
        _ERROR.build({"show": "no"}),
    ],
}
PROTOCOLS = {each.name: each for each in _SAMPLES}
samples = _SAMPLES.__getitem__


@cache
def verdicts(protocol):
    """Each sample and its damaged copies: the packet as plain data, or None if it is not one."""
    damaged = schemas.damaged(protocol, samples(protocol))
    found = {data: _verdict(protocol, data) for data in (*samples(protocol), *damaged) if data}
    assert None in found.values() and all(found[data] is not None for data in samples(protocol))
    return found


def _verdict(protocol, data):
    try:
        return to_plain(load(protocol).CODEC.decode(data))
    except MalformedPacket:
        return None


def comparable(plain):
    """NaN is not equal to itself."""
    if isinstance(plain, dict):
        return {name: comparable(value) for name, value in plain.items()}
    return "NaN" if plain != plain else plain
