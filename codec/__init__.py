"""A strict, fast TBus codec, rendered from the schema. Packet classes are in `tbus.codec.wire`."""

from .dialects import codec_for
from .runtime import Framer, InvalidPacket, MalformedPacket, PacketTooLarge

__all__ = ["Framer", "InvalidPacket", "MalformedPacket", "PacketTooLarge", "codec_for"]
