"""How a call waits without blocking: it yields what it waits for."""

import math
from collections.abc import Callable, Generator
from time import monotonic
from typing import TypeVar

T = TypeVar("T")
OVERHEAD = 256  # what a queued message counts for, besides its bytes


class Changes:
    """Something that can be waited on."""

    def __init__(self) -> None:
        self.wakers: dict[Callable[[], object], None] = {}

    def notify(self) -> None:
        if self.wakers:
            wakers, self.wakers = self.wakers, {}
            for wake in wakers:
                wake()

    def notify_first(self) -> None:
        """For when there is enough for one, and thousands may wait."""
        if wake := next(iter(self.wakers), None):
            del self.wakers[wake]
            wake()


Wait = tuple[Changes, float]  # with a deadline
Steps = Generator[Wait, None, T]


def deadline_after(seconds: float | None) -> float:
    return math.inf if seconds is None else monotonic() + seconds


def until(changes: Changes, condition: Callable[[], object], deadline: float) -> Steps[bool]:
    while not condition():
        if monotonic() >= deadline:
            return False
        yield changes, deadline
    return True


class Budget(Changes):
    """Bytes that are queued. One message may go over the limit, so that any size gets through."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit, self.used = limit, 0

    def has_room(self) -> bool:
        return self.used < self.limit

    def free(self, size: int) -> None:
        self.used -= size
        if self.used < self.limit:
            self.notify()
