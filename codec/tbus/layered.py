"""A codec for TBus with extensions.

A plain packet is decoded by the plain codec, to its plain class. Only one that uses an addition
becomes a subclass with the added fields, so code that knows no extension still works on it.
"""

import sys
import types
from typing import Any

from tbus.spec import Dialect
from tbus.spec.walker import model_for

from .. import render, wire
from ..runtime import MalformedPacket


def layered(plain: wire.Codec, dialect: Dialect, extensions: tuple[str, ...]) -> wire.Codec:
    module = types.ModuleType(f"{__package__}.wire_{len(sys.modules)}")
    module.__package__ = wire.__package__
    sys.modules[module.__name__] = module  # dataclasses look their module up
    render.run_extended_wire(model_for(dialect, extensions), vars(module))
    extended: wire.Codec = module.CODEC

    class Layered(type(plain)):  # type: ignore[misc]
        extended_wire = module

        def encode(self, packet: wire.Packet) -> bytes:
            is_plain = type(packet).__module__ == wire.__name__
            if is_plain and isinstance(packet, wire.Bulk):  # which may hold either kind
                body = b"".join(map(self.encode, packet.packets))
                header = plain.encode(wire.Bulk(packets=[]))[:1]
                return header + plain.encode_varint(len(body)) + body
            return (plain if is_plain else extended).encode(packet)

        def decode(self, data: bytes) -> Any:
            try:
                return plain.decode(data)
            except MalformedPacket:
                return extended.decode(data)

        def decode_at(self, data: bytes, start: int = 0) -> Any:
            try:
                return plain.decode_at(data, start)
            except MalformedPacket:
                return extended.decode_at(data, start)

    return Layered()


def extended_wire(codec: wire.Codec) -> Any:
    """The packet classes and codes of a codec's extensions, as a module like `wire`."""
    return getattr(codec, "extended_wire", wire)
