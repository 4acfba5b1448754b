"""The sensors and the heating of a house."""

from construct import *

Mode = Enum(Int8ub, off=0, eco=1, comfort=2)
Reading = Struct("celsius" / Float32b, "battery" / Int8ub)
Setting = Struct("mode" / Mode, "note" / GreedyString("utf8"))

TOPICS = {
    "temperature": ("sensors/temp/{room}", Reading),
    "doorbell": ("door/bell", Pass),
}
SERVICES = {
    "heat": ("heating/{room}", Setting, Reading),
    "average": ("math/average", GreedyRange(Reading), Float64b),
}
