"""The commands' arguments and flags, as their own parsers declare them."""

import inspect
import re
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple

from typer.main import get_command

from tbus.command.table import SUBCOMMANDS
from tbus.common.cli import application

_FLAG = re.compile(r"(?<![\w`])--[a-z][a-z-]*")


class Parameter(NamedTuple):
    spelling: str
    help: str
    default: str


class Command(NamedTuple):
    name: str
    usage: str
    about: str
    manual: str | None
    parameters: list[Parameter]


@cache
def commands() -> list[Command]:
    found = []
    for name, row in SUBCOMMANDS.items():
        declared = get_command(application(resolve_name(row.function)))
        manual = row.manual and f"manual/{row.manual}.md"
        for word, each in getattr(declared, "commands", {"": declared}).items():
            found.append(_command(f"tbus {name} {word}".strip(), each, manual))
    return found


def _command(name: str, declared: Any, manual: str | None) -> Command:
    shown = [each for each in declared.params if not each.hidden]
    words = [
        _spelling(each) if each.required else f"[{_spelling(each)}]"
        for each in sorted(shown, key=_is_argument, reverse=True)
        if each.required or _is_argument(each)
    ]
    usage, about = " ".join([name, *words, "[FLAGS]"]), inspect.cleandoc(declared.help or "")
    return Command(name, usage, about, manual, [*map(_parameter, shown)])


def _is_argument(declared: Any) -> bool:
    return not declared.opts[0].startswith("-")


def _spelling(declared: Any) -> str:
    flag = "" if _is_argument(declared) else declared.opts[0]
    return f"{flag} {declared.metavar or ''}".strip()


def _parameter(declared: Any) -> Parameter:
    text, _, stated = (declared.help or "").partition(" [default: ")
    has_default = declared.default is not None and declared.default is not False
    default = f"`{declared.default}`" if has_default else stated.removesuffix("]")
    return Parameter(_spelling(declared), _FLAG.sub(r"`\g<0>`", text), default)
