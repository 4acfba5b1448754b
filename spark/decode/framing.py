"""Cuts a batch of pieces into packets, and decodes them."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from tbus.codec.runtime import MalformedPacket
from tbus.spec.model import Kind

from ..common.arrays import Ints, Mask
from ..protocols.tbus.retcp import Links
from ..tcp.connection import Footing
from ..tcp.pieces import Pieces
from . import other_protocols as foreign
from .columns import Columns
from .parser import Grammar
from .reader import Malformed, Reader


@dataclass(frozen=True)
class Packets:
    """In the order of the bytes, so a container comes before what it holds."""

    pieces: Pieces
    columns: Columns
    starts: Ints
    ends: Ints
    in_bulk: Mask
    held: Ints  # how many packets a container holds, or -1
    piece: Ints  # that completed it
    lane: Ints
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


def frame_packets(grammar: Grammar, links: Links, pieces: Pieces) -> Packets:
    """Streams that are followed without a gap are cut on trust, and read again if that fails."""
    lanes = np.flatnonzero(np.diff(pieces.lane_edges)).tolist()
    _recognise(grammar, links, pieces, lanes)
    lane_starts = pieces.edges[pieces.lane_edges].tolist()
    with_gaps = set(pieces.lane[pieces.gap > 0].tolist())
    reached: dict[int, int] = {}
    careful: set[int] = set()
    framed: dict[int, Reader] = {}
    quick_starts: list[int] = []
    for lane in lanes:
        stream, (start, stop) = pieces.stream(lane), lane_starts[lane : lane + 2]
        is_followed = stream.footing in (Footing.SURE, Footing.REGAINED)
        if pieces.connections[lane >> 1].foreign:
            reached[lane] = stop
        elif pieces.connections[lane >> 1].is_retcp:
            framed[lane] = Reader(links.grammar, pieces, lane)
        elif is_followed and lane not in with_gaps and not stream.bytes_to_skip:
            at = reached[lane] = grammar.walk(pieces.data, start, stop, quick_starts)
            if at < stop and _is_malformed(grammar, pieces.data, at, stop):
                careful.add(lane)
        else:
            careful.add(lane)

    starts = np.array(quick_starts, np.int64)
    lane_of = np.searchsorted(lane_starts, starts, "right") - 1
    ends = np.append(starts[1:], 0)[: len(starts)]
    last_of_lane = np.flatnonzero(np.diff(lane_of, append=-1))
    ends[last_of_lane] = [reached[lane] for lane in lane_of[last_of_lane].tolist()]
    decoded = _decode(grammar, pieces.data, starts, ends)
    careful.update(lane_of[starts.searchsorted(decoded.starts[decoded.is_malformed])].tolist())

    readers = {lane: Reader(grammar, pieces, lane) for lane in sorted(careful)} | framed
    if readers:
        reached.update((lane, reader.read()) for lane, reader in readers.items())
        links.unwrap(pieces, framed)
        keep = ~np.isin(lane_of, list(careful))
        starts = _joined(starts[keep], [reader.starts for reader in readers.values()])
        ends = _joined(ends[keep], [reader.ends for reader in readers.values()])
        is_foreign = np.array([bool(each.foreign) for each in pieces.connections])
        keep = ~is_foreign[(np.searchsorted(lane_starts, starts, "right") - 1) >> 1]
        decoded = _decode(grammar, pieces.data, starts[keep], ends[keep])
    malformed = [each for reader in readers.values() for each in reader.malformed]
    return _place(pieces, decoded, reached, malformed)


def _recognise(grammar: Grammar, links: Links, pieces: Pieces, lanes: list[int]) -> None:
    for slot in {lane >> 1 for lane in lanes}:
        connection = pieces.connections[slot]
        if not connection.is_tbus and not connection.foreign:
            connection.foreign = foreign.protocol_in(grammar, pieces, slot)
            connection.is_retcp = links.is_link(pieces, slot)


def _is_malformed(grammar: Grammar, data: bytes, at: int, stop: int) -> bool:
    try:
        grammar.read(data, at, stop)
    except MalformedPacket:
        return True
    return False


def _joined(places: Ints, more: list[list[int]]) -> Ints:
    return np.sort(np.append(places, np.fromiter(chain(*more), np.int64)), kind="stable")


def _decode(grammar: Grammar, data: bytes, starts: Ints, ends: Ints) -> _Decoded:
    model = grammar.model
    types = np.frombuffer(data, np.uint8)[starts] >> model.type_shift
    held = np.full(len(starts), -1)
    is_broken = np.zeros(len(starts), bool)
    inner_starts: list[int] = []
    inner_stops: list[int] = []
    excluded: list[int] = []
    for packet in model.packets:
        for field in packet.body:
            if field.kind is Kind.PACKETS and len(rows := np.flatnonzero(types == packet.type)):
                excluded += [model.packet(name).type for name in field.excluded]
                firsts, stops = Columns(model, data, starts[rows], ends[rows]).span(field.name)
                for row, at, stop in zip(rows, firsts.tolist(), stops.tolist(), strict=True):
                    before = len(inner_starts)
                    reached = grammar.walk(data, at, stop, inner_starts)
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
    columns = Columns(model, data, starts, ends)
    is_wrong = columns.is_malformed | is_broken
    if inner_starts:
        is_wrong |= ~is_outer & np.isin(columns.types, excluded)
    is_malformed = np.zeros(len(starts), bool)
    is_malformed[outer[is_wrong]] = True
    return _Decoded(columns, starts, ends, outer, held, is_malformed)


def _place(
    pieces: Pieces, decoded: _Decoded, reached: dict[int, int], malformed: list[Malformed]
) -> Packets:
    """Tie each packet to its frame and stream, and leave each stream ready for the next batch."""
    starts, ends = decoded.starts, decoded.ends
    piece = pieces.edges.searchsorted(ends[decoded.outer]) - 1
    lane = pieces.lane[piece]
    in_bulk = decoded.outer != np.arange(len(starts))
    lane_count = 2 * len(pieces.connections)
    counts = np.bincount(lane, minlength=lane_count).tolist()
    sizes = np.bincount(lane, (ends - starts) * ~in_bulk, lane_count).tolist()
    missing = np.cumsum(pieces.gap)
    shift = np.zeros(lane_count, np.int64)  # from a place in the data, with gaps, to the stream
    for each, at in reached.items():
        stream, connection = pieces.stream(each), pieces.connections[each >> 1]
        first, last = pieces.lane_edges[each : each + 2].tolist()
        origin = pieces.edges.item(first) + missing.item(first) - pieces.gap.item(first)
        shift[each] = stream.leftover_position - origin
        stream.packets += counts[each]
        stream.packet_bytes += int(sizes[each])
        stream.last_data_time = pieces.time.item(last - 1)
        connection.is_tbus |= counts[each] > 0
        _keep_rest(pieces, each, pieces.edges.item(last) if connection.foreign else at, last)
    client_side = np.array([each.client_side for each in pieces.connections], np.int64)
    return Packets(
        pieces,
        decoded.columns,
        starts,
        ends,
        in_bulk,
        decoded.held,
        piece,
        lane,
        time=pieces.time[piece],
        offset=starts + missing[piece] + shift[lane],
        from_client=client_side[lane >> 1] == lane & 1,
        malformed=malformed,
    )


def _keep_rest(pieces: Pieces, lane: int, at: int, last: int) -> None:
    stream, stop = pieces.stream(lane), pieces.edges.item(last)
    stream.leftover_position = stream.position - (stop - at)
    if at == stop:
        stream.leftover_begins_segment = True
        return
    first = pieces.holding(at)
    stream.leftover_begins_segment = at == pieces.edges.item(first) and (
        stream.leftover_begins_segment or pieces.row.item(first) >= 0
    )
    # A search may yet find whole packets in the earlier pieces, and needs their frames.
    for piece in range(first if stream.footing is Footing.LOST else last - 1, last):
        end = pieces.edges.item(piece + 1)
        stream.leftover.append((pieces.data[at:end], pieces.stamp(piece)))
        at = end
