"""Schemas as users write them, for both dissectors."""

from tbus.spec.loading import load_protocol

SENSOR = """
PACKET = Struct(
    "kind" / Enum(Int8ub, hello=1, data=2),
    "body" / Prefixed(Int32ub, Switch(this.kind, {
        "hello": Struct("name" / PascalString(Int8ub, "utf8")),
        "data": Struct("values" / PrefixedArray(Int16ub, Int32sb)),
    }, default=GreedyBytes)),
)
"""
# Each side can read the other's packets, and would cut the stream in other places.
CHAT = """
FROM_CLIENT = Struct("kind" / Enum(Int8ub, Say=1), "id" / Int8ub)
FROM_SERVER = Struct("kind" / Enum(Int8ub, Heard=1), "id" / Int16sb, "seen" / Flag)
"""


def from_file(folder, name, port, text):
    (path := folder / f"{name}.py").write_text(f"from construct import *\nPORT = {port}\n{text}")
    return load_protocol(path)
