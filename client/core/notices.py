"""Telling the application that its connection is lost, and that it is restored."""

import copy
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from tbus.common.address import Address

from ..errors import TBusError
from .inbox import Inbox
from .options import Options

T = TypeVar("T")


class Notices:
    """The two alternate, and share one handler queue, which keeps their order."""

    def __init__(self, options: Options, inbox: Inbox) -> None:
        self.is_down = False
        self._options = options
        self._inbox = inbox
        self._calls: deque[Callable[[], object]] = deque()
        self._queue = inbox.callback_queue("connection events", lambda _: self._calls.popleft()())
        self._queue.must_finish = False  # one that blocks must not keep the client from closing

    @property
    def is_busy(self) -> bool:
        return self._queue.busy

    def lost(self, error: TBusError) -> None:
        if not self.is_down:
            self.is_down = True
            self._post(self._options.on_connection_lost, copy.copy(error))

    def restored(self, address: Address) -> None:
        self.is_down = False
        self._post(self._options.on_connection_restored, address)

    def _post(self, callback: Callable[[T], object] | None, argument: T) -> None:
        if callback:
            self._calls.append(partial(callback, argument))
            self._inbox.post(self._queue)
