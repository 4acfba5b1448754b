"""The command line."""

import argparse
from typing import NoReturn

from . import __version__, wire
from .core.limits import DEFAULT_MAX_PACKET
from .core.log import Level
from .launch import CannotStart, launch


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tbus_broker: {message}.\n")


def main() -> None:
    parser = _Parser(
        prog="python -m tbus_broker",
        description="Run a TBus broker until SIGINT or SIGTERM. It logs to standard output.",
        allow_abbrev=False,
    )
    flag = parser.add_argument
    flag("--ip", default="127.0.0.1", metavar="ADDRESS", help="where to listen (%(default)s)")
    flag("--port", type=int, default=wire.DEFAULT_PORT, metavar="N", help="0 picks a free port")
    flag("--neighbor-ip", metavar="ADDRESS", help="join the mesh of the broker there")
    flag("--neighbor-port", type=int, metavar="N", help="that broker's port")
    flag("--client-limit", type=int, metavar="N", help="the most clients at a time")
    flag("--log-level", default="INFO", metavar="LEVEL", help=", ".join(Level.__members__))
    flag(
        "--max-packet",
        type=int,
        default=DEFAULT_MAX_PACKET,
        metavar="BYTES",
        help="the largest packet that a client may send, with its header",
    )
    flag("--version", action="version", version=f"tbus_broker {__version__}")
    try:
        launch(**vars(parser.parse_args()), codec=wire.CODEC)
    except CannotStart as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
