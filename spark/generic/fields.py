"""Decodes the packets of a batch. It chooses a variant as `codec.conversation` does."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tbus.codec.runtime import MalformedPacket

from ..common.arrays import Ints, numbers, run_edges
from ..common.tables import TEXT
from ..decode.framing import Decoded
from ..tcp.pieces import Pieces
from .variants import Format, Read, Variant, sent_by

# Python's objects are far larger than the packets, so they are made for this many bytes at a time.
_BYTES_AT_ONCE = 64 << 10


@dataclass(frozen=True)
class Fields:
    order: Ints  # the packets, in the order in which each connection saw them
    rows: pa.ChunkedArray  # the type, variant and fields of each; null if it is malformed
    possible: list[list[Variant]]  # for each connection, the variants that are left


def decode_fields(
    format_: Format, pieces: Pieces, possible: list[list[Variant]], starts: Ints, ends: Ints
) -> Decoded[Fields]:
    """`possible` has the variants that earlier batches have left for each connection."""
    piece = pieces.edges.searchsorted(ends) - 1
    order = np.argsort(pieces.row[piece], kind="stable")
    choice = _Choice(pieces, possible)
    readers, data = choice.readers, pieces.data
    places = [each[order] for each in (pieces.stream_id[piece], starts, ends)]
    type_ = pa.struct({"type": TEXT, "variant": TEXT, "fields": format_.fields})
    parts = []
    for first, last in pairwise(run_edges(np.cumsum((ends - starts)[order]) // _BYTES_AT_ONCE)):
        rows: list[Any] = []
        own = (each[first:last].tolist() for each in places)
        for stream_id, start, end in zip(*own, strict=True):
            try:
                rows.append(readers[stream_id](data, start, end))
            except MalformedPacket:
                rows.append(None)
        parts.append(pa.array(rows, type_))
    found = Fields(order, pa.chunked_array(parts, type_), choice.possible)
    is_malformed = np.zeros(len(starts), bool)
    is_malformed[order] = numbers(found.rows.is_null())
    outer, held = np.arange(len(starts)), np.full(len(starts), -1)
    return Decoded(found, starts, ends, outer, held, is_malformed)


class _Choice:
    """A function for each stream, which is replaced when a packet rules out a variant."""

    def __init__(self, pieces: Pieces, possible: list[list[Variant]]) -> None:
        self._pieces, self.possible = pieces, list(possible)
        self.readers = list(map(self._reader, range(2 * len(possible))))

    def _reader(self, stream_id: int) -> Read:
        own = sent_by(self.possible[stream_id >> 1], self._pieces.is_client(stream_id))
        if len(own) == 1:
            return own[0].read
        return partial(self._try_each, stream_id >> 1, [(each, each.read) for each in own])

    def _try_each(
        self, slot: int, readers: list[tuple[Variant, Read]], data: bytes, start: int, end: int
    ) -> Any:
        rows, errors = [], {}
        for variant, read in readers:
            try:
                rows.append(read(data, start, end))
            except MalformedPacket as error:
                errors[variant] = error
        if not rows:
            raise next(iter(errors.values()))
        if errors:
            self.possible[slot] = [each for each in self.possible[slot] if each not in errors]
            self.readers[2 * slot : 2 * slot + 2] = map(self._reader, (2 * slot, 2 * slot + 1))
        return rows[0]
