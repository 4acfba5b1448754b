"""Protocols in stock Construct that are nothing like TBus, for every back end on the wire.

`samples` are built by Construct, and `tests/codec/test_schemas.py` holds the Python codec to it.
Other back ends can then be held to that codec.
"""

import construct as c
from construct import len_, obj_, this

from tbus.spec.protocol import Protocol
from tbus.spec.protocols.direct.fields import Framed

PROTOCOLS = {}
_VALUES = {}


def with_samples(title, packets, *values):
    """With several packets, each value is (the packet's name, its fields)."""
    packets = packets if isinstance(packets, tuple) else (title / packets,)
    protocol = Protocol(title=title, port=7000 + len(PROTOCOLS), packets=packets)
    _VALUES[protocol] = [each if len(packets) > 1 else (title, each) for each in values]
    return protocol


def _protocol(*arguments):
    protocol = with_samples(*arguments)
    PROTOCOLS[protocol.name] = protocol
    return protocol


def samples(protocol):
    """The bytes of some valid packets."""
    structs = {each.name: each for each in protocol.packets}
    return [structs[name].build(value) for name, value in _VALUES[protocol]]


def damaged(protocol, packets=None):
    """Each sample cut short, and with each byte changed. Some of them are still valid."""
    found = []
    for data in packets or samples(protocol):
        for at, byte in enumerate(data[:80]):
            others = {0, 0xFF, byte ^ 1, byte ^ 0x80, (byte + 1) % 256} - {byte}
            found += [data[:at], *(data[:at] + bytes([new]) + data[at + 1 :] for new in others)]
    return list(dict.fromkeys(found))


def _sensor(kind, *fields):
    return c.Struct(
        "magic" / c.Const(0x5E, c.Int8ub),
        "kind" / c.Const(kind, c.Int8ub),
        "body" / c.Prefixed(c.Int32ub, c.Struct(*fields)),
    )


# fmt: off
# A six-byte header and a counted array. Its two fields called `id` differ in type.
SENSOR = _protocol(
    "Sensor",
    (
        "HELLO" / _sensor(
            1, "id" / c.PascalString(c.Int8ub, "utf8") * "The sensor's name.",
        ) * "Introduces a sensor.",
        "READINGS" / _sensor(
            2,
            "id" / c.Int16ub * "Numbers the batch.",
            "values" / c.PrefixedArray(c.Int16ub, c.Int32sb) * "Thousandths of a degree.",
        ) * "Reports temperatures.",
        "BYE" / _sensor(9),
    ),
    ("HELLO", {"body": {"id": "žlab"}}),
    ("READINGS", {"body": {"id": 513, "values": [21500, -4, -(2**31)]}}),
    ("READINGS", {"body": {"id": 0, "values": []}}),
    ("BYE", {"body": {}}),
)

_protocol(
    "Choice",
    c.Struct(
        "kind" / c.Enum(c.Int8ub, hello=1, data=2, again=3, ping=4),
        "body" / c.Prefixed(c.Int16ul, c.Switch(this.kind, {
            "hello": c.Struct("name" / c.PascalString(c.VarInt, "utf8")),
            "data": (_DATA := c.Struct("name" / c.Int8ub, "rest" / c.GreedyRange(c.Int16ub))),
            "again": _DATA,
            "ping": c.Pass,
        }, default=c.GreedyBytes)),
    ),
    {"kind": "hello", "body": {"name": "a"}},
    {"kind": "data", "body": {"name": 7, "rest": [1, 65535]}},
    {"kind": "again", "body": {"name": 7, "rest": []}},
    {"kind": "ping", "body": None},
    {"kind": 200, "body": b"\0\xff"},
)

_protocol(
    "Numbers",
    c.Struct(
        "u8" / c.Int8ub, "s8" / c.Int8sb, "u16l" / c.Int16ul, "s16" / c.Int16sb,
        "u24" / c.Int24ub, "s24l" / c.Int24sl, "u32l" / c.Int32ul, "u64" / c.Int64ub,
        "s64l" / c.Int64sl, "f32" / c.Float32b, "f64l" / c.Float64l, "on" / c.Flag,
    ),
    dict(u8=255, s8=-128, u16l=258, s16=-2, u24=66051, s24l=-(2**23), u32l=2**32 - 1,
         u64=2**64 - 1, s64l=-(2**63), f32=1.5, f64l=-0.1, on=True),
    dict(u8=0, s8=127, u16l=0, s16=1, u24=0, s24l=5, u32l=1, u64=2, s64l=3, f32=0.0, f64l=1e300,
         on=False),
)

# A length that counts the header too, is split over two fields, and stands among bits.
_protocol(
    "Packed",
    c.Struct(
        "head" / c.BitStruct(
            "version" / c.Const(2, c.BitsInteger(2)),
            "mode" / c.Enum(c.BitsInteger(2), idle=0, busy=1),
            "urgent" / c.Flag,
            c.Padding(1),
            "offset" / c.BitsInteger(6, signed=True),
            "high" / c.Nibble,
        ),
        "low" / c.Int8ub,
        "options" / c.FlagsEnum(c.Int16ul, read=1, write=4, admin=0x100),
        "data" / c.Bytes(this.head.high * 256 + this.low - 5),
    ),
    dict(head=dict(mode="busy", urgent=True, offset=-32, high=0), low=8,
         options=dict(read=True, admin=True), data=b"abc"),
    dict(head=dict(mode=3, urgent=False, offset=31, high=1), low=6, options={}, data=bytes(257)),
)

_protocol(
    "Rebuilt",
    c.Struct(
        "magic" / c.Const(b"RB"),
        "header" / c.Struct(
            "size" / c.Rebuild(c.Int16ub, len_(this._.data)),
            "count" / c.Rebuild(c.Int8ub, len_(this._.points)),
        ),
        "hops" / c.Default(c.Int8ub, 8),
        "points" / c.Array(this.header.count, c.Struct("x" / c.Int8sb, "y" / c.Int8sb)),
        "data" / c.Bytes(this.header.size),
        c.Padding(2),
    ),
    dict(header={}, points=[dict(x=1, y=-1), dict(x=2, y=3)], data=b"xyz"),
    dict(header={}, hops=0, points=[], data=b""),
)

# The rest have no size in a header: only reading a packet shows where it ends.
_protocol(
    "Strings",
    c.Struct(
        "zero" / c.CString("utf8"),
        "wide" / c.CString("utf_16_le"),
        "padded" / c.PaddedString(6, "ascii"),
        "latin" / c.PascalString(c.Int8ub, "latin1"),
        "line" / c.NullTerminated(c.GreedyBytes, term=b"\n"),
        "aligned" / c.Aligned(4, c.Prefixed(c.Int16ub, c.GreedyBytes, includelength=True)),
    ),
    dict(zero="é🚌", wide="Āa🚌", padded="ab", latin="ÿ", line=b"\0a", aligned=b"abc"),
    dict(zero="", wide="", padded="abcdef", latin="", line=b"", aligned=b"ab"),
)

_protocol(
    "Lists",
    c.Struct(
        "width" / c.Int8ub,
        "grid" / c.Array(2, c.Array(this.width, c.Int8ub)),
        "path" / c.RepeatUntil(obj_ == 0, c.VarInt),
        "chunks" / c.RepeatUntil(obj_.last, c.Struct(
            "last" / c.Flag,
            "size" / c.If(~this.last, c.Int8ub),
            "text" / c.If(~this.last, c.PaddedString(this.size + this._root.width, "utf8")),
        )),
        "names" / c.PrefixedArray(c.VarInt, c.PascalString(c.Int8ub, "utf8")),
        "delta" / c.ZigZag,
    ),
    dict(width=2, grid=[[1, 2], [3, 4]], path=[300, 2**64 - 1, 0], names=["a", ""], delta=-300,
         chunks=[dict(last=False, size=1, text="abc"), dict(last=True, size=None, text=None)]),
    dict(width=1, grid=[[0], [9]], path=[0], names=[], delta=2**63 - 1,
         chunks=[dict(last=True, size=None, text=None)]),
)

_protocol(
    "Branches",
    c.Struct(
        "version" / c.Int8ub,
        c.Check((this.version > 0) & (this.version < 9)),
        "words" / c.Computed((this.version + 1) // 2),
        "extra" / c.If((this.version >= 2) & (this.version % 2 == 0), c.Struct("n" / c.Int16ub)),
        "id" / c.IfThenElse(this.version & 4, c.Int32ub, c.PascalString(c.Int8ub, "ascii")),
        "verb" / c.PascalString(c.Int8ub, "ascii"),
        "argument" / c.Switch(this.verb, {"get": c.Int8ub, "set": c.Float32l}, default=c.Error),
        "block" / c.FixedSized(this.words * 2, c.Struct("first" / c.Int8ub)),
    ),
    dict(version=1, extra=None, id="me", verb="get", argument=1, block=dict(first=9)),
    dict(version=4, extra=dict(n=5), id=70000, verb="set", argument=0.5, block=dict(first=1)),
)

# A length that stands before the type, and counts neither itself nor that.
_protocol(
    "Uncounted",
    c.Struct("frame" / Framed("kind" / c.Int16ub, "data" / c.GreedyBytes)),
    dict(frame=dict(kind=1, data=b"hello")),
    dict(frame=dict(kind=2, data=b"")),
)

_POINT = c.Struct("x" / c.Int8sb, "y" / c.Bytes(this.x & 1))
# No Struct at the top, Optionals at the end, and one record in two places.
_protocol(
    "Trailing",
    c.Prefixed(c.Int8ub, c.Struct(
        "source" / _POINT,
        "targets" / c.PrefixedArray(c.Int8ub, _POINT),
        "half" / c.Float16b,
        "marked" / c.PascalString(c.Int8ub, "utf16"),
        "wide" / c.PaddedString(8, "utf_32_be"),
        "reason" / c.Optional(c.OneOf(c.Int8ub, [1, 2, 200])),
        "note" / c.Optional(c.PascalString(c.Int8ub, "utf32")),
    )),
    dict(source=dict(x=1, y=b"a"), targets=[dict(x=2, y=b""), dict(x=-1, y=b"b")], half=-1.5,
         marked="é🚌", wide="🚌", reason=200, note="ž"),
    dict(source=dict(x=0, y=b""), targets=[], half=6e-8, marked="", wide="", reason=1, note=None),
    dict(source=dict(x=0, y=b""), targets=[], half=0, marked="a", wide="b", reason=None, note=None),
)

# Names that are keywords, macros or markup somewhere, and documentation that tries to escape.
_protocol(
    "Awkward <names>",
    c.Struct(
        "class" / c.Enum(c.Int8ub, **{"None": 0, "NULL": 1, "EOF": 2, "end": 3}),
        "end" / c.Int8ub * 'Ends """ and */ and ]] and <script>alert(1)</script> \\',
        "data" / c.Bytes(this.end) * "Two\nlines | {{ 7 * 7 }}",
        "errno" / c.Int8ub, "name" / c.Int8ub, "payload" / c.Int8ub, "type" / c.Int8ub,
        "size in `m²`" / c.Int8ub, "2nd" / c.Int8ub, "Value" / c.Int8ub, "value" / c.Int8ub,
        "packet" / c.Struct("int" / c.Int8ub, "self" / c.Int8ub, "namespace" / c.Int8ub),
    ),
    {"class": "NULL", "end": 2, "data": b"hi", "errno": 1, "name": 2, "payload": 3, "type": 4,
     "size in `m²`": 5, "2nd": 6, "Value": 7, "value": 8,
     "packet": {"int": 9, "self": 10, "namespace": 11}},
)
# fmt: on
