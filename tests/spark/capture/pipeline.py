"""The capture stage from end to end, with a plain sort in place of Spark's shuffle."""

import pickle
from dataclasses import dataclass

from tbus.spark.capture.inputs import find_inputs
from tbus.spark.capture.reading import read_split
from tbus.spark.capture.receiver import Receiver
from tbus.spark.capture.splits import plan_splits
from tbus.spark.capture.stats import CaptureStats
from tbus.spark.common.segments import SEGMENTS

PORT = 5035
UNSPLIT = 1 << 40


@dataclass
class Result:
    files: list
    buckets: list  # the segments of each
    stats: CaptureStats
    splits: list
    jobs: int

    @property
    def segments(self):
        return sorted((row for rows in self.buckets for row in rows), key=place)

    @property
    def file(self):
        (only,) = self.files
        return only

    @property
    def outcome(self):
        """All that must not depend on the split size."""
        return self.files, self.buckets, self.stats.busiest_ports(99), self.stats.time_ranges()


def place(row):
    return row["time"], row["file"], row["frame"]


def shipped(value):
    return pickle.loads(pickle.dumps(value))


def read(*paths, split_size=UNSPLIT, ports=(PORT,), buckets=2):
    jobs = []

    def run(function, items):
        jobs.append(function)
        return shipped(list(map(shipped(function), shipped(items))))

    inputs = find_inputs([str(path) for path in paths])
    splits = shipped(plan_splits(inputs, split_size, run))
    ports = frozenset(ports)
    chunks = [chunk for split in splits for chunk in read_split(split, ports, buckets)]
    chunks.sort(key=lambda chunk: (chunk.time, chunk.file, chunk.frame))
    stats, rows = CaptureStats(), []
    for bucket in range(buckets):
        receiver = Receiver((chunk for chunk in chunks if chunk.bucket == bucket), ports)
        tables = list(receiver.as_captured())
        assert all(table.schema == SEGMENTS for table in tables)
        rows.append([row for table in tables for row in table.to_pylist()])
        assert rows[-1] == sorted(rows[-1], key=place)
        stats.merge(shipped(receiver.stats()))
        if bucket == 0:
            time_ranges = stats.time_ranges()
    assert stats.time_ranges() == time_ranges
    return Result(stats.files_table(inputs).to_pylist(), rows, stats, splits, len(jobs))
