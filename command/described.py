"""The messaging tools as Typer sees commands, for completion and for the reference page.

They run on argparse, because the generated client has them too. These functions are never called.
"""

from argparse import SUPPRESS, Action
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Annotated

from typer import Argument, Option

from .messaging import TOOLS
from .messaging.flags import parser_of


def _parameter(action: Action) -> Parameter:
    metavar = action.metavar if isinstance(action.metavar, str) else None
    kind = bool if action.nargs == 0 else list[str] if action.nargs == "+" else str
    if action.option_strings:
        declared = Option(*action.option_strings, metavar=metavar, help=action.help)
    else:
        declared = Argument(metavar=metavar, help=action.help)
    return Parameter(
        action.dest,
        Parameter.KEYWORD_ONLY,
        default=Parameter.empty if action.required else None,
        annotation=Annotated[kind, declared],
    )


def _described(tool: str) -> Callable[..., None]:
    def command(**_: object) -> None:
        raise NotImplementedError

    parser = parser_of(tool, f"tbus {tool}")
    shown = [each for each in parser._actions if each.help != SUPPRESS and each.dest != "help"]
    command.__doc__ = parser.description
    vars(command)["__signature__"] = Signature([*map(_parameter, shown)])
    return command


globals().update({tool: _described(tool) for tool in TOOLS})
