"""The command `tbus directory`."""

from typing import Annotated

from typer import Option

from tbus.common.errors import CannotDo
from tbus.spec.protocols.direct.constants import DEFAULT_PORT, MAX_TICKS, TICKS_PER_SECOND


def directory(
    port: Annotated[
        int, Option(metavar="N", min=0, max=0xFFFF, help="The TCP port; 0 takes a free one.")
    ] = DEFAULT_PORT,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen; 0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    unix: Annotated[
        str | None, Option(metavar="PATH", help="Listen on this Unix socket too.")
    ] = None,
    cache_seconds: Annotated[
        float, Option(metavar="S", help="How long a node may keep an answer.")
    ] = 60,
    quiet: Annotated[bool, Option("--quiet", help="Log only warnings.")] = False,
) -> None:
    """Run a directory for the protocol Direct until SIGINT or SIGTERM."""
    # These render the codec, which `--help` must not wait for.
    from ..core.log import Level
    from ..errors import CannotStart
    from .core.context import Settings
    from .server import serve

    most = MAX_TICKS // TICKS_PER_SECOND
    if not 0 <= cache_seconds <= most:
        raise CannotDo(f"--cache-seconds must be from 0 to {most}")
    settings = Settings(cache_seconds=cache_seconds)
    try:
        serve(host, port, unix, settings, Level.WARN if quiet else Level.INFO)
    except CannotStart as error:
        raise CannotDo(str(error)) from None
