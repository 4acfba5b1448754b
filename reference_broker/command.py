"""The `tbus-broker` command."""

from functools import partial
from inspect import Parameter, Signature
from typing import Annotated, Any

from typer import Option

from tbus.codec import codec_for
from tbus.common.cli import VersionOption
from tbus.common.errors import CannotDo
from tbus.spec.protocols.tbus.constants import DEFAULT_PORT
from tbus.spec.protocols.tbus.flags import DialectOption, read_dialect, read_extensions

from . import extensions
from .options import Flag, flags


def broker(*, dialect: DialectOption = None, version: VersionOption = False, **given: Any) -> None:
    """Run a TBus broker until SIGINT or SIGTERM, logging to standard output. SIGHUP reloads."""
    # This renders the wire module, which `--help` must not wait for.
    from .launch import CannotStart, launch

    names = read_extensions(given["extension"])
    try:
        extensions.check_unused_flags(names, given)
        chosen = read_dialect(dialect)
        launch(
            codec=codec_for(chosen, names),
            more_flags=extensions.extension_flags(),
            extend=partial(extensions.install, names, dialect=chosen),
            **given,
        )
    except CannotStart as error:
        raise CannotDo(str(error)) from None


def _parameter(flag: Flag) -> Parameter:
    kind = list[str] if flag.kind is list else flag.kind
    option = Option(flag.spelling, metavar=flag.metavar, help=flag.help)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return Parameter(flag.name, Parameter.KEYWORD_ONLY, default=flag.default, annotation=annotation)


# Typer reads a command's flags from its signature.
*_common, _ = Signature.from_callable(broker).parameters.values()
_flags = (*flags(DEFAULT_PORT), *extensions.extension_flags())
vars(broker)["__signature__"] = Signature([*map(_parameter, _flags), *_common])
