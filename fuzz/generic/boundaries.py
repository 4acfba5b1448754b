"""The values and sizes at which programs tend to go wrong."""

import math
import struct
from functools import cache
from typing import Any

from tbus.spec.schema import model

from ..packets import scalars

SWEPT = range(301)  # each of these is tried as a number, a length and a count
_POWERS = (*(1 << bits for bits in (*range(17), 23, 24, 31, 32, 53, 63)), 10, 100, 1000, 10_000)
_NEAR_POWERS = sorted({power + step for power in _POWERS for step in (-1, 0, 1)})
_TEXTS = ("", "\0", "a\0b", " ", "\n", "%s%n", "../a", "/", "*", "'\"\\", "-1", "é", "€", "🚌")
_BYTES = (b"", b"\0", b"\xff", b"\x80", b"\0" * 8, b"\xff" * 8, b"\r\n", b"%s%n")
# The largest finite number, and the smallest above 0.
_FLOAT_LIMITS = {
    16: struct.unpack(">2e", bytes.fromhex("7bff 0001")),
    32: struct.unpack(">2f", bytes.fromhex("7f7fffff 00000001")),
    64: struct.unpack(">2d", bytes.fromhex("7fefffffffffffff 0000000000000001")),
}


@cache
def extremes(type_: model.Scalar) -> tuple[Any, ...]:
    """The few values that matter most."""
    match type_:
        case model.Int() | model.VarInt():
            return _fitting(type_, (0, -1, type_.lowest, type_.highest))
        case model.Bool():
            return False, True
        case model.Float(bits):
            most, least = _FLOAT_LIMITS[bits]
            return 0.0, -0.0, -1.0, most, -most, least, math.inf, -math.inf, math.nan
    return ("" if isinstance(type_, model.Text) else b"",)


@cache
def boundaries(type_: model.Scalar) -> tuple[Any, ...]:
    """The extremes, and many more."""
    match type_:
        case model.Int() | model.VarInt():
            codes = [code.value for code in type_.codes.codes] if type_.codes else []
            near = (*_NEAR_POWERS, *(-each for each in _NEAR_POWERS), max(codes, default=0) + 1)
            ends = (type_.lowest + 1, type_.highest - 1)
            return _fitting(type_, (*extremes(type_), *codes, *ends, *near))
        case model.Text():
            return _fitting(type_, _TEXTS)
        case model.Bytes():
            return _BYTES
    return extremes(type_)


def boundary_sizes(most: int) -> list[int]:
    return [size for size in _NEAR_POWERS if size <= most]


def _fitting(type_: model.Scalar, values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(each for each in dict.fromkeys(values) if scalars.fits(type_, each))
