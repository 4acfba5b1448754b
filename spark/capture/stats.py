"""What is known about the input files, gathered from splits and buckets in any order."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ..common.arrays import Ints
from ..common.segments import ACK, SYN
from ..common.tables import FILES
from ..common.times import SECOND
from .inputs import Input
from .links import LINKS
from .ports import PortScores
from .tcp import Segments
from .timeline import ClockStep, Timeline


@dataclass
class FileFacts:
    is_capture: bool = False
    has_our_ports: bool = False
    frames: int = 0
    tcp_segments: int = 0
    tcp_connections: int = 0
    span: tuple[int, int] | None = None  # the earliest and the latest time
    links: set[int] = field(default_factory=set)
    first_damaged: int | None = None  # the number of a frame that was left out
    failure: tuple[int, str] | None = None  # the offset of a split that ended early, and why

    def merge(self, other: "FileFacts") -> None:
        self.is_capture |= other.is_capture
        self.has_our_ports |= other.has_our_ports
        self.frames += other.frames
        self.tcp_segments += other.tcp_segments
        self.tcp_connections += other.tcp_connections
        times = [*(self.span or ()), *(other.span or ())]
        self.span = (min(times), max(times)) if times else None
        self.links |= other.links
        damaged = filter(None, (self.first_damaged, other.first_damaged))
        self.first_damaged = min(damaged, default=None)
        self.failure = min(filter(None, (self.failure, other.failure)), default=None)

    @property
    def is_readable(self) -> bool:
        return self.is_capture and (not self.links or not self.links.isdisjoint(LINKS))

    @property
    def error(self) -> str | None:
        sentences = [self.failure[1]] if self.failure else []
        if self.first_damaged:
            sentences.append(f"Damaged frames are left out, the first being {self.first_damaged}.")
        if unknown := sorted(self.links - LINKS.keys()):
            names = ", ".join(map(str, unknown))
            sentences.append(f"Frames of unknown link type {names} are not decoded.")
        return " ".join(sentences) or None


class CaptureStats:
    def __init__(self) -> None:
        self.files: dict[int, FileFacts] = defaultdict(FileFacts)
        self._port_pairs: Counter[int] = Counter()  # segments, by lower port << 16 | higher port
        self._listening: set[int] = set()
        self.scores = PortScores()
        self.doubled: Counter[int] = Counter()  # copies of segments, by file
        self.clock_steps: list[ClockStep] = []
        self._corrected_spans: dict[int, tuple[int, int]] = {}

    def merge(self, other: "CaptureStats") -> None:
        for index, facts in other.files.items():
            self.files[index].merge(facts)
        self._port_pairs.update(other._port_pairs)
        self._listening |= other._listening
        self.scores.merge(other.scores)
        self.doubled.update(other.doubled)
        self.clock_steps = self.clock_steps or other.clock_steps  # all buckets find the same

    def take_clocks(self, timeline: Timeline) -> None:
        self.clock_steps = timeline.steps
        self._corrected_spans = {file: span for file in self.files if (span := timeline.span(file))}

    def count_ports(self, segments: Segments, chosen: Ints | slice) -> None:
        source, destination = segments.directions.source_port, segments.directions.destination_port
        direction, flags = segments.direction[chosen], segments.flags[chosen] & (SYN | ACK)
        pairs, pair_of_direction = np.unique(
            np.minimum(source, destination) << 16 | np.maximum(source, destination),
            return_inverse=True,
        )
        counts = np.bincount(pair_of_direction[direction], minlength=len(pairs))
        seen = np.flatnonzero(counts)
        self._port_pairs.update(dict(zip(pairs[seen].tolist(), counts[seen].tolist(), strict=True)))
        self._listening.update(destination[direction[flags == SYN]].tolist())
        self._listening.update(source[direction[flags == SYN | ACK]].tolist())

    @property
    def is_readable(self) -> bool:
        """Whether any input is a capture that can be read, if only one without frames."""
        return any(facts.is_readable for facts in self.files.values())

    def time_ranges(self) -> list[tuple[int, int]]:
        """For each file that shows a port that is read. Frames without a time have the time 0."""
        return [
            self._corrected_spans.get(file) or facts.span or (0, 0)
            for file, facts in sorted(self.files.items())
            if facts.has_our_ports
        ]

    def server_ports(self, expected: frozenset[int]) -> tuple[frozenset[int], frozenset[int]]:
        """Those that use the protocol directly, and those that use it in a carrier."""
        return self.scores.server_ports(self._port_pairs, self._listening, expected)

    def has_traffic_on(self, ports: frozenset[int]) -> bool:
        return any(not ports.isdisjoint(divmod(pair, 1 << 16)) for pair in self._port_pairs)

    def busiest_ports(self, count: int) -> list[tuple[int, int]]:
        """Ports and their segments, busiest first.

        Of two ports, the service is the one that was connected to, or else the one with more
        peers, or else the lower.
        """
        peers = Counter(port for pair in self._port_pairs for port in divmod(pair, 1 << 16))
        services: Counter[int] = Counter()
        for pair, segments in self._port_pairs.items():
            ports = divmod(pair, 1 << 16)
            services[max(ports, key=lambda port: (port in self._listening, peers[port]))] += (
                segments
            )
        return sorted(services.items(), key=lambda item: (-item[1], item[0]))[:count]

    def files_table(self, inputs: Sequence[Input]) -> pa.Table:
        rows, steps = [], defaultdict(list)
        for index, frame, time, size, kind in self.clock_steps:
            steps[index].append((frame, time // 1000, size / SECOND, kind))
        for file in inputs:
            facts = self.files.get(file.index, FileFacts())
            first, last = [time // 1000 for time in facts.span] if facts.span else [None, None]
            rows.append(
                {
                    "path": file.path,
                    "frames": facts.frames,
                    "tcp_segments": facts.tcp_segments,
                    "tcp_connections": facts.tcp_connections,
                    "error": facts.error,
                    "size": file.size,
                    "first_time": first,
                    "last_time": last,
                    "doubled_frames": self.doubled[file.index],
                    "clock_steps": steps[file.index],
                }
            )
        return pa.Table.from_pylist(rows, FILES)
