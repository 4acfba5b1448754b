"""Packets that the codec would not write, made from ones that it does."""

from .packets import Packet, encode, wire

# Stands in a string, where `ill_formed` puts other bytes.
GAP = "\x7f" * 3
ILL_FORMED = {
    "surrogate": b"\xed\xa0\x80",
    "overlong": b"\xe0\x80\xaf",
    "cut-short": b"a\xe2\x82",
    "stray-byte": b"a\xffb",
}
# The bits of a CONNECT's flags.
RESERVED, WILL, WILL_QOS_1, WILL_QOS_2, WILL_RETAIN = 0x01, 0x04, 0x08, 0x10, 0x20
PASSWORD, USER_NAME = 0x40, 0x80
_LEVEL_AT, _CONNECT_FLAGS_AT = 6, 7


def body_of(packet: Packet | bytes) -> bytes:
    """What follows the fixed header."""
    frame = encode(packet)
    return frame[wire.CODEC.body_start(frame) :]


def with_body(packet: Packet | bytes, body: bytes) -> bytes:
    return encode(encode(packet)[:1], wire.CODEC.encode_varint(len(body)), body)


def with_flags(packet: Packet, flags: int) -> bytes:
    """With other flags in its fixed header."""
    frame = encode(packet)
    return bytes([frame[0] & 0xF0 | flags]) + frame[1:]


def ill_formed(packet: Packet, filling: bytes = ILL_FORMED["stray-byte"]) -> bytes:
    return encode(packet).replace(GAP.encode(), filling, 1)


def with_level(connect: Packet, level: int) -> bytes:
    body = bytearray(body_of(connect))
    body[_LEVEL_AT] = level
    return with_body(connect, bytes(body))


def flipped(connect: Packet, bits: int) -> bytes:
    """With these connect flags inverted, and the same fields."""
    body = bytearray(body_of(connect))
    body[_CONNECT_FLAGS_AT] ^= bits
    return with_body(connect, bytes(body))
