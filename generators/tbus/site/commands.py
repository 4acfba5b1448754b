"""The commands' arguments and flags, as their own parsers declare them."""

import inspect
import re
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple

from typer.main import get_command

from tbus.common.cli import application

# Each with its function and its page of the manual.
_COMMANDS = {
    "tbus-conform": ("tbus.conformance.cli:conform", "check-a-broker"),
    "tbus-fuzz": ("tbus.fuzz.cli:fuzz", "fuzz"),
    "tbus-gen": ("tbus.generators.cli:gen", "generate"),
    "tbus-broker": ("tbus.reference_broker.command:broker", "run-a-broker"),
    "tbus-decode": ("tbus.codec.decode.cli:decode", "decode"),
    "tbus-analyze": ("tbus.spark.cli:analyze_command", "analyze"),
    "tbus-sample": ("tbus.spark.protocols.tbus.sample.cli:sample", "analyze"),
}
_FLAG = re.compile(r"(?<![\w`])--[a-z][a-z-]*")


class Parameter(NamedTuple):
    spelling: str
    help: str
    default: str


class Command(NamedTuple):
    name: str
    usage: str
    about: str
    manual: str
    parameters: list[Parameter]


@cache
def commands() -> list[Command]:
    found = []
    for name, (home, page) in _COMMANDS.items():
        function = resolve_name(home)
        declared = get_command(application(function)).params
        required = [_spelling(each) for each in declared if each.required]
        optional = [
            f"[{_spelling(each)}]" for each in declared if _is_argument(each) and not each.required
        ]
        usage = " ".join([name, *optional, *required, "[FLAGS]"])
        about, manual = inspect.getdoc(function) or "", f"manual/{page}.md"
        found.append(Command(name, usage, about, manual, [*map(_parameter, declared)]))
    return found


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
