"""The protocols of tests/schemas.py and some more, with what the Python codec makes of packets."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product

import construct as c
import pytest
from construct import this

from tbus.codec import MalformedPacket
from tbus.codec.loading import load
from tbus.codec.plain import to_plain
from tbus.generators.vectors.examples import examples
from tbus.spec.loading import load_protocol
from tbus.spec.protocol import Protocol
from tests import schemas
from tests.random_schemas import random_protocol
from tests.spec.test_idioms import ACCEPTED, protocol_of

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

# Checks among bits and in a case, and Optionals that hold a list, a record and a constant.
_LIMIT = c.Struct("n" / c.Int8ub, "more" / c.If(this.n > this._.most, c.Int8ub))
_CHECKED = c.Struct(
    "most" / c.Int8ub,
    "bits" / c.BitStruct("level" / c.OneOf(c.Nibble, [1, 2]), "rest" / c.Nibble),
    c.If(this.most == 255, c.Error),
    "low" / _LIMIT,
    "high" / _LIMIT,
    "tail" / c.Prefixed(c.Int8ub, c.Struct(
        "points" / c.Optional(c.PrefixedArray(c.Int8ub, c.Struct("x" / c.Int8sb))),
        c.Optional(c.Const(b"!")),
        "last" / c.Optional(c.Struct("text" / c.PascalString(c.Int8ub, "utf32"))),
    )),
)
_CHECKED_SAMPLES = (
    "01 1f 01 0209 00",
    "00 20 0105 00 03 0107 21",
    "09 20 01 02 0c 01ff 21 08fffe00008cf60100",
)
# Valid, but not as an encoder would write them.
_BIG_ENDIAN_MARKS = {
    "checked": ["09 20 01 02 0b 00 21 080000feff0001f68c"],
    "trailing": ["13 00 00 0000 06feffd83dde8c 0000000000000000"],
}
# fmt: on

_SAMPLES = {each: schemas.samples(each) for each in schemas.PROTOCOLS.values()} | {
    Protocol(title="Wide", port=7100, packets=("Wide" / _WIDE,)): [*map(_WIDE.build, _WIDE_VALUES)],
    Protocol(title="Checked", port=7102, packets=("Checked" / _CHECKED,)): [
        *map(bytes.fromhex, _CHECKED_SAMPLES)
    ],
    Protocol(title="Record", port=7101, packets=(_SAY, _ERROR)): [
        _SAY.build({"malformed": "a🚌", "malformed_length": 5, "load": [True, False]}),
        _ERROR.build({"show": "no"}),
    ],
}
PROTOCOLS = {each.name: each for each in _SAMPLES}
samples = _SAMPLES.__getitem__


def _renamed(protocol, packets, **changes):
    """A protocol with a name and a port of its own, so that one capture can hold them all."""
    protocol = replace(protocol, port=7200 + len(_SAMPLES), **changes)
    _SAMPLES[protocol] = packets
    return protocol


@cache
def random_protocols(*seeds):
    originals = map(random_protocol, seeds)
    return tuple(_renamed(each, schemas.samples(each)) for each in originals)


@cache
def mqtt_versions():
    return tuple(
        _renamed(
            each,
            [one.content for kind in each.schema.messages for one in examples(each, kind)],
            title=f"Mqtt_{each.variant}",
            other_variants=(),
        )
        for each in load_protocol("mqtt").variants
    )


@cache
def direct():
    protocol = load_protocol("direct")
    kinds = protocol.schema.messages
    return _renamed(protocol, [one.content for kind in kinds for one in examples(protocol, kind)])


@cache
def idioms():
    found = []
    for number, packet in enumerate(ACCEPTED.values()):
        protocol, valid = protocol_of(packet), {}
        for start in product(range(4), repeat=3):
            data = bytes(start) + bytes(9)
            with suppress(MalformedPacket):
                _, end = load(protocol).CODEC.decode_at(data)
                valid[end] = data[:end]
        found.append(_renamed(protocol, [*valid.values()], title=f"Idiom{number}"))
    return found


# By name, the protocols that are compared with the Python codec in one go.
GROUPS = {
    "usual": lambda: (*PROTOCOLS.values(), direct(), *random_protocols(0, 1, 2)),
    "idioms": idioms,
    "mqtt": mqtt_versions,
    "random": lambda: random_protocols(*range(3, 40)),
}
each_group = [
    pytest.param(name, marks=[] if name == "usual" else pytest.mark.slow) for name in GROUPS
]


@cache
def verdicts(protocol):
    """Each sample and its damaged copies: the packet as plain data, or None if it is not one."""
    damaged = schemas.damaged(protocol, samples(protocol))
    valid = [*samples(protocol), *map(bytes.fromhex, _BIG_ENDIAN_MARKS.get(protocol.name, ()))]
    found = {data: _verdict(protocol, data) for data in (*valid, *damaged) if data}
    assert all(found[data] is not None for data in valid)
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
    if isinstance(plain, list):
        return [*map(comparable, plain)]
    return "NaN" if plain != plain else plain
