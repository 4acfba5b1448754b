"""Reads one stream packet by packet: the slow path, for gaps, late starts and malformed bytes."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tbus.codec.runtime import MalformedPacket

from ..common.times import EARLIEST, SECOND
from ..tcp.connection import Sync
from ..tcp.pieces import Pieces
from . import other_protocols
from .parser import Parser
from .resync import Resync

_MOST_BYTES_SEARCHED = 1 << 20
# A payload that imitates packets does not last for both this many and this long.
_CONFIRMING_PACKETS, _CONFIRMING_TIME = 32, SECOND
_LONGEST_TENTATIVE_SKIP = 64 << 10


class Malformed(NamedTuple):
    stream_id: int
    at: int
    piece: int
    error: MalformedPacket
    is_first: bool  # in its stream


class Reader:
    def __init__(self, parser: Parser, pieces: Pieces, stream_id: int) -> None:
        self._parser = parser
        self._pieces = pieces
        self._data = pieces.data
        self._lane = stream_id
        self._connection = pieces.connections[stream_id >> 1]
        self._stream = pieces.stream(stream_id)
        self._is_client = self._stream is self._connection.client
        self._first, self._last = pieces.stream_edges[stream_id : stream_id + 2].tolist()
        self.starts: list[int] = []
        self.ends: list[int] = []
        self.malformed: list[Malformed] = []
        # From this place on, a search has decided where packets begin.
        is_in_sync = self._stream.sync in (Sync.IN_SYNC, Sync.UNKNOWN)
        self.searched_from = len(self._data) if is_in_sync else 0

    def read(self) -> int:
        """Gives the place from which bytes are left over."""
        pieces, stream = self._pieces, self._stream
        gaps = (self._first + np.flatnonzero(pieces.gap[self._first : self._last])).tolist()
        at: int = pieces.edges.item(self._first)
        # A gap is an empty piece of its own.
        for first, last in pairwise([self._first, *gaps, self._last]):
            edges = pieces.edges[first : last + 1].tolist()
            start = edges[0]
            if first == self._first and not stream.leftover_begins_segment and len(edges) > 1:
                del edges[0]
            is_closed = last < self._last or self._connection.is_over
            at = self._read_span(
                Resync(self._parser, self._data, edges, is_closed), start, edges[-1]
            )
            if last < self._last:
                self._cross_gap(last, at)
        return at

    def _read_span(self, search: Resync, at: int, stop: int) -> int:
        stream = self._stream
        skipped = min(stream.bytes_to_skip, stop - at)
        stream.bytes_to_skip -= skipped
        at += skipped
        if skipped:
            stream.holes.add(stream.holes.ends[-1], self._time(at - 1))
        while at < stop and not self._connection.other_protocol:
            if stream.sync is Sync.UNKNOWN:
                self._judge_start(at, stop)
            if stream.sync is Sync.LOST:
                at, is_found = self._search(search, at, stop)
                if not is_found:
                    break
            try:
                packet, end = self._parser.read(self._data, at, stop)
            except MalformedPacket as error:
                at = self._pass_malformed(search, error, at, stop)
                continue
            if packet is None:
                if stream.sync is not Sync.TENTATIVE or self._is_worth_waiting_for(
                    search, at, end, stop
                ):
                    break
                self._lose_sync(self._time(at), self._time(at))
                at += 1
                continue
            self.starts.append(at)
            self.ends.append(end)
            at = end
            if stream.sync is Sync.TENTATIVE:
                self._count_tentative(end)
        return at

    def _is_worth_waiting_for(self, search: Resync, at: int, end: int, stop: int) -> bool:
        """Whether an unfinished packet is more likely real than a length seen in a payload."""
        is_last = self._connection.is_over and stop == self._pieces.edges.item(self._last)
        if is_last or (search.is_closed and end - stop > _LONGEST_TENTATIVE_SKIP):
            return False
        return self._parser.could_begin(self._data, at, stop)

    def _judge_start(self, at: int, stop: int) -> None:
        """Without a TCP handshake, a stream that begins with an opening packet is in sync."""
        packet = self._packet_at(at, stop)
        if packet is not None and self._parser.is_opening(packet, self._is_client):
            self._stream.sync = Sync.IN_SYNC
        else:
            self._lose_sync(EARLIEST, self._time(at))

    def _search(self, search: Resync, at: int, stop: int) -> tuple[int, bool]:
        stream, self.searched_from = self._stream, min(self.searched_from, at)
        place, is_found = search.find(at, _MOST_BYTES_SEARCHED - stream.bytes_searched)
        stream.bytes_searched += place - at
        if place > at and stream.holes.ends:
            stream.holes.add(stream.holes.ends[-1], self._time(place - 1))
        if is_found:
            stream.sync, stream.tentative_packets, stream.bytes_searched = Sync.TENTATIVE, 0, 0
            # Held bytes are read late, and must not be trusted before the present.
            fresh = self._first + int(self._pieces.row[self._first : self._last].searchsorted(0))
            stream.tentative_since = max(
                self._time(place), self._time_of(min(fresh, self._last - 1))
            )
        return place, is_found

    def _count_tentative(self, end: int) -> None:
        stream = self._stream
        stream.tentative_packets += 1
        if stream.tentative_packets % _CONFIRMING_PACKETS == 0:
            time = self._time(end - 1)
            if time > stream.tentative_since + _CONFIRMING_TIME:
                stream.uncertain.add(stream.uncertain.ends[-1], time)
                stream.sync = Sync.RESYNCED

    def _pass_malformed(self, search: Resync, error: MalformedPacket, at: int, stop: int) -> int:
        stream, connection = self._stream, self._connection
        try:
            end = self._parser.end_of(self._data, at, stop)
        except MalformedPacket:
            end = at
        is_whole = at < end <= stop
        after = Sync.IN_SYNC if is_whole else Sync.LOST
        if is_whole and not search.is_edge(end):
            after = self._parser.sync_after_fault(self._data, end, stop, search.next_edge(end))
        is_delimited = after is not Sync.LOST
        is_first = stream.leftover_position == 0 and at == self._pieces.edges.item(self._first)
        if is_first and self._is_client and stream.sync is Sync.IN_SYNC:
            protocol = other_protocols.protocol_of(self._data, at, stop)
            is_ours = is_delimited and self._parser.is_malformed_opening(error)
            if is_ours and protocol == other_protocols.OTHER:
                connection.is_recognised = True
            else:
                self._mark_as_other(protocol)
        piece = self._pieces.holding(end - 1 if is_whole else min(at + error.offset, stop - 1))
        is_proven = stream.sync is Sync.IN_SYNC or (
            stream.sync is Sync.RESYNCED and search.is_edge(at)
        )
        is_reported = is_proven or (
            self._parser.reports_doubtful and (is_delimited or search.is_edge(at))
        )
        if is_reported:
            self.malformed.append(Malformed(self._lane, at, piece, error, is_first))
        time = self._time_of(piece)
        if is_reported and is_delimited:
            stream.uncertain.add(time, time)
            if stream.sync is Sync.IN_SYNC and after is not Sync.IN_SYNC:
                stream.sync, self.searched_from = after, end
            return end
        self._lose_sync(time, time)
        stream.holes.add(time, time)
        return at + 1

    def _cross_gap(self, piece: int, at: int) -> None:
        pieces, stream = self._pieces, self._stream
        stop, size, time = pieces.edges.item(piece), pieces.gap.item(piece), self._time_of(piece)
        since = self._time_of(piece - 1) if piece > self._first else stream.last_data_time
        stream.holes.add(since, time)
        rest = stream.bytes_to_skip
        if at < stop and stream.sync is not Sync.LOST and not self._connection.other_protocol:
            rest = self._parser.end_of(self._data, at, stop) - stop
        if rest >= size:  # the gap lies inside one packet
            stream.bytes_to_skip = rest - size
            self._add_uncertainty(since, time)
        else:
            stream.bytes_to_skip = 0
            self._lose_sync(since, time)

    def _lose_sync(self, since: int, time: int) -> None:
        self._add_uncertainty(since, time)
        self._stream.sync = Sync.LOST

    def _add_uncertainty(self, since: int, time: int) -> None:
        stream = self._stream
        if stream.sync in (Sync.TENTATIVE, Sync.LOST):
            since = min(since, stream.uncertain.ends[-1])
        stream.uncertain.add(since, time)

    def _mark_as_other(self, protocol: str) -> None:
        if not self._connection.is_recognised:
            self._connection.other_protocol = protocol

    def _packet_at(self, at: int, stop: int) -> object:
        try:
            return self._parser.read(self._data, at, stop)[0] if at < stop else None
        except MalformedPacket:
            return None

    def _time(self, at: int) -> int:
        return self._time_of(self._pieces.holding(at))

    def _time_of(self, piece: int) -> int:
        time: int = self._pieces.time.item(piece)
        return time
