"""A result to come, which a thread or a task can wait for."""

import copy
from collections.abc import Callable

from ..errors import TBusError


class Outcome:
    __slots__ = ("done", "error", "payload", "waiters")

    def __init__(self) -> None:
        self.done = False
        self.payload = b""
        self.error: TBusError | None = None
        self.waiters: list[Callable[[], object]] = []

    def finish(self, error: TBusError | None = None, payload: bytes = b"") -> None:
        self.error, self.payload, self.done = error, payload, True
        self.wake()

    def is_done(self) -> bool:
        return self.done

    def wake(self) -> None:
        while self.waiters:
            self.waiters.pop()()

    def result(self) -> bytes:
        if self.error:
            raise copy.copy(self.error)  # each raiser gets a traceback of its own
        return self.payload
