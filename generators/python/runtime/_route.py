"""Which broker to dial next, and when."""

import contextlib
import random
from collections import deque
from collections.abc import Callable

from ._address import Address, parse_address
from .wire import SERVER_REFERENCE_SEPARATOR

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0
_MAX_BROKERS_A_ROUND = 16


class Route:
    """A round tries each known broker once. Rounds are ever further apart until one succeeds."""

    def __init__(self, home: Address) -> None:
        self.address = self._home = self._last_good = home
        self.dial_at = 0.0
        self._pause = _FIRST_PAUSE_SECONDS
        self._round = [home]
        self._untried: deque[Address] = deque()
        self._random = random.Random()

    def refer(self, server_reference: str, is_allowed: Callable[[Address], bool]) -> None:
        for entry in server_reference.split(SERVER_REFERENCE_SEPARATOR):
            with contextlib.suppress(ValueError):
                if is_allowed(address := parse_address(entry)):
                    self._add(address)

    def advance(self) -> bool:
        """Move to the next broker of this round, if there is one."""
        if not self._untried:
            return False
        self.address = self._untried.popleft()
        return True

    def next_round(self, now: float) -> None:
        # The jitter keeps the clients of a restarted broker from all dialling at once.
        self.dial_at = now + self._pause * self._random.uniform(0.5, 1)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        self.address = self._last_good
        self._round = [self.address]
        self._add(self._home)

    def arrived(self) -> None:
        self._last_good = self.address
        self._pause = _FIRST_PAUSE_SECONDS
        self._untried.clear()

    def _add(self, address: Address) -> None:
        if address not in self._round and len(self._round) < _MAX_BROKERS_A_ROUND:
            self._round.append(address)
            self._untried.append(address)
