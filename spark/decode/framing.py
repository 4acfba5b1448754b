"""Cuts a batch of stream bytes into packets, and decodes them.

A stream that is in sync and has no gap takes the fast path: it is cut by the lengths alone, and its
packets are checked afterwards, all at once. Any other stream, and one in which that check finds a
malformed packet, is read packet by packet by a `Reader`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Generic, Protocol, TypeVar

import numpy as np

from tbus.codec.runtime import MalformedPacket
from tbus.spec.schema.analysis import excluded_from

from ..common.arrays import Ints, Mask
from ..tcp.connection import Sync
from ..tcp.pieces import Pieces
from .columns import Columns
from .cutting import Cuts, cut
from .parser import Parser, possible_first_bytes
from .reader import Malformed, Reader
from .table import packet_table

ColumnsT = TypeVar("ColumnsT")


@dataclass(frozen=True)
class Packets(Generic[ColumnsT]):
    """In the order of the bytes, so a container comes before what it holds."""

    pieces: Pieces
    columns: ColumnsT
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
    resynced: Mask  # a search found it, or a packet before it in its stream
    is_malformed: Mask  # by what earlier packets have shown, which a `Reader` does not know
    malformed: list[Malformed]  # those that the readers found, which have no row
    shift: Ints  # for each piece, from a place in the data to the offset in its stream


@dataclass(frozen=True)
class Decoded(Generic[ColumnsT]):
    columns: ColumnsT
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


def frame_packets(
    parser: Parser, pieces: Pieces, carrier: Carrier | None = None
) -> Packets[Columns]:
    """With a column for each member of the protocol's messages."""
    return read_streams((parser, parser), pieces, partial(_decode, parser, pieces.data), carrier)


def read_streams(
    parsers: tuple[Parser, Parser],
    pieces: Pieces,
    decode: Callable[[Ints, Ints], Decoded[ColumnsT]],
    carrier: Carrier | None = None,
) -> Packets[ColumnsT]:
    """`parsers` are the server's and the client's. `decode` takes the starts and the ends of the
    packets, and is called again if it finds a malformed one."""
    bounds = pieces.edges[pieces.stream_edges].tolist()
    with_gaps = set(pieces.stream_id[pieces.gap > 0].tolist())
    reached: dict[int, int] = {}
    slow: set[int] = set()
    readers: dict[int, Reader] = {}
    fast: dict[Parser, list[int]] = {parser: [] for parser in parsers}
    for stream_id in np.flatnonzero(np.diff(pieces.stream_edges)).tolist():
        stream, connection = pieces.stream(stream_id), pieces.connections[stream_id >> 1]
        is_followed = stream.sync in (Sync.IN_SYNC, Sync.RESYNCED)
        if connection.other_protocol:
            reached[stream_id] = bounds[stream_id + 1]
        elif carrier and connection.is_carried:
            readers[stream_id] = Reader(carrier.parser, pieces, stream_id)
        elif is_followed and stream_id not in with_gaps and not stream.bytes_to_skip:
            fast[parsers[pieces.is_client(stream_id)]].append(stream_id)
        else:
            slow.add(stream_id)
    if carrier:
        reached.update((stream_id, reader.read()) for stream_id, reader in readers.items())
        carrier.unwrap(pieces, readers)

    cuts = {parser: cut(parser, pieces, stream_ids) for parser, stream_ids in fast.items()}
    for parser, each in cuts.items():
        reached |= each.reached
        for stream_id, at in each.reached.items():
            stop = bounds[stream_id + 1]
            if at < stop and _is_malformed(parser, pieces.data, at, stop):
                slow.add(stream_id)

    while True:
        for stream_id in sorted(slow):
            readers[stream_id] = Reader(parsers[pieces.is_client(stream_id)], pieces, stream_id)
            reached[stream_id] = readers[stream_id].read()
        decoded = decode(*_places(pieces, list(cuts.values()), readers))
        wrong = np.searchsorted(bounds, decoded.starts[decoded.is_malformed], "right") - 1
        if not (slow := set(wrong.tolist()) - readers.keys()):
            return _place(pieces, decoded, reached, readers)


def _places(pieces: Pieces, cuts: list[Cuts], readers: dict[int, Reader]) -> tuple[Ints, Ints]:
    """The starts and the ends of all packets. A reader's replace those that were cut."""
    if len(cuts) == 1 and not readers:
        return cuts[0].starts, cuts[0].ends
    is_ours = np.repeat([not each.other_protocol for each in pieces.connections], 2).astype(bool)
    own = [reader for stream_id, reader in readers.items() if is_ours[stream_id]]
    is_ours[list(readers)] = False
    starts = [each.starts[is_ours[each.stream_id]] for each in cuts]
    ends = [each.ends[is_ours[each.stream_id]] for each in cuts]
    return _joined(starts, [each.starts for each in own]), _joined(
        ends, [each.ends for each in own]
    )


def _is_malformed(parser: Parser, data: bytes, at: int, stop: int) -> bool:
    try:
        parser.read(data, at, stop)
    except MalformedPacket:
        return True
    return False


def _joined(places: list[Ints], more: list[list[int]]) -> Ints:
    return np.sort(np.concatenate([*places, np.fromiter(chain(*more), np.int64)]), kind="stable")


def _decode(parser: Parser, data: bytes, starts: Ints, ends: Ints) -> Decoded[Columns]:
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
    return Decoded(columns, starts, ends, outer, held, is_malformed)


def _place(
    pieces: Pieces, decoded: Decoded[ColumnsT], reached: dict[int, int], readers: dict[int, Reader]
) -> Packets[ColumnsT]:
    """Tie each packet to its frame and stream, and leave each stream ready for the next batch."""
    starts, ends = decoded.starts, decoded.ends
    piece = pieces.edges.searchsorted(ends[decoded.outer]) - 1
    stream_id = pieces.stream_id[piece]
    is_inner = decoded.outer != np.arange(len(starts))
    stream_count = 2 * len(pieces.connections)
    is_sound = ~decoded.is_malformed
    counts = np.bincount(stream_id[is_sound], minlength=stream_count).tolist()
    sizes = np.bincount(stream_id, (ends - starts) * (is_sound & ~is_inner), stream_count).tolist()
    missing = np.cumsum(pieces.gap)
    shift = np.zeros(stream_count, np.int64)  # from a place in the data, with gaps, to the stream
    searched_from = np.full(stream_count, len(pieces.data))
    for each, at in reached.items():
        stream, connection = pieces.stream(each), pieces.connections[each >> 1]
        first, last = pieces.stream_edges[each : each + 2].tolist()
        origin = pieces.edges.item(first) + missing.item(first) - pieces.gap.item(first)
        shift[each] = stream.leftover_position - origin
        if stream.sync is not Sync.IN_SYNC:
            searched_from[each] = readers[each].searched_from if each in readers else 0
        stream.packets += counts[each]
        stream.packet_bytes += int(sizes[each])
        stream.last_data_time = pieces.time.item(last - 1)
        connection.is_recognised |= counts[each] > 0
        _keep_rest(pieces, each, pieces.edges.item(last) if connection.other_protocol else at, last)
    client_side = np.array([each.client_side for each in pieces.connections], np.int64)
    shift = missing + shift[pieces.stream_id]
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
        offset=starts + shift[piece],
        from_client=client_side[stream_id >> 1] == stream_id & 1,
        resynced=starts >= searched_from[stream_id],
        is_malformed=decoded.is_malformed,
        malformed=[each for _, reader in sorted(readers.items()) for each in reader.malformed],
        shift=shift,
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
