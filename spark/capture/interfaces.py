"""The interfaces of a pcapng section, each with its own link type and clock."""

from collections.abc import Iterable
from struct import unpack_from
from typing import NamedTuple

import numpy as np

from ..common.arrays import Ints
from .records import EARLIEST, LATEST, where

_END_OF_OPTIONS, _IF_TSRESOL, _IF_FCSLEN, _IF_TSOFFSET = 0, 9, 13, 14
_SECOND = 1_000_000_000


class Clock(NamedTuple):
    ticks_per_second: int = 1_000_000
    offset_seconds: int = 0

    def nanoseconds(self, ticks: Ints) -> Ints:
        rate, offset = self.ticks_per_second, self.offset_seconds * _SECOND
        fits = abs(offset) + int(ticks.max(initial=0)) * _SECOND // rate <= LATEST
        if fits and _SECOND % rate == 0:
            return ticks.astype(np.int64) * (_SECOND // rate) + offset
        if fits and rate * _SECOND < 1 << 64:
            seconds, rest = np.divmod(ticks, np.uint64(rate))
            exact: Ints = seconds * np.uint64(_SECOND) + rest * np.uint64(_SECOND) // np.uint64(
                rate
            )
            return exact.astype(np.int64) + offset
        times = (tick * _SECOND // rate + offset for tick in ticks.tolist())
        return np.array([min(max(time, EARLIEST), LATEST) for time in times], np.int64)


class Interface(NamedTuple):
    link: int
    snap_length: int
    clock: Clock
    fcs: int = 0  # bytes


# An interface joins the section, or, for None, a new section begins.
Change = Interface | None


def after_changes(interfaces: Iterable[Interface], changes: Iterable[Change]) -> list[Interface]:
    current = list(interfaces)
    for change in changes:
        if change is None:
            current.clear()
        else:
            current.append(change)
    return current


def parse_interface(data: memoryview, start: int, order: str) -> Interface:
    length, link, snap_length = unpack_from(order + "4xIH2xI", data, start)
    clock, fcs = Clock(), 0
    at, end = start + 16, start + length - 4
    while at < end:
        code, size = unpack_from(order + "HH", data, at)
        at += 4
        if code == _END_OF_OPTIONS or at + size > end:
            break
        if (code, size) == (_IF_TSRESOL, 1):
            base = 2 if data[at] & 0x80 else 10
            clock = clock._replace(ticks_per_second=base ** (data[at] & 0x7F))
        elif (code, size) == (_IF_TSOFFSET, 8):
            clock = clock._replace(offset_seconds=unpack_from(order + "q", data, at)[0])
        elif (code, size) == (_IF_FCSLEN, 1):
            fcs = data[at] if data[at] < 8 else data[at] // 8  # writers give bytes or bits
        at += size + -size % 4
    return Interface(link, snap_length, clock, fcs)


def times_of(ticks: Ints, named: Ints, interfaces: list[Interface]) -> Ints:
    """In nanoseconds, each by the clock of the interface that `named` gives."""
    times = np.empty(len(ticks), np.int64)
    for clock in {interfaces[index].clock for index in np.flatnonzero(np.bincount(named))}:
        rows = where(np.array([interface.clock == clock for interface in interfaces])[named])
        times[rows] = clock.nanoseconds(ticks[rows])
    return times
