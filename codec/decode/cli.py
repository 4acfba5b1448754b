"""tbus-decode: hex in, JSON out."""

import io
import json
import sys
from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from tbus.common import cli
from tbus.common.errors import CannotDo
from tbus.common.textfile import encoding_of
from tbus.spec.protocols.tbus.flags import (
    DialectOption,
    ProtocolOption,
    extension_option,
    read_protocol,
)

from .hex_text import NotHex, Paste, pastes, unwrapped

if TYPE_CHECKING:
    from .records import Reader

_LINK_HEADER_SIZES = (0, 4, 14, 16, 18, 20)  # none, loopback, Ethernet, cooked, VLAN, cooked 2
_TCP = 6
_TELLING_SIZE = 8  # shorter bytes can decode by chance


class Side(StrEnum):
    CLIENT = "client"
    SERVER = "server"


def decode(
    hex_text: Annotated[
        list[str],
        typer.Argument(metavar="HEX", help="Packets in hex, a dump or an array; - reads stdin."),
    ],
    protocol: ProtocolOption = None,
    sender: Annotated[
        Side | None,
        typer.Option("--from", help="Who sent the bytes, if the two sides have their own packets."),
    ] = None,
    extension: Annotated[
        list[str] | None,
        extension_option("Know what this extension adds; if it has frames, read those."),
    ] = None,
    dialect: DialectOption = None,
    version: cli.VersionOption = False,
) -> int:
    """Decode packets: one JSON line a packet. A malformed one makes the exit code 1."""
    from .records import Reader, is_sound  # `--help` must not wait for Construct

    chosen = read_protocol(protocol, dialect, extension)
    outermost = next(iter(getattr(chosen, "carriers", ())), chosen)
    reader = Reader(outermost, sender.value if sender else None)
    is_stdin = hex_text == ["-"]
    verdict = cli.Exit.FINE
    try:
        for paste in _from_stdin(reader) if is_stdin else _from_argument(" ".join(hex_text)):
            records = reader.read(paste.data)
            if not is_sound(records):
                _check_for_mix_up(reader, paste)
                verdict = cli.Exit.AT_FAULT
            sys.stdout.writelines(json.dumps(record) + "\n" for record in records)
            sys.stdout.flush()
    except NotHex as error:
        raise CannotDo(f"{f'line {error.line}' if is_stdin else 'the argument'} {error}") from None
    if reader.has_guessed:
        print(
            "Read as the client's bytes. A server could send them too: see --from.", file=sys.stderr
        )
    return verdict


def _from_argument(text: str) -> list[Paste]:
    found = list(pastes(text.splitlines()))
    if not any(each.data for each in found):
        raise NotHex(1, "has no hex digits")
    if all(each.is_plain for each in found):
        return [Paste(1, b"".join(each.data for each in found))]
    return found


def _from_stdin(reader: "Reader") -> Iterator[Paste]:
    if sys.stdin is None:
        raise CannotDo("cannot read standard input: it is closed")
    return unwrapped(pastes(_input_lines()), reader.frame_end)


def _input_lines() -> Iterator[str]:
    try:
        raw = io.BufferedReader(io.FileIO(sys.stdin.fileno(), closefd=False))
        yield from io.TextIOWrapper(raw, encoding_of(raw.peek(2)), errors="replace")
    except OSError as error:
        raise CannotDo(f"cannot read standard input: {error.strerror}") from None


def _check_for_mix_up(reader: "Reader", paste: Paste) -> None:
    """Bytes that were copied wrongly are not the sender's fault."""
    data = paste.data
    if start := _payload_start(data):
        raise NotHex(
            paste.line,
            f"holds a whole frame, with its IP and TCP headers: leave out the first {start} bytes",
        )
    # Bytes can fit a loose schema by chance, so there only a dump is suspected.
    if len(data) % 2 == 0 and not (paste.is_plain and reader.protocol.source):
        swapped = bytearray(data)
        swapped[::2], swapped[1::2] = data[1::2], data[::2]
        for each in {bytes(swapped), bytes(swapped).removesuffix(b"\0")}:
            if len(each) >= _TELLING_SIZE and reader.would_read(each):
                why = "has each two bytes swapped, as by `od -x` or `hexdump`: use `xxd` instead"
                raise NotHex(paste.line, why)


def _payload_start(data: bytes) -> int | None:
    """Where TCP's payload starts, if this is an IP packet behind one of the usual link headers."""
    for link in _LINK_HEADER_SIZES:
        ip = data[link:]
        if len(ip) < 40:
            continue
        if ip[0] == 0x45 and ip[9] == _TCP and 0 <= len(ip) - int.from_bytes(ip[2:4]) <= 10:
            return link + 20 + 4 * (ip[32] >> 4)
        if ip[0] >> 4 == 6 and ip[6] == _TCP and len(ip) == 40 + int.from_bytes(ip[4:6]) >= 60:
            return link + 40 + 4 * (ip[52] >> 4)
    return None


def main() -> None:
    cli.run("tbus-decode", decode)
