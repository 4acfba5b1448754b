"""Walking the chain of records in a file, a buffer at a time."""

import re
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from ..common.arrays import Ints
from .compression import Damaged, Unpacked, is_compressed
from .inputs import InputError
from .locations import reason
from .pcap import FILE_HEADER_BYTES, Pcap
from .pcapng import MAGIC, Pcapng
from .records import PADDING, Bytes

CHUNK_BYTES = 8 << 20
READ_ERRORS = (OSError, EOFError, pa.ArrowException, InputError)
_TAR_MAGIC_ENDS = 262
# What people take for a capture, or make of one by mistake.
_OTHER_FILES = {
    rb"PK\x03\x04": "a zip archive: unpack it first",
    rb"7z\xbc\xaf": "a 7z archive: unpack it first",
    rb"\x02\x21\x4c\x18": "in lz4's legacy format: unpack it first",
    rb"\x5d\x00\x00": "in xz's legacy format, lzma: unpack it first",
    rb"(?s).{257}ustar": "a tar archive: unpack it first",
    rb"\d\d:\d\d:\d\d\.\d+ ": "tcpdump's text: `tcpdump -w` writes a capture",
    rb"\xff\xfe": "UTF-16 text, which PowerShell's `>` also makes of a capture",
}
_OVERHANG = 4 << 10  # read past the end of a range, in the hope of finishing its last record

Format = Pcap | Pcapng


class NotACapture(Exception):
    """The message is the sentence for the `files` table."""


def may_be_capture(header: bytes) -> bool:
    return is_compressed(header) or _format_of(header) is not None


def _format_of(header: bytes) -> Format | None:
    return Pcapng() if header.startswith(MAGIC) else Pcap.from_header(header)


def _not_a_capture(start: bytes) -> NotACapture:
    kinds = [kind for magic, kind in _OTHER_FILES.items() if re.match(magic, start)]
    if is_compressed(start):
        kinds = ["compressed twice: unpack it once"]
    return NotACapture(f"The file is {kinds[0] if kinds else 'not a pcap or pcapng capture'}.")


class Source:
    """The bytes of a file, unpacked if need be. A failure ends them, and is kept in `failure`."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size
        self.failure: Exception | None = None
        self.is_packed = False
        self._left = size  # a file that still grows is read as far as it was listed
        self._read: Callable[[memoryview], int] = self._read_plain
        self._ahead = b""

    def identify(self) -> tuple[Format, int]:
        """Reads the start of the file, and gives its format and the offset of its first record."""
        header = self.read(FILE_HEADER_BYTES)
        if is_compressed(header):
            self._read = Unpacked(self._file, header).readinto
            self.is_packed = True
            header = self.read(FILE_HEADER_BYTES)
        if self.failure is not None:
            raise self.failure
        if not header:
            raise NotACapture("The file is empty.")
        if (format := _format_of(header)) is None:
            raise _not_a_capture(header + self.read(_TAR_MAGIC_ENDS))
        if len(header) < FILE_HEADER_BYTES:
            raise NotACapture("The file is cut short inside its header.")
        if isinstance(format, Pcap):
            return format, FILE_HEADER_BYTES
        self._ahead = header
        return format, 0

    def seek(self, offset: int) -> None:
        self._file.seek(offset)
        self._left, self._ahead = self._size - offset, b""

    def read(self, count: int) -> bytes:
        target = memoryview(bytearray(count))
        return bytes(target[: self.fill(target)])

    def fill(self, target: memoryview) -> int:
        """Fills all of `target`, unless the bytes end first."""
        filled = len(self._ahead)
        target[:filled], self._ahead = self._ahead, b""
        try:
            while filled < len(target) and self.failure is None:
                if not (count := self._read(target[filled:])):
                    break
                filled += count
        except READ_ERRORS as error:
            self.failure = error
        return filled

    def _read_plain(self, target: memoryview) -> int:
        count: int = self._file.readinto(target[: self._left])  # type: ignore[attr-defined]
        self._left -= count
        return count


class Chunk(NamedTuple):
    data: Bytes  # overwritten by the next chunk
    starts: Ints


class Walk:
    """The records that begin from `start`, where the source stands, and before `stop`."""

    def __init__(self, source: Source, format: Format, start: int, stop: int | None) -> None:
        self._source = source
        self._stop = 1 << 62 if stop is None else stop
        self.format = format  # of the latest chunk
        self.position = start  # of the next record
        self.fault: str | None = None  # why the walk ended early, in words that follow "The file"

    @classmethod
    def begin(cls, source: Source, format: Format | None, start: int, stop: int | None) -> "Walk":
        """From `start`, or without a `format` from the first record of the file."""
        if format is None:
            return cls(source, *source.identify(), stop)
        source.seek(start)
        return cls(source, format, start, stop)

    def __iter__(self) -> Iterator[Chunk]:
        data = np.empty(0, np.uint8)
        at = size = 0
        while self.position < self._stop:
            rest = data[at:size].copy()
            # Doubling makes room for a long record, but only as fast as its bytes turn up.
            wanted = max(min(CHUNK_BYTES, self._stop - self.position + _OVERHANG), 2 * len(rest))
            if len(data) < wanted + PADDING:
                data = np.empty(wanted + PADDING, np.uint8)
            data[: len(rest)] = rest
            at, size = 0, len(rest) + self._source.fill(data.data[len(rest) : wanted])
            while self.position < self._stop:
                scan = self.format.scan(data, at, at + self._stop - self.position, size)
                self.position += scan.end - at
                at = scan.end
                if len(scan.starts):
                    self.format = scan.format
                    yield Chunk(data, scan.starts)
                if scan.is_damaged:
                    header = data[at : min(at + FILE_HEADER_BYTES, size)].tobytes()
                    following = _format_of(header)  # as after `cat a.pcap b.pcap`
                    if isinstance(following, Pcap):
                        if len(header) < FILE_HEADER_BYTES:
                            break
                        at += FILE_HEADER_BYTES
                        self.position += FILE_HEADER_BYTES
                    elif following is None or isinstance(self.format, Pcapng):
                        self.fault = f"has a damaged record at byte {self.position}"
                        return
                    self.format = following
                elif not len(scan.starts):
                    break
            if size < wanted and self.position < self._stop:
                if self._source.failure is not None:
                    self.fault = describe(self._source.failure)
                elif at < size:
                    self.fault = "is cut short"
                return


def describe(failure: Exception) -> str:
    """Words that follow "The file"."""
    if isinstance(failure, EOFError):
        return "is cut short"
    if isinstance(failure, Damaged):
        return str(failure)
    return f"cannot be read ({reason(failure)})"
