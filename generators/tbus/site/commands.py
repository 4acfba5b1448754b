"""The commands' arguments and flags, as their own parsers declare them."""

import inspect
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from typer.main import get_command

from tbus.codec.decode import cli as decode_cli
from tbus.common.cli import application
from tbus.conformance import cli as conform_cli
from tbus.fuzz import cli as fuzz_cli
from tbus.generators import cli as gen_cli
from tbus.reference_broker import command as broker_cli
from tbus.spark import cli as analyze_cli
from tbus.spark.protocols.tbus.sample import cli as sample_cli

# Each with its page of the manual.
_COMMANDS: dict[str, tuple[Callable[..., int | None], str]] = {
    "tbus-conform": (conform_cli.conform, "check-a-broker"),
    "tbus-fuzz": (fuzz_cli.fuzz, "fuzz"),
    "tbus-gen": (gen_cli.gen, "generate"),
    "tbus-broker": (broker_cli.broker, "run-a-broker"),
    "tbus-decode": (decode_cli.decode, "decode"),
    "tbus-analyze": (analyze_cli.analyze_command, "analyze"),
    "tbus-sample": (sample_cli.sample, "analyze"),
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
    for name, (function, page) in _COMMANDS.items():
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
