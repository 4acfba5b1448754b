"""A sensor says hello, and then sends batches of readings."""

from construct import *

PORT = 7000

HELLO = Struct("name" / PascalString(Int8ub, "utf8") * "Where the sensor is.")
DATA = Struct("values" / PrefixedArray(Int16ub, Int32sb) * "Thousandths of a degree.")
MEAN = Struct("value" / Int32sb * "The mean of the batch.")

CASES = {"hello": HELLO, "data": DATA, "mean": MEAN}
PACKET = Struct(
    "kind" / Enum(Int8ub, hello=1, data=2, mean=3),
    "body" / Prefixed(Int32ub, Switch(this.kind, CASES, default=GreedyBytes)),
)

HANDSHAKE = {"kind": "hello", "body": {"name": "hall"}}
