"""A user's schema file, with two sides and the shapes that are hardest to give a C++ type.

It is named after a macro of g++.
"""

import construct as c
from construct import len_, obj_, this

PORT = 7100

# fmt: off
_ROW = c.Struct(
    "size" / c.Int8ub,
    "cells" / c.Array(this.size & 3, c.NoneOf(c.Int8ub, [255])),
    "tail" / c.Bytes(this._root.wide),
)
_MODE = c.Enum(c.BitsInteger(2), I=0, EOF=1, unix=2)

FROM_CLIENT = c.Struct(
    c.Const(b"\xc1"),
    "wide" / c.Flag,
    "bits" / c.BitStruct(
        "mode" / _MODE,
        "level" / c.OneOf(c.BitsInteger(3), range(6)),
        "pair" / c.Struct("on" / c.Flag, "off" / c.Const(False, c.Flag)),
        c.Padding(1),
        "note" / c.Bytewise(c.PascalString(c.Int8ub, "utf32")),
        "count" / c.Rebuild(c.Nibble, len_(this._.rows)),
        "spare" / c.Default(c.BitsInteger(4, signed=True), -1),
    ),
    "first" / _ROW,
    "rows" / c.Array(this.bits.count, _ROW),
    "std" / c.Switch(this.bits.mode, {
        "I": c.Float16l,
        "EOF": c.Switch(this.bits.level, {0: c.Pass, 1: c.Flag, 2: c.Padding(2), 3: c.Error},
                        default=c.Array(2, c.Flag)),
        "unix": c.Sequence(c.Int8ub, c.Computed(this._.bits.level * 2), c.CString("utf16")),
    }),
    "opcode" / c.Default(c.Enum(c.Int16ub), -1),
    "never" / c.If(this.opcode & 1 == 2, c.Int8ub),
    "operand" / c.Switch(this.opcode, dict.fromkeys(range(600), c.Int8ub)),
    "words" / c.RepeatUntil(obj_ == "", c.PascalString(c.VarInt, "ascii")),
    "skipped" / c.Prefixed(c.Int8ub, c.Struct(
        "magic" / c.Const("é", c.PaddedString(4, "utf_16_be")),
        "empty" / c.Struct(),
    )),
)

FROM_SERVER = c.Prefixed(c.Int16ul, c.Struct(
    "status" / c.Mapping(c.Int8ub, {"ok": 0, "failed": 1}),
    "text" / c.NullTerminated(c.GreedyString("utf_32_le"), term=bytes(4)),
    "code" / c.Optional(c.Int16ub),
    c.Optional(c.Const(b"!")),
    "detail" / c.Optional(c.Struct("a" / c.Int8ub, "b" / c.Optional(c.Float16b))),
), includelength=True)
# fmt: on
