"""tbus-decode: hex in, JSON out."""

import codecs
import io
import json
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import cli
from .dialects import codec_for
from .runtime import MalformedPacket
from .text import printable

if TYPE_CHECKING:
    from .wire import Codec

_GAP = re.compile(r"[\s:,\ufeff]+|(?<=\w)-(?=\w)|(?=0[xX]|\\x)")
_PREFIX = re.compile(r"^(0[xX]|\\x)")


def decode(
    hex_text: Annotated[
        list[str],
        typer.Argument(metavar="HEX", help="Packets in hex, or - for one hex string a line."),
    ],
    dialect: cli.DialectOption = None,
    version: cli.VersionOption = False,
) -> int:
    """Decode TBus packets: one JSON line a packet. A malformed one makes the exit code 1."""
    codec = codec_for(cli.read_dialect(dialect))
    inputs = _input_lines() if hex_text == ["-"] else [("the argument", " ".join(hex_text))]
    verdict = cli.Exit.FINE
    for where, text in inputs:
        for record in _records(codec, _parse_hex(where, text)):
            print(json.dumps(record))
            if "malformed" in record:
                verdict = cli.Exit.AT_FAULT
        sys.stdout.flush()
    return verdict


def _input_lines() -> Iterator[tuple[str, str]]:
    if sys.stdin is None:
        raise cli.CannotDo("cannot read standard input: it is closed")
    try:
        raw = io.BufferedReader(io.FileIO(sys.stdin.fileno(), closefd=False))
        is_utf16 = raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        lines = io.TextIOWrapper(raw, "utf-16" if is_utf16 else "utf-8-sig", errors="replace")
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield f"line {number}", line
    except OSError as error:
        raise cli.CannotDo(f"cannot read standard input: {error.strerror}") from None


def _parse_hex(where: str, text: str) -> bytes:
    groups = [_parse_group(where, group) for group in _GAP.split(text) if group]
    if not groups:
        raise cli.CannotDo(f"{where} has no hex digits")
    return b"".join(groups)


def _parse_group(where: str, group: str) -> bytes:
    """Each group is whole bytes: joining `3 1` into one byte would be a guess."""
    digits = _PREFIX.sub("", group)
    if stray := re.search(r"[^0-9a-fA-F]", digits):
        raise cli.CannotDo(f"{where} is not hex: it holds '{printable(stray[0])}'")
    if len(digits) == 1 and digits != group:  # 0x3, as `hex()` writes it
        digits = "0" + digits
    if not digits or len(digits) % 2:
        raise cli.CannotDo(
            f"{where} has half a byte in '{printable(group, 20)}': write two digits a byte"
        )
    return bytes.fromhex(digits)


def _records(codec: "Codec", data: bytes) -> Iterator[dict[str, Any]]:
    """Up to the first malformed packet, where a peer too would stop."""
    from .plain import to_plain  # renders the wire module, which `--help` must not wait for

    at = 0
    try:
        while at < len(data):
            packet, at = codec.decode_at(data, at)
            yield to_plain(packet)
    except MalformedPacket as error:
        yield {"malformed": error.why, "offset": error.offset, "field": error.field}


def main() -> None:
    cli.run("tbus-decode", decode)
