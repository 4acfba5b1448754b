"""Cuts a batch of stream bytes into packets, and decodes them.

A stream that is in sync and has no gap takes the fast path: it is cut by the lengths alone, and its
packets are checked afterwards, all at once. Any other stream, and one in which that check finds a
malformed packet, is read packet by packet by a `Reader`.
"""

from dataclasses import dataclass
from itertools import chain
from typing import Protocol

import numpy as np

from tbus.codec.runtime import MalformedPacket
from tbus.spec.schema.analysis import excluded_from

from ..common.arrays import Ints, Mask
from ..tcp.connection import Sync
from ..tcp.pieces import Pieces
from .columns import Columns
from .cutting import cut
from .parser import Parser, possible_first_bytes
from .reader import Malformed, Reader
from .table import packet_table


@dataclass(frozen=True)
class Packets:
    """In the order of the bytes, so a container comes before what it holds."""

    pieces: Pieces
    columns: Columns
    starts: Ints
    ends: Ints
    outer: Ints  # the row of the container around each, or its own
    is_inner: Mask
    held: Ints  # how many packets a container holds, or -1
    piece: Ints  # that completed it
    stream_id: Ints
    time: Ints
    offset: Ints
    from_client: Mask
    malformed: list[Malformed]


@dataclass(frozen=True)
class _Decoded:
    columns: Columns
    starts: Ints
    ends: Ints
    outer: Ints  # the row of the outermost packet around each, or its own
    held: Ints
    is_malformed: Mask


class Carrier(Protocol):
    """A protocol whose frames carry the packets, on connections that are marked `is_carried`."""

    @property
    def parser(self) -> Parser: ...

    def unwrap(self, pieces: Pieces, readers: dict[int, Reader]) -> None:
        """Replaces the frames that each reader found by the packets inside them."""


def frame_packets(parser: Parser, pieces: Pieces, carrier: Carrier | None = None) -> Packets:
    stream_ids = np.flatnonzero(np.diff(pieces.stream_edges)).tolist()
    stream_starts = pieces.edges[pieces.stream_edges].tolist()
    with_gaps = set(pieces.stream_id[pieces.gap > 0].tolist())
    reached: dict[int, int] = {}
    slow: set[int] = set()
    carried: dict[int, Reader] = {}
    fast: list[int] = []
    for stream_id in stream_ids:
        stream, stop = pieces.stream(stream_id), stream_starts[stream_id + 1]
        is_followed = stream.sync in (Sync.IN_SYNC, Sync.RESYNCED)
        if pieces.connections[stream_id >> 1].other_protocol:
            reached[stream_id] = stop
        elif carrier and pieces.connections[stream_id >> 1].is_carried:
            carried[stream_id] = Reader(carrier.parser, pieces, stream_id)
        elif is_followed and stream_id not in with_gaps and not stream.bytes_to_skip:
            fast.append(stream_id)
        else:
            slow.add(stream_id)

    starts, ends, stream_of, stops = cut(parser, pieces, fast)
    reached |= stops
    for stream_id, at in stops.items():
        stop = stream_starts[stream_id + 1]
        if at < stop and _is_malformed(parser, pieces.data, at, stop):
            slow.add(stream_id)
    decoded = _decode(parser, pieces.data, starts, ends)
    slow.update(stream_of[starts.searchsorted(decoded.starts[decoded.is_malformed])].tolist())

    readers = {stream_id: Reader(parser, pieces, stream_id) for stream_id in sorted(slow)} | carried
    if readers:
        reached.update((stream_id, reader.read()) for stream_id, reader in readers.items())
        if carrier:
            carrier.unwrap(pieces, carried)
        keep = ~np.isin(stream_of, list(slow))
        starts = _joined(starts[keep], [reader.starts for reader in readers.values()])
        ends = _joined(ends[keep], [reader.ends for reader in readers.values()])
        is_other = np.array([bool(each.other_protocol) for each in pieces.connections])
        keep = ~is_other[(np.searchsorted(stream_starts, starts, "right") - 1) >> 1]
        decoded = _decode(parser, pieces.data, starts[keep], ends[keep])
    malformed = [each for reader in readers.values() for each in reader.malformed]
    return _place(pieces, decoded, reached, malformed)


def _is_malformed(parser: Parser, data: bytes, at: int, stop: int) -> bool:
    try:
        parser.read(data, at, stop)
    except MalformedPacket:
        return True
    return False


def _joined(places: Ints, more: list[list[int]]) -> Ints:
    return np.sort(np.append(places, np.fromiter(chain(*more), np.int64)), kind="stable")


def _decode(parser: Parser, data: bytes, starts: Ints, ends: Ints) -> _Decoded:
    wire, table = parser.wire, packet_table(parser.wire)
    first_bytes = np.frombuffer(data, np.uint8)[starts]
    held = np.full(len(starts), -1)
    is_broken = np.zeros(len(starts), bool)
    inner_starts: list[int] = []
    inner_stops: list[int] = []
    for index in table.inside:
        own = table.messages[index]
        rows = np.flatnonzero(np.array(possible_first_bytes(wire, own.message.name))[first_bytes])
        if own.held and len(rows):
            found = Columns(wire, data, starts[rows], ends[rows])
            is_container = found.types == index
            firsts, stops = (each[is_container] for each in found.span(own.names[own.held.name]))
            rows = rows[is_container]
            for row, at, stop in zip(rows, firsts.tolist(), stops.tolist(), strict=True):
                before = len(inner_starts)
                reached = parser.walk(data, at, stop, inner_starts)
                held[row], is_broken[row] = len(inner_starts) - before, reached != stop
                inner_stops += inner_starts[before + 1 :]
                inner_stops += [reached] * bool(held[row])
    outer = np.arange(len(starts))
    if inner_starts:
        order = np.argsort(np.append(starts, inner_starts), kind="stable")
        is_outer = order < len(starts)
        starts, ends = np.append(starts, inner_starts)[order], np.append(ends, inner_stops)[order]
        held = np.append(held, np.full(len(inner_starts), -1))[order]
        is_broken = np.append(is_broken, np.zeros(len(inner_starts), bool))[order]
        outer = np.maximum.accumulate(np.arange(len(starts)) * is_outer)
    columns = Columns(wire, data, starts, ends)
    is_wrong = columns.is_malformed | is_broken
    for index in table.inside if inner_starts else ():
        is_excluded = columns.is_a(*excluded_from(table.messages[index].message) or ())
        is_wrong |= ~is_outer & is_excluded & (columns.types[outer] == index)
    is_malformed = np.zeros(len(starts), bool)
    is_malformed[outer[is_wrong]] = True
    return _Decoded(columns, starts, ends, outer, held, is_malformed)


def _place(
    pieces: Pieces, decoded: _Decoded, reached: dict[int, int], malformed: list[Malformed]
) -> Packets:
    """Tie each packet to its frame and stream, and leave each stream ready for the next batch."""
    starts, ends = decoded.starts, decoded.ends
    piece = pieces.edges.searchsorted(ends[decoded.outer]) - 1
    stream_id = pieces.stream_id[piece]
    is_inner = decoded.outer != np.arange(len(starts))
    stream_count = 2 * len(pieces.connections)
    counts = np.bincount(stream_id, minlength=stream_count).tolist()
    sizes = np.bincount(stream_id, (ends - starts) * ~is_inner, stream_count).tolist()
    missing = np.cumsum(pieces.gap)
    shift = np.zeros(stream_count, np.int64)  # from a place in the data, with gaps, to the stream
    for each, at in reached.items():
        stream, connection = pieces.stream(each), pieces.connections[each >> 1]
        first, last = pieces.stream_edges[each : each + 2].tolist()
        origin = pieces.edges.item(first) + missing.item(first) - pieces.gap.item(first)
        shift[each] = stream.leftover_position - origin
        stream.packets += counts[each]
        stream.packet_bytes += int(sizes[each])
        stream.last_data_time = pieces.time.item(last - 1)
        connection.is_recognised |= counts[each] > 0
        _keep_rest(pieces, each, pieces.edges.item(last) if connection.other_protocol else at, last)
    client_side = np.array([each.client_side for each in pieces.connections], np.int64)
    return Packets(
        pieces,
        decoded.columns,
        starts,
        ends,
        decoded.outer,
        is_inner,
        decoded.held,
        piece,
        stream_id,
        time=pieces.time[piece],
        offset=starts + missing[piece] + shift[stream_id],
        from_client=client_side[stream_id >> 1] == stream_id & 1,
        malformed=malformed,
    )


def _keep_rest(pieces: Pieces, stream_id: int, at: int, last: int) -> None:
    stream, stop = pieces.stream(stream_id), pieces.edges.item(last)
    stream.leftover_position = stream.position - (stop - at)
    if at == stop:
        stream.leftover_begins_segment = True
        return
    first = pieces.holding(at)
    stream.leftover_begins_segment = at == pieces.edges.item(first) and (
        stream.leftover_begins_segment or pieces.row.item(first) >= 0
    )
    # A search may yet find whole packets in the earlier pieces, and needs their frames.
    for piece in range(first if stream.sync is Sync.LOST else last - 1, last):
        end = pieces.edges.item(piece + 1)
        stream.leftover.append((pieces.data[at:end], pieces.stamp(piece)))
        at = end
