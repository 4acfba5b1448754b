"""Finds the ports that brokers listen on, from what segments begin with.

A segment is a sign of TBus if it begins with well-formed packets that hold text, such as a topic
or a client id. Pings and CONNACK are no signs, as MQTT has the same. Each segment is weighed by
itself, so the ports do not depend on how the files are split.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tbus.spark.capture.records import PADDING, Bytes
from tbus.spark.capture.tcp import Segments
from tbus.spark.common.arrays import Ints, Mask, numbers, slices
from tbus.spark.decode import other_protocols as foreign
from tbus.spark.decode.columns import Columns
from tbus.spark.decode.parser import TEXT, first_bytes
from tbus.spec.model import VARINT_BYTES, Kind, Model
from tbus.spec.protocols.retcp.constants import MAX_WINDOW, MIN_PEER_NAME_BYTES

_CONVINCING = 3  # a weight that chance does not reach
_SEGMENTS_A_SIGN = 1 << 14  # at most; a packet of 16 MiB takes fewer
_PLENTY = 1 << 12
_DECISIVE = 1 << 32  # that of a ReTCP handshake, whatever its frames look like
_LONG_TEXT = 3  # bytes
_PACKETS_READ = 4  # of one segment
_MOST_JOINED, _LONGEST_JOINED = 64, 4096  # CONNECTs in a run of frames, and the bytes of each
_SHORT_SEGMENT = 32  # bytes; a sender that writes more at a time leaves other signs
_TOWARDS_BROKER = ("CONNECT", "UNSUBSCRIBE", "PINGREQ")
_FROM_BROKER = ("CONNACK", "SUBACK", "UNSUBACK", "PINGRESP")


@dataclass
class Signs:
    """By pair of ports, as lower << 16 | higher."""

    tbus: Counter[int] = field(default_factory=Counter)
    retcp: Counter[int] = field(default_factory=Counter)
    # Above 0 if the broker has the lower port.
    roles: Counter[int] = field(default_factory=Counter)
    protocols: set[tuple[int, str]] = field(default_factory=set)  # others, by either port

    def merge(self, other: "Signs") -> None:
        for name, mine in vars(self).items():
            mine.update(getattr(other, name))

    def broker_ports(
        self, segments: Counter[int], listening: set[int], expected: frozenset[int]
    ) -> tuple[frozenset[int], frozenset[int]]:
        """Those of plain TBus, and those of ReTCP. `segments` are by pair of ports too."""
        weights = self.tbus + self.retcp
        peers = Counter(port for pair in weights for port in divmod(pair, 1 << 16))
        plain, framed, seen = Counter[int](), Counter[int](), Counter[int]()
        for pair in weights:
            lower, higher = divmod(pair, 1 << 16)
            *_, port = max(
                (port in expected, role, port in listening, peers[port], port == lower, port)
                for port, role in ((lower, self.roles[pair]), (higher, -self.roles[pair]))
            )
            plain[port] += self.tbus[pair]
            framed[port] += self.retcp[pair]
            seen[port] += segments[pair]
        found = {
            port
            for port, count in seen.items()
            if plain[port] + framed[port] >= max(_CONVINCING, count / _SEGMENTS_A_SIGN)
        }
        retcp = frozenset(port for port in found if framed[port] > plain[port])
        return frozenset(found - retcp), retcp


@dataclass(frozen=True)
class _Spans:
    """Bytes of `data` to be weighed. A span may be cut short of its `end` on the wire."""

    data: Bytes
    start: Ints
    stop: Ints
    end: Ints

    def take(self, rows: Ints | Mask) -> "_Spans":
        return _Spans(self.data, self.start[rows], self.stop[rows], self.end[rows])


@dataclass(frozen=True)
class Scout:
    tbus: Model
    retcp: Model
    known_ports: frozenset[int] = frozenset()  # of plain TBus
    retcp_ports: frozenset[int] = frozenset()
    read_ports: frozenset[int] = frozenset()

    def look(self, segments: Segments, is_ours: Mask, signs: Signs) -> None:
        """`is_ours` tells which directions to look at."""
        spans = _Spans(*segments.payload_spans())
        is_open = is_ours & ~segments.on_ports(self.retcp_ports)
        rows = np.flatnonzero(is_open[segments.direction] & (spans.start < spans.stop))
        spans, direction = spans.take(rows), segments.direction[rows]
        headers = spans.data[spans.start]
        is_new = ~segments.on_ports(self._known(signs))[direction]
        source, target = segments.directions.source_port, segments.directions.destination_port
        pairs = np.minimum(source, target) << 16 | np.maximum(source, target)
        towards_lower = np.where(target < source, 1, -1)

        def add(counter: Counter[int], some: Ints, found: tuple[Ints, Ints]) -> None:
            weights, roles = found
            _add(counter, pairs[direction[some]], weights)
            _add(signs.roles, pairs[direction[some]], roles * towards_lower[direction[some]])

        # Where TBus is known to be, its payloads would be taken for DATA frames now and then.
        is_frame = self._begins("CONN")[headers] | self._begins("DATA")[headers] & is_new
        if len(some := np.flatnonzero(is_frame)):
            add(signs.retcp, some, self._weigh_frames(spans.take(some)))
        if not is_new.any():
            return
        some = np.flatnonzero(is_new & np.array(first_bytes(self.tbus))[headers])
        add(signs.tbus, some, self._weigh(spans.take(some)))
        some, joined = self._cut_connects(spans, direction, some)
        add(signs.tbus, some, self._weigh(joined))
        some = np.flatnonzero(is_new & np.isin(headers, list(foreign.FIRST_BYTES)))
        start = spans.start[some]
        heads = slices(spans.data, start, np.minimum(spans.stop[some], start + foreign.HEAD_BYTES))
        for name, opening in foreign.OPENINGS.items():
            is_match = numbers(pc.match_substring_regex(heads, f"^(?:{opening})"))
            seen = np.unique(direction[some[is_match]])
            ports = np.append(source[seen], target[seen]).tolist()
            signs.protocols.update((port, name) for port in ports)

    def _known(self, signs: Signs) -> frozenset[int]:
        """A port that is read anyway needs no more signs than will settle it."""
        weights = dict.fromkeys(self.read_ports - self.known_ports, 0)
        for pair, weight in signs.tbus.items() if weights else ():
            for port in weights.keys() & divmod(pair, 1 << 16):
                weights[port] += weight - signs.retcp[pair]
        return self.known_ports | {port for port, weight in weights.items() if weight >= _PLENTY}

    def _begins(self, frame: str) -> Mask:
        types = np.arange(0x100) >> self.retcp.type_shift
        mask: Mask = (types == self.retcp.packet(frame).type) & first_bytes(self.retcp)
        return mask

    def _weigh(self, spans: _Spans, is_framed: bool = False) -> tuple[Ints, Ints]:
        """Each span's weight; and a number above 0 if it goes to a broker, below 0 if from one."""
        model, data = self.tbus, spans.data
        may_begin = np.array(first_bytes(model))
        open_ended = [model.packet(name).type for name in ("PUBLISH", "BULK")]
        is_open_ended = np.isin(np.arange(0x100) >> model.type_shift, open_ended)
        role_of = np.zeros(0x100, np.int64)
        role_of[[model.packet(name).type for name in _TOWARDS_BROKER]] = 1
        role_of[[model.packet(name).type for name in _FROM_BROKER]] = -1
        weights, roles = np.zeros((2, len(spans.start)), np.int64)
        is_refuted = np.zeros(len(weights), bool)
        rows, at = np.arange(len(weights)), spans.start
        for _ in range(_PACKETS_READ):
            is_left = at + 1 < spans.stop[rows]
            if not len(rows := rows[is_left]):
                break
            at = at[is_left]
            body, end = _extent(model, data, at)
            # Most foreign bytes end here, without being decoded.
            is_inside = end < spans.stop[rows]
            is_odd = ~may_begin[data[at]] | is_inside & ~may_begin[data[end * is_inside]]
            is_odd |= is_framed & (end > spans.end[rows])
            is_refuted[rows[is_odd]] = True
            is_worth = ~is_odd & ((end <= spans.stop[rows]) | is_open_ended[data[at]])
            rows, at, body, end = (each[is_worth] for each in (rows, at, body, end))
            stop = np.minimum(end, spans.stop[rows])
            columns = Columns(model, data, at, stop)
            is_whole, is_sound = end == stop, ~columns.is_malformed
            is_refuted[rows[is_whole & ~is_sound]] = True
            text = _text_bytes(model, columns) * is_sound
            is_connect = columns.types == model.packet("CONNECT").type
            weight = 1 + (text >= _LONG_TEXT) + (end == spans.end[rows]) + is_connect
            weights[rows] += weight * (text > 0)
            roles[rows] += role_of[columns.types] * is_sound
            is_bulk = columns.types == model.packet("BULK").type
            goes_on = is_sound | is_bulk
            rows, at = rows[goes_on], np.where(is_bulk, body, end)[goes_on]
        return weights * ~is_refuted, roles * ~is_refuted

    def _weigh_frames(self, spans: _Spans) -> tuple[Ints, Ints]:
        """As `_weigh`, for a CONN, or for the packets in a DATA frame."""
        _, end = _extent(self.retcp, spans.data, spans.start)
        columns = Columns(self.retcp, spans.data, spans.start, np.minimum(end, spans.stop))
        start, stop = (each * ~columns.is_malformed for each in columns.span("payload"))
        weights, roles = self._weigh(_Spans(spans.data, start, stop, end), is_framed=True)
        is_conn = ~columns.is_malformed & (end == spans.end) & (start < 0)
        is_conn &= (columns.number("window") <= MAX_WINDOW) & (columns.number("validity") < 1 << 24)
        rows = np.flatnonzero(is_conn & (_text_bytes(self.retcp, columns) >= MIN_PEER_NAME_BYTES))
        # The tail of a long client id can pass for a peer name.
        rows = rows[self._weigh(spans.take(rows))[0] == 0]
        weights[rows], roles[rows] = _DECISIVE, 1 - 2 * columns.number("ack")[rows]
        return weights, roles

    def _cut_connects(self, spans: _Spans, direction: Ints, rows: Ints) -> tuple[Ints, _Spans]:
        """Those of `rows` that may begin a CONNECT which later segments end, and these joined."""
        types = spans.data[spans.start[rows]] >> self.tbus.type_shift
        is_short = spans.stop[rows] - spans.start[rows] < _SHORT_SEGMENT
        rows = rows[is_short & (types == self.tbus.packet("CONNECT").type)]
        if len(rows):
            rows = np.intersect1d(rows, np.unique(direction, return_index=True)[1])
        start, stop = spans.start[rows], spans.stop[rows]
        is_cut = (_extent(self.tbus, spans.data, start)[1] > stop) | (start + 1 == stop)
        rows = rows[is_cut][:_MOST_JOINED]
        contents = []
        for row in rows.tolist():
            own = spans.take(np.flatnonzero(direction == direction[row])[:_LONGEST_JOINED])
            own = own.take(np.cumsum(own.stop - own.start) <= _LONGEST_JOINED)
            contents.append(b"".join(slices(own.data, own.start, own.stop).to_pylist()))
        edges = np.cumsum([0, *map(len, contents)])
        data = np.frombuffer(b"".join(contents) + bytes(PADDING), np.uint8)
        return rows, _Spans(data, edges[:-1], edges[1:], edges[1:])


def _extent(model: Model, data: Bytes, starts: Ints) -> tuple[Ints, Ints]:
    """Where the body of each packet begins, and where its length says that it ends."""
    body, size = starts + 1, np.zeros(len(starts), np.int64)
    rows = np.arange(len(starts))
    for place in range(VARINT_BYTES):
        byte = data[body[rows]].astype(np.int64)
        body[rows] += 1
        if model.dialect.varint_order == "low-first":
            size[rows] |= (byte & 0x7F) << 7 * place
        else:
            size[rows] = size[rows] << 7 | byte & 0x7F
        rows = rows[byte >= 0x80]
    return body, body + size


def _text_bytes(model: Model, columns: Columns) -> Ints:
    """The size of each packet's longest text that a person might have chosen."""
    longest = np.zeros(len(columns), np.int64)
    fields = (each for packet in model.packets for each in packet.values)
    for name in {each.name for each in fields if each.kind is Kind.STRING} & columns.texts.keys():
        indices, values = columns.text(name)
        is_text = pc.match_substring_regex(values, f"^{TEXT.pattern}$").cast(pa.int32())
        sizes = np.append(numbers(pc.binary_length(values)) * numbers(is_text), 0)
        longest = np.maximum(longest, sizes[indices])
    return longest


def _add(counter: Counter[int], keys: Ints, values: Ints) -> None:
    rows = np.flatnonzero(values)
    distinct, index = np.unique(keys[rows], return_inverse=True)
    sums = np.bincount(index, values[rows]).astype(np.int64)
    counter.update(dict(zip(distinct.tolist(), sums.tolist(), strict=True)))
