"""Puts all captures on one clock, even if theirs differ or were set during the capture.

Every bucket gets all the sampled frames, and so computes the same corrections. Files that continue
each other, as file rotation leaves them, form a series. A step of the clock shifts everything after
it in its series. A series that shows the same frames as an earlier one is then shifted to fit it.
"""

import tempfile
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..common.arrays import Ints, numbers
from ..common.shuffle import Chunk, from_bytes, pack
from ..common.times import SECOND
from .clock_samples import CONTEXT, SAMPLE, ClockSamples, breaks_in, jumps_in
from .jumps import Jump

_LEAST_OFFSET = SECOND // 1000
_WIDEST_SPREAD = SECOND // 2  # of the delays between two capture points
_NEARBY = 60 * SECOND  # files further apart are neither one rotation nor the same traffic
_PROOF = 3  # frames in common, in each direction
_MOST_ALIKE = 8  # files that one frame is looked for in


class ClockStep(NamedTuple):
    file: int
    frame: int
    time: int  # corrected
    nanoseconds: int  # by which the file's clock is ahead from here on, more than before
    kind: str  # "step", or "offset" against another file


class Timeline:
    def __init__(self, clock_samples: Mapping[int, ClockSamples]) -> None:
        every = {file: clock_samples[file].frames() for file in sorted(clock_samples)}
        self._frames = {file: rows for file, rows in every.items() if len(rows)}
        self.steps: list[ClockStep] = []
        # For each file: from which frame on, and what is added to the times.
        self._shifts: dict[int, list[tuple[int, int]]] = defaultdict(lambda: [(0, 0)])
        self._suspects: list[ClockStep] = []
        common = _common_frames(
            {file: self._sample(file, clock_samples[file]) for file in self._frames}
        )
        series = self._series(common.keys())
        for files in series:
            self._undo_steps(files)
        self._align(series, common)
        self.steps = [step._replace(time=self._time(*step[:3])) for step in sorted(self.steps)]

    def span(self, file: int) -> tuple[int, int] | None:
        """A file's first and last time, if they were corrected."""
        if not any(shift for _, shift in self._shifts[file]):
            return None
        times = self._times(file, self._frames[file])
        return int(times.min()), int(times.max())

    def corrected(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """The sorted chunks of a bucket's segments, sorted by their true times."""
        if not self.steps:
            yield from chunks
            return
        index = []
        with tempfile.TemporaryFile() as spool:  # the last chunk may have become the first
            for chunk in chunks:
                rows = from_bytes(chunk.content)
                files, times = numbers(rows["file"]), numbers(rows["time"]).copy()
                for file in np.unique(files).tolist():
                    times[files == file] += self._shift(file, numbers(rows["frame"])[files == file])
                rows = rows.set_column(0, "time", pa.array(times))
                for each in pack(chunk.kind, rows, np.full(len(rows), chunk.bucket), ["flow"]):
                    index.append(
                        (each._replace(content=b""), spool.tell(), spool.write(each.content))
                    )
            for chunk, at, size in sorted(index):
                spool.seek(at)
                yield chunk._replace(content=spool.read(size))

    def with_unproven_time(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Fills in the column `unproven_ms`."""
        jumps = sorted((self._time(*each[:3]), each.nanoseconds) for each in self._suspects)
        starts, sizes = np.array(jumps, np.int64).reshape(-1, 2).T
        sums = np.append(0, np.cumsum(sizes // 1_000_000)).clip(max=0xFFFFFFFF).astype(np.uint32)
        for table in tables:
            if jumps:
                column = pa.array(sums[starts.searchsorted(numbers(table["time"]), "right")])
                index = table.schema.get_field_index("unproven_ms")
                table = table.set_column(index, "unproven_ms", column)
            yield table

    def _sample(self, file: int, clock_samples: ClockSamples) -> Ints:
        """With the frames at its ends, which find a short overlap."""
        rows = self._frames[file]
        rows = np.concatenate((rows[:CONTEXT], rows[-CONTEXT:]))
        rows = rows[rows["direction"] != 0]
        ends = np.empty(len(rows), SAMPLE)
        for name in ("fingerprint", "frame", "time"):
            ends[name] = rows[name]
        ends["sender"] = rows["direction"] & np.uint64(1)
        both = np.concatenate((clock_samples.sample, ends))
        sample: Ints = both[np.unique(both["fingerprint"], return_index=True)[1]]
        return sample

    def _series(self, overlapping: Iterable[tuple[int, int]]) -> list[list[int]]:
        """A file goes on from the one whose data it continues, or else from the nearest."""
        first = {file: int(rows["time"][0]) for file, rows in self._frames.items()}
        last = {file: int(rows["time"][-1]) for file, rows in self._frames.items()}
        ending_at = defaultdict(list)
        for file, rows in self._frames.items():
            for end in dict(_data(rows[-CONTEXT:])[["direction", "end"]].tolist()).items():
                ending_at[end].append(file)
        votes: Counter[tuple[int, int]] = Counter()
        by_end = sorted(last, key=last.__getitem__)
        for file, rows in self._frames.items():
            for start in dict(_data(rows[:CONTEXT])[::-1][["direction", "seq"]].tolist()).items():
                votes.update((other, file) for other in ending_at.get(start, [])[:_MOST_ALIKE])
            ended = bisect_right(by_end, first[file], key=last.__getitem__)
            for other in by_end[max(ended - _MOST_ALIKE, 0) : ended]:
                if first[file] - last[other] <= _NEARBY:
                    votes[other, file] += 0
        barred = {each for pair in overlapping for each in (pair, pair[::-1])}
        starting = {file: [file] for file in self._frames}
        ending = dict(starting)
        for pair in sorted(votes, key=lambda p: (-votes[p], abs(first[p[1]] - last[p[0]]), p)):
            earlier, later = ending.get(pair[0]), starting.get(pair[1])
            if earlier and later and earlier is not later and pair not in barred:
                del ending[pair[0]], starting[pair[1]]
                earlier += later
                ending[later[-1]] = earlier
        return sorted(starting.values(), key=min)

    def _undo_steps(self, files: list[int]) -> None:
        parts = [self._frames[file] for file in files]
        rows, sizes = np.concatenate(parts), [len(part) for part in parts]
        edges = np.cumsum([0, *sizes])
        breaks = np.concatenate(
            [breaks_in(part) + at for part, at in zip(parts, edges[:-1], strict=True)]
        )
        places = jumps_in(rows["time"], breaks).tolist()
        cuts = sorted({0, *places, *breaks.tolist(), len(rows)})
        jumps = {}
        for at in places:
            index = bisect_right(cuts, at)
            low, high = max(cuts[index - 2], at - CONTEXT), min(cuts[index], at + CONTEXT)
            jumps[at] = Jump(rows[low:at], rows[at:high])
        _pair_up(list(jumps.values()))
        pauses = sorted(jump.size for jump in jumps.values() if not jump.step)
        usual = pauses[-3] if len(pauses) > 2 else 0  # as between bursts on a timer
        shift, file_of = 0, np.repeat(files, sizes)
        starts = set(edges[:-1].tolist())
        for at in sorted(starts | jumps.keys()):
            place = int(file_of[at]), int(rows["frame"][at]), int(rows["time"][at])
            if (jump := jumps.get(at)) and jump.step:
                shift -= jump.step
                self.steps.append(ClockStep(*place, jump.step, "step"))
            elif jump and jump.is_suspect and jump.size > 2 * usual:
                self._suspects.append(ClockStep(*place, jump.size, "step"))
            self._shifts[place[0]].append((0 if at in starts else place[1], shift))

    def _align(
        self, series: list[list[int]], common: dict[tuple[int, int], tuple[Ints, Ints]]
    ) -> None:
        """The series with the first file keeps its clock."""
        series_of = {file: files for files in series for file in files}
        overlaps = defaultdict(list)
        for (one, other), (own, theirs) in common.items():
            overlaps[one].append((other, own, theirs))
            overlaps[other].append((one, theirs, own))
        settled: set[int] = set()
        for files in series:
            waiting = [] if files[0] in settled else list(files)
            settled.update(files)
            for file in waiting:
                for other, own, theirs in overlaps[file]:
                    if other in settled:
                        continue
                    lead = _lead(self._times(other, theirs) - self._times(file, own))
                    if lead is None:
                        continue
                    settled.update(series_of[other])
                    waiting += series_of[other]
                    for each in series_of[other] if lead else ():
                        self._shifts[each] = [
                            (at, shift - lead) for at, shift in self._shifts[each]
                        ]
                        frame, time = self._frames[each][["frame", "time"]][0].tolist()
                        self.steps.append(ClockStep(each, frame, time, lead, "offset"))

    def _shift(self, file: int, frames: Ints) -> Ints:
        starts, shifts = np.array(self._shifts[file], np.int64).T
        found: Ints = shifts[starts.searchsorted(frames, "right") - 1]
        return found

    def _times(self, file: int, rows: Ints) -> Ints:
        times: Ints = rows["time"] + self._shift(file, rows["frame"])
        return times

    def _time(self, file: int, frame: int, time: int) -> int:
        return time + int(self._shift(file, np.array([frame]))[0])


def _data(rows: Ints) -> Ints:
    data: Ints = rows[rows["seq"] != rows["end"]]
    return data


def _pair_up(jumps: list[Jump]) -> None:
    """A jump forward next to a step back of its size was the clock's too, and they cancel."""
    free = set(jumps)
    for pair in pairwise(jumps):
        back, forward = sorted(pair, key=lambda jump: jump.size)
        is_alike = abs(forward.size + back.size) <= min(forward.size // 5, SECOND)
        if 0 < -back.step <= forward.size and is_alike and free.issuperset(pair):
            forward.step = -back.step
            free -= set(pair)


def _common_frames(samples: dict[int, Ints]) -> dict[tuple[int, int], tuple[Ints, Ints]]:
    """For each two files that show the same traffic, the sampled frames that both hold."""
    if len(samples) < 2:
        return {}
    rows = np.concatenate(list(samples.values()))
    files = np.repeat(list(samples), [len(each) for each in samples.values()])
    order = np.argsort(rows["fingerprint"], kind="stable")
    matches = defaultdict(list)
    for distance in range(1, _MOST_ALIKE):
        one, other = order[:-distance], order[distance:]
        is_same = rows["fingerprint"][one] == rows["fingerprint"][other]
        for pair in zip(one[is_same].tolist(), other[is_same].tolist(), strict=True):
            matches[files.item(pair[0]), files.item(pair[1])].append(pair)
    common = {}
    for both, pairs in sorted(matches.items()):
        own, theirs = rows[np.array(pairs).T]
        apart = max(own["time"].min(), theirs["time"].min()) - min(
            own["time"].max(), theirs["time"].max()
        )
        if np.bincount(own["sender"], minlength=2).min() >= _PROOF and apart <= _NEARBY:
            common[both] = own, theirs
    return common


def _lead(delays: Ints) -> int | None:
    """Of one clock over another. Frames take time from one point to the other, both ways."""
    margin = len(delays) // 10
    low, high = np.sort(delays)[[margin, -1 - margin]].tolist()
    if high - low > _WIDEST_SPREAD:
        return None
    is_explained = low < _LEAST_OFFSET and high > -_LEAST_OFFSET
    return 0 if is_explained else int(low + high) // 2
