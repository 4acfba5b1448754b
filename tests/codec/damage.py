"""Packets after one edit. Most are malformed, and some are other valid packets."""

from dataclasses import replace

from hypothesis import strategies as st

from tbus.codec.tree import Part, dissect, encode_number, over_long_varint

# A stray continuation, an over-long form, a surrogate, a cut-off character, and one past U+10FFFF.
_BAD_UTF8 = (b"\x80", b"\xc0\xaf", b"\xed\xa0\x80", b"\xe2\x82", b"\xf4\x90\x80\x80")


def structural_damage(packet, protocol, codec):
    """The bytes of `packet` after each edit of each of its parts, the lengths around kept true."""
    schema = protocol.schema
    edited = _edits(dissect(schema, codec.encode(packet)), schema)
    return list(dict.fromkeys(each.encode() for each in edited))


@st.composite
def byte_damage(draw, data):
    """A Hypothesis strategy for `data` with a few bytes overwritten, inserted or removed."""
    damaged = bytearray(data)
    for _ in range(draw(st.integers(1, 2))):
        at = draw(st.integers(0, min(len(damaged), 40)))
        new = draw(st.binary(max_size=1))
        damaged[at : at + draw(st.integers(0 if new else 1, 1))] = new
    return bytes(damaged)


def _edits(part, schema):
    if part.name == "header":
        flipped = [part.data[0] ^ 1 << bit for bit in range(8)]
        for header in (*flipped, *range(0, 0x100, 0x10)):
            yield replace(part, data=bytes([header]))
    elif part.data and part.parts:  # a property: its id, then its value
        known = [each.id for each in schema.entries]
        for property_id in (*known, min(set(range(0x100)) - set(known))):
            yield replace(part, data=bytes([property_id]))
    elif part.data:
        yield replace(part, data=part.data[:-1])
    if part.prefix:
        yield from _block_edits(part, part.prefix.type)
    for index, child in enumerate(part.parts):
        before, after = part.parts[:index], part.parts[index + 1 :]
        yield replace(part, parts=[*before, *after])
        yield replace(part, parts=[*before, child, child, *after])
        yield replace(part, parts=[child, *before, *after])
        for edited in _edits(child, schema):
            yield replace(part, parts=[*before, edited, *after])


def _block_edits(part, varint):
    size = len(part.content())
    for length in (
        encode_number(varint, size + 1),
        encode_number(varint, max(size - 1, 0)),
        over_long_varint(varint, size),
        over_long_varint(varint, size, varint.max_bytes),
        over_long_varint(varint, size, varint.max_bytes + 1),
    ):
        yield replace(part, false_length=length)
    yield replace(part, data=b"", parts=[])
    for extra in (b"\0", *(() if part.parts else _BAD_UTF8)):
        yield replace(part, parts=[*part.parts, Part("extra", extra)])
