"""`tbus route`."""

from pathlib import Path
from typing import Annotated

import typer

from tbus.common.cli import Exit, VersionOption
from tbus.common.errors import CannotDo
from tbus.common.text import printable

from . import NEEDS_EXTRA

DEFAULT_HTTP_PORT = 5065


def route(
    config: Annotated[Path, typer.Argument(metavar="CONFIG.toml", help="The ports and routes.")],
    check: Annotated[
        bool, typer.Option("--check", help="Only validate the file, and connect to nothing.")
    ] = False,
    event: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Like --check, and show where this JSON event would go. - is stdin.",
        ),
    ] = None,
    source: Annotated[
        str | None,
        typer.Option("--from", metavar="PORT", help="The source of --event; by default, each one."),
    ] = None,
    replay: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Send the letters of this dead-letter file, and end."),
    ] = None,
    http_ip: Annotated[
        str, typer.Option(metavar="IP", help="The address of /health and /metrics.")
    ] = "127.0.0.1",
    http_port: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            max=0xFFFF,
            help=f"Their port: by default {DEFAULT_HTTP_PORT}, or a free one if that is taken.",
        ),
    ] = None,
    version: VersionOption = False,
) -> int:
    """Route CloudEvents between TBus, MQTT, AMQP, NATS, webhooks and sockets, at least once."""
    try:
        import uvloop

        from . import service
        from .check import journey, overview
        from .config import load
        from .replay import replay as send_again
    except ModuleNotFoundError:
        raise CannotDo(f"this command {NEEDS_EXTRA}") from None

    if replay and (check or event):
        raise CannotDo("--replay cannot go with --check or --event")
    if source and not event:
        raise CannotDo("--from needs --event")
    if check or event:
        loaded = load(config)
        lines = list(journey(loaded, event, source) if event else overview(loaded))
        print(*map(printable, [f"{config} is valid.", *lines]), sep="\n")
        return Exit.FINE
    service.start_log()
    if replay:
        sent, kept = uvloop.run(send_again(load(config), replay))
        print(f"{sent} replayed, {kept.total()} left in {printable(str(replay))}")
        for why, count in kept.most_common(10):
            print(f"  {count}: {printable(why)}")
        return Exit.AT_FAULT if kept else Exit.FINE
    uvloop.run(service.serve(config, http_ip, http_port, DEFAULT_HTTP_PORT))
    return Exit.FINE
