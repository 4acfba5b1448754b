"""What becomes of clients when their process forks or ends."""

import atexit
import os
import socket
import sys
from collections.abc import Iterable
from typing import Protocol
from weakref import WeakSet


class _Engine(Protocol):
    def on_exit(self) -> None: ...

    def on_worker_exit(self) -> None: ...

    def on_fork(self) -> object: ...


_engines: WeakSet[_Engine] = WeakSet()
_hooked_workers: set[int] = set()


def register(engine: _Engine) -> None:
    _engines.add(engine)


def hook_worker_exit() -> None:
    """A process of `multiprocessing` ends without running `atexit`."""
    if (util := sys.modules.get("multiprocessing.util")) and os.getpid() not in _hooked_workers:
        _hooked_workers.add(os.getpid())
        util.Finalize(None, _on_worker_exit, exitpriority=0)


def release_in_child(sockets: Iterable[socket.socket]) -> None:
    """Detach the parent's sockets. The descriptors stay open, since their objects close them."""
    with open(os.devnull, "rb") as nothing:
        for each in sockets:
            if each.fileno() >= 0:
                os.dup2(nothing.fileno(), each.fileno(), inheritable=False)


@atexit.register
def _on_exit() -> None:
    for engine in list(_engines):
        engine.on_exit()


def _on_worker_exit() -> None:
    for engine in list(_engines):
        engine.on_worker_exit()


def _on_fork() -> None:
    for engine in list(_engines):
        if (parents := engine.on_fork()) is not None:
            import ctypes

            # Never freed, not even at exit: SQLite, on closing, would delete the parent's log.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(parents))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_on_fork)
