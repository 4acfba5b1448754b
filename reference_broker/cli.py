"""The `tbus-broker` command."""

from typing import Annotated

from typer import Option

from tbus.codec import codec_for
from tbus.codec.cli import CannotDo, DialectOption, VersionOption, read_dialect, run
from tbus.spec.constants import DEFAULT_PORT

from .core.limits import DEFAULT_MAX_PACKET
from .core.log import Level

_LEVELS = ", ".join(Level.__members__)


def broker(
    ip: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[
        int, Option(metavar="N", help="0 picks a free port, and logs it.")
    ] = DEFAULT_PORT,
    neighbor_ip: Annotated[
        str | None, Option(metavar="ADDRESS", help="Join the mesh of the broker there.")
    ] = None,
    neighbor_port: Annotated[int | None, Option(metavar="N", help="That broker's port.")] = None,
    client_limit: Annotated[
        int | None,
        Option(metavar="N", help="The most clients at a time; by default, any number."),
    ] = None,
    log_level: Annotated[str, Option(metavar="LEVEL", help=f"One of {_LEVELS}.")] = "INFO",
    max_packet: Annotated[
        int,
        Option(
            metavar="BYTES",
            help="The largest packet that a client may send, with its header.",
        ),
    ] = DEFAULT_MAX_PACKET,
    dialect: DialectOption = None,
    version: VersionOption = False,
) -> None:
    """Run a TBus broker until SIGINT or SIGTERM. It logs to standard output."""
    # This renders the wire module, which `--help` must not wait for.
    from .launch import CannotStart, launch

    try:
        launch(
            ip=ip,
            port=port,
            neighbor_ip=neighbor_ip,
            neighbor_port=neighbor_port,
            client_limit=client_limit,
            log_level=log_level,
            max_packet=max_packet,
            codec=codec_for(read_dialect(dialect)),
        )
    except CannotStart as error:
        raise CannotDo(str(error)) from None


def main() -> None:
    run("tbus-broker", broker)
