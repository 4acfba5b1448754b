"""The `tbus-broker` command."""

from typing import Annotated

from typer import Option

from tbus.codec import codec_for
from tbus.codec.cli import CannotDo, DialectOption, VersionOption, read_dialect, run
from tbus.spec.constants import DEFAULT_PORT

from .core.limits import DEFAULT_MAX_PACKET, LARGEST_MAX_PACKET, SMALLEST_MAX_PACKET
from .core.log import Level

_LEVELS = ", ".join(Level.__members__)


def broker(
    ip: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[
        int, Option(min=0, max=0xFFFF, metavar="N", help="0 picks a free port, and logs it.")
    ] = DEFAULT_PORT,
    neighbor_ip: Annotated[
        str | None, Option(metavar="ADDRESS", help="Join the mesh of the broker there.")
    ] = None,
    neighbor_port: Annotated[
        int | None, Option(min=1, max=0xFFFF, metavar="N", help="That broker's port.")
    ] = None,
    client_limit: Annotated[
        int | None,
        Option(min=0, metavar="N", help="The most clients at a time; by default, any number."),
    ] = None,
    log_level: Annotated[str, Option(metavar="LEVEL", help=f"One of {_LEVELS}.")] = "INFO",
    max_packet: Annotated[
        int,
        Option(
            min=SMALLEST_MAX_PACKET,
            max=LARGEST_MAX_PACKET,
            metavar="BYTES",
            help="The largest packet that a client may send, with its header.",
        ),
    ] = DEFAULT_MAX_PACKET,
    dialect: DialectOption = None,
    version: VersionOption = False,
) -> None:
    """Run a TBus broker until SIGINT or SIGTERM. It logs to standard output."""
    # These render the wire module, which `--help` must not wait for.
    from .core.settings import Settings
    from .server import CannotListen, serve

    level = Level.__members__.get(log_level.upper())
    if level is None:
        raise CannotDo(f"--log-level must be one of {_LEVELS}, not {log_level!r}")
    neighbor = (_host(neighbor_ip), neighbor_port) if neighbor_ip and neighbor_port else None
    if neighbor is None and (neighbor_ip is not None or neighbor_port is not None):
        raise CannotDo("--neighbor-ip and --neighbor-port need a value for both or for neither")
    settings = Settings(
        client_limit=client_limit, max_packet=max_packet, codec=codec_for(read_dialect(dialect))
    )
    try:
        serve(_host(ip), port, neighbor, settings, level)
    except CannotListen as error:
        raise CannotDo(str(error)) from None


def _host(text: str) -> str:
    if text.count(":") == 1 or "/" in text:
        raise CannotDo(f"{text!r} is not a host: give only its name or address, and the port apart")
    return text.strip().removeprefix("[").removesuffix("]")


def main() -> None:
    run("tbus-broker", broker)
