"""The pcapng format: typed blocks, in sections that each describe their own interfaces."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Ints, Mask
from .chains import Chain, first_confirmed
from .interfaces import Change, Clock, Interface, parse_interface, times_of
from .records import Bytes, Contents, Frames, Scan, first_true, gather, where

MAGIC = b"\n\r\r\n"
_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
# Wireshark also gives frame numbers to journal entries, system calls and custom blocks.
_NUMBERED = (_OLD_PACKET, _SIMPLE_PACKET, _PACKET, 9, 0x204, 0x216, 0x221, 0xBAD, 0x40000BAD)
_FLAGS, _DIRECTION, _FCS_SHIFT, _MOST_OPTIONS = 2, 3, 5, 16
_BYTE_ORDER_MARK = 0x1A2B3C4D
_ORDERS = {_BYTE_ORDER_MARK.to_bytes(4, "little"): "<", _BYTE_ORDER_MARK.to_bytes(4, "big"): ">"}
_SHORTEST, _SHORTEST_INTERFACE, _SHORTEST_SECTION, _LONGEST = 12, 20, 28, 128 << 20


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
        words = data[start : start + max(limit - start, 0) // 4 * 4].view(self.order + "u4")
        likely = start + 4 * np.flatnonzero(words == _PACKET)
        starts = Chain(self.order, length_at=4, overhead=0).follow(data, start, limit, likely)
        ends, is_other, is_damaged = self._check(data, starts, size)
        count = first_true(is_other | is_damaged | (ends > size))
        if count == len(starts):
            return Scan(starts, int(ends[-1]) if count else start, False, self)
        stops_here = bool(is_damaged[count] and not is_other[count])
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
        is_valid = named < highest[rows]
        named[~is_valid] = len(known) - 1
        snap_lengths = np.array([interface.snap_length or 1 << 32 for interface in known])
        captured[simple] = np.minimum(wire[simple], snap_lengths[named[simple]])
        header_bytes = np.where(kinds == _SIMPLE_PACKET, 12, 28)
        is_valid &= header_bytes + captured + 4 <= length

        timed = where(is_valid & (kinds != _SIMPLE_PACKET))
        time = np.zeros(len(at), np.int64)
        time[timed] = times_of((high << 32 | low)[timed].view(np.uint64), named[timed], known)
        flags = self._flags(data, at + 28 + (captured + 3 & ~3), at + length - 4, timed)
        declared = np.array([interface.fcs for interface in known], np.uint8)[named]
        fcs = (flags >> _FCS_SHIFT & 15).astype(np.uint8)
        sound = where(is_valid)
        frames = Frames(
            data,
            start=(at + header_bytes)[sound],
            captured=captured[sound],
            wire=np.maximum(wire, captured)[sound],
            link=np.array([interface.link for interface in known], np.uint16)[named[sound]],
            time=time[sound],
            file=np.full(len(at), file, np.int32)[sound],
            number=number[sound],
            fcs=np.where(fcs, fcs, declared)[sound],
            capture_point=((named - lowest[rows]) << 2 | flags & _DIRECTION).view(np.uint64)[sound],
            tunnel=np.zeros(len(at), np.uint64)[sound],
        )
        first_damaged = None if is_valid.all() else int(number[is_valid.argmin()])
        return Contents(frames, time[timed], int(numbers[-1]) - frames_before, first_damaged)

    def _flags(self, data: Bytes, at: Ints, end: Ints, chosen: Ints | slice) -> Ints:
        """The flags option of the chosen packets, whose options lie from `at` to `end`, or 0."""
        flags = np.zeros(len(at), np.uint32)
        rows = np.arange(len(at))[chosen]
        for _ in range(_MOST_OPTIONS):
            rows = rows[at[rows] + 8 <= end[rows]]
            if not len(rows):
                break
            code, size = (gather(data, at[rows] + each, self.order + "u2") for each in (0, 2))
            is_found = (code == _FLAGS) & (size == 4)
            flags[rows[is_found]] = self._words(data, at[rows[is_found]] + 4)
            at[rows] += size.astype(np.int64) + 7 & ~3
            rows = rows[~is_found & (code != 0)]
        return flags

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
            ends, is_other, is_damaged = self._check(data, at, size)
            is_damaged |= (ends > size) & (at < limit)
            return np.where(is_other, size, np.where(is_damaged, -1, ends))

        candidates = np.arange(min(limit, last))
        _, is_other, is_damaged = self._check(data, candidates, size)
        return first_confirmed(candidates[~is_other & ~is_damaged], step, last)

    def _changes(self, data: Bytes, starts: Ints, kinds: Ints) -> Iterator[tuple[int, Change]]:
        for place in np.flatnonzero((kinds == _SECTION) | (kinds == _INTERFACE)).tolist():
            if kinds[place] == _SECTION:
                yield place, None
            else:
                yield place, parse_interface(data.data, int(starts[place]), self.order)


def _is_numbered(kinds: Ints) -> Mask:
    is_numbered: Mask = kinds == _PACKET
    others = np.flatnonzero(~is_numbered)
    is_numbered[others] = np.isin(kinds[others], _NUMBERED)
    return is_numbered
