"""A message's body, written and read a value at a time (§3.6)."""

from typing import Self

from ..errors import InvalidPayload

_STRING_LENGTH = 2  # bytes, as in a ShortString


class BodyWriter:
    """Numbers are big-endian, and text is UTF-8. `bytes(writer)` is the body."""

    def __init__(self) -> None:
        self._data = bytearray()

    def __bytes__(self) -> bytes:
        return bytes(self._data)

    def write(self, data: bytes) -> Self:
        self._data += data
        return self

    def number(self, value: int, size: int, *, signed: bool = False) -> Self:
        """In `size` bytes; the publication's are 1, 2, 4, 6 and 8."""
        try:
            return self.write(value.to_bytes(size, signed=signed))
        except OverflowError:
            raise InvalidPayload(f"{value} does not fit into {size} bytes") from None

    def string(self, text: str) -> Self:
        """Behind its length, which is under 64 KiB."""
        return self.number(len(data := text.encode()), _STRING_LENGTH).write(data)

    def z_string(self, text: str) -> Self:
        """With a zero byte at its end."""
        if "\0" in text:
            raise InvalidPayload("a string that ends in a zero byte cannot hold one")
        return self.write(text.encode() + b"\0")

    def string_to_end(self, text: str) -> Self:
        return self.write(text.encode())


class BodyReader:
    """Reads what a `BodyWriter` wrote. Raises InvalidPayload if that is not there."""

    def __init__(self, body: bytes) -> None:
        self._body, self.position = body, 0

    def seek(self, position: int) -> None:
        if not 0 <= position <= len(self._body):
            raise InvalidPayload(f"a body of {len(self._body)} bytes has no position {position}")
        self.position = position

    def read(self, size: int | None = None) -> bytes:
        """That many bytes, or the rest."""
        start = self.position
        self.seek(len(self._body) if size is None else start + size)
        return self._body[start : self.position]

    def number(self, size: int, *, signed: bool = False) -> int:
        return int.from_bytes(self.read(size), signed=signed)

    def string(self) -> str:
        return _text(self.read(self.number(_STRING_LENGTH)))

    def z_string(self) -> str:
        if (end := self._body.find(0, self.position)) < 0:
            raise InvalidPayload("the string has no zero byte at its end")
        return _text(self.read(end + 1 - self.position)[:-1])

    def string_to_end(self) -> str:
        return _text(self.read())


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise InvalidPayload(f"the string is not UTF-8 (see its byte {error.start})") from None
