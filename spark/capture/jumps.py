"""Whether a jump in a capture's times was one of its clock, by what TCP did on either side."""

from collections import defaultdict
from statistics import median_low
from typing import NamedTuple

import numpy as np

from ..common.arrays import Ints
from ..common.times import SECOND

_MILLISECOND = SECOND // 1000
_WIDEST_WINDOW = 64 << 20
_SLOWEST_TICK = 10 * _MILLISECOND  # of the timestamps of any TCP in use
_LEAST_STEP = SECOND * 3 // 4
_MANY_HOSTS, _MANY_FRAMES = 3, 32


class _Seen(NamedTuple):
    """A row of SAMPLED_FRAME."""

    frame: int
    time: int
    direction: int
    fingerprint: int
    host: int
    seq: int
    end: int
    ack: int
    stamp: int
    has_ack: bool
    interface: int


class Jump:
    """`before` and `after` are sampled frames in the order of their capture."""

    def __init__(self, before: Ints, after: Ints) -> None:
        self.size = int(after["time"][0]) - int(before["time"][-1])
        self._before, self._after = _by_direction(before), _by_direction(after)
        self._shared = [each for each in self._before if each in self._after]
        self.step = 0  # by how much the clock is known to have been set
        self.is_suspect = False  # it may have been set forward, but that is not proven
        if -_LEAST_STEP < self.size < 0 and before["interface"][-1] != after["interface"][0]:
            return  # interfaces may stamp their frames a little differently
        if self.size < 0:
            if self._share_that_goes_on(_WIDEST_WINDOW) >= 0.5 and self._has_effect_before_cause():
                self.step = self.size - 1000  # what time did pass cannot be told
        elif leads := self._leads_over_senders():
            if min(leads.values()) >= _LEAST_STEP and any(each ^ 1 in leads for each in leads):
                self.step = min(median_low(leads.values()), self.size - 1000)
        elif self.size >= _shortest_odd_pause(before, after) and self._all_pause_at_once():
            self.step = self.size - 1000 if self._has_impossibly_late_ack() else 0
            self.is_suspect = not self.step

    def _share_that_goes_on(self, most_missing: int) -> float:
        missing = [
            _ahead(self._after[each][0].end, self._before[each][-1].end) for each in self._shared
        ]
        sizes = [
            _ahead(self._after[each][0].end, self._after[each][0].seq) for each in self._shared
        ]
        going_on = sum(
            0 <= far <= size + most_missing for far, size in zip(missing, sizes, strict=True)
        )
        return going_on / len(self._shared) if self._shared else 0

    def _has_effect_before_cause(self) -> bool:
        """True times never show this, in whatever order frames were written."""
        for direction, causes in self._before.items():
            own, replies = self._after.get(direction, []), self._after.get(direction ^ 1, [])
            for cause in causes:
                distances = [
                    _ahead(each.seq, cause.seq) - 1 for each in own[:8] if _precedes(each, cause)
                ]
                distances += [
                    _ahead(each.ack, cause.seq) - 1
                    for each in replies[:8]
                    if each.has_ack and _precedes(each, cause)
                ]
                distances += [
                    _ahead(each.ack, cause.ack) - 1
                    for each in own[:8]
                    if each.has_ack and cause.has_ack and _precedes(each, cause)
                ]
                if any(0 <= each < _WIDEST_WINDOW for each in distances):
                    return True
        return False

    def _leads_over_senders(self) -> dict[int, int]:
        """How much more time the capture shows than each direction's TCP timestamps do."""
        leads = {}
        for direction in self._shared:
            before, after = self._before[direction], self._after[direction]
            if not (before[-1].stamp and after[0].stamp and after[-1].stamp):
                continue
            passed, ticks = _between(before[-1], after[0])
            stretches = _between(before[0], before[-1]), _between(after[0], after[-1])
            counts_milliseconds = any(
                time >= 20 * _MILLISECOND and abs(time - count * _MILLISECOND) <= time // 10
                for time, count in stretches
            )
            if counts_milliseconds or 0 <= ticks * _SLOWEST_TICK < passed // 2:
                # Frames that were held up on their way lead too, but not those behind them.
                spans = (passed, ticks), _between(before[-1], after[-1])
                leads[direction] = min(time - count * _MILLISECOND for time, count in spans)
            elif ticks * _MILLISECOND > passed - _LEAST_STEP:
                leads[direction] = 0
        return leads

    def _all_pause_at_once(self) -> bool:
        """Several hosts go on of their own accord. After a stall, all would wait for one."""
        counts = (sum(map(len, side.values())) for side in (self._before, self._after))
        if min(counts) < _MANY_FRAMES or self._share_that_goes_on(0) < 0.8:
            return False
        speakers: dict[int, int] = {}  # who is first to send data, in each flow
        for each in sorted(row for rows in self._after.values() for row in rows):
            if each.end != each.seq:
                speakers.setdefault(each.direction >> 1, each.host)
        return len(set(speakers.values())) >= _MANY_HOSTS

    def _has_impossibly_late_ack(self) -> bool:
        """No ACK is delayed so long, and no sender waits so long without sending again."""
        rows = [row for rows in self._before.values() for row in rows]
        if sum(row.seq == row.end for row in rows) < len(rows) // 10:
            return False  # bare ACKs were not captured
        latest = max(row.time for row in rows)
        for direction, sent in self._before.items():
            data = [each for each in sent if each.seq != each.end]
            earlier, later = self._before.get(direction ^ 1), self._after.get(direction ^ 1)
            if not (data and later) or latest - data[-1].time > SECOND // 2:
                continue
            end = data[-1].end
            was_open = all(_ahead(end, each.ack) > 0 for each in earlier or () if each.has_ack)
            is_resent = any(_ahead(end, each.seq) > 0 for each in self._after.get(direction, []))
            if was_open and not is_resent and _ahead(later[0].ack, end) >= 0:
                return True
        return False


def _shortest_odd_pause(before: Ints, after: Ints) -> int:
    longest = max(int(np.diff(each["time"]).max(initial=0)) for each in (before, after))
    return max(2 * _LEAST_STEP, 3 * longest)


def _by_direction(rows: Ints) -> dict[int, list[_Seen]]:
    found = defaultdict(list)
    for row in map(_Seen._make, rows[rows["direction"] != 0].tolist()):
        found[row.direction].append(row)
    return dict(found)


def _precedes(effect: _Seen, cause: _Seen) -> bool:
    return effect.time < cause.time - _MILLISECOND


def _between(first: _Seen, last: _Seen) -> tuple[int, int]:
    """By the capture's clock, and by the sender's."""
    return last.time - first.time, _ahead(last.stamp, first.stamp)


def _ahead(number: int, of: int) -> int:
    return (number - of + (1 << 31)) % (1 << 32) - (1 << 31)
