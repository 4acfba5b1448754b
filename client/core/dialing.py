"""Which broker to dial next, and when."""

import contextlib
import random
from collections import deque
from collections.abc import Callable, Sequence

from tbus.codec import wire
from tbus.common.address import Address
from tbus.spec.protocols.tbus.urls import parse_address

from ..errors import TBusError

_MAX_REFERRALS_A_ROUND = 15


class DialPlan:
    """A round tries each known broker once. Rounds grow further apart in an outage (CLI-8).

    The brokers are the `given` ones, and those that they refer the client to.
    """

    def __init__(self, given: Sequence[Address]) -> None:
        self.given = given
        self.address = self._preferred = given[0]
        self.last_good: Address | None = None
        self.dial_at = 0.0
        self.down_since: float | None = None
        self._errors: dict[Address, TBusError] = {}  # the latest of each, in this outage
        self._ruled_out: set[Address] = set()
        self._round: list[Address] = []
        self._untried: deque[Address] = deque()
        self._random = random.Random()
        self._begin_round()

    @property
    def has_hope(self) -> bool:
        return not self._ruled_out.issuperset(self.given)

    def add_referrals(self, server_reference: str, is_allowed: Callable[[Address], bool]) -> None:
        for entry in server_reference.split(wire.SERVER_REFERENCE_SEPARATOR):
            with contextlib.suppress(ValueError):
                has_room = len(self._round) < len(self.given) + _MAX_REFERRALS_A_ROUND
                if is_allowed(address := parse_address(entry)) and has_room:
                    self._add(address)

    def rule_out(self) -> None:
        """Dial this broker no more in this outage: another attempt would fare no better."""
        self._ruled_out.add(self.address)

    def pass_over(self) -> None:
        """This broker has gone silent, and would hold up the others if it were dialled first."""
        if self.address in self.given:
            self._preferred = self.given[(self.given.index(self.address) + 1) % len(self.given)]

    def advance(self) -> bool:
        """Move to the next broker of this round, if there is one."""
        if not self._untried:
            return False
        self.address = self._untried.popleft()
        return True

    def next_round(self, now: float) -> None:
        if self.down_since is None:
            self.down_since = now
        pause = wire.REDIAL_OUTAGE_SHARE * (now - self.down_since)
        pause = min(max(pause, wire.REDIAL_SHORTEST_SECONDS), wire.REDIAL_LONGEST_SECONDS)
        # The jitter keeps the clients of a restarted broker from all dialling at once.
        self.dial_at = now + pause * self._random.uniform(0.5, 1)
        self._begin_round()

    def pause_until(self, now: float) -> float:
        """The time by which the other clients that lost this broker will have reconnected."""
        outage = 0 if self.down_since is None else now - self.down_since
        hold = wire.HOLD_SHORTEST_SECONDS + wire.HOLD_OUTAGE_SHARE * outage
        return now + min(hold, wire.HOLD_LONGEST_SECONDS)

    def note_connected(self) -> None:
        self.last_good = self._preferred = self.address
        self.down_since = None
        for each in (self._untried, self._errors, self._ruled_out):
            each.clear()

    def note_failure(self, error: TBusError) -> None:
        if self.address in self.given:
            self._errors[self.address] = error

    def summary(self, last: TBusError) -> TBusError:
        """One error for all given brokers. It is of the kind that the user must act on."""
        if len(self._errors) < 2:
            return last
        final = (error for address, error in self._errors.items() if address in self._ruled_out)
        chief, text = next(final, last), "; ".join(map(str, self._errors.values()))
        return type(chief)(text, code=chief.code, reason=chief.reason)

    def _begin_round(self) -> None:
        self._round.clear()
        self._untried.clear()
        first = self.given.index(self._preferred) if self._preferred in self.given else 0
        for address in (self._preferred, *self.given[first:], *self.given[:first]):
            self._add(address)
        self.advance()

    def _add(self, address: Address) -> None:
        if address not in self._round and address not in self._ruled_out:
            self._round.append(address)
            self._untried.append(address)
