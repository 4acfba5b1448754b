"""Which cases may run at the same time. Concurrency must never cause a verdict.

Each case belongs to one group, which follows from its stage and from what is known of the server.
A case may start if its group is compatible with the groups of all running cases, and if there are
enough free connections and enough room in the store for it.
"""

import itertools
import random
import time
from collections.abc import Collection, Iterable
from enum import IntEnum, auto

from .case import Case, Stage
from .target import Target

_JOBS = {False: 16, True: 48}  # by whether the cases mostly wait for the network
_CONNECTIONS = {False: 48, True: 160}  # by --disruptive
_HEAVY_JOBS = 3
_SLOW_CONNECTIONS = 24
_LONGEST_BACKLOG_SECONDS = 0.05
_FEWEST_CONNECTIONS = 3
_USUAL_CONNECTIONS = 8
_REFUSALS = 9


class Group(IntEnum):
    """Cases start in this order."""

    OWN_SERVER = auto()  # on a server of its own
    CLIENT_LIMIT = auto()
    TIMER = auto()  # mostly asleep
    SHARED = auto()
    STORE_TIMER = auto()  # has the store to itself, and is mostly asleep
    BANDWIDTH = auto()
    STORE = auto()
    ALONE = auto()
    HOSTILE = auto()


_BACKGROUND = {Group.TIMER, Group.OWN_SERVER}
_OWN_STORE = {Group.STORE, Group.STORE_TIMER}
_COMPATIBLE = {
    Group.OWN_SERVER: set(Group) - {Group.OWN_SERVER},
    Group.CLIENT_LIMIT: {Group.OWN_SERVER},
    Group.TIMER: set(Group) - {Group.CLIENT_LIMIT, Group.ALONE},
    Group.SHARED: _BACKGROUND | {Group.SHARED},
    Group.STORE_TIMER: _BACKGROUND | {Group.BANDWIDTH},
    Group.BANDWIDTH: _BACKGROUND | {Group.STORE_TIMER, Group.BANDWIDTH},
    Group.STORE: _BACKGROUND,
    Group.ALONE: {Group.OWN_SERVER},
    Group.HOSTILE: _BACKGROUND | {Group.HOSTILE},
}


class Admission:
    def __init__(self, target: Target, jobs: int | None) -> None:
        self._target = target
        self._jobs = jobs
        self._cap = _SLOW_CONNECTIONS if target.pace.is_slow else _CONNECTIONS[target.disruptive]
        if target.client_limit and not target.launcher:
            # The crash detector needs one slot. A default run leaves half of them to others.
            share = target.client_limit - 1 if target.disruptive else target.client_limit // 2
            self._cap = min(self._cap, max(_FEWEST_CONNECTIONS, share))
        self._ceiling = self._cap
        self._refusals: dict[Case, int] = {}
        self._not_before: dict[Case, float] = {}
        self._groups: dict[Case, Group] = {}
        # The fewest connections at once that the server has kept refusing.
        self.too_many: int | None = None

    def group(self, case: Case) -> Group:
        if case not in self._groups:
            if case.own_server or (case.stage is Stage.CLIENT_LIMIT and self._target.launcher):
                self._groups[case] = Group.OWN_SERVER
            elif self._target.must_run_alone(case):
                self._groups[case] = Group.ALONE
            elif case.stage in (Stage.SHARED, Stage.MESH) and case.seconds:
                self._groups[case] = Group.TIMER
            elif case.stage is Stage.STORE and case.seconds and not self._target.pace.is_slow:
                self._groups[case] = Group.STORE_TIMER
            else:
                self._groups[case] = (
                    Group.SHARED if case.stage is Stage.MESH else Group[case.stage.name]
                )
        return self._groups[case]

    def in_order(self, cases: Iterable[Case]) -> list[Case]:
        """By group. The longest timers go first, as do the repetitions that show the pace."""
        return sorted(cases, key=lambda c: (self.group(c), c.stage.value, -c.seconds, -c.repeats))

    def next_case(self, queue: list[Case], running: Collection[Case]) -> Case | None:
        groups = {self.group(case) for case in running}
        busy = [case for case in running if self._jobs or self.group(case) not in _BACKGROUND]
        if len(busy) >= (self._jobs or _JOBS[self._target.has_high_latency]):
            return None
        if self._target.pace.backlog > _LONGEST_BACKLOG_SECONDS:
            return None
        on_target = [case for case in running if self.group(case) is not Group.OWN_SERVER]
        free_slots = self._cap - sum(case.clients for case in on_target)
        stored = sum(case.stored for case in on_target)
        room = 0 if groups & _OWN_STORE else self._target.most_stored - stored
        open_groups = {group for group, beside in _COMPATIBLE.items() if groups <= beside}
        if self._target.pace.is_slow and Group.TIMER in groups:
            open_groups &= _BACKGROUND  # more work would make a slow server's timers late
        if stored:
            open_groups -= _OWN_STORE
        heavy = [case for case in running if self.group(case) is Group.BANDWIDTH]
        if len(heavy) >= _HEAVY_JOBS or not all(map(self._may_share_bandwidth, heavy)):
            open_groups.discard(Group.BANDWIDTH)
        now = time.monotonic()
        for group, cases in itertools.groupby(queue, self._groups.__getitem__):
            for case in cases if group in open_groups else ():
                fits = case.clients <= free_slots and case.stored <= room
                if heavy and group is Group.BANDWIDTH:
                    fits &= self._may_share_bandwidth(case)
                may_start = fits or group is Group.OWN_SERVER or not on_target
                if may_start and self._not_before.get(case, 0) <= now:
                    return case
            if group is Group.CLIENT_LIMIT:
                return None
            if group not in (Group.HOSTILE, Group.OWN_SERVER):
                open_groups.discard(Group.HOSTILE)
        return None

    def _may_share_bandwidth(self, case: Case) -> bool:
        """A neighbour is sent all that others publish, and a repetition measures the pace."""
        needs_care = self._target.pace.is_slow or not self._target.disruptive
        return not (needs_care or case.mesh or case.repeats or case.proves)

    def finished(self) -> None:
        self._cap = min(self._cap + 1, self._ceiling)

    def refused(self, case: Case, *, alone: bool) -> None:
        """The server was full: use fewer connections, and let the case wait a while."""
        self._cap = min(self._cap, max(_FEWEST_CONNECTIONS, self._target.open_connections * 3 // 4))
        self._ceiling = min(self._ceiling, max(_USUAL_CONNECTIONS, self._cap))
        refusals = self._refusals[case] = self._refusals.get(case, 0) + alone
        # Two runs that share a server must not retry in step.
        pause = min(2.5, 0.1 * 2**refusals) * random.uniform(0.5, 1.5)
        self._not_before[case] = time.monotonic() + pause
        if refusals >= _REFUSALS:
            self.too_many = min(self.too_many or case.clients, case.clients)
