"""Numbers and text in the protocol's own forms, for use in payloads.

Each `decode_` function reads the start of `data`, and gives the value and how many bytes it took.
All raise ValueError for a value that does not fit, or for data that is cut short. `dialect` is as
in the clients.
"""

from .wire_format import DialectChoice, WireFormat

__all__ = [
    "decode_2_bytes",
    "decode_4_bytes",
    "decode_string",
    "decode_var_len_int",
    "encode_2_bytes",
    "encode_4_bytes",
    "encode_string",
    "encode_var_len_int",
]

_DEFAULT = WireFormat()


def encode_string(value: str | float, *, dialect: DialectChoice = None) -> bytes:
    """Text, or a number written out, as UTF-8 behind its length."""
    if not isinstance(value, str | int | float):
        raise TypeError(f"encode_string takes text or a number, not {type(value).__name__}")
    return _format(dialect).codec.encode_string(value if isinstance(value, str) else str(value))


def decode_string(data: bytes, *, dialect: DialectChoice = None) -> tuple[str, int]:
    """The reverse of `encode_string`."""
    return _format(dialect).codec.decode_string(data)


def encode_var_len_int(value: int, *, dialect: DialectChoice = None) -> bytes:
    """A number in the form of a packet's length, in which a small one takes a single byte."""
    return _format(dialect).codec.encode_varint(value)


def decode_var_len_int(data: bytes, *, dialect: DialectChoice = None) -> tuple[int, int]:
    """The reverse of `encode_var_len_int`."""
    return _format(dialect).codec.decode_varint(data)


def encode_2_bytes(value: int, *, dialect: DialectChoice = None) -> bytes:
    """A number from 0 to 65535, in the dialect's byte order."""
    return _encode_unsigned(value, 2, dialect)


def decode_2_bytes(data: bytes, *, dialect: DialectChoice = None) -> tuple[int, int]:
    """The reverse of `encode_2_bytes`."""
    return _decode_unsigned(data, 2, dialect)


def encode_4_bytes(value: int, *, dialect: DialectChoice = None) -> bytes:
    """A number from 0 to 4294967295, in the dialect's byte order."""
    return _encode_unsigned(value, 4, dialect)


def decode_4_bytes(data: bytes, *, dialect: DialectChoice = None) -> tuple[int, int]:
    """The reverse of `encode_4_bytes`."""
    return _decode_unsigned(data, 4, dialect)


def _format(dialect: DialectChoice) -> WireFormat:
    return _DEFAULT if dialect is None else WireFormat(dialect)


def _encode_unsigned(value: int, size: int, dialect: DialectChoice) -> bytes:
    if not 0 <= value < 256**size:
        raise ValueError(f"{value} is outside 0 to {256**size - 1}")
    return value.to_bytes(size, _format(dialect).byte_order)


def _decode_unsigned(data: bytes, size: int, dialect: DialectChoice) -> tuple[int, int]:
    if len(data) < size:
        raise ValueError(f"the number needs {size} bytes, and the data has {len(data)}")
    return int.from_bytes(data[:size], _format(dialect).byte_order), size
