"""From a command line to an exit code."""

import signal
import sys
from typing import NoReturn

from tbus.common.errors import CannotDo
from tbus.common.version import VERSION

from . import TOOLS, flags
from .streams import complain

_CANNOT_DO, _INTERRUPTED = 2, 130


def main(program: str) -> NoReturn:
    """The entry point of `tbus TOOL`."""
    sys.exit(_run(program.split()[-1], program, sys.argv[1:], is_standalone=False))


def main_of_package(package: str, *, is_standalone: bool) -> NoReturn:
    """The entry point of `python -m PACKAGE TOOL`."""
    parser = flags.Parser(
        f"python -m {package}", description="Publish, subscribe, request and serve from the shell."
    )
    parser.add_argument("--version", action="version", version=f"{package} {VERSION}")
    tools = parser.add_subparsers(required=True, metavar="COMMAND", dest="tool")
    for name, summary in TOOLS.items():
        tools.add_parser(name, help=summary)
    try:
        tool = parser.parse_args(sys.argv[1:2]).tool
    except CannotDo as error:
        complain(package, error)
        sys.exit(_CANNOT_DO)
    sys.exit(_run(tool, f"{parser.prog} {tool}", sys.argv[2:], is_standalone=is_standalone))


def _run(tool: str, program: str, words: list[str], *, is_standalone: bool) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options = flags.parse(tool, program, words, is_standalone=is_standalone)
        options.program = program
        from .tools import run  # renders the codec, which `--help` must not wait for

        return run(tool, options)
    except BrokenPipeError:  # as under `| head`
        return 0
    except (CannotDo, ValueError, OSError) as error:
        complain(program, error)
        return _CANNOT_DO
    except KeyboardInterrupt:
        return _INTERRUPTED
