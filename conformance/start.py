"""The entry point of `tbus conform`. It blocks signals until the run can write its reports."""

from .engine.signals import block_signals


def main(name: str = "tbus-conform") -> None:
    block_signals()
    from .cli import main as run

    run(name)
