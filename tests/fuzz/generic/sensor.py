import construct as c

PORT = 7000
# fmt: off
PACKET = c.Struct(
    "kind" / c.Enum(c.Int8ub, hello=1, data=2),
    "body" / c.Prefixed(c.Int32ub, c.Switch(c.this.kind, {
        "hello": c.Struct("name" / c.PascalString(c.Int8ub, "utf8")),
        "data": c.Struct("values" / c.PrefixedArray(c.Int16ub, c.Int32sb)),
    }, default=c.GreedyBytes)),
)
