"""The signals that end a run. The entry point imports this first, so it must stay small."""

import signal

ENDING_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
INTERRUPTED = "the run was interrupted"


def block_signals() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)


def unblock_signals() -> None:
    """A signal that came while they were blocked takes effect now."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING_SIGNALS)
