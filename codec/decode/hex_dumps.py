"""Dumps with an offset on each line, as Wireshark, tcpdump, xxd, hexdump and od write them."""

import re
from typing import NamedTuple

# No packet starts with a 0, so a first word that does can be an offset.
_FIRST_LINE = re.compile(
    r"""\s* (?: (?:0x)? [0-9a-f]{4,16} : \s
              | 0{4,16} \s+ \S
              | 0 [0-9a-f]{3,15} \s+ [0-9a-f]{2} (?:\s|$) )""",
    re.VERBOSE | re.IGNORECASE,
)
_LINE = re.compile(r"(\s*)(?:0x)?([0-9a-f]{4,16})(:?)(?:\s+(.*))?", re.IGNORECASE)
_GROUP = re.compile(r"\s*([0-9a-f]+)(?=\s|$)", re.IGNORECASE)
_FRAMED_TEXT = re.compile(r"\s+(\|.*\||>.*<)$")
_REPEAT = "*"
_OD_OFFSET_DIGITS = 7
_LONGEST_LINE = 2048
_MOST_BYTES = 1 << 28


class Unreadable(Exception):
    """Text that cannot be taken for bytes without a guess. It ends a sentence on where it is."""


class _Row(NamedTuple):
    offset: str
    data: bytes
    unit: int  # the last row may be padded to a whole number of these
    repeats: bool = False


def starts_dump(line: str) -> bool:
    return bool(_FIRST_LINE.match(line))


def continues_dump(first: str, line: str) -> bool:
    if line.strip() == _REPEAT:
        return True
    start, this = _LINE.fullmatch(first), _LINE.fullmatch(line)
    if not (start and this):
        return False
    is_alike = (len(start[2]), start[3]) == (len(this[2]), this[3])
    # Wireshark indents the other direction of a stream.
    return is_alike and int(this[2], 16) > int(start[2], 16) and len(this[1]) - len(start[1]) < 4


def read_dump(lines: list[str]) -> bytes:
    rows: list[_Row] = []
    for line in lines:
        if line.strip() == _REPEAT:
            rows[-1] = rows[-1]._replace(repeats=True)
        else:
            rows.append(_row(line))
    radixes = (16, 8, 10) if len(rows[0].offset) == _OD_OFFSET_DIGITS else (16,)
    readings = {data for radix in radixes if (data := _joined(rows, radix)) is not None}
    if len(readings) != 1:
        raise Unreadable("starts a dump whose offsets do not fit its bytes: is a line missing?")
    return readings.pop()


def _row(line: str) -> _Row:
    match = _LINE.fullmatch(line)
    if match is None or len(line) > _LONGEST_LINE:
        raise Unreadable("starts a dump with a line that has no offset, or is too long")
    _, offset, colon, rest = match.groups()
    groups = _groups(_FRAMED_TEXT.sub("", rest or ""))
    widths = {len(group) for group in groups}
    # A colon is xxd's or tcpdump's, which keep the order of bytes. od and hexdump write numbers.
    if widths <= {2} or (colon and not any(width % 2 for width in widths)):
        return _Row(offset, bytes.fromhex("".join(groups)), 1)
    forms = {3: (8, 1), 4: (16, 2), 6: (8, 2)}
    if len(widths) > 1 or (form := forms.get(widths.pop())) is None:
        raise Unreadable("starts a dump that has lost its line breaks, or is not of bytes in hex")
    radix, size = form
    try:
        return _Row(
            offset, b"".join(int(it, radix).to_bytes(size, "little") for it in groups), size
        )
    except (ValueError, OverflowError):
        raise Unreadable("starts a dump that is not in hex or octal: use `od -t x1`") from None


def _groups(columns: str) -> list[str]:
    """The bytes' column. The text beside it can look like hex, and is told by what it spells."""
    groups, at = [], 0
    while match := _GROUP.match(columns, at):
        groups.append(match[1])
        at = match.end()
        if columns.startswith(("  ", "\t"), at) and _spells("".join(groups), columns[at:]):
            return groups
    if columns[at:].strip():
        raise Unreadable(
            "starts a dump with text that its bytes do not spell: it has lost its line breaks, "
            "or shows characters or swapped words"
        )
    return groups


def _spells(digits: str, text: str) -> bool:
    if len(digits) % 2:
        return False
    shown = "".join(char for char in text if "!" <= char <= "~" and char != ".")
    wanted = bytes(byte for byte in bytes.fromhex(digits) if 32 < byte < 127 and byte != ord("."))
    return shown == wanted.decode()


def _joined(rows: list[_Row], radix: int) -> bytes | None:
    """The bytes, if the offsets make sense in this radix."""
    try:
        offsets = [int(row.offset, radix) for row in rows]
    except ValueError:
        return None
    if offsets[-1] - offsets[0] > _MOST_BYTES:
        return None
    pieces = []
    for row, start, following, end in zip(rows, offsets, rows[1:], offsets[1:], strict=False):
        size, is_last = end - start, not following.data
        if row.repeats and row.data and size > 0 and (is_last or size % len(row.data) == 0):
            pieces.append((row.data * (size // len(row.data) + 1))[:size])
        elif 0 <= len(row.data) - size < (row.unit if is_last else 1):
            pieces.append(row.data[:size])
        else:
            return None
    return None if rows[-1].repeats else b"".join(pieces) + rows[-1].data
