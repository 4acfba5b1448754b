"""A user's schema file, and packets of it."""

from tbus.spec.loading import load_protocol

SCHEMA = """\
from construct import *
PORT = 7000
PACKET = Struct(
    "kind" / Enum(Int8ub, hello=1, data=2),
    "body" / Prefixed(Int32ub, Switch(this.kind, {
        "hello": Struct("name" / PascalString(Int8ub, "utf8")),
        "data": Struct("values" / PrefixedArray(Int16ub, Int32sb)),
    }, default=GreedyBytes)),
)
"""


def from_file(folder, source=SCHEMA):
    (folder / "sensor.py").write_text(source)
    return load_protocol(folder / "sensor.py")


def packet(kind, body):
    return bytes([kind]) + len(body).to_bytes(4) + body


def hello(name=b"hall"):
    return packet(1, bytes([len(name)]) + name)


def data(*values):
    return packet(2, len(values).to_bytes(2) + b"".join(v.to_bytes(4, signed=True) for v in values))
