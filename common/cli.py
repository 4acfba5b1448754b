"""What all commands share: exit codes, common flags, and errors as one sentence."""

import errno
import io
import os
import sys
from collections.abc import Callable
from enum import IntEnum
from typing import Annotated, Any, NoReturn

import typer

from tbus.common.version import VERSION

from .errors import CannotDo
from .text import printable


class Exit(IntEnum):
    FINE = 0
    AT_FAULT = 1  # the thing examined
    NOT_DONE = 2  # the job


def _show_version(asked: bool) -> None:
    if asked:
        print(f"tbus {VERSION}")
        raise typer.Exit


VersionOption = Annotated[
    bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
]


SETTINGS: dict[str, Any] = {
    "add_completion": False,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}


def application(command: Callable[..., int | None]) -> typer.Typer:
    """A function as a command. One with commands of its own is a `Typer` already."""
    if isinstance(command, typer.Typer):
        return command
    app = typer.Typer(**SETTINGS)
    app.command(context_settings=SETTINGS["context_settings"])(command)
    return app


def run(name: str, command: Callable[..., int | None]) -> NoReturn:
    """Run a typer-annotated function as the program `name`, and exit with what it returns."""
    _prepare_output()
    try:
        code = application(command)(prog_name=name, standalone_mode=False)
        sys.stdout.flush()
    except CannotDo as error:
        give_up(name, str(error))
    except SystemExit as leaving:
        # Typer answers a reader that left with exit 1, which would blame the thing examined.
        if not isinstance(leaving.__context__, BrokenPipeError):
            raise
        code = Exit.NOT_DONE
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        # Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno == errno.ENOSPC:
            give_up(name, f"cannot write the results: {error.strerror}")
        code = Exit.NOT_DONE
    except typer.TyperException as error:
        path = getattr(getattr(error, "ctx", None), "command_path", name)
        give_up(path, f"{' '.join(error.format_message().split()).rstrip('.')} (see {path} --help)")
    sys.exit(int(code or 0))


def _prepare_output() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed by the caller
            setattr(sys, name, stream := open(os.devnull, "w"))  # noqa: SIM115
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def give_up(name: str, sentence: str) -> NoReturn:
    print(f"{name}: {printable(sentence).rstrip('.')}.", file=sys.stderr)
    sys.exit(Exit.NOT_DONE)
