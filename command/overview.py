"""`tbus` without a subcommand: its help, its version, and what a shell asks to complete a word."""

from pkgutil import resolve_name
from typing import Annotated, Any, Literal

import typer
from typer.completion import get_completion_script  # type: ignore[attr-defined]
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command

from tbus.common import cli
from tbus.common.errors import CannotDo

from .table import SUBCOMMANDS


class _Subcommands(TyperGroup):
    """Lists the subcommands from the table, and imports only the one that a line names."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, each in SUBCOMMANDS.items():
            self.add_command(TyperCommand(name, short_help=each.summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        if name is None:
            return None, None, rest
        return name, get_command(cli.application(resolve_name(SUBCOMMANDS[name].function))), rest


app = typer.Typer(cls=_Subcommands, **cli.SETTINGS)


@app.callback(invoke_without_command=True)
def _tbus(context: typer.Context, version: cli.VersionOption = False) -> None:
    """The TBus toolkit. `tbus COMMAND --help` describes a command."""
    if name := context.invoked_subcommand:  # after `--`; otherwise `main` has run it
        raise CannotDo(f"the command comes first, as in tbus {name}")
    print(context.get_help())


def completion(
    shell: Annotated[
        Literal["bash", "zsh", "fish"], typer.Argument(metavar="SHELL", help="bash, zsh or fish.")
    ],
    version: cli.VersionOption = False,
) -> None:
    """Print the script with which a shell completes subcommands, flags and their choices.

    In bash or zsh, load it with `eval "$(tbus completion SHELL)"`.
    In fish, use `eval (tbus completion fish)`.
    """
    print(get_completion_script(prog_name="tbus", complete_var="_TBUS_COMPLETE", shell=shell))
