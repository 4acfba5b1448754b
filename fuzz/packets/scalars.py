"""Numbers, flags and strings: what to draw for each type, and how to write it."""

import struct
from functools import cache
from typing import Any, Literal, cast

from hypothesis import strategies as st

from tbus.codec.runtime import pack_text
from tbus.codec.tree import encode_number
from tbus.spec.schema.analysis import float_format
from tbus.spec.schema.model import Bool, Bytes, Float, Int, Scalar, Text, VarInt

LONGEST_USUAL = 12
# Where a length needs a second byte as a varint, or no longer fits a signed byte.
_AROUND_A_LONGER_LENGTH = st.sampled_from([126, 127, 128, 129])


@cache
def values_of(type_: Scalar, longest: int) -> st.SearchStrategy[Any]:
    """Strings are at most `longest`. If that is LONGEST_USUAL, some are much longer."""
    match type_:
        case Int() | VarInt():
            numbers = st.integers(type_.lowest, type_.highest)
            codes = [code.value for code in type_.codes.codes] if type_.codes else []
            return st.sampled_from(codes) | numbers if codes else numbers
        case Bool():
            return st.booleans()
        case Float(bits):
            # A packet with a NaN is not equal to itself.
            return st.floats(width=cast(Literal[16, 32, 64], bits), allow_nan=False)
        case Text(encoding):
            # Hypothesis takes seconds to list the characters of any codec but these two.
            characters = st.characters(
                codec="ascii" if encoding == "ascii" else "utf-8",
                max_codepoint=0xFF if encoding == "latin-1" else None,
            )
            short: st.SearchStrategy[Any] = st.text(characters, max_size=longest)
            long: st.SearchStrategy[Any] = _AROUND_A_LONGER_LENGTH.map("t".__mul__)
        case Bytes():
            short, long = st.binary(max_size=longest), _AROUND_A_LONGER_LENGTH.map(bytes)
    return short | long if longest == LONGEST_USUAL else short


def fits(type_: Scalar, value: object) -> bool:
    match type_:
        case Int() | VarInt():
            return isinstance(value, int) and type_.lowest <= value <= type_.highest
        case Text(encoding):
            return (
                isinstance(value, str)
                and value.encode(encoding, "ignore").decode(encoding) == value
            )
    return isinstance(value, {Bool: int, Float: int | float, Bytes: bytes}[type(type_)])


def encoded(type_: Scalar, value: Any) -> bytes:
    match type_:
        case Int() | VarInt():
            return encode_number(type_, value)
        case Bool(bits):
            return int(value).to_bytes(bits // 8)
        case Float():
            return struct.pack(float_format(type_), value)
        case Text(encoding):
            return pack_text(value, encoding, "text")
    return bytes(value)


def resized(type_: Bytes | Text, value: Any, size: int) -> Any:
    """The string, cut or lengthened to take `size` bytes. Padded text may stay shorter."""
    if isinstance(type_, Bytes):
        return value[:size].ljust(size, b"\0")
    text = value.encode(type_.encoding)[:size].decode(type_.encoding, "ignore")
    missing = 0 if type_.strip else size - len(text.encode(type_.encoding))
    letter = len("t".encode(type_.encoding)) - len("".encode(type_.encoding))  # without a mark
    return text + "t" * (missing // letter)
