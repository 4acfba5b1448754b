"""Reading bytes strictly, and varints. `schema` stands for the rendered constants."""

from __future__ import annotations

from .schema import VARINT_BYTES, VARINT_LOW_FIRST


class TBusError(ValueError):
    """Bytes that are not the packet they were said to be."""


class PastEnd(TBusError):
    def __init__(self, why: str = "field runs past its container") -> None:
        super().__init__(why)


class Reader:
    """The part of `data` from `at` to `end`."""

    def __init__(self, data: bytes, at: int = 0, end: int | None = None) -> None:
        self.data = data
        self.at = at
        self.end = len(data) if end is None else end

    @property
    def left(self) -> int:
        return self.end - self.at

    def skip(self, size: int) -> int:
        """Gives the offset of what was skipped."""
        if size > self.left:
            raise PastEnd
        self.at += size
        return self.at - size

    def take(self, size: int) -> bytes:
        return self.data[self.skip(size) : self.at]

    def varint(self) -> int:
        value = 0
        for count in range(VARINT_BYTES):
            [byte] = self.take(1)
            group = byte & 0x7F
            value = value | group << 7 * count if VARINT_LOW_FIRST else value << 7 | group
            if byte < 0x80:
                if count and value >> 7 * count == 0:
                    raise TBusError("over-long varint")
                return value
        raise TBusError("five-byte varint")

    def block(self) -> Reader:
        """The bytes behind a length."""
        start = self.skip(self.varint())
        return Reader(self.data, start, self.at)

    def packet(self) -> bytes:
        """A first byte and a block, whatever they hold."""
        start = self.skip(1)
        self.block()
        return self.data[start : self.at]


def encode_varint(value: int) -> bytes:
    """With no upper limit, so that a test can send too much."""
    if value < 0:
        raise ValueError(f"a length cannot be {value}")
    groups = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
    *first, last = groups if VARINT_LOW_FIRST else reversed(groups)
    return bytes([*(group | 0x80 for group in first), last])
