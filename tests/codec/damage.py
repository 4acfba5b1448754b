"""Packets after one edit. Most are malformed, and some are other valid packets."""

from dataclasses import replace

from hypothesis import strategies as st

from tbus.codec.anatomy import Part, anatomy, over_long_varint
from tbus.spec.model import VARINT_BYTES, Kind

# A stray continuation, an over-long form, a surrogate, a cut-off character, and one past U+10FFFF.
_BAD_UTF8 = (b"\x80", b"\xc0\xaf", b"\xed\xa0\x80", b"\xe2\x82", b"\xf4\x90\x80\x80")


def structural_damage(packet, model, codec):
    """The bytes of `packet` after each edit of each of its parts, the lengths around kept true."""
    edited = _edits(anatomy(packet, model), model, codec)
    return list(dict.fromkeys(each.encode(codec) for each in edited))


@st.composite
def byte_damage(draw, data):
    """A Hypothesis strategy for `data` with a few bytes overwritten, inserted or removed."""
    damaged = bytearray(data)
    for _ in range(draw(st.integers(1, 2))):
        at = draw(st.integers(0, min(len(damaged), 40)))
        new = draw(st.binary(max_size=1))
        damaged[at : at + draw(st.integers(0 if new else 1, 1))] = new
    return bytes(damaged)


def enclosed(data, model, codec):
    """`data` as the content of the packet that holds packets."""
    [layout] = [each for each in model.packets if Kind.PACKETS in [f.kind for f in each.body]]
    return bytes([layout.header]) + codec.encode_varint(len(data)) + data


def _edits(part, model, codec):
    if part.name == "header":
        flipped = [part.data[0] ^ 1 << bit for bit in range(8)]
        for header in (*flipped, *range(0, 0x100, 1 << model.type_shift)):
            yield replace(part, data=bytes([header]))
    elif part.data and part.parts:  # a property: its id, then its value
        known = [each.id for each in model.properties]
        for property_id in (*known, min(set(range(0x100)) - set(known))):
            yield replace(part, data=bytes([property_id]))
    elif part.data:
        yield replace(part, data=part.data[:-1])
    if part.sized:
        yield from _block_edits(part, model, codec)
    for index, child in enumerate(part.parts):
        before, after = part.parts[:index], part.parts[index + 1 :]
        yield replace(part, parts=[*before, *after])
        yield replace(part, parts=[*before, child, child, *after])
        yield replace(part, parts=[child, *before, *after])
        for edited in _edits(child, model, codec):
            yield replace(part, parts=[*before, edited, *after])


def _block_edits(part, model, codec):
    size = len(part.content(codec))
    for length in (
        codec.encode_varint(size + 1),
        codec.encode_varint(max(size - 1, 0)),
        over_long_varint(size, model, codec),
        over_long_varint(size, model, codec, VARINT_BYTES),
        over_long_varint(size, model, codec, VARINT_BYTES + 1),
    ):
        yield replace(part, false_length=length)
    yield replace(part, data=b"", parts=[])
    for extra in (b"\0", *(() if part.parts else _BAD_UTF8)):
        yield replace(part, parts=[*part.parts, Part("extra", extra)])
