"""Compressed files, told by their first bytes.

Every reader goes on through streams that follow each other, and gives all that it can unpack
before it raises: EOFError if the file is cut short, `Damaged` if its data make no sense.
"""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO, Protocol, cast

import pyarrow as pa

_STEP = 64 << 10  # small, because a step that fails loses all that it had unpacked
_SMALL_READ, _READ_AHEAD = 512, 1 << 20


class Damaged(OSError):
    """The message is words that follow "The file"."""


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


def _gzip(file: BinaryIO) -> Iterator[bytes]:
    try:
        yield from iter(partial(gzip.GzipFile(fileobj=file, mode="rb").read1, _STEP), b"")
    except (zlib.error, gzip.BadGzipFile) as error:
        raise Damaged("has damaged gzip data") from error


# Some builds of Python lack these two modules, so they are imported only for a file that needs one.
def _xz(file: BinaryIO) -> Iterator[bytes]:
    import lzma

    return _streams(file, "xz", partial(lzma.LZMADecompressor, lzma.FORMAT_XZ), lzma.LZMAError)


def _bzip2(file: BinaryIO) -> Iterator[bytes]:
    import bz2

    return _streams(file, "bzip2", bz2.BZ2Decompressor, OSError)


def _streams(
    file: BinaryIO, name: str, begin: Callable[[], _Decompressor], refusal: type[Exception]
) -> Iterator[bytes]:
    """`lzma.open` and `bz2.open` would take padding, or damage in a later stream, for the end."""
    data = b""
    while data or (data := file.read(_STEP)):
        if not (data := data.lstrip(b"\0")):
            continue
        stream = begin()
        while not stream.eof:
            is_starved = stream.needs_input and not data and not (data := file.read(_STEP))
            try:
                piece = stream.decompress(data, _STEP)
            except refusal as error:
                raise Damaged(f"has damaged {name} data") from error
            if is_starved and not piece:
                raise EOFError
            data = b""
            yield piece
        data = stream.unused_data


class _BorrowedFile(io.RawIOBase):
    """A file for Arrow to read and close, which stays open, and tells its errors from Arrow's."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.has_failed = False
        self.small_from = 1 << 62  # the offset from which reads are small

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        try:
            return self._file.read(min(size, max(self.small_from - self._file.tell(), _SMALL_READ)))
        except OSError:
            self.has_failed = True
            raise


def _with_arrow(name: str, file: BinaryIO) -> Iterator[bytes]:
    lent, given, sound = _BorrowedFile(file), 0, 0
    stream = pa.CompressedInputStream(lent, name)
    try:
        while piece := stream.read(_STEP):
            given, sound = given + len(piece), file.tell()
            yield piece
        return
    except OSError:
        if lent.has_failed:
            raise
    # Arrow has dropped the step that failed, so go there again and take it a byte at a time.
    file.seek(0)
    lent = _BorrowedFile(file)
    lent.small_from = sound - _STEP
    stream = pa.CompressedInputStream(lent, name)
    last = bytearray()
    try:
        while given and (piece := stream.read(min(given, _STEP))):
            given -= len(piece)
        while piece := stream.read(1):
            last += piece
    except OSError as error:
        yield bytes(last)
        if lent.has_failed:
            raise
        if "Truncated" in str(error):
            raise EOFError from error
        if "too much memory" in str(error):
            raise Damaged("needs a zstd window above 128 MB: pipe it in from `zstd -dc`") from error
        raise Damaged(f"has damaged {name} data") from error
    yield bytes(last)


_READERS: dict[bytes, Callable[[BinaryIO], Iterator[bytes]]] = {
    rb"\x1f\x8b": _gzip,
    rb"\xfd7zXZ\x00": _xz,
    rb"BZh[1-9]": _bzip2,
    # pzstd begins with a frame that is to be skipped.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": partial(_with_arrow, "zstd"),
    rb"\x04\x22\x4d\x18": partial(_with_arrow, "lz4"),
}


def is_compressed(header: bytes) -> bool:
    return any(re.match(magic, header) for magic in _READERS)


class Unpacked:
    """What a compressed file that begins with `header` holds."""

    def __init__(self, file: BinaryIO, header: bytes) -> None:
        file.seek(0)
        # On an object store, each read is a request.
        file = io.BufferedReader(cast(io.RawIOBase, file), _READ_AHEAD)
        reader = next(reader for magic, reader in _READERS.items() if re.match(magic, header))
        try:
            self._pieces = filter(None, reader(file))
        except ImportError as error:
            raise Damaged(f"needs the module {error.name}, which this Python lacks") from error
        self._piece = memoryview(b"")

    def readinto(self, target: memoryview) -> int:
        piece = self._piece or memoryview(next(self._pieces, b""))
        count = min(len(piece), len(target))
        target[:count], self._piece = piece[:count], piece[count:]
        return count
