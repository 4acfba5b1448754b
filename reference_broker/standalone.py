"""The command line of the copy that `tbus-gen broker` writes, which cannot use Typer."""

import argparse
from functools import partial
from typing import NoReturn

from tbus.common.version import VERSION

from .shell import signals


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tbus_broker: {message}.\n")


def main() -> None:
    signals.hold_hangups()  # before the imports, which take most of the start
    from tbus.codec import wire

    from .launch import CannotStart, launch
    from .options import declare, flags
    from .shell.extension import start_extensions
    from .standalone_parts import CODEC, EXTENSIONS, FLAGS

    parser = _Parser(
        prog="python -m tbus_broker",
        description="Run a TBus broker until SIGINT or SIGTERM, logging to standard output."
        " SIGHUP reloads.",
        allow_abbrev=False,
    )
    declare(parser, (*flags(wire.DEFAULT_PORT), *FLAGS))
    parser.add_argument("--version", action="version", version=f"tbus_broker {VERSION}")
    try:
        extend = partial(start_extensions, EXTENSIONS)
        launch(**vars(parser.parse_args()), codec=CODEC, more_flags=FLAGS, extend=extend)
    except CannotStart as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
