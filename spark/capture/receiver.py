"""The receiving side of the shuffle: one bucket's parcels become segments in order of time."""

import heapq
import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import attrgetter

import pyarrow as pa

from ..common.shuffle import ORDER, Parcel, from_bytes, merged
from ..protocols.tbus.detection import Scout
from .clock_samples import Sightings
from .connections import count_connections
from .copies import without_copies
from .dispatch import CENSUS, FRAGMENTS, SEGMENTS, SIGHTINGS, Dispatch
from .fragments import as_frames, join_all
from .ip import Fragment
from .networks import kept_apart
from .stats import Census
from .timeline import Timeline

_place = attrgetter(*ORDER)


class Arrival:
    """Takes the parcels of one bucket, sorted by time, file and frame."""

    def __init__(
        self, parcels: Iterable[Parcel], ports: Iterable[int], scout: Scout | None = None
    ) -> None:
        self._scout = scout
        self._parcels = iter(parcels)
        self._ports = frozenset(ports)
        self._census = Census()
        self._sightings: dict[int, Sightings] = defaultdict(Sightings)

    def segments(self) -> Iterator[pa.Table]:
        """Each as often as it was sent."""
        parcels = self._after_notes()
        timeline = Timeline(self._sightings)
        self._census.take_clocks(timeline)
        tables = timeline.with_unproven_time(
            merged(timeline.corrected(self._before_marks(parcels)))
        )
        yield from without_copies(kept_apart(tables), self._census.doubled)

    def as_captured(self) -> Iterator[pa.Table]:
        """With their copies, and by the captures' own clocks."""
        return merged(self._before_marks(self._after_notes()))

    def _before_marks(self, rest: Iterable[Parcel]) -> Iterator[Parcel]:
        """Gives the parcels of segments, and takes in the marks."""
        for kind, parcels in groupby(rest, attrgetter("kind")):
            if kind == SEGMENTS:
                yield from parcels
                continue
            for file, own in groupby(parcels, attrgetter("file")):
                marks = pa.concat_tables(from_bytes(parcel.content) for parcel in own)
                self._census.files[file].tcp_connections += count_connections(marks)

    def census(self) -> Census:
        """This bucket's share, complete once `segments` is exhausted."""
        return self._census

    def _after_notes(self) -> Iterator[Parcel]:
        """Takes in the notes. Gives the other parcels, and those that the notes' fragments make."""
        fragments: list[Fragment] = []
        dispatch, first = None, []
        for parcel in self._parcels:
            if parcel.kind == CENSUS:
                self._census.merge(pickle.loads(parcel.content))
            elif parcel.kind == SIGHTINGS:
                for file, sightings in pickle.loads(parcel.content).items():
                    self._sightings[file].merge(sightings)
            elif parcel.kind == FRAGMENTS:
                buckets, strays = pickle.loads(parcel.content)
                fragments += strays
                dispatch = dispatch or Dispatch(self._ports, buckets, parcel.bucket, self._scout)
            else:
                first.append(parcel)
                break
        rest = chain(first, self._parcels)
        if dispatch is None:
            return rest
        joined = [*dispatch.send_joined(as_frames(join_all(fragments))), *dispatch.flush()]
        self._census.merge(dispatch.census)
        return heapq.merge(sorted(joined, key=_place), rest, key=_place)
