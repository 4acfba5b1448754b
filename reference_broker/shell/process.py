"""What the broker sets up in its process: file descriptors and the event loop."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable

_SPARE_DESCRIPTORS = 100  # for connections to neighbours, the status page and the event loop


def descriptors_for_links() -> int:
    """Raises the limit on open files as far as the system allows, and keeps some spare."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # macOS promises more than it gives
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        allowed = most
    if allowed == resource.RLIM_INFINITY:
        return sys.maxsize
    return allowed - min(_SPARE_DESCRIPTORS, allowed // 2)


def fill_standard_descriptors() -> None:
    """If standard output is closed, a client's socket would get its number, and the log."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    if sys.stdout is None:
        sys.stdout = os.fdopen(1, "w", closefd=False)


def loop_factory() -> Callable[[], asyncio.AbstractEventLoop]:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop
    return uvloop.new_event_loop
