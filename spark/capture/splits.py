"""Cutting files into splits that can be read apart from each other.

Nothing marks where a record begins, so each byte range guesses and walks on from its guess. A
guess counts only if the range before it, itself verified, ended in that very place.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from .inputs import Input
from .interfaces import Change, Interface, after_changes
from .pcapng import Pcapng
from .records import PADDING
from .walking import READ_ERRORS, Format, NotACapture, Source, Walk

Run = Callable[[Callable[[Any], Any], list[Any]], list[Any]]

# However small the split size, a range is at least this share of its file, or this many bytes.
_MOST_SMALL_RANGES, _SMALL_RANGE_BYTES = 4096, 1 << 20
_GUESS_STEP, _GUESS_LOOKAHEAD, _GUESS_GIVES_UP = 16 << 10, 1 << 20, 1 << 20


@dataclass(frozen=True)
class Split:
    input: Input
    start: int = 0
    stop: int | None = None  # None: as far as the file goes
    frames_before: int = 0
    format: Format | None = None  # None at the start of the file, which tells
    interfaces: tuple[Interface, ...] = ()

    @property
    def size(self) -> int:
        return (self.input.size if self.stop is None else self.stop) - self.start


class _Range(NamedTuple):
    input: Input
    low: int
    high: int


class _Boundary(NamedTuple):
    offset: int
    format: Format | None


@dataclass
class _Survey:
    """What a walk through a range met."""

    start: _Boundary
    end: _Boundary | None = None  # None if the chain does not go on
    numbered: int = 0
    changes: list[Change] = field(default_factory=list)


_Surveys = list[tuple[_Range, _Survey | None]]
_FILE_START = _Boundary(0, None)


def plan_splits(inputs: Sequence[Input], split_size: int, run: Run) -> list[Split]:
    """`run(function, items)` maps on the executors. It is called twice at most."""
    ranges = [part for file in inputs if file.size > split_size for part in _cut(file, split_size)]
    surveys = zip(ranges, run(_guess_and_survey, ranges) if ranges else [], strict=True)
    by_file = {file: list(group) for file, group in groupby(surveys, lambda pair: pair[0].input)}
    plans = {file: _link(group, may_walk=False) for file, group in by_file.items()}
    if wrong := [file for file, plan in plans.items() if not plan]:
        plans.update(zip(wrong, run(_link, [by_file[file] for file in wrong]), strict=True))
    return [split for file in inputs for split in plans.get(file, [Split(file)])]


def _cut(file: Input, split_size: int) -> list[_Range]:
    step = max(split_size, 1, min(file.size // _MOST_SMALL_RANGES, _SMALL_RANGE_BYTES))
    return [_Range(file, low, min(low + step, file.size)) for low in range(0, file.size, step)]


def _link(surveys: _Surveys, may_walk: bool = True) -> list[Split]:
    """The splits of one file. None at all if a guess was wrong and may not be repaired."""
    file = surveys[0][0].input
    splits = [Split(file)]
    for part, survey in surveys:
        last = splits[-1]
        if last.start >= part.high:
            continue  # one record covers the whole range
        if part.high == file.size:
            break  # nothing depends on what the last split holds
        start = _Boundary(last.start, last.format)
        if survey is None or survey.start != start:
            if not may_walk:
                return []
            survey = _survey(part, start)
        if survey.end is None or survey.end.offset >= file.size:
            break
        offset, format = survey.end
        interfaces = last.interfaces
        if survey.changes:
            interfaces = tuple(after_changes(interfaces, survey.changes))
        splits[-1] = replace(last, stop=offset)
        numbered = last.frames_before + survey.numbered
        splits.append(Split(file, offset, None, numbered, format, interfaces))
    return splits


def _guess_and_survey(part: _Range) -> _Survey | None:
    if part.high == part.input.size:
        return None
    start = _guess(part) if part.low else _FILE_START
    return None if start is None else _survey(part, start)


def _guess(part: _Range) -> _Boundary | None:
    try:
        with part.input.open() as file:
            source = Source(file, part.input.size)
            format, first_record = source.identify()
            if source.is_packed:
                return None
            source.seek(low := max(part.low, first_record))
            span = min(part.high - low, _GUESS_GIVES_UP)
            data = np.zeros(min(span + _GUESS_LOOKAHEAD, part.input.size) + PADDING, np.uint8)
            size = source.fill(data.data[:-PADDING])
    except (NotACapture, *READ_ERRORS):
        return None
    for at in range(0, min(span, size), _GUESS_STEP):
        if guess := format.guess(data[at:], min(_GUESS_STEP, span - at), size - at):
            return _Boundary(low + at + guess[0], guess[1])
    return None


def _survey(part: _Range, start: _Boundary) -> _Survey:
    """A failure only ends the chain here. Reading the split meets it again, and reports it."""
    survey = _Survey(start)
    try:
        with part.input.open() as file:
            source = Source(file, part.input.size)
            walk = Walk.begin(source, start.format, start.offset, part.high)
            if source.is_packed:
                return survey
            for data, starts in walk:
                if isinstance(walk.format, Pcapng):
                    numbered, changes = walk.format.survey(data, starts)
                    survey.numbered += numbered
                    survey.changes += changes
                else:
                    survey.numbered += len(starts)
    except (NotACapture, *READ_ERRORS):
        return survey
    if walk.fault is None and walk.position >= part.high:
        survey.end = _Boundary(walk.position, walk.format)
    return survey
