"""For `overlay.py`."""

from tbus.spec.protocols.tbus.fields import (
    U8,
    U16,
    U32,
    If,
    Properties,
    Property,
    Required,
    String,
    VarInt,
)
from tbus.spec.protocols.tbus.overlay import Overlay
from tbus.spec.protocols.tbus.packets import Body, Header, flags
from tbus.spec.schema.model import Code

__all__ = [
    "U8",
    "U16",
    "U32",
    "Body",
    "Code",
    "Header",
    "If",
    "Overlay",
    "Properties",
    "Property",
    "Required",
    "String",
    "VarInt",
    "flags",
]
