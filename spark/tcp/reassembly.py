"""TCP reassembly. Runs of segments that arrive in order pass whole; only the rest is visited.

A hole is judged when it opens, by looking ahead: either a later segment fills it, or it is a gap.
If that cannot be told yet, the rest of the flow waits for the next batch. So pieces always come
out in the order in which the receiver could read them.
"""

from heapq import heappop, heappush
from itertools import count, pairwise

import numpy as np
import pyarrow as pa

from ..common.segments import ACK, ENDPOINT_BYTES, FIN, RST, SEGMENTS, SYN
from ..common.times import EARLIEST, SECOND
from .connection import Connection, Stream, Sync, port_of
from .flows import LONGEST_WAIT, SEQ_SPACE, Flows, ahead
from .pieces import Extra, Pieces, gather

_WIDEST_WINDOW = 64 << 20  # numbers further off than this belong to no flight of segments
# A segment that fills a hole this late was lost and sent again; an earlier one was overtaken.
_SHORTEST_RESEND = SECOND // 10


class Reassembler:
    """Takes the segments of one bucket, in time order."""

    def __init__(self, ports: frozenset[int]) -> None:
        self._ports = ports
        self._open: dict[bytes, Connection] = {}
        self._closing: dict[Connection, None] = {}
        self._serials = count()
        self._held = SEGMENTS.empty_table()
        self.now = 0  # the time of the latest segment

    def feed(self, segments: pa.Table, is_last: bool = False) -> Pieces:
        segments = pa.concat_tables([self._held, segments]) if len(self._held) else segments
        flows = self._flows = Flows(segments, is_last)
        self.now = max(self.now, flows.now)
        self._slots: dict[Connection, int] = {}
        self._extras: list[Extra] = []
        self._is_whole = np.zeros(len(flows.time), bool)
        self._slot_of_row = np.zeros(len(flows.time), np.int64)

        is_held = np.zeros(len(flows.time), bool)
        unusual = flows.unusual.tolist()
        cuts = pairwise(flows.unusual.searchsorted(flows.edges).tolist())
        for key, stop, (first, last) in zip(flows.keys, flows.edges[1:], cuts, strict=True):
            reached = self._follow(key, unusual[first:last], stop)
            if reached < stop:
                is_held[flows.source[reached:stop]] = True
                self._closing.pop(self._open[key], None)
        self._held = flows.table.filter(is_held)

        stale = [each for each in self._closing if each.last.time + LONGEST_WAIT < self.now]
        for connection in list(self._open.values()) if is_last else stale:
            self._end(connection, len(flows.time))
        rows = np.flatnonzero(self._is_whole & (flows.length > 0))
        return gather(flows, list(self._slots), self._slot_of_row, rows, self._extras)

    def _follow(self, key: bytes, unusual: list[int], stop: int) -> int:
        """Take a flow's rows, of which the first is always unusual. Gives the first not taken."""
        for row, run_stop in pairwise([*unusual, stop]):
            while row < run_stop:
                connection = self._connection_for(key, row)
                if not self._take_segment(connection, row, stop):
                    return row
                row += 1
                one, other = connection.streams
                if row < run_stop and one.in_order and other.in_order:
                    self._take_run(connection, row, run_stop)
                    break
        return stop

    def _connection_for(self, key: bytes, row: int) -> Connection:
        flows = self._flows
        old = self._open.get(key)
        if old and not self._begins_anew(old, row):
            return old
        side, flags = flows.sender.item(row), flows.flags.item(row)
        ports = [port_of(key, each) for each in (0, 1)]
        if ports[0] in self._ports and ports[1] in self._ports:
            opener = side ^ bool(flags & ACK)
            client_side = opener if flags & SYN else int(ports[1] > ports[0])
        else:
            client_side = int(ports[0] in self._ports)
        stamp = flows.stamp(row)
        new = Connection(next(self._serials), key, client_side, stamp, stamp)
        new.twin = int.from_bytes(key[2 * ENDPOINT_BYTES :])
        new.unproven_ms = flows.unproven_ms.item(row)
        if old:
            self._end(old, row)
            if old.first.time // 1000 == stamp.time // 1000:
                new.twin = old.twin + 1
        self._open[key] = new
        return new

    def _begins_anew(self, old: Connection, row: int) -> bool:
        flows = self._flows
        flags = flows.flags.item(row)
        if not flags & SYN and not old.is_closed:
            return False
        stream, seq = old.streams[flows.sender.item(row)], flows.seq.item(row)
        if stream.next_seq is None:
            # Only a SYN that the other side has already acknowledged can be this late.
            other = old.streams[1 - flows.sender.item(row)]
            is_acknowledged = other.last_ack == (seq + 1) % SEQ_SPACE
            return flags & (SYN | ACK) == SYN and not is_acknowledged
        if not flags & SYN:
            is_far = abs(ahead(seq, stream.next_seq)) > _WIDEST_WINDOW
            return is_far and flows.length.item(row) > 0
        first_seq = (stream.next_seq - stream.position - 1) % SEQ_SPACE
        return seq != first_seq or (old.closed_by is not None and not flags & ACK)

    def _take_run(self, connection: Connection, start: int, stop: int) -> None:
        flows = self._flows
        self._is_whole[start:stop] = True
        self._slot_of_row[start:stop] = self._slots[connection]
        connection.last = flows.stamp(stop - 1)
        for side, stream in enumerate(connection.streams):
            row = flows.latest[side].item(stop - 1)
            if row >= start:
                size = flows.sent[side].item(stop) - flows.sent[side].item(start)
                if size and stream.next_seq is None:
                    stream.next_seq = stream.idle_seq
                _advance(stream, size)
                stream.last_time = stream.in_order_time = flows.time.item(row)
                if flows.flags.item(row) & ACK:
                    stream.last_ack = flows.ack.item(row)

    def _take_segment(self, connection: Connection, row: int, stop: int) -> bool:
        """False, with nothing changed, if it opens a hole that only a later batch can judge."""
        flows = self._flows
        side, flags, length = flows.sender.item(row), flows.flags.item(row), flows.length.item(row)
        stream = connection.streams[side]
        seq = (flows.seq.item(row) + bool(flags & SYN)) % SEQ_SPACE
        if flags & SYN:
            self._open_streams(connection, row)
        elif stream.next_seq is None:
            stream.next_seq, stream.idle_seq = seq if length else None, seq
        distance = 0 if stream.next_seq is None else ahead(seq, stream.next_seq)
        if length and distance < -_WIDEST_WINDOW:
            distance += SEQ_SPACE  # so much went unseen that the numbers came round
        if flags & RST:
            length = distance = 0
        elif not length and not 1 < distance < _WIDEST_WINDOW:
            distance = 0  # one more is what a FIN takes
        if distance > 0 and not stream.waiting:
            stream.waiting_since = flows.time.item(row)
            if self._look_ahead(stream, row, stop, side)[1]:
                return False

        self._slot_of_row[row] = self._slot(connection)
        if leap := flows.unproven_ms.item(row) - connection.unproven_ms:
            connection.clock_jumps.append(
                (connection.last.time, flows.time.item(row), leap * 1_000_000)
            )
            connection.unproven_ms += leap
        connection.last = flows.stamp(row)
        self._read_flags(connection, row)
        start = stream.position + distance
        acknowledged = connection.streams[1 - side].last_ack
        is_new = length and distance + length > 0 and stream.in_order_time != EARLIEST
        known_to_peer = 0 if acknowledged is None else ahead(acknowledged, seq)
        if is_new and max(0, -distance) < known_to_peer < _WIDEST_WINDOW:
            stream.captured_late.add(stream.in_order_time, connection.last.time)
        if not distance and not stream.waiting:
            stream.in_order_time = connection.last.time
        if length and not distance and not stream.waiting and flows.captured.item(row) == length:
            self._is_whole[row] = True
            _advance(stream, length)
        elif length or distance > 0:
            self._sort_in(connection, row, start, length)
            self._release(connection, side, row, stop, start)
        reached = 0 if stream.next_seq is None else ahead(seq + length, stream.next_seq)
        is_in_order = reached == 0 or (reached == 1 and stream.has_finished)
        stream.in_order = is_in_order and not stream.waiting
        return True

    def _open_streams(self, connection: Connection, row: int) -> None:
        flows = self._flows
        side = flows.sender.item(row)
        starts = {side: flows.seq.item(row)}
        if flows.flags.item(row) & ACK:
            starts[1 - side] = flows.ack.item(row) - 1
        for each, first_seq in starts.items():
            stream = connection.streams[each]
            if stream.next_seq is None:
                stream.next_seq = (first_seq + 1) % SEQ_SPACE
            elif each != side:
                continue
            stream.has_start = True
            if stream.sync is Sync.UNKNOWN:
                stream.sync = Sync.IN_SYNC

    def _read_flags(self, connection: Connection, row: int) -> None:
        flows = self._flows
        side, flags, time = flows.sender.item(row), flows.flags.item(row), connection.last.time
        stream = connection.streams[side]
        stream.last_time = time
        if flags & ACK and not flags & RST:
            stream.last_ack = flows.ack.item(row)
        if flags & (FIN | RST):
            if connection.closed_by is None:
                connection.closed_at, connection.closed_by = time, side
                connection.was_reset = bool(flags & RST)
            stream.has_finished = True
            connection.streams[1 - side].has_finished |= bool(flags & RST)
        elif not flags & SYN and not flows.window.item(row):
            connection.zero_windows += 1
            connection.stalled.add(time, time)
        if connection.is_closed:
            self._closing[connection] = None

    def _look_ahead(
        self, stream: Stream, row: int, stop: int, side: int
    ) -> tuple[int | None, bool]:
        """How many bytes this batch leaves missing at the hole, and whether they may yet come."""
        if row >= stop or stream.next_seq is None:
            return None, False
        flows, seq = self._flows, stream.next_seq
        missing = flows.next_to_come(row, stop, side, seq)
        return missing, missing != 0 and flows.may_come_later(
            row, stop, side, seq, stream.waiting_since
        )

    def _sort_in(self, connection: Connection, row: int, start: int, length: int) -> None:
        if not length:
            return
        flows = self._flows
        stream, end = connection.streams[flows.sender.item(row)], start + length
        if length == 1 and end == stream.position and flows.payload(row) in (b"", b"\0"):
            return  # a TCP keep-alive probe
        is_repeat = start < stream.position or any(each[0] == start for each in stream.waiting[-8:])
        is_late = not is_repeat and bool(stream.waiting) and start < stream.waiting[0][0]
        is_repeat &= not flows.seen_elsewhere.item(row)
        is_resent = is_late and connection.last.time - stream.waiting_since >= _SHORTEST_RESEND
        connection.retransmissions += is_repeat or is_resent
        connection.out_of_order += is_late and not is_resent
        if is_repeat or is_late:
            connection.note_loss(connection.last.time)
        if end > stream.position:
            heappush(stream.waiting, (start, end, flows.payload(row)))

    def _release(self, connection: Connection, side: int, row: int, stop: int, sent: int) -> None:
        """Hand on all that waits for nothing. The sender is known to have got as far as `sent`."""
        stream = connection.streams[side]
        while stream.waiting or sent > stream.position:
            hole = (stream.waiting[0][0] if stream.waiting else sent) - stream.position
            if hole > 0:
                missing, may_come = self._look_ahead(stream, row, stop, side)
                if missing == 0 or may_come:
                    connection.stalled.add(connection.last.time, connection.last.time)
                    return
                self._emit(connection, side, row, gap=min(hole, missing or hole))
                continue
            start, end, content = heappop(stream.waiting)
            if start + len(content) > stream.position:
                self._emit(connection, side, row, content=content[stream.position - start :])
            if end > stream.position:
                self._emit(connection, side, row, gap=end - stream.position)

    def _emit(
        self, connection: Connection, side: int, row: int, gap: int = 0, content: bytes = b""
    ) -> None:
        stream = connection.streams[side]
        self._extras.append(Extra(self._slot(connection), side, row, gap, connection.last, content))
        if gap:
            connection.gaps += stream.position != stream.gap_end
            stream.gap_bytes, stream.gap_end = stream.gap_bytes + gap, stream.position + gap
        _advance(stream, gap + len(content))

    def _end(self, connection: Connection, row: int) -> None:
        self._slot(connection)
        for side, stream in enumerate(connection.streams):
            acknowledged = connection.streams[1 - side].last_ack
            beyond = 0
            if acknowledged is not None and stream.next_seq is not None:
                beyond = ahead(acknowledged, stream.next_seq)
            # One more is what a FIN takes, captured or not.
            unseen = beyond - stream.has_finished if 1 < beyond < _WIDEST_WINDOW else 0
            self._release(connection, side, row, row, stream.position + unseen)
        connection.is_over = True
        del self._open[connection.flow]
        self._closing.pop(connection, None)

    def _slot(self, connection: Connection) -> int:
        slot = self._slots.get(connection)
        if slot is None:
            slot = self._slots[connection] = len(self._slots)
            for side, stream in enumerate(connection.streams):
                for content, stamp in stream.leftover:
                    self._extras.append(Extra(slot, side, -1, 0, stamp, content))
                stream.leftover = []
        return slot


def _advance(stream: Stream, size: int) -> None:
    if size:
        assert stream.next_seq is not None
        stream.next_seq = (stream.next_seq + size) % SEQ_SPACE
        stream.position += size
