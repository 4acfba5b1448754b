"""The text of schema files, as users write them."""

HEAD = "from construct import *\nPORT = 7000\n"
SENSOR = (
    HEAD
    + """PACKET = Struct(
    "kind" / Enum(Int8ub, hello=1, data=2),
    "body" / Prefixed(Int32ub, Switch(this.kind, {
        "hello": Struct("name" / PascalString(Int8ub, "utf8")),
        "data": Struct("values" / PrefixedArray(Int16ub, Int32sb)),
    }, default=GreedyBytes)),
)
"""
)
TWO_SIDES = (
    HEAD
    + """FROM_CLIENT = Struct("ask" / Const(1, Byte), "what" / Byte)
FROM_SERVER = Struct("status" / Byte)
"""
)
