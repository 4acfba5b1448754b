"""The pcapng format: typed blocks, in sections that each describe their own interfaces."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from struct import Struct, unpack_from
from typing import NamedTuple

import numpy as np

from ..arrays import Ints, Mask
from .records import (
    EARLIEST,
    LATEST,
    Bytes,
    Contents,
    Frames,
    Scan,
    first_confirmed,
    first_true,
    follow,
    gather,
    where,
)

MAGIC = b"\n\r\r\n"
_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
# Wireshark also gives frame numbers to journal entries, system calls and custom blocks.
_NUMBERED = (_OLD_PACKET, _SIMPLE_PACKET, _PACKET, 9, 0x204, 0x216, 0x221, 0xBAD, 0x40000BAD)
_BYTE_ORDER_MARK = 0x1A2B3C4D
_ORDERS = {_BYTE_ORDER_MARK.to_bytes(4, "little"): "<", _BYTE_ORDER_MARK.to_bytes(4, "big"): ">"}
_SHORTEST, _SHORTEST_INTERFACE, _SHORTEST_SECTION, _LONGEST = 12, 20, 28, 128 << 20
_END_OF_OPTIONS, _IF_TSRESOL, _IF_TSOFFSET = 0, 9, 14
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


@dataclass(frozen=True)
class Pcapng:
    order: str = "<"

    def scan(self, data: Bytes, start: int, limit: int, size: int) -> "Scan[Pcapng]":
        """Stops before a section of the other byte order."""
        limit = min(limit, size - _SHORTEST + 1)
        if start < limit and data[start : start + 4].tobytes() == MAGIC:
            order = _ORDERS.get(data[start + 8 : start + 12].tobytes())
            if order is None:
                return Scan(np.empty(0, np.int64), start, True, self)
            if order != self.order:
                return Pcapng(order).scan(data, start, limit, size)
        starts = follow(data, start, limit, Struct(self.order + "4xI"), 0)
        ends, is_foreign, is_damaged = self._check(data, starts, size)
        count = first_true(is_foreign | is_damaged | (ends > size))
        if count == len(starts):
            return Scan(starts, int(ends[-1]) if count else start, False, self)
        stops_here = bool(is_damaged[count] and not is_foreign[count])
        return Scan(starts[:count], int(starts[count]), stops_here, self)

    def guess(self, data: Bytes, limit: int, size: int) -> "tuple[int, Pcapng] | None":
        guesses = [
            (start, order)
            for order in "<>"
            if (start := Pcapng(order)._guess_in_own_order(data, limit, size)) is not None
        ]
        return (min(guesses)[0], Pcapng(min(guesses)[1])) if guesses else None

    def survey(self, data: Bytes, starts: Ints) -> tuple[int, list[Change]]:
        """How many frame numbers the blocks use up, and what they do to the interfaces."""
        kinds = self._words(data, starts)
        changes = [change for _, change in self._changes(data, starts, kinds)]
        return int(np.count_nonzero(_is_numbered(kinds))), changes

    def contents(
        self, data: Bytes, starts: Ints, file: int, frames_before: int, interfaces: list[Interface]
    ) -> Contents:
        """Brings `interfaces` up to date as well."""
        kinds = self._words(data, starts)
        numbers = frames_before + np.cumsum(_is_numbered(kinds))
        # Each block can name the interfaces `known[lowest:highest]`.
        known = list(interfaces)
        places, bounds = [0], [(0, len(known))]
        for place, change in self._changes(data, starts, kinds):
            known += [] if change is None else [change]
            places.append(place)
            bounds.append((len(known) if change is None else bounds[-1][0], len(known)))
        interfaces[:] = known[bounds[-1][0] :]
        lowest, highest = np.repeat(np.array(bounds).T, np.diff([*places, len(starts)]), axis=1)
        known.append(Interface(0, 0, Clock()))  # stands in for those that do not exist

        rows = where((kinds == _PACKET) | (kinds == _SIMPLE_PACKET) | (kinds == _OLD_PACKET))
        at, kinds, number = starts[rows], kinds[rows], numbers[rows]
        fields = gather(data, at + 4, "V24").view(self.order + "u4").reshape(-1, 6)
        length, named, high, low, captured, wire = np.ascontiguousarray(fields.T, np.int64)
        old, simple = np.flatnonzero(kinds == _OLD_PACKET), np.flatnonzero(kinds == _SIMPLE_PACKET)
        named[old] = gather(data, at[old] + 8, self.order + "u2")
        wire[simple], named[simple] = named[simple], 0
        named += lowest[rows]
        is_sound = named < highest[rows]
        named[~is_sound] = len(known) - 1
        snap_lengths = np.array([interface.snap_length or 1 << 32 for interface in known])
        captured[simple] = np.minimum(wire[simple], snap_lengths[named[simple]])
        header_bytes = np.where(kinds == _SIMPLE_PACKET, 12, 28)
        is_sound &= header_bytes + captured + 4 <= length

        timed = where(is_sound & (kinds != _SIMPLE_PACKET))
        time = np.zeros(len(at), np.int64)
        time[timed] = _times((high << 32 | low)[timed].view(np.uint64), named[timed], known)
        sound = where(is_sound)
        frames = Frames(
            data,
            start=(at + header_bytes)[sound],
            captured=captured[sound],
            wire=np.maximum(wire, captured)[sound],
            link=np.array([interface.link for interface in known], np.uint16)[named[sound]],
            time=time[sound],
            file=np.full(len(at), file, np.int32)[sound],
            number=number[sound],
        )
        first_damaged = None if is_sound.all() else int(number[is_sound.argmin()])
        return Contents(frames, time[timed], int(numbers[-1]) - frames_before, first_damaged)

    def _words(self, data: Bytes, offsets: Ints) -> Ints:
        return gather(data, offsets, self.order + "u4").astype(np.uint32, copy=False)

    def _check(self, data: Bytes, starts: Ints, size: int) -> tuple[Ints, Mask, Mask]:
        """Where each block ends, whether it changes the byte order, and whether it is damaged."""
        fields = gather(data, starts, "V12").view(self.order + "u4").reshape(-1, 3)
        kinds, lengths, marks = np.ascontiguousarray(fields.T, np.uint32)
        ends = starts + lengths
        is_section = kinds == _SECTION
        is_damaged = (lengths < _SHORTEST) | (lengths > _LONGEST) | (lengths & 3 != 0)
        is_damaged |= is_section & (lengths < _SHORTEST_SECTION)
        is_damaged |= (kinds == _INTERFACE) & (lengths < _SHORTEST_INTERFACE)
        is_damaged |= (ends <= size) & (self._words(data, np.minimum(ends, size) - 4) != lengths)
        return ends, is_section & (marks != _BYTE_ORDER_MARK), is_damaged

    def _guess_in_own_order(self, data: Bytes, limit: int, size: int) -> int | None:
        last = size - _SHORTEST + 1

        def step(at: Ints) -> Ints:
            ends, is_foreign, is_damaged = self._check(data, at, size)
            is_damaged |= (ends > size) & (at < limit)
            return np.where(is_foreign, size, np.where(is_damaged, -1, ends))

        candidates = np.arange(min(limit, last))
        _, is_foreign, is_damaged = self._check(data, candidates, size)
        return first_confirmed(candidates[~is_foreign & ~is_damaged], step, last)

    def _changes(self, data: Bytes, starts: Ints, kinds: Ints) -> Iterator[tuple[int, Change]]:
        for place in np.flatnonzero((kinds == _SECTION) | (kinds == _INTERFACE)).tolist():
            is_section = kinds[place] == _SECTION
            yield place, None if is_section else self._interface(data.data, int(starts[place]))

    def _interface(self, data: memoryview, start: int) -> Interface:
        length, link, snap_length = unpack_from(self.order + "4xIH2xI", data, start)
        clock = Clock()
        at, end = start + 16, start + length - 4
        while at < end:
            code, size = unpack_from(self.order + "HH", data, at)
            at += 4
            if code == _END_OF_OPTIONS or at + size > end:
                break
            if (code, size) == (_IF_TSRESOL, 1):
                base = 2 if data[at] & 0x80 else 10
                clock = clock._replace(ticks_per_second=base ** (data[at] & 0x7F))
            elif (code, size) == (_IF_TSOFFSET, 8):
                clock = clock._replace(offset_seconds=unpack_from(self.order + "q", data, at)[0])
            at += size + -size % 4
        return Interface(link, snap_length, clock)


def _is_numbered(kinds: Ints) -> Mask:
    is_numbered: Mask = kinds == _PACKET
    others = np.flatnonzero(~is_numbered)
    is_numbered[others] = np.isin(kinds[others], _NUMBERED)
    return is_numbered


def _times(ticks: Ints, named: Ints, interfaces: list[Interface]) -> Ints:
    times = np.empty(len(ticks), np.int64)
    for clock in {interfaces[index].clock for index in np.flatnonzero(np.bincount(named))}:
        rows = where(np.array([interface.clock == clock for interface in interfaces])[named])
        times[rows] = clock.nanoseconds(ticks[rows])
    return times
