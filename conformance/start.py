"""The entry point of tbus-conform. It holds signals back until the run can write its reports."""

import signal

ENDING_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
INTERRUPTED = "the run was interrupted"


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    from .cli import main as run

    run()
