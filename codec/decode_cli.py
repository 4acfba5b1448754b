"""tbus-decode: hex in, JSON out."""

import codecs
import io
import json
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tbus.spec import Dialect, extensions

from . import cli
from .dialects import codec_for
from .runtime import MalformedPacket
from .text import printable

if TYPE_CHECKING:
    from .wire import Codec

_GAP = re.compile(r"[\s:,\ufeff]+|(?<=\w)-(?=\w)|(?=0[xX]|\\x)")
_PREFIX = re.compile(r"^(0[xX]|\\x)")
_CARRIED = "carried"  # the key for the packets in a frame


def decode(
    hex_text: Annotated[
        list[str],
        typer.Argument(metavar="HEX", help="Packets in hex, or - for one hex string a line."),
    ],
    extension: Annotated[
        list[str] | None,
        typer.Option(
            "--extension",
            metavar="NAME",
            help="Know what this extension adds; if it has frames, read those. Repeatable.",
        ),
    ] = None,
    dialect: cli.DialectOption = None,
    version: cli.VersionOption = False,
) -> int:
    """Decode TBus packets: one JSON line a packet. A malformed one makes the exit code 1."""
    layers = _layers(cli.read_dialect(dialect), cli.read_extensions(extension))
    inputs = _input_lines() if hex_text == ["-"] else [("the argument", " ".join(hex_text))]
    verdict = cli.Exit.FINE
    for where, text in inputs:
        for record in _records(layers, _parse_hex(where, text)):
            print(json.dumps(record))
            if any("malformed" in each for each in (record, *record.get(_CARRIED, ()))):
                verdict = cli.Exit.AT_FAULT
        sys.stdout.flush()
    return verdict


def _layers(dialect: Dialect, names: tuple[str, ...]) -> list["Codec"]:
    """The codec of the frames, if there are any, and then that of TBus."""
    framed = [name for name in names if extensions.load(name).framing_model(dialect)]
    if len(framed) > 1:
        raise cli.CannotDo(f"{' and '.join(framed)} each have frames of their own: name only one")
    if not framed:
        return [codec_for(dialect, names)]
    from .framing import framing_wire

    return [framing_wire(framed[0], dialect).CODEC, codec_for(dialect, names)]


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


def _records(layers: list["Codec"], data: bytes) -> Iterator[dict[str, Any]]:
    """Up to the first malformed packet, where a peer too would stop."""
    from .plain import to_plain  # renders the wire module, which `--help` must not wait for

    (codec, *inner), at = layers, 0
    try:
        while at < len(data):
            packet, at = codec.decode_at(data, at)
            record = to_plain(packet)
            for name in tuple(record) if inner else ():
                if isinstance(payload := getattr(packet, name, None), bytes):
                    record[_CARRIED] = list(_records(inner, payload))
            yield record
    except MalformedPacket as error:
        yield {"malformed": error.why, "offset": error.offset, "field": error.field}


def main() -> None:
    cli.run("tbus-decode", decode)
