"""A strict, fast TBus codec, rendered from the schema. Packet classes are in `tbus.codec.wire`."""

from .runtime import Fault, Framer, InvalidPacket, MalformedPacket, PacketTooLarge
from .tbus.dialects import codec_for

__all__ = ["Fault", "Framer", "InvalidPacket", "MalformedPacket", "PacketTooLarge", "codec_for"]
