"""The flags with which a user chooses a protocol, and a dialect and extensions of TBus."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tbus import spec
from tbus.common.errors import CannotDo

from . import extensions
from .dialect import Dialect

if TYPE_CHECKING:
    from tbus.spec.protocol import Protocol

ProtocolOption = Annotated[
    str | None,
    typer.Option(
        "--protocol",
        metavar="FILE.py|NAME",
        help="Your own Construct schema, which is run as Python; or mqtt or direct. Default: tbus.",
        autocompletion=lambda: ["tbus", "mqtt"],
    ),
]
DialectOption = Annotated[
    Path | None,
    typer.Option("--dialect", metavar="FILE", help="A dialect file: byte order, property ids, ..."),
]


def extension_option(effect: str) -> Any:
    help_text = f"{effect} A vendor's is run as Python. Repeatable."
    return typer.Option(
        "--extension",
        metavar="NAME|PATH",
        help=help_text,
        autocompletion=lambda: [*extensions.names()],
    )


def read_extensions(arguments: list[str] | None) -> tuple[str, ...]:
    return extensions.chosen(arguments)


def read_dialect(path: Path | None) -> Dialect:
    return spec.load_dialect(path) if path else Dialect()


def read_protocol(
    name: str | None, dialect: Path | None, arguments: list[str] | None
) -> "Protocol":
    # These load Construct, which `--help` must not wait for.
    from tbus.spec.loading import load_protocol

    from .protocol import TBus, tbus

    protocol = tbus() if name is None else load_protocol(name)
    if isinstance(protocol, TBus):
        return tbus(read_dialect(dialect), read_extensions(arguments))
    if dialect or arguments:
        raise CannotDo(f"{'--dialect' if dialect else '--extension'} is only for TBus")
    return protocol
