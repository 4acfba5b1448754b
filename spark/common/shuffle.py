"""Rows travel through Spark's shuffle in chunks: one value holds many rows, as Arrow IPC bytes.
A bucket is one partition of the shuffle.

Spark sorts each bucket's chunks by their first row. `merged` finishes the sort, holding only the
chunks that overlap in time.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Ints, Mask, numbers, run_edges, stable_order

ORDER = ("time", "file", "frame")
TOTALS = "totals"  # the kind of the notes that are meant for the driver
BEFORE_ALL = -(1 << 63)
_CHUNK_BYTES = 2 << 20


class Chunk(NamedTuple):
    bucket: int
    kind: str
    # No row inside comes before these three.
    time: int
    file: int
    frame: int
    content: bytes


SPARK_SCHEMA = "bucket int, kind string, time long, file long, frame long, content binary"
_ARROW_TYPES = (pa.int32(), pa.string(), pa.int64(), pa.int64(), pa.int64(), pa.binary())


def note(bucket: int, kind: str, content: bytes) -> Chunk:
    """A chunk that holds anything other than rows. It arrives before the bucket's rows."""
    return Chunk(bucket, kind, BEFORE_ALL, 0, 0, content)


def pack(kind: str, rows: pa.Table, buckets: Ints, repeated: Sequence[str] = ()) -> Iterator[Chunk]:
    """Chunks of `rows`, each row bound for its bucket. `repeated` columns have few values."""
    steps = np.diff(buckets)
    if not np.all((steps > 0) | (steps == 0) & _follows(rows)):
        order = _time_order(rows)
        order = stable_order(buckets) if order is None else order[stable_order(buckets[order])]
        rows, buckets = rows.take(order), buckets[order]
    for start, stop in pairwise(run_edges(buckets).tolist()):
        share = rows.slice(start, stop - start)
        step = max(1, len(share) * _CHUNK_BYTES // share.nbytes)
        for at in range(0, len(share), step):
            part = share.slice(at, step)
            for name in repeated:
                index = part.schema.get_field_index(name)
                part = part.set_column(index, name, pc.dictionary_encode(part[name]))
            time, file, frame = (part[name][0].as_py() for name in ORDER)
            yield Chunk(int(buckets[start]), kind, time, file, frame, to_bytes(part))


def to_bytes(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    content: bytes = sink.getvalue().to_pybytes()
    return content


def from_bytes(content: bytes) -> pa.Table:
    """The rows, with plain columns in place of dictionaries."""
    rows = pa.ipc.open_stream(content).read_all()
    for index, field in enumerate(rows.schema):
        if pa.types.is_dictionary(field.type):
            chunks = [chunk.dictionary_decode() for chunk in rows[index].chunks]
            plain = pa.chunked_array(chunks, field.type.value_type)
            rows = rows.set_column(index, field.name, plain)
    return rows


def merged(chunks: Iterable[Chunk]) -> Iterator[pa.Table]:
    """The rows of sorted chunks of one schema, in order, in tables of any length."""
    held: list[pa.Table] = []
    held_until = (BEFORE_ALL, 0, 0)
    fresh_bytes = kept_bytes = 0
    for chunk in chunks:
        first = chunk.time, chunk.file, chunk.frame
        if held and (held_until < first or fresh_bytes > kept_bytes + 4 * _CHUNK_BYTES):
            rows = _sorted(held)
            ready = len(rows) if held_until < first else _count_before(rows, first)
            if ready:
                yield rows.slice(0, ready)
            held = [rows.slice(ready)] if ready < len(rows) else []
            fresh_bytes, kept_bytes = 0, sum(table.nbytes for table in held)
        rows = from_bytes(chunk.content)
        time, file, frame = (rows[name][-1].as_py() for name in ORDER)
        held_until = max(held_until, (time, file, frame))
        held.append(rows)
        fresh_bytes += len(chunk.content)
    if held:
        yield _sorted(held)


def batches(
    tables: Iterable[pa.Table], most_rows: int, most_bytes: int, weight: str | None = None
) -> Iterator[pa.Table]:
    """The same rows, cut at places that depend on the rows alone. `weight` is a column of sizes."""
    held: list[pa.Table] = []
    rows_left, bytes_left = most_rows, most_bytes
    for table in tables:
        while len(table):
            head = table.slice(0, rows_left)
            weights = numbers(head[weight]) if weight else np.zeros(len(head), np.int64)
            sizes = np.cumsum(weights, dtype=np.int64)
            count = min(len(sizes), int(np.searchsorted(sizes, bytes_left)) + 1)
            held.append(table.slice(0, count))
            table = table.slice(count)
            rows_left, bytes_left = rows_left - count, bytes_left - int(sizes[count - 1])
            if rows_left == 0 or bytes_left <= 0:
                yield pa.concat_tables(held)
                held, rows_left, bytes_left = [], most_rows, most_bytes
    if held:
        yield pa.concat_tables(held)


def to_spark(chunks: Iterable[Chunk]) -> Iterator[pa.RecordBatch]:
    held: list[Chunk] = []
    size = 0
    for chunk in chunks:
        held.append(chunk)
        size += len(chunk.content)
        if size >= _CHUNK_BYTES // 2:
            yield _record_batch(held)
            held, size = [], 0
    if held:
        yield _record_batch(held)


def from_spark(record_batches: Iterable[pa.RecordBatch]) -> Iterator[Chunk]:
    for batch in record_batches:
        yield from map(Chunk, *(column.to_pylist() for column in batch.columns))


def _record_batch(chunks: list[Chunk]) -> pa.RecordBatch:
    columns = map(pa.array, zip(*chunks, strict=True), _ARROW_TYPES)
    return pa.record_batch(list(columns), names=Chunk._fields)


def _sorted(tables: list[pa.Table]) -> pa.Table:
    if len(tables) == 1:
        return tables[0]
    rows = pa.concat_tables(tables)
    order = _time_order(rows)
    return rows if order is None else rows.take(order)


def _time_order(rows: pa.Table) -> Ints | None:
    """The order that sorts the rows, or None if they are sorted."""
    if _follows(rows).all():
        return None
    order: Ints = np.lexsort([numbers(rows[name]) for name in reversed(ORDER)])
    return order


def _follows(rows: pa.Table) -> Mask:
    """For each row but the first, whether it may come after the one before it."""
    time, file, frame = (numbers(rows[name]) for name in ORDER)
    by_frame = (file[1:] > file[:-1]) | (file[1:] == file[:-1]) & (frame[1:] >= frame[:-1])
    follows: Mask = (time[1:] > time[:-1]) | (time[1:] == time[:-1]) & by_frame
    return follows


def _count_before(rows: pa.Table, limit: tuple[int, int, int]) -> int:
    time, file, frame = (numbers(rows[name]) for name in ORDER)
    by_frame = (file < limit[1]) | (file == limit[1]) & (frame < limit[2])
    return int(np.count_nonzero((time < limit[0]) | (time == limit[0]) & by_frame))
