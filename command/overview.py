"""`tbus` without a subcommand: its help, its version, and the answer to an unknown name."""

from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from tbus.common import cli
from tbus.common.errors import CannotDo

from .table import SUBCOMMANDS


class _Subcommands(TyperGroup):
    """Lists the subcommands from the table, and imports none."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, each in SUBCOMMANDS.items():
            self.add_command(TyperCommand(name, short_help=each.summary))


app = typer.Typer(cls=_Subcommands, **cli.SETTINGS)


@app.callback(invoke_without_command=True)
def _tbus(context: typer.Context, version: cli.VersionOption = False) -> None:
    """The TBus toolkit. `tbus COMMAND --help` describes a command."""
    if name := context.invoked_subcommand:  # after `--`; otherwise `main` has run it
        raise CannotDo(f"the command comes first, as in tbus {name}")
    print(context.get_help())
