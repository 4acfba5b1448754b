"""The entry point of `tbus-broker`."""

import sys

from .shell import signals


def main(name: str = "tbus-broker") -> None:
    signals.hold_hangups()  # before the imports, which take most of the start
    from tbus.common.cli import give_up, run
    from tbus.common.errors import CannotDo

    from .command import command_for, read_plainly

    try:
        if plain := read_plainly(sys.argv[1:]):
            return plain()
        command = command_for(sys.argv[1:])
    except CannotDo as error:
        give_up(name, str(error))
    run(name, command)
