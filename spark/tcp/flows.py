"""A batch of segments, arranged flow by flow, with a view of what is still to come in each."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..common.arrays import Ints, numbers, run_edges, stable_order, whole
from ..common.segments import FIN, RST, SYN
from ..common.times import EARLIEST, LAST_FRAME_TIME, SECOND
from .connection import FrameRef

SEQ_SPACE = 1 << 32
LONGEST_WAIT = 120 * SECOND  # for a lost segment to be sent again
_CAPTURE_SKEW = SECOND  # by which an ACK may be recorded ahead of its data
_MOST_ROWS_HELD = 1 << 17
_MOST_BYTES_HELD = 64 << 20


def ahead(seq: int, of: int) -> int:
    """How far `seq` lies past `of`; negative if behind."""
    return (seq - of + SEQ_SPACE // 2) % SEQ_SPACE - SEQ_SPACE // 2


class Flows:
    """Each flow's rows are adjacent, and in time order. `source` gives their place in `table`."""

    def __init__(self, table: pa.Table, is_last: bool) -> None:
        self.table = table
        self.is_last = is_last
        encoded = pc.dictionary_encode(whole(table["flow"]))
        self.keys: list[bytes] = encoded.dictionary.to_pylist()
        codes = numbers(encoded.indices)
        self.source = stable_order(codes)
        codes = codes[self.source]
        self.edges: list[int] = run_edges(codes).tolist()
        self.time, self.file, self.frame, self.sender = map(
            self._column, ("time", "file", "frame", "sender")
        )
        self.seq, self.ack, self.flags, self.window, self.length = map(
            self._column, ("seq", "ack", "flags", "window", "length")
        )
        self.seen_elsewhere, self.unproven_ms = map(self._column, ("seen_elsewhere", "unproven_ms"))
        self.time = self.time.clip(EARLIEST + 1, LAST_FRAME_TIME)
        self.payloads = whole(table["payload"])
        self.captured = numbers(pc.binary_length(self.payloads))[self.source]
        self.now = int(self.time.max()) if len(table) else 0

        rows = np.arange(len(table))
        sides = [self.sender == side for side in (0, 1)]
        # For each side: the bytes that it sent before each row, and its latest row up to each.
        self.sent = [np.append(0, np.cumsum(self.length * own, dtype=np.int64)) for own in sides]
        self.latest = [np.maximum.accumulate(np.where(own, rows, -1)) for own in sides]
        self.unusual = self._unusual_rows(codes)
        self._syn_rows = np.flatnonzero(self.flags & SYN)
        self._sorted_data: dict[tuple[int, int], tuple[int, Ints, Ints, int]] = {}

    def stamp(self, row: int) -> FrameRef:
        return FrameRef(self.time.item(row), self.file.item(row), self.frame.item(row))

    def payload(self, row: int) -> bytes:
        content: bytes = self.payloads[self.source.item(row)].as_py()
        return content

    def next_to_come(self, row: int, stop: int, side: int, seq: int) -> int | None:
        """How far past `seq` the nearest byte lies that `side` will yet send before `stop`."""
        base, starts, rows, longest = self._data_by_seq(row, stop, side, seq)
        wanted = (seq - base) % SEQ_SPACE
        limit = min(stop, self._next_syn(row))
        deadline = self.time.item(row) + LONGEST_WAIT
        at, step = int(starts.searchsorted(wanted - longest)), 64
        while at < len(rows):
            some, begins = rows[at : at + step], starts[at : at + step]
            will_come = (some > row) & (some < limit) & (self.time[some] <= deadline)
            useful = np.flatnonzero(will_come & (begins + self.length[some] > wanted))
            if len(useful):
                return max(0, int(begins[useful[0]]) - wanted)
            at, step = at + step, 4 * step
        return None

    def may_come_later(self, row: int, stop: int, side: int, seq: int, since: int) -> bool:
        """Whether a later batch could still bring the byte `seq` of `side`, missed `since`."""
        if self.is_last or self._next_syn(row) < stop:
            return False
        held_bytes = sum(sent.item(stop) - sent.item(row) for sent in self.sent)
        if stop - row > _MOST_ROWS_HELD or held_bytes > _MOST_BYTES_HELD:
            return False
        if self.now > since + LONGEST_WAIT:
            return False
        settled = row + int(self.time[row:stop].searchsorted(self.now - _CAPTURE_SKEW))
        reply = self.latest[1 - side].item(settled - 1) if settled > row else -1
        has_reached_peer = reply > row and ahead(self.ack.item(reply), seq) > 0
        return not has_reached_peer

    def _column(self, name: str) -> Ints:
        values: Ints = numbers(self.table[name])[self.source]
        return values

    def _unusual_rows(self, codes: Ints) -> Ints:
        """Those that do more than go on from where their sender's previous row ended."""
        previous = np.full(len(codes), -1)
        previous[1:] = np.where(self.sender[1:], self.latest[1][:-1], self.latest[0][:-1])
        follows = (previous >= 0) & (codes[previous] == codes)
        follows &= (self.seq + self.length)[previous] == self.seq
        follows[1:] &= self.unproven_ms[1:] == self.unproven_ms[:-1]
        is_plain = (self.flags & (SYN | FIN | RST) == 0) & (self.window != 0)
        # Data that the peer has acknowledged already was missed by the capture the first time.
        reply = np.where(self.sender, self.latest[0], self.latest[1])
        is_acknowledged = (self.ack[reply] - self.seq).view(np.int32) > 0
        is_plain &= ~(is_acknowledged & (self.length > 0) & (codes[reply] == codes) & (reply >= 0))
        return np.flatnonzero(~(follows & is_plain & (self.captured == self.length)))

    def _next_syn(self, row: int) -> int:
        index = self._syn_rows.searchsorted(row, "right")
        return int(self._syn_rows[index]) if index < len(self._syn_rows) else len(self.time)

    def _data_by_seq(self, row: int, stop: int, side: int, seq: int) -> tuple[int, Ints, Ints, int]:
        key = min(stop, self._next_syn(row)), side
        if key not in self._sorted_data:
            later = slice(row, key[0])
            rows = row + np.flatnonzero((self.sender[later] == side) & (self.length[later] > 0))
            base = seq - SEQ_SPACE // 4
            starts = (self.seq[rows].astype(np.int64) - base) % SEQ_SPACE
            order = np.argsort(starts, kind="stable")
            longest = int(self.length[rows].max(initial=0))
            self._sorted_data[key] = base, starts[order], rows[order], longest
        return self._sorted_data[key]
