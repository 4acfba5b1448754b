"""The entry point of `tbus-broker`."""

from .shell import signals


def main() -> None:
    signals.hold_hangups()  # before the imports, which take most of the start
    from tbus.common.cli import run

    from .command import broker

    run("tbus-broker", broker)
