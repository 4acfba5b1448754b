"""The receiving side of the shuffle: one bucket's chunks become segments in order of time."""

import heapq
import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import attrgetter

import pyarrow as pa

from ..common.shuffle import ORDER, Chunk, from_bytes, merged
from .clock_samples import ClockSamples
from .connections import count_connections
from .copies import without_copies
from .dispatch import CLOCK_SAMPLES, FRAGMENTS, SEGMENTS, STATS, Dispatch
from .fragments import as_frames, join_all
from .ip import Fragment
from .networks import kept_apart
from .ports import Detector
from .stats import CaptureStats
from .timeline import Timeline

_place = attrgetter(*ORDER)


class Receiver:
    """Takes the chunks of one bucket, sorted by time, file and frame."""

    def __init__(
        self, chunks: Iterable[Chunk], ports: Iterable[int], detector: Detector | None = None
    ) -> None:
        self._detector = detector
        self._chunks = iter(chunks)
        self._ports = frozenset(ports)
        self._census = CaptureStats()
        self._clock_samples: dict[int, ClockSamples] = defaultdict(ClockSamples)

    def segments(self) -> Iterator[pa.Table]:
        """Each as often as it was sent."""
        chunks = self._after_notes()
        timeline = Timeline(self._clock_samples)
        self._census.take_clocks(timeline)
        tables = timeline.with_unproven_time(
            merged(timeline.corrected(self._before_markers(chunks)))
        )
        yield from without_copies(kept_apart(tables), self._census.doubled)

    def as_captured(self) -> Iterator[pa.Table]:
        """With their copies, and by the captures' own clocks."""
        return merged(self._before_markers(self._after_notes()))

    def _before_markers(self, rest: Iterable[Chunk]) -> Iterator[Chunk]:
        """Gives the chunks of segments, and takes in the markers."""
        for kind, chunks in groupby(rest, attrgetter("kind")):
            if kind == SEGMENTS:
                yield from chunks
                continue
            for file, own in groupby(chunks, attrgetter("file")):
                markers = pa.concat_tables(from_bytes(chunk.content) for chunk in own)
                self._census.files[file].tcp_connections += count_connections(markers)

    def stats(self) -> CaptureStats:
        """This bucket's share, complete once `segments` is exhausted."""
        return self._census

    def _after_notes(self) -> Iterator[Chunk]:
        """Takes in the notes. Gives the other chunks, and those that the notes' fragments make."""
        fragments: list[Fragment] = []
        dispatch, first = None, []
        for chunk in self._chunks:
            if chunk.kind == STATS:
                self._census.merge(pickle.loads(chunk.content))
            elif chunk.kind == CLOCK_SAMPLES:
                for file, clock_samples in pickle.loads(chunk.content).items():
                    self._clock_samples[file].merge(clock_samples)
            elif chunk.kind == FRAGMENTS:
                buckets, unjoined = pickle.loads(chunk.content)
                fragments += unjoined
                dispatch = dispatch or Dispatch(self._ports, buckets, chunk.bucket, self._detector)
            else:
                first.append(chunk)
                break
        rest = chain(first, self._chunks)
        if dispatch is None:
            return rest
        joined = [*dispatch.send_joined(as_frames(join_all(fragments))), *dispatch.flush()]
        self._census.merge(dispatch.stats)
        return heapq.merge(sorted(joined, key=_place), rest, key=_place)
