"""Reads one stream packet by packet: the careful way, for gaps, late starts and malformed bytes."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tbus.codec.runtime import MalformedPacket

from ..protocols.tbus.plan import EARLIEST
from ..protocols.tbus.tables import SECOND
from ..tcp.connection import Footing
from ..tcp.pieces import Pieces
from . import other_protocols as foreign
from .parser import Grammar
from .resync import Search

_PATIENCE = 1 << 20
# A payload that imitates packets does not last for both this many and this long.
_TRIAL_PACKETS, _TRIAL_TIME = 32, SECOND
_LONGEST_TRIAL_SKIP = 64 << 10


class Malformed(NamedTuple):
    lane: int
    at: int
    piece: int
    error: MalformedPacket
    is_first: bool  # in its stream


class Reader:
    def __init__(self, grammar: Grammar, pieces: Pieces, lane: int) -> None:
        self._grammar = grammar
        self._pieces = pieces
        self._data = pieces.data
        self._lane = lane
        self._connection = pieces.connections[lane >> 1]
        self._stream = pieces.stream(lane)
        self._is_client = self._stream is self._connection.client
        self._first, self._last = pieces.lane_edges[lane : lane + 2].tolist()
        self.starts: list[int] = []
        self.ends: list[int] = []
        self.malformed: list[Malformed] = []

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
                Search(self._grammar, self._data, edges, is_closed), start, edges[-1]
            )
            if last < self._last:
                self._cross_gap(last, at)
        return at

    def _read_span(self, search: Search, at: int, stop: int) -> int:
        stream = self._stream
        skipped = min(stream.bytes_to_skip, stop - at)
        stream.bytes_to_skip -= skipped
        at += skipped
        if skipped:
            stream.holes.add(stream.holes.ends[-1], self._time(at - 1))
        while at < stop and not self._connection.foreign:
            if stream.footing is Footing.UNSEEN:
                self._judge_start(at, stop)
            if stream.footing is Footing.LOST:
                at, is_found = self._search(search, at, stop)
                if not is_found:
                    break
            try:
                packet, end = self._grammar.read(self._data, at, stop)
            except MalformedPacket as error:
                at = self._pass_malformed(search, error, at, stop)
                continue
            if packet is None:
                if stream.footing is not Footing.TRIAL or self._is_promising(search, at, end, stop):
                    break
                self._lose_footing(self._time(at), self._time(at))
                at += 1
                continue
            self.starts.append(at)
            self.ends.append(end)
            at = end
            if stream.footing is Footing.TRIAL:
                self._count_trial(end)
        return at

    def _is_promising(self, search: Search, at: int, end: int, stop: int) -> bool:
        """Whether an unfinished packet on trial is more likely real than a length in a payload."""
        is_last = self._connection.is_over and stop == self._pieces.edges.item(self._last)
        if is_last or (search.is_closed and end - stop > _LONGEST_TRIAL_SKIP):
            return False
        return self._grammar.could_begin(self._data, at, stop)

    def _judge_start(self, at: int, stop: int) -> None:
        """Without a handshake, a stream that opens as TBus does is taken to be whole."""
        opening = self._grammar.openings[self._is_client]
        packet_type = self._grammar.packet_types[self._data[at]]
        is_whole = False
        if packet_type and packet_type.name == opening:
            is_whole = self._is_packet(at, stop)
        if is_whole:
            self._stream.footing = Footing.SURE
        else:
            self._lose_footing(EARLIEST, self._time(at))

    def _search(self, search: Search, at: int, stop: int) -> tuple[int, bool]:
        stream = self._stream
        place, is_found = search.find(at, _PATIENCE - stream.bytes_searched)
        stream.bytes_searched += place - at
        if place > at and stream.holes.ends:
            stream.holes.add(stream.holes.ends[-1], self._time(place - 1))
        if is_found:
            stream.footing, stream.trial_packets, stream.bytes_searched = Footing.TRIAL, 0, 0
            # Held bytes are read late, and must not be trusted before the present.
            fresh = self._first + int(self._pieces.row[self._first : self._last].searchsorted(0))
            stream.trial_since = max(self._time(place), self._time_of(min(fresh, self._last - 1)))
        return place, is_found

    def _count_trial(self, end: int) -> None:
        stream = self._stream
        stream.trial_packets += 1
        if stream.trial_packets % _TRIAL_PACKETS == 0:
            time = self._time(end - 1)
            if time > stream.trial_since + _TRIAL_TIME:
                stream.doubts.add(stream.doubts.ends[-1], time)
                stream.footing = Footing.REGAINED

    def _pass_malformed(self, search: Search, error: MalformedPacket, at: int, stop: int) -> int:
        stream, connection = self._stream, self._connection
        try:
            end = self._grammar.end_of(self._data, at, stop)
        except MalformedPacket:
            end = at
        is_whole = at < end <= stop
        is_delimited = is_whole and (search.is_edge(end) or self._is_packet(end, stop))
        is_first = stream.leftover_position == 0 and at == self._pieces.edges.item(self._first)
        if is_first and self._is_client and stream.footing is Footing.SURE:
            protocol = foreign.protocol_of(self._data, at, stop)
            if error.packet == "CONNECT" and is_delimited and protocol == foreign.OTHER:
                connection.is_tbus = True
            else:
                self._disown(protocol)
        piece = self._pieces.holding(end - 1 if is_whole else min(at + error.offset, stop - 1))
        is_proven = stream.footing is Footing.SURE or (
            stream.footing is Footing.REGAINED and search.is_edge(at)
        )
        if is_proven:
            self.malformed.append(Malformed(self._lane, at, piece, error, is_first))
        time = self._time_of(piece)
        if is_proven and is_delimited:
            stream.doubts.add(time, time)
            return end
        self._lose_footing(time, time)
        stream.holes.add(time, time)
        return at + 1

    def _cross_gap(self, piece: int, at: int) -> None:
        pieces, stream = self._pieces, self._stream
        stop, size, time = pieces.edges.item(piece), pieces.gap.item(piece), self._time_of(piece)
        since = self._time_of(piece - 1) if piece > self._first else stream.last_data_time
        stream.holes.add(since, time)
        rest = stream.bytes_to_skip
        if at < stop and stream.footing is not Footing.LOST and not self._connection.foreign:
            rest = self._grammar.end_of(self._data, at, stop) - stop
        if rest >= size:  # the gap lies inside one packet
            stream.bytes_to_skip = rest - size
            self._add_doubt(since, time)
        else:
            stream.bytes_to_skip = 0
            self._lose_footing(since, time)

    def _lose_footing(self, since: int, time: int) -> None:
        self._add_doubt(since, time)
        self._stream.footing = Footing.LOST

    def _add_doubt(self, since: int, time: int) -> None:
        stream = self._stream
        if stream.footing in (Footing.TRIAL, Footing.LOST):
            since = min(since, stream.doubts.ends[-1])
        stream.doubts.add(since, time)

    def _disown(self, protocol: str) -> None:
        if not self._connection.is_tbus:
            self._connection.foreign = protocol

    def _is_packet(self, at: int, stop: int) -> bool:
        try:
            return self._grammar.read(self._data, at, stop)[0] is not None
        except MalformedPacket:
            return False

    def _time(self, at: int) -> int:
        return self._time_of(self._pieces.holding(at))

    def _time_of(self, piece: int) -> int:
        time: int = self._pieces.time.item(piece)
        return time
