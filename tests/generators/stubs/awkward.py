"""Names, topics and payloads that generated code could trip over: \""" */ ??/"""

import construct as c

Stub = c.Struct("class" / c.Int8ub, "errno" / c.Optional(c.Int16sl))
Time = c.Struct(
    "header" / c.Struct("type" / c.VarInt),  # where TBus has its tag
    "size" / c.Rebuild(c.Int8ub, c.len_(c.this.data)),
    "data" / c.Bytes(c.this.size),
    "inner" / Stub,
)
Alias = Time * "The first variable names the class."
ODD = 'čaj ☕/"a"\\b\'/%d.??/'

TOPICS = {
    "north": ("zones/north/{class}", c.Int16ub),
    "south": ("zones/south/{class}", c.Int16ul),
    "gate": ("zones/northgate", c.Int16ub),
    "logs": ("logs/{timeout}/#", c.GreedyString("utf8")),
    "flags": ("flags/{site}/{unit}", c.BitStruct("on" / c.Flag, "level" / c.BitsInteger(7))),
}
SERVICES = {
    "delete": (ODD + "{self}", Time * "Ends in a backslash \\", Stub),
    "swap": ("zones/swap/{zone}", c.Int32ub, c.Int32ul),
    "serve": ("ping", c.Pass, c.Pass),
    "import": ("nothing", c.Struct(), c.Prefixed(c.Int8ub, c.Struct("rest" / c.GreedyBytes))),
}
