"""The command line of the copy that `tbus-gen broker` writes, which cannot use Typer."""

import argparse
from typing import Any, NoReturn

from tbus.common.version import VERSION

from .shell import signals


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tbus_broker: {message}.\n")


def main() -> None:
    signals.hold_hangups()  # before the imports, which take most of the start
    from tbus.codec import wire

    from .launch import CannotStart, launch
    from .options import flags

    parser = _Parser(
        prog="python -m tbus_broker",
        description="Run a TBus broker until SIGINT or SIGTERM, logging to standard output."
        " SIGHUP reloads.",
        allow_abbrev=False,
    )
    for flag in flags(wire.DEFAULT_PORT):
        how: dict[str, Any] = {"action": "store_true"}
        if flag.kind is not bool:
            how = {"action": "append"} if flag.kind is list else {"type": flag.kind}
            how["metavar"] = flag.metavar
        shown = f" (default: {flag.default})" if flag.default else ""
        parser.add_argument(flag.spelling, default=flag.default, help=flag.help + shown, **how)
    parser.add_argument("--version", action="version", version=f"tbus_broker {VERSION}")
    try:
        launch(**vars(parser.parse_args()), codec=wire.CODEC)
    except CannotStart as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
