"""The flags with which a user chooses a dialect and extensions."""

from pathlib import Path
from typing import Annotated

import typer

from tbus import spec
from tbus.common.errors import CannotDo

from . import extensions
from .dialect import Dialect

DialectOption = Annotated[
    Path | None,
    typer.Option("--dialect", metavar="FILE", help="A dialect file: byte order, property ids, ..."),
]


def read_extensions(arguments: list[str] | None) -> tuple[str, ...]:
    try:
        return extensions.chosen(arguments)
    except ValueError as error:
        raise CannotDo(str(error)) from None


def read_dialect(path: Path | None) -> Dialect:
    return spec.load_dialect(path) if path else Dialect()
