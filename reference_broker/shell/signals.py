"""SIGINT and SIGTERM stop the broker. SIGHUP reloads its files, and at no time ends it."""

import contextlib
import signal
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


def hold_hangups() -> None:
    """Defer SIGHUP until `handled`. Ignoring it could miss a change to a file just read."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})


@contextlib.contextmanager
def handled(
    loop: "AbstractEventLoop", stop: Callable[[], None], reload: Callable[[], None]
) -> Iterator[None]:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
        with contextlib.suppress(NotImplementedError):  # Windows has only the line above
            loop.add_signal_handler(number, stop)
    if sys.platform == "win32":
        yield
        return
    # Not the loop's own handler, which gives way to the fatal default when the loop closes.
    signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(reload))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGHUP})
    try:
        yield
    finally:
        hold_hangups()
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
