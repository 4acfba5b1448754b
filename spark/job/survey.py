"""A first look at the captures, taken on the driver, and sentences on what it saw."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from ..capture.inputs import Input
from ..capture.ports import Detector
from ..capture.reading import survey_split
from ..capture.splits import Split
from ..capture.stats import CaptureStats
from ..report.wording import counted

_HEAD_BYTES, _MOST_HEADS = 4 << 20, 3
_MOST_SMALL_FILES = 32
_NAMED_PORTS, _NAMED_FILES = 5, 3


def survey_heads(inputs: Sequence[Input], detector: Detector | None = None) -> CaptureStats:
    """Reads the start of a few files, or all of the captures if they are small."""
    stats, is_whole = CaptureStats(), _are_small(inputs)
    for each in inputs if is_whole else inputs[:: -(-len(inputs) // _MOST_HEADS)]:
        stats.merge(survey_split(detector, Split(each, stop=None if is_whole else _HEAD_BYTES)))
    return stats


def _are_small(inputs: Sequence[Input]) -> bool:
    return len(inputs) <= _MOST_SMALL_FILES and sum(each.size for each in inputs) <= _HEAD_BYTES


def busiest_ports(stats: CaptureStats) -> list[str]:
    """One sentence, or none if there is no TCP."""
    named = [_described(stats, *each) for each in stats.busiest_ports(_NAMED_PORTS)]
    return [f"The busiest TCP ports: {', '.join(named)}."] if named else []


def file_errors(files: pa.Table) -> list[str]:
    errors = [row for row in files.to_pylist() if row["error"]]
    return [f"{row['path']}: {row['error']}" for row in errors[:_NAMED_FILES]]


def named_ports(ports: Collection[int]) -> str:
    return f"port {', '.join(map(str, sorted(ports)))}"


def _described(stats: CaptureStats, port: int, segments: int) -> str:
    protocols = sorted(name for seen, name in stats.scores.protocols if seen == port)
    return f"{port} ({', '.join([*protocols, counted(segments, 'segment')])})"
