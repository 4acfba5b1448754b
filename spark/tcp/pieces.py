"""The bytes that became readable in one batch, stream by stream and in order."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..common.arrays import Ints, stable_order
from .connection import Connection, FrameRef, Stream
from .flows import Flows


class Extra(NamedTuple):
    """A piece that is not simply the payload of a row."""

    slot: int
    side: int
    row: int  # during which it became readable; -1 for what an earlier batch left over
    gap: int
    stamp: FrameRef
    content: bytes


@dataclass(frozen=True)
class Pieces:
    connections: list[Connection]  # by slot. A stream id is 2 * slot + side.
    data: bytes
    edges: Ints  # piece i is data[edges[i]:edges[i + 1]]
    stream_edges: Ints  # the pieces of stream n are lane_edges[n]:lane_edges[n + 1]
    stream_id: Ints
    row: Ints  # orders the two directions of a connection
    gap: Ints  # bytes that are missing in front of the piece
    time: Ints
    file: Ints
    frame: Ints

    def stream(self, stream_id: int) -> Stream:
        return self.connections[stream_id >> 1].streams[stream_id & 1]

    def is_client(self, stream_id: int) -> bool:
        return self.connections[stream_id >> 1].client_side == stream_id & 1

    def stamp(self, piece: int) -> FrameRef:
        return FrameRef(self.time.item(piece), self.file.item(piece), self.frame.item(piece))

    def holding(self, at: int) -> int:
        """The piece that holds the byte `at`."""
        return int(self.edges.searchsorted(at, "right")) - 1


def gather(
    flows: Flows, connections: list[Connection], slot_of_row: Ints, rows: Ints, extras: list[Extra]
) -> Pieces:
    """The whole payloads of `rows`, and the extras."""
    stream_id = 2 * slot_of_row[rows] + flows.sender[rows]
    columns = [stream_id, rows, np.zeros_like(rows), flows.time[rows], flows.file[rows]]
    columns += [flows.frame[rows], flows.source[rows]]
    payloads = flows.payloads
    if extras:
        added = [
            (2 * extra.slot + extra.side, extra.row, extra.gap, *extra.stamp, len(payloads) + index)
            for index, extra in enumerate(extras)
        ]
        columns = [np.append(*pair) for pair in zip(columns, np.array(added).T, strict=True)]
        contents = pa.array([extra.content for extra in extras], payloads.type)
        payloads = pa.concat_arrays([payloads, contents])
        by_row = np.argsort(columns[1], kind="stable")
        order = by_row[stable_order(columns[0][by_row])]
    else:
        order = stable_order(stream_id)
    stream_id, row, gap, time, file, frame, source = (column[order] for column in columns)
    _, offsets, content = payloads.take(source).buffers()
    edges = np.frombuffer(offsets, np.int64, len(order) + 1)
    data = content[: edges[-1]].to_pybytes() if edges[-1] else b""
    stream_edges = stream_id.searchsorted(np.arange(2 * len(connections) + 1))
    return Pieces(connections, data, edges, stream_edges, stream_id, row, gap, time, file, frame)
