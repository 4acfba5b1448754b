"""The entry point of `tbus`. It imports little, since a subcommand may block signals first."""

import sys
from pkgutil import resolve_name

from .table import SUBCOMMANDS


def main() -> None:
    if sys.argv[1:2] == ["help"]:
        sys.argv[1:] = [*sys.argv[2:], "--help"]
    if len(sys.argv) > 1 and sys.argv[1] in SUBCOMMANDS:
        name = sys.argv.pop(1)
        chosen = SUBCOMMANDS[name]
        if chosen.start:
            resolve_name(chosen.start)(f"tbus {name}")
        else:
            _run(f"tbus {name}", chosen.function)
    elif sys.argv[1:2] == ["--complete"]:
        resolve_name("tbus.command.completion:complete")(sys.argv[2:])
    else:
        _run("tbus", "tbus.command.overview:app")


def _run(name: str, function: str) -> None:
    from tbus.common import cli

    cli.run(name, resolve_name(function))
