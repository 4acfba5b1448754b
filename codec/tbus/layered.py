"""A codec for TBus with extensions.

A plain packet is decoded by the plain codec, to its plain class. Only one that uses an addition
becomes a subclass with the added fields, so code that knows no extension still works on it.
"""

from typing import Any

from .. import wire
from ..runtime import MalformedPacket


def layered(plain: wire.Codec, module: Any) -> wire.Codec:
    """`module` is the rendered module of the protocol with the extensions."""
    extended: wire.Codec = module.CODEC

    class Layered(type(plain)):  # type: ignore[misc]
        extended_wire = module

        def encode(self, packet: wire.Packet) -> bytes:
            is_plain = type(packet).__module__ == wire.__name__
            if is_plain and isinstance(packet, wire.Bulk):  # which may hold either kind
                return plain.enclose_bulk(b"".join(map(self.encode, packet.packets)))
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
