"""Which cases may run at the same time. Concurrency must never cause a verdict."""

import itertools
import random
import time
from collections.abc import Collection, Iterable
from enum import IntEnum, auto

from ..suites.tbus.harness.target import GENTLE_STORED_ITEMS, TBusTarget
from .case import Case, Stage

_JOBS = {False: 16, True: 48}  # by whether the cases mostly wait for the network
_DISRUPTIVE_STORED_ITEMS = 400
_CONNECTIONS = {False: 48, True: 160}  # by --disruptive
_HEAVY_JOBS = 3
_SLOW_CONNECTIONS = 24
_LONGEST_BACKLOG_SECONDS = 0.05
_FEWEST_CONNECTIONS = 3
_USUAL_CONNECTIONS = 8
_REFUSALS = 9


class Lane(IntEnum):
    """Cases start in this order."""

    ASIDE = auto()  # on a broker of its own
    CLIENT_LIMIT = auto()
    TIMER = auto()  # mostly asleep
    SHARED = auto()
    STORE_TIMER = auto()  # has the store to itself, and is mostly asleep
    BANDWIDTH = auto()
    STORE = auto()
    ALONE = auto()
    HOSTILE = auto()


_BACKGROUND = {Lane.TIMER, Lane.ASIDE}
_OWN_STORE = {Lane.STORE, Lane.STORE_TIMER}
_MAY_JOIN = {
    Lane.ASIDE: set(Lane) - {Lane.ASIDE},
    Lane.CLIENT_LIMIT: {Lane.ASIDE},
    Lane.TIMER: set(Lane) - {Lane.CLIENT_LIMIT, Lane.ALONE},
    Lane.SHARED: _BACKGROUND | {Lane.SHARED},
    Lane.STORE_TIMER: _BACKGROUND | {Lane.BANDWIDTH},
    Lane.BANDWIDTH: _BACKGROUND | {Lane.STORE_TIMER, Lane.BANDWIDTH},
    Lane.STORE: _BACKGROUND,
    Lane.ALONE: {Lane.ASIDE},
    Lane.HOSTILE: _BACKGROUND | {Lane.HOSTILE},
}


class Admission:
    def __init__(self, target: TBusTarget, jobs: int | None) -> None:
        self._target = target
        self._jobs = jobs
        self._most_stored = _DISRUPTIVE_STORED_ITEMS if target.disruptive else GENTLE_STORED_ITEMS
        self._cap = _SLOW_CONNECTIONS if target.pace.is_slow else _CONNECTIONS[target.disruptive]
        if target.client_limit and not target.launcher:
            # One place is the sentinel's; a gentle run leaves half of them to others.
            share = target.client_limit - 1 if target.disruptive else target.client_limit // 2
            self._cap = min(self._cap, max(_FEWEST_CONNECTIONS, share))
        self._ceiling = self._cap
        self._refusals: dict[Case, int] = {}
        self._not_before: dict[Case, float] = {}
        self._lanes: dict[Case, Lane] = {}
        # The fewest connections at once that the broker has kept refusing.
        self.too_many: int | None = None

    def lane(self, case: Case) -> Lane:
        if case not in self._lanes:
            if case.own_broker or (case.stage is Stage.CLIENT_LIMIT and self._target.launcher):
                self._lanes[case] = Lane.ASIDE
            elif (case.mesh or case.stage is Stage.STORE) and self._target.fails_on_neighbour_loss:
                self._lanes[case] = Lane.ALONE
            elif case.stage in (Stage.SHARED, Stage.MESH) and case.seconds:
                self._lanes[case] = Lane.TIMER
            elif case.stage is Stage.STORE and case.seconds and not self._target.pace.is_slow:
                self._lanes[case] = Lane.STORE_TIMER
            else:
                self._lanes[case] = (
                    Lane.SHARED if case.stage is Stage.MESH else Lane[case.stage.name]
                )
        return self._lanes[case]

    def in_order(self, cases: Iterable[Case]) -> list[Case]:
        """Lane by lane. The longest timers go first, as do the repetitions that show the pace."""
        return sorted(cases, key=lambda c: (self.lane(c), c.stage.value, -c.seconds, -c.repeats))

    def next_case(self, queue: list[Case], running: Collection[Case]) -> Case | None:
        lanes = {self.lane(case) for case in running}
        busy = [case for case in running if self._jobs or self.lane(case) not in _BACKGROUND]
        if len(busy) >= (self._jobs or _JOBS[self._target.has_high_latency]):
            return None
        if self._target.pace.backlog > _LONGEST_BACKLOG_SECONDS:
            return None
        on_target = [case for case in running if self.lane(case) is not Lane.ASIDE]
        places = self._cap - sum(case.clients for case in on_target)
        stored = sum(case.stored for case in on_target)
        room = (
            0 if lanes & _OWN_STORE else min(self._most_stored, self._target.memory_limit) - stored
        )
        open_lanes = {lane for lane, beside in _MAY_JOIN.items() if lanes <= beside}
        if self._target.pace.is_slow and Lane.TIMER in lanes:
            open_lanes &= _BACKGROUND  # its timers are only as good as its backlog is short
        if stored:
            open_lanes -= _OWN_STORE
        heavy = [case for case in running if self.lane(case) is Lane.BANDWIDTH]
        if len(heavy) >= _HEAVY_JOBS or not all(map(self._may_share_bandwidth, heavy)):
            open_lanes.discard(Lane.BANDWIDTH)
        now = time.monotonic()
        for lane, cases in itertools.groupby(queue, self._lanes.__getitem__):
            for case in cases if lane in open_lanes else ():
                fits = case.clients <= places and case.stored <= room
                if heavy and lane is Lane.BANDWIDTH:
                    fits &= self._may_share_bandwidth(case)
                may_start = fits or lane is Lane.ASIDE or not on_target
                if may_start and self._not_before.get(case, 0) <= now:
                    return case
            if lane is Lane.CLIENT_LIMIT:
                return None
            if lane not in (Lane.HOSTILE, Lane.ASIDE):
                open_lanes.discard(Lane.HOSTILE)
        return None

    def _may_share_bandwidth(self, case: Case) -> bool:
        """A neighbour is sent all that others publish, and a repetition measures the pace."""
        is_spared = self._target.pace.is_slow or not self._target.disruptive
        return not (is_spared or case.mesh or case.repeats or case.proves)

    def finished(self) -> None:
        self._cap = min(self._cap + 1, self._ceiling)

    def refused(self, case: Case, *, alone: bool) -> None:
        """An unexpected CONNACK 131: use fewer places, and let the case wait a while."""
        self._cap = min(self._cap, max(_FEWEST_CONNECTIONS, self._target.open_connections * 3 // 4))
        self._ceiling = min(self._ceiling, max(_USUAL_CONNECTIONS, self._cap))
        refusals = self._refusals[case] = self._refusals.get(case, 0) + alone
        # Two runs that share a broker must not retry in step.
        pause = min(2.5, 0.1 * 2**refusals) * random.uniform(0.5, 1.5)
        self._not_before[case] = time.monotonic() + pause
        if refusals >= _REFUSALS:
            self.too_many = min(self.too_many or case.clients, case.clients)
