"""The `tbus-broker` command."""

from argparse import ArgumentError, ArgumentParser
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tbus.codec import codec_for
from tbus.common.cli import VersionOption
from tbus.common.errors import CannotDo
from tbus.spec.protocols.tbus.constants import DEFAULT_PORT
from tbus.spec.protocols.tbus.extensions import names
from tbus.spec.protocols.tbus.flags import DialectOption, read_dialect, read_extensions

from . import extensions
from .options import Flag, declare, flags


def broker(*, dialect: DialectOption = None, version: VersionOption = False, **given: Any) -> None:
    """Run a TBus broker until SIGINT or SIGTERM, logging to standard output. SIGHUP reloads."""
    # This renders the wire module, which `--help` must not wait for.
    from .launch import CannotStart, launch

    references = read_extensions(given["extension"])
    try:
        extensions.check_unused_flags(references, given)
        chosen = read_dialect(dialect)
        launch(
            codec=codec_for(chosen, references),
            more_flags=extensions.extension_flags(references),
            extend=partial(extensions.install, references, dialect=chosen),
            **given,
        )
    except CannotStart as error:
        raise CannotDo(str(error)) from None


def _parameter(flag: Flag) -> Parameter:
    kind = list[str] if flag.kind is list else flag.kind
    option = Option(flag.spelling, metavar=flag.metavar, help=flag.help)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return Parameter(flag.name, Parameter.KEYWORD_ONLY, default=flag.default, annotation=annotation)


*_COMMON, _ = Signature.from_callable(broker).parameters.values()


def _declare(more_flags: tuple[Flag, ...]) -> None:
    """Typer reads a command's flags from its signature."""
    declared = map(_parameter, (*flags(DEFAULT_PORT), *more_flags))
    vars(broker)["__signature__"] = Signature([*declared, *_COMMON])


def read_plainly(arguments: list[str]) -> Callable[[], None] | None:
    """`broker` with these arguments, if they are all built-in flags with fitting values.

    Typer is needed only for the rest. It loads pydantic, a quarter of an idle broker's memory.
    """
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    declare(parser, (*flags(DEFAULT_PORT), *extensions.extension_flags()))
    parser.add_argument("--dialect", type=Path)
    with suppress(ArgumentError):
        given, others = parser.parse_known_args(arguments)
        if not others and set(given.extension or ()) <= set(names()):
            return lambda: broker(**vars(given))
    return None


def command_for(arguments: list[str]) -> Callable[..., None]:
    """`broker`, with the flags of the vendors' extensions that these arguments name."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--extension", action="append")
    with suppress(ArgumentError):  # which Typer will report
        named = parser.parse_known_args(arguments)[0].extension
        _declare(extensions.extension_flags(read_extensions(named)))
    return broker


_declare(extensions.extension_flags())
