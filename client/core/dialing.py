"""Which broker to dial next, and when."""

import contextlib
import random
from collections import deque
from collections.abc import Callable

from tbus.codec import wire
from tbus.common.address import Address
from tbus.spec.protocols.tbus.urls import parse_address

_MAX_BROKERS_A_ROUND = 16


class DialPlan:
    """A round tries each known broker once. Rounds grow further apart in an outage (CLI-8)."""

    def __init__(self, home: Address) -> None:
        self.address = self._home = self._last_good = home
        self.dial_at = 0.0
        self._down_since: float | None = None
        self._round = [home]
        self._untried: deque[Address] = deque()
        self._random = random.Random()

    def add_referrals(self, server_reference: str, is_allowed: Callable[[Address], bool]) -> None:
        for entry in server_reference.split(wire.SERVER_REFERENCE_SEPARATOR):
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
        if self._down_since is None:
            self._down_since = now
        pause = wire.REDIAL_OUTAGE_SHARE * (now - self._down_since)
        pause = min(max(pause, wire.REDIAL_SHORTEST_SECONDS), wire.REDIAL_LONGEST_SECONDS)
        # The jitter keeps the clients of a restarted broker from all dialling at once.
        self.dial_at = now + pause * self._random.uniform(0.5, 1)
        self.address = self._last_good
        self._round = [self.address]
        self._add(self._home)

    def pause_until(self, now: float) -> float:
        """The time by which the other clients that lost this broker will have reconnected."""
        outage = 0 if self._down_since is None else now - self._down_since
        hold = wire.HOLD_SHORTEST_SECONDS + wire.HOLD_OUTAGE_SHARE * outage
        return now + min(hold, wire.HOLD_LONGEST_SECONDS)

    def note_connected(self) -> None:
        self._last_good = self.address
        self._down_since = None
        self._untried.clear()

    def _add(self, address: Address) -> None:
        if address not in self._round and len(self._round) < _MAX_BROKERS_A_ROUND:
            self._round.append(address)
            self._untried.append(address)
