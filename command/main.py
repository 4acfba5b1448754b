"""The entry point of `tbus`."""

import pkgutil
import sys

from tbus.common import cli

from .table import SUBCOMMANDS


def main() -> None:
    name = sys.argv.pop(1)
    cli.run(f"tbus {name}", pkgutil.resolve_name(SUBCOMMANDS[name].function))
