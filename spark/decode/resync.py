"""Finds where packets begin again, after a gap or in a stream that was joined late."""

from bisect import bisect_left
from dataclasses import fields
from typing import Any

from tbus.codec.runtime import MalformedPacket

from .parser import Parser

_CONVINCING_PACKETS = 3


class Resync:
    """Looks in `data[:stop]`, whose segments begin or end at `edges`. The last edge is `stop`."""

    def __init__(self, parser: Parser, data: bytes, edges: list[int], is_closed: bool) -> None:
        self._parser = parser
        self._data = data
        self._edges = edges
        self._edge_set = set(edges)
        self._stop = edges[-1]
        self.is_closed = is_closed  # no more bytes will follow
        self._dead_ends: set[int] = set()

    def is_edge(self, at: int) -> bool:
        return at in self._edge_set

    def next_edge(self, at: int) -> int:
        return self._edges[bisect_left(self._edges, at + 1)]

    def find(self, at: int, most_bytes: int) -> tuple[int, bool]:
        """The first place from `at` that could begin a packet, and whether it is found to.

        After `most_bytes` bytes, only the starts of segments are tried.
        """
        data, may_begin = self._data, self._parser.may_begin
        thorough_until = min(self._stop, at + max(most_bytes, 0))
        later_edges = self._edges[bisect_left(self._edges, thorough_until) : -1]
        for places in (range(at, thorough_until), later_edges):
            for place in places:
                if may_begin[data[place]] and (verdict := self._judge(place)) is not False:
                    return place, bool(verdict)
        return self._stop, False

    def _judge(self, start: int) -> bool | None:
        """Packets must follow one another to the end of the segment. None asks for more bytes."""
        segment_end = self.next_edge(start)
        is_convincing = self.is_edge(start)
        at, chain = start, list[int]()
        while at not in self._dead_ends:
            is_past_segment = at >= segment_end
            if is_past_segment and len(chain) >= _CONVINCING_PACKETS:
                return True
            if is_past_segment and is_convincing and self.is_edge(at):
                return True
            packet, end = None, at
            try:
                if at < self._stop:
                    packet, end = self._parser.read(self._data, at, self._stop)
            except MalformedPacket:
                break
            if packet is None:
                if not self._parser.could_begin(self._data, at, self._stop):
                    break
                if not self.is_closed:
                    return None
                return bool(chain) and (is_convincing or len(chain) >= _CONVINCING_PACKETS)
            is_supported = len(chain) + self.is_edge(start) >= 2 or (
                self.is_edge(start) and self.is_edge(end)
            )
            if not self._parser.is_likely(packet, self._data[at:end], is_supported):
                break
            is_convincing = is_convincing or _has_text(packet)
            chain.append(at)
            at = end
        self._dead_ends.update(place for place in chain if place < segment_end)
        return False


def _has_text(packet: Any) -> bool:
    """Text or a list: random bytes seldom decode to either."""
    values = (getattr(packet, field.name) for field in fields(packet))
    return any(value and isinstance(value, str | list) for value in values)
