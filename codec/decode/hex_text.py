"""Bytes as people paste them: plain hex, wrapped or not, dumps, and arrays from source code."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tbus.common.text import printable

from ..runtime import MalformedPacket
from .hex_dumps import Unreadable, continues_dump, read_dump, starts_dump

_GAP = re.compile(r"""[\s:,"\ufeff]+|\\$|(?<=\w)-(?=\w)|(?=0[xX]|\\x)""")
_PREFIX = re.compile(r"^(0[xX]|\\x)")
_COMMENT = re.compile(r"/\*.*?\*/|//.*")
_ARRAY_START = re.compile(r"\{|^\s*\[")
_ARRAY_LENGTH = re.compile(r"\s*unsigned int \w+_(len|LEN) = \d+;")  # xxd -i
_BYTES_LITERAL = re.compile(r"""\s*b(['"]).*\1""")
_NARROWEST_WRAP = 8

FrameEnd = Callable[[bytearray, int], int]


class Paste(NamedTuple):
    """Bytes that belong together."""

    line: int
    data: bytes
    is_plain: bool = False  # so the next line may go on with it


class NotHex(Exception):
    def __init__(self, line: int, why: str) -> None:
        super().__init__(why)
        self.line = line


def pastes(lines: Iterable[str]) -> Iterator[Paste]:
    """One for each dump, array or other line, as soon as it is whole."""
    numbered = enumerate((line.rstrip().replace("\xa0", " ") for line in lines), 1)
    ahead: tuple[int, str] | None = None
    while entry := ahead or next(numbered, None):
        (number, line), ahead = entry, None
        try:
            if starts_dump(line):
                block = [line]
                while (ahead := next(numbered, None)) and continues_dump(line, ahead[1]):
                    block.append(ahead[1])
                yield Paste(number, read_dump(block))
            elif _BYTES_LITERAL.fullmatch(line):
                yield Paste(number, _literal(line))
            elif _ARRAY_START.search(line := _COMMENT.sub("", line)):
                yield Paste(number, _array(line, (text for _, text in numbered)))
            elif line.strip() and not _ARRAY_LENGTH.fullmatch(line):
                yield Paste(number, _plain(line), is_plain=True)
        except Unreadable as error:
            raise NotHex(number, str(error)) from None


def unwrapped(separate: Iterable[Paste], frame_end: FrameEnd) -> Iterator[Paste]:
    """Join lines of one width if the first ends inside a packet, and the last where one ends."""
    held: list[Paste] = []
    data, end = bytearray(), 0
    for paste in separate:
        if held and not _goes_on(held, paste):
            yield from held
            held = []
        if not held:
            if not paste.is_plain or len(paste.data) < _NARROWEST_WRAP:
                yield paste
                continue
            data, end = bytearray(), 0
        held.append(paste)
        data += paste.data
        try:
            while end < (after := frame_end(data, end)) <= len(data):
                end = after
        except MalformedPacket:
            yield from held
            held = []
        if held and end == len(data):
            yield Paste(held[0].line, bytes(data))
            held = []
    yield from held


def _goes_on(held: list[Paste], paste: Paste) -> bool:
    width, last = len(held[0].data), held[-1]
    is_next = paste.is_plain and paste.line == last.line + 1
    return is_next and len(last.data) == width >= len(paste.data)


def _plain(text: str) -> bytes:
    groups = [group for group in _GAP.split(text) if group]
    if not groups:
        raise Unreadable("has no hex digits")
    if len(groups) > 1 and all(re.fullmatch("[01][0-7]{5}", each) for each in groups):
        raise Unreadable("holds words in octal, as `od` writes them: use `od -t x1`")
    return b"".join(map(_group, groups))


def _group(group: str) -> bytes:
    """Each group is whole bytes: joining `3 1` into one byte would be a guess."""
    digits = _PREFIX.sub("", group)
    if stray := re.search(r"[^0-9a-fA-F]", digits):
        raise Unreadable(f"is not hex: it holds '{printable(stray[0])}'")
    if len(digits) == 1 and digits != group:  # 0x3, as `hex()` writes it
        digits = "0" + digits
    if not digits or len(digits) % 2:
        raise Unreadable(f"has half a byte in '{printable(group, 20)}': write two digits a byte")
    return bytes.fromhex(digits)


def _literal(line: str) -> bytes:
    try:
        value = ast.literal_eval(line.strip())
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        value = None
    if not isinstance(value, bytes):
        raise Unreadable("is no valid bytes literal")
    return value


def _array(first: str, later: Iterator[str]) -> bytes:
    """Its numbers are read as a compiler would, so `30` is decimal."""
    parts = [_ARRAY_START.split(first, maxsplit=1)[1]]
    while not (closing := re.search(r"[}\]]", parts[-1])):
        if (line := next(later, None)) is None:
            raise Unreadable("starts an array that never ends")
        parts.append(_COMMENT.sub("", line))
    parts[-1] = parts[-1][: closing.start()]
    items = " ".join(parts).replace("(byte)", "").replace(",", " ").split()
    try:
        return bytes(int(item, 0) for item in items)
    except ValueError:
        raise Unreadable("starts an array with an item that is no byte, such as 0x30") from None
