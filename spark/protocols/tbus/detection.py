"""Finds the ports that brokers listen on, from what segments begin with.

A segment scores if it begins with well-formed packets that hold text, such as a topic or a client
id. Pings and CONNACK score nothing, because MQTT has the same. Each segment is scored by itself, so
the ports do not depend on how the files are split.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tbus.spark.capture.ports import PortScores
from tbus.spark.capture.records import PADDING, Bytes
from tbus.spark.capture.tcp import Segments
from tbus.spark.common.arrays import Ints, Mask, numbers, slices
from tbus.spark.decode import other_protocols
from tbus.spark.decode.columns import Columns, frame_extents
from tbus.spark.decode.layout import open_end
from tbus.spark.decode.parser import possible_first_bytes
from tbus.spark.decode.table import packet_table
from tbus.spark.decode.wire import WireFormat
from tbus.spec.protocols.retcp.constants import MAX_WINDOW, MIN_PEER_NAME_BYTES
from tbus.spec.protocols.tbus.acknowledgements import ACKNOWLEDGED, HANDSHAKE

from .parser import TEXT

_PLENTY = 1 << 12
_DECISIVE = 1 << 32  # the score of a ReTCP handshake, whatever its frames look like
_LONG_TEXT = 3  # bytes
_PACKETS_READ = 4  # of one segment
_MOST_JOINED, _LONGEST_JOINED = 64, 4096  # CONNECTs in a run of frames, and the bytes of each
_SHORT_SEGMENT = 32  # bytes; a sender that writes more at a time leaves other evidence
_TOWARDS_BROKER = [each.packet for each in ACKNOWLEDGED if not each.is_forwarded]
_FROM_BROKER = [each.answer for each in ACKNOWLEDGED]


@dataclass(frozen=True)
class _Spans:
    """Bytes of `data` to be scored. A span may be cut short of its `end` on the wire."""

    data: Bytes
    start: Ints
    stop: Ints
    end: Ints

    def take(self, rows: Ints | Mask) -> "_Spans":
        return _Spans(self.data, self.start[rows], self.stop[rows], self.end[rows])


@dataclass(frozen=True)
class PortDetector:
    tbus: WireFormat
    retcp: WireFormat
    known_ports: frozenset[int] = frozenset()  # of plain TBus
    carrier_ports: frozenset[int] = frozenset()
    read_ports: frozenset[int] = frozenset()

    def look(self, segments: Segments, is_ours: Mask, scores: PortScores) -> None:
        """`is_ours` tells which directions to look at."""
        spans = _Spans(*segments.payload_spans())
        is_open = is_ours & ~segments.on_ports(self.carrier_ports)
        rows = np.flatnonzero(is_open[segments.direction] & (spans.start < spans.stop))
        spans, direction = spans.take(rows), segments.direction[rows]
        headers = spans.data[spans.start]
        is_new = ~segments.on_ports(self._known(scores))[direction]
        source, target = segments.directions.source_port, segments.directions.destination_port
        pairs = np.minimum(source, target) << 16 | np.maximum(source, target)
        towards_lower = np.where(target < source, 1, -1)

        def add(counter: Counter[int], some: Ints, found: tuple[Ints, Ints]) -> None:
            weights, roles = found
            _add(counter, pairs[direction[some]], weights)
            _add(scores.roles, pairs[direction[some]], roles * towards_lower[direction[some]])

        # Where TBus is known to be, its payloads would be taken for DATA frames now and then.
        is_frame = _begins(self.retcp, "CONN")[headers]
        is_frame |= _begins(self.retcp, "DATA")[headers] & is_new
        if len(some := np.flatnonzero(is_frame)):
            add(scores.carried, some, self._score_frames(spans.take(some)))
        if not is_new.any():
            return
        some = np.flatnonzero(is_new & _begins(self.tbus)[headers])
        add(scores.direct, some, self._score(spans.take(some)))
        some, joined = self._cut_connects(spans, direction, some)
        add(scores.direct, some, self._score(joined))
        some = np.flatnonzero(is_new & np.isin(headers, list(other_protocols.FIRST_BYTES)))
        start = spans.start[some]
        heads = slices(
            spans.data, start, np.minimum(spans.stop[some], start + other_protocols.HEAD_BYTES)
        )
        for name, opening in other_protocols.OPENINGS.items():
            is_match = numbers(pc.match_substring_regex(heads, f"^(?:{opening})"))
            seen = np.unique(direction[some[is_match]])
            ports = np.append(source[seen], target[seen]).tolist()
            scores.protocols.update((port, name) for port in ports)

    def _known(self, scores: PortScores) -> frozenset[int]:
        """A port that is read anyway needs no more evidence than will settle it."""
        weights = dict.fromkeys(self.read_ports - self.known_ports, 0)
        for pair, weight in scores.direct.items() if weights else ():
            for port in weights.keys() & divmod(pair, 1 << 16):
                weights[port] += weight - scores.carried[pair]
        return self.known_ports | {port for port, weight in weights.items() if weight >= _PLENTY}

    def _score(self, spans: _Spans, is_framed: bool = False) -> tuple[Ints, Ints]:
        """Each span's score; and a number above 0 if it goes to a broker, below 0 if from one."""
        wire, data = self.tbus, spans.data
        may_begin, messages = _begins(wire), wire.schema.messages
        is_open_ended = _begins(wire, *_open_ended(wire))
        containers = [messages[index].name for index in packet_table(wire).inside]
        weights, roles = np.zeros((2, len(spans.start)), np.int64)
        is_refuted = np.zeros(len(weights), bool)
        rows, at = np.arange(len(weights)), spans.start
        for _ in range(_PACKETS_READ):
            is_left = at + 1 < spans.stop[rows]
            if not len(rows := rows[is_left]):
                break
            at = at[is_left]
            body, end = frame_extents(wire, data, at)
            # Most foreign bytes end here, without being decoded.
            is_inside = end < spans.stop[rows]
            is_odd = ~may_begin[data[at]] | is_inside & ~may_begin[data[end * is_inside]]
            is_odd |= is_framed & (end > spans.end[rows])
            is_refuted[rows[is_odd]] = True
            is_worth = ~is_odd & ((end <= spans.stop[rows]) | is_open_ended[data[at]])
            rows, at, body, end = (each[is_worth] for each in (rows, at, body, end))
            stop = np.minimum(end, spans.stop[rows])
            columns = Columns(wire, data, at, stop, may_be_cut=True)
            is_whole, is_valid = end == stop, ~columns.is_malformed
            is_refuted[rows[is_whole & ~is_valid]] = True
            text = _text_bytes(columns) * is_valid
            is_connect = columns.is_a(HANDSHAKE.packet)
            weight = 1 + (text >= _LONG_TEXT) + (end == spans.end[rows]) + is_connect
            weights[rows] += weight * (text > 0)
            roles[rows] += columns.is_a(*_TOWARDS_BROKER) & is_valid
            roles[rows] -= columns.is_a(*_FROM_BROKER) & is_valid
            is_bulk = columns.is_a(*containers)
            goes_on = is_valid | is_bulk
            rows, at = rows[goes_on], np.where(is_bulk, body, end)[goes_on]
        return weights * ~is_refuted, roles * ~is_refuted

    def _score_frames(self, spans: _Spans) -> tuple[Ints, Ints]:
        """As `_score`, for a CONN, or for the packets in a DATA frame."""
        _, end = frame_extents(self.retcp, spans.data, spans.start)
        captured_end = np.minimum(end, spans.stop)
        columns = Columns(self.retcp, spans.data, spans.start, captured_end, may_be_cut=True)
        start, stop = (each * ~columns.is_malformed for each in columns.span("payload"))
        weights, roles = self._score(_Spans(spans.data, start, stop, end), is_framed=True)
        is_conn = ~columns.is_malformed & (end == spans.end) & (start < 0)
        is_conn &= (columns.number("window") <= MAX_WINDOW) & (columns.number("validity") < 1 << 24)
        rows = np.flatnonzero(is_conn & (_text_bytes(columns) >= MIN_PEER_NAME_BYTES))
        # The tail of a long client id can pass for a peer name.
        rows = rows[self._score(spans.take(rows))[0] == 0]
        weights[rows], roles[rows] = _DECISIVE, 1 - 2 * columns.number("ack")[rows]
        return weights, roles

    def _cut_connects(self, spans: _Spans, direction: Ints, rows: Ints) -> tuple[Ints, _Spans]:
        """Those of `rows` that may begin a CONNECT which later segments end, and these joined."""
        is_connect = _begins(self.tbus, HANDSHAKE.packet)[spans.data[spans.start[rows]]]
        is_short = spans.stop[rows] - spans.start[rows] < _SHORT_SEGMENT
        rows = rows[is_short & is_connect]
        if len(rows):
            rows = np.intersect1d(rows, np.unique(direction, return_index=True)[1])
        start, stop = spans.start[rows], spans.stop[rows]
        is_cut = (frame_extents(self.tbus, spans.data, start)[1] > stop) | (start + 1 == stop)
        rows = rows[is_cut][:_MOST_JOINED]
        contents = []
        for row in rows.tolist():
            own = spans.take(np.flatnonzero(direction == direction[row])[:_LONGEST_JOINED])
            own = own.take(np.cumsum(own.stop - own.start) <= _LONGEST_JOINED)
            contents.append(b"".join(slices(own.data, own.start, own.stop).to_pylist()))
        edges = np.cumsum([0, *map(len, contents)])
        data = np.frombuffer(b"".join(contents) + bytes(PADDING), np.uint8)
        return rows, _Spans(data, edges[:-1], edges[1:], edges[1:])


@cache
def _begins(wire: WireFormat, *names: str) -> Mask:
    return np.array(possible_first_bytes(wire, *names))


@cache
def _open_ended(wire: WireFormat) -> list[str]:
    """The messages whose start can be checked without their end."""
    return [message.name for message in wire.schema.messages if open_end(message)]


def _text_bytes(columns: Columns) -> Ints:
    """The size of each packet's longest text that a person might have chosen."""
    longest = np.zeros(len(columns), np.int64)
    for indices, values in columns.texts.values():
        is_text = pc.match_substring_regex(values, f"^{TEXT.pattern}$").cast(pa.int32())
        sizes = np.append(numbers(pc.binary_length(values)) * numbers(is_text), 0)
        longest = np.maximum(longest, sizes[indices])
    return longest


def _add(counter: Counter[int], keys: Ints, values: Ints) -> None:
    rows = np.flatnonzero(values)
    distinct, index = np.unique(keys[rows], return_inverse=True)
    sums = np.bincount(index, values[rows]).astype(np.int64)
    counter.update(dict(zip(distinct.tolist(), sums.tolist(), strict=True)))
