"""The sending side of the shuffle: from frames to chunks.

A bucket gets its notes first, then its segments, and then the marker segments of each file.
"""

import pickle
from collections import defaultdict
from collections.abc import Generator, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ..common.arrays import Ints, numbers, run_edges, stable_order
from ..common.shuffle import Chunk, note, pack
from .clock_samples import ClockSamples
from .connections import choose_markers
from .fragments import as_frames, join_in_order
from .ip import Fragment, find_tcp
from .ports import Detector
from .records import LATEST, Frames, where
from .stats import CaptureStats
from .tcp import Segments

STATS, FRAGMENTS, SEGMENTS, MARKERS = "stats", "fragments", "segments", "markers"
CLOCK_SAMPLES = "clock_samples"
_AFTER_ALL = LATEST + 1
_MOST_MARKERS, _MOST_FRAGMENTS = 200_000, 2_000


class Dispatch:
    """With `only`, what belongs to other buckets is dropped, and not counted."""

    def __init__(
        self,
        ports: frozenset[int],
        buckets: int,
        only: int | None = None,
        detector: Detector | None = None,
    ) -> None:
        self._detector = detector
        self._ports, self._buckets, self._only = ports, buckets, only
        self.stats = CaptureStats()
        self._markers: list[tuple[pa.Table, Ints]] = []
        self._unjoined: list[Fragment] = []
        self._clock_samples: dict[int, ClockSamples] = defaultdict(ClockSamples)

    def send(self, frames: Frames) -> Iterator[Chunk]:
        """`frames` are of one file."""
        if len(frames.file):
            self._clock_samples[int(frames.file[0])].see(frames)
        fragments = yield from self._send_whole(frames)
        if fragments:
            # Their ports may show only in a bucket, too late for this.
            self.stats.files[int(frames.file[0])].has_our_ports = True
            covers, unjoined = join_in_order(fragments)
            self._unjoined += unjoined
            yield from self.send_joined(as_frames(covers))
        if len(self._unjoined) > _MOST_FRAGMENTS:
            yield from self._flush_unjoined()
        if sum(len(markers) for markers, _ in self._markers) > _MOST_MARKERS:
            yield from self._flush_markers()

    def send_joined(self, datagrams: Frames) -> Iterator[Chunk]:
        """Fragments inside a datagram that was itself fragmented are dropped."""
        yield from self._send_whole(datagrams)

    def flush(self) -> Iterator[Chunk]:
        yield from self._flush_unjoined()
        yield from self._flush_markers()
        if self._clock_samples:
            content = pickle.dumps(
                {file: each.thinned() for file, each in self._clock_samples.items()}
            )
            yield from (note(bucket, CLOCK_SAMPLES, content) for bucket in range(self._buckets))

    def _send_whole(self, frames: Frames) -> Generator[Chunk, None, list[Fragment]]:
        fragments = []
        for datagrams, pieces in find_tcp(frames):
            fragments += pieces
            segments = Segments(frames, datagrams, self._buckets)
            if self._only in (None, 0):
                # Wireshark counts a segment even if its header is cut or makes no sense.
                self._count(frames.file[datagrams.rows[datagrams.start < datagrams.captured_end]])
            if len(segments):
                yield from self._send_segments(segments)
        return fragments

    def _count(self, files: Ints) -> None:
        """`files` is sorted."""
        for start, stop in pairwise(run_edges(files).tolist()):
            self.stats.files[int(files[start])].tcp_segments += stop - start

    def _send_segments(self, segments: Segments) -> Iterator[Chunk]:
        if self._detector:
            segments.keep_together(self._detector.carrier_ports, self._buckets)
        is_ours = (segments.directions.bucket == self._only) | (self._only is None)
        if self._detector:
            self._detector.look(segments, is_ours, self.stats.scores)
        self.stats.count_ports(segments, where(is_ours[segments.direction]))
        markers = choose_markers(segments)
        markers = markers[is_ours[segments.direction[markers]]]
        self._markers.append((pa.table(segments.headers(markers)), segments.buckets(markers)))
        is_wanted = is_ours & segments.on_ports(self._ports)
        if is_wanted.any():
            wanted = np.flatnonzero(is_wanted[segments.direction])
            wanted = wanted[stable_order(segments.buckets(wanted))]  # `pack` then copies no row
            table = segments.table(wanted)
            if self._only is None:
                for file in table["file"].unique().to_pylist():
                    self.stats.files[file].has_our_ports = True
                    self._clock_samples[file].draw(table)
            yield from pack(SEGMENTS, table, segments.buckets(wanted), ["flow"])

    def _flush_unjoined(self) -> Iterator[Chunk]:
        if self._unjoined:
            content = pickle.dumps((self._buckets, self._unjoined))
            self._unjoined = []
            yield from (note(bucket, FRAGMENTS, content) for bucket in range(self._buckets))

    def _flush_markers(self) -> Iterator[Chunk]:
        if not self._markers:
            return
        tables, bucket_arrays = zip(*self._markers, strict=True)
        markers, buckets = pa.concat_tables(tables), np.concatenate(bucket_arrays)
        self._markers = []
        markers = markers.set_column(0, "time", pa.array(np.full(len(markers), _AFTER_ALL)))
        files = numbers(markers["file"])
        for file in np.unique(files):
            rows = np.flatnonzero(files == file)
            yield from pack(MARKERS, markers.take(rows), buckets[rows], ["time", "flow"])
