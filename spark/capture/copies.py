"""Tells a frame that was captured twice (a copy) from a segment that was sent twice.

Only segments with equal fingerprints can be copies. A sender that increments its IP id or uses TCP
timestamps never repeats a fingerprint, but IPv6 has no id, and timestamps are optional and coarse.

At one capture point (the same file, interface, link header and TTL), a repeat is a copy if
- it follows within a millisecond, and no duplicate ACK has asked for it;
- it follows within 100 ms, and its sender increments IP ids;
- it follows within 100 ms, at a delay at which data and unprompted ACKs both repeat; or
- it follows at the delay at which a whole part of the conversation repeats, in both directions.

With several capture points, a segment counts as often as it was seen at the one that saw it most.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..common.arrays import Ints, Mask, mixed, numbers, run_edges, stable_order, whole
from ..common.keys import key_order
from ..common.segments import FIN, FLOW_BYTES, SYN
from ..common.shuffle import batches
from ..common.times import SECOND

_QUICK = SECOND // 1000  # no timer of TCP is this short
_SHORTEST_ROUND_TRIP = SECOND // 100_000
_SOON = SECOND // 10  # and no retransmission timeout this
_MEMORY, _MOST_REMEMBERED = 60 * SECOND, 1 << 17
_BATCH_ROWS, _BATCH_BYTES = 1 << 17, 32 << 20
_PROOF = 3  # segments that repeat in each direction
_MOST_BETWEEN = 8  # equal segments between one and its late copy


@dataclass
class _Rows:
    time: Ints
    flow: Ints  # a hash
    sender: Ints
    seq: Ints
    ack: Ints
    flags: Ints
    length: Ints
    captured: Ints
    ip_id: Ints
    fingerprint: Ints
    place: Ints

    @classmethod
    def of(cls, table: pa.Table) -> "_Rows":
        flows = whole(table["flow"])
        words = np.frombuffer(flows.buffers()[1], np.uint64).reshape(-1, FLOW_BYTES // 8)
        words = words[flows.offset :][: len(flows)]
        plain = ("time", "sender", "seq", "ack", "flags", "length", "ip_id")
        return cls(
            flow=mixed(*words.T),
            captured=numbers(pc.binary_length(table["payload"])),
            fingerprint=mixed(numbers(table["fingerprint"]), words[:, -1]),
            place=mixed(numbers(table["capture_point"]), numbers(table["file"]).view(np.uint32)),
            **{name: numbers(table[name]) for name in plain},
        )

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Ints | slice) -> "_Rows":
        return _Rows(*(column[rows] for column in vars(self).values()))

    def __add__(self, later: "_Rows") -> "_Rows":
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return _Rows(*map(np.concatenate, pairs))

    @property
    def is_bare(self) -> Mask:
        """It takes no sequence number, so TCP itself may send it twice in a row."""
        is_bare: Mask = (self.length == 0) & (self.flags & (SYN | FIN) == 0)
        return is_bare


class _Groups:
    """Rows with one key, each within `reach` of the one before."""

    def __init__(self, keys: Ints, time: Ints, reach: Ints | int = _MEMORY) -> None:
        self.order = order = key_order(keys.view(np.int64))
        self.gap = np.zeros(len(keys), np.int64)  # since the previous row of its group
        self.gap[order[1:]] = np.diff(time[order])
        begins = (self.gap > reach)[order]
        begins[1:] |= np.diff(keys[order]) != 0
        begins[:1] = True
        self.starts = np.flatnonzero(begins)  # of each group, in `order`
        self.sizes = np.diff(self.starts, append=len(keys))
        self.place = np.empty(len(keys), np.int64)  # of each row, in `order`
        self.place[order] = np.arange(len(keys))
        self.number = (np.cumsum(begins) - 1)[self.place]
        self.rank = self.place - self.starts[self.number]

    def member(self, rows: Ints, offset: Ints | int) -> Ints:
        members: Ints = self.order.take(self.place[rows] + offset, mode="clip")
        return members


def without_copies(tables: Iterable[pa.Table], doubled: Counter[int]) -> Iterator[pa.Table]:
    """`tables` are segments in time order. `doubled` counts the copies by file."""
    past: _Rows | None = None
    for table in batches(tables, _BATCH_ROWS, _BATCH_BYTES, "length"):
        table = table.combine_chunks()  # once, for this and for the later stages
        rows = past + _Rows.of(table) if past else _Rows.of(table)
        first_new = len(rows) - len(table)
        is_copy, is_known = (each[first_new:] for each in _judge(rows, first_new))
        if is_known.any():
            index = table.schema.get_field_index("seen_elsewhere")
            table = table.set_column(index, "seen_elsewhere", pa.array(is_known))
        if is_copy.any():
            files, counts = np.unique(numbers(table["file"])[is_copy], return_counts=True)
            doubled.update(dict(zip(files.tolist(), counts.tolist(), strict=True)))
            table = table.filter(~is_copy)
        yield table
        recent = int(rows.time.searchsorted(int(rows.time[-1]) - _MEMORY))
        past = rows[max(recent, len(rows) - _MOST_REMEMBERED) :]


def _judge(every: _Rows, first_new: int) -> tuple[Mask, Mask]:
    """Which rows are copies, and which others may hold bytes that another place has shown."""
    is_copy, is_known = np.zeros((2, len(every)), np.bool_)
    prints = np.sort(every.fingerprint)
    if not len(repeated := prints[1:][prints[1:] == prints[:-1]]):
        return is_copy, is_known
    alike = every[
        np.flatnonzero(numbers(pc.is_in(pa.array(every.fingerprint), pa.array(repeated))))
    ]
    groups = _Groups(alike.fingerprint, alike.time)
    has_moved = alike.place != alike.place[groups.member(np.arange(len(alike)), -1)]
    # Flows in which nothing repeats but duplicate ACKs are common, and need no closer look.
    is_uncertain = (groups.rank > 0) & (~alike.is_bare | has_moved | (alike.ip_id != 0))
    if not is_uncertain.any():
        return is_copy, is_known
    flows = pc.index_in(pa.array(every.flow), pc.unique(pa.array(alike.flow[is_uncertain])))
    codes = numbers(flows.fill_null(-1))
    chosen = np.flatnonzero(codes >= 0)
    chosen = chosen[stable_order(codes[chosen])]
    rows = every[chosen]
    rows.flow = codes[chosen].astype(np.int64)  # from here on, rows lie flow by flow

    is_dropped = _copies_in_one_place(rows)
    left = np.flatnonzero(~is_dropped)
    is_dropped[left], is_seen_twice = _copies_across_places(rows[left], chosen[left] < first_new)
    is_copy[chosen] = is_dropped
    if len(left := left[is_seen_twice]):
        is_known[chosen[left]] = _is_first_in_its_place(rows[left])
    return is_copy, is_known


def _copies_in_one_place(rows: _Rows) -> Mask:
    keys = mixed(rows.fingerprint, rows.place)
    groups = _Groups(keys, rows.time)
    is_repeat = groups.rank > 0
    if not is_repeat.any():
        return np.zeros(len(rows), np.bool_)
    times, lag, span = (each[rows.flow] for each in _steady_doubling(rows, groups))
    is_copy = np.zeros(len(rows), np.bool_)
    if times.any():
        near = _Groups(keys, rows.time, np.minimum(4 * span, _SOON))
        is_copy = (times > 0) & (lag < _SOON) & (near.rank % np.maximum(times, 1) > 0)
        late = np.flatnonzero(is_repeat & (span >= _SOON))
        for back in range(1, _MOST_BETWEEN):
            late = late[groups.rank[late] >= back]
            delay = rows.time[late] - rows.time[groups.member(late, -back)]
            for usual in (lag[late], span[late]):
                is_copy[late] |= abs(delay - usual) <= usual // 20

    own, peer = _earlier_rows(rows)
    other_id = rows.ip_id[own[groups.member(np.arange(len(rows)), -groups.rank)]]
    counts_ids = (rows.ip_id != 0) & (other_id != 0) & (other_id != rows.ip_id)
    is_copy |= is_repeat & counts_ids & (groups.gap < _SOON)

    is_quick, is_bare = is_repeat & (groups.gap < _QUICK), rows.is_bare
    quick = np.flatnonzero(is_quick & ~is_bare)
    first, reply = groups.member(quick, -1), peer[quick]
    was_asked_for = (reply > first) & is_bare[reply] & (rows.ack[reply] == rows.seq[quick])
    was_asked_for &= (own[reply] != reply) & (rows.ack[own[reply]] == rows.ack[reply])
    was_asked_for &= (peer[reply] > first) | (own[reply] > first)
    was_asked_for &= groups.gap[quick] >= _SHORTEST_ROUND_TRIP
    is_copy[quick[~was_asked_for]] = True
    is_copy |= _has_delay_of_repeated_acks(rows, groups, peer) & ((times == 0) | (groups.rank == 1))
    # Duplicate ACKs come in bursts, so equal ones prove nothing by themselves.
    has_copies = np.bincount(rows.flow, is_copy & ~is_bare)[rows.flow] > 0
    is_copy |= is_quick & is_bare & has_copies & (times == 0)
    return is_copy


def _has_delay_of_repeated_acks(rows: _Rows, groups: _Groups, peer: Ints) -> Mask:
    """Finds the copies where only some frames, or those of one direction, have one."""
    index, count = np.arange(len(rows)), int(rows.flow[-1]) + 1
    is_soon, is_bare = (groups.rank > 0) & (groups.gap < _SOON), rows.is_bare
    is_pair = groups.sizes[groups.number] == 2
    needless = np.flatnonzero(is_soon & is_bare & is_pair & (peer < groups.member(index, -1)))
    delay = _medians(groups.gap[needless], rows.flow[needless], count)[rows.flow]
    keeps_it = is_soon & (delay > 0) & (abs(groups.gap - delay) <= delay // 10)
    acks = np.bincount(rows.flow[needless], keeps_it[needless], count)
    data = np.bincount(rows.flow, keeps_it & ~is_bare, count)
    is_copy: Mask = keeps_it & (np.minimum(acks, data) >= _PROOF)[rows.flow]
    return is_copy


def _earlier_rows(rows: _Rows) -> tuple[Ints, Ints]:
    """The previous row of each row's sender, and of its peer. Where there is none, itself."""
    index = np.arange(len(rows))
    latest = np.full((2, len(rows)), -1)
    for side in (0, 1):
        latest[side, 1:] = np.maximum.accumulate(np.where(rows.sender == side, index, -1))[:-1]
    own, peer = (
        np.where((each >= 0) & (rows.flow[each] == rows.flow), each, index)
        for each in (latest[rows.sender, index], latest[1 - rows.sender, index])
    )
    return own, peer


def _steady_doubling(rows: _Rows, groups: _Groups) -> tuple[Ints, Ints, Ints]:
    """For each flow: how many times it holds a frame, and the delays of the first and last copy.

    All are 0 without proof. TCP does not send old ACKs again, so it never repeats a dialogue.
    """
    firsts = np.flatnonzero(groups.rank == 0)
    flow, size = rows.flow[firsts], groups.sizes[groups.number[firsts]]
    lag = groups.gap[groups.member(firsts, 1)]
    rough = np.maximum(lag, _SOON)
    goes_on = (size[1:] > 1) & (size[:-1] > 1) & (flow[1:] == flow[:-1])
    goes_on &= abs(np.diff(rough)) <= rough[1:] // 4
    stretch = np.append(0, np.cumsum(~goes_on))
    sent = [np.bincount(stretch, rows.sender[firsts] == side) for side in (0, 1)]
    is_proof = (np.minimum(*sent) >= _PROOF)[stretch]
    firsts, flow, count = firsts[is_proof], flow[is_proof], int(rows.flow[-1]) + 1
    times = _medians(size[is_proof], flow, count)
    last = groups.member(firsts, np.minimum(size[is_proof], times[flow]) - 1)
    span = rows.time[last] - rows.time[firsts]
    return times, _medians(lag[is_proof], flow, count), _medians(span, flow, count)


def _medians(values: Ints, flows: Ints, count: int) -> Ints:
    """Of a sample of each flow's values. `flows` is sorted."""
    edges, medians = run_edges(flows), np.zeros(count, np.int64)
    spread = np.diff(edges)[:, None] * np.arange(1, 30, 2) // 30
    medians[flows[edges[:-1]]] = np.sort(values[edges[:-1, None] + spread])[:, 7]
    return medians


def _copies_across_places(rows: _Rows, is_past: Mask) -> tuple[Mask, Mask]:
    """Which rows are copies, and which belong to a flow that is seen from several places."""
    groups = _Groups(rows.fingerprint, rows.time)
    previous = groups.member(np.arange(len(rows)), -1)
    has_moved = (groups.rank > 0) & (rows.place != rows.place[previous])
    if not has_moved.any():
        return has_moved, has_moved
    moves = [np.bincount(rows.flow, has_moved & (rows.sender == side)) for side in (0, 1)]
    # Otherwise a late repeat is one that was sent by another path, or fell into the next file.
    is_seen_twice = ((np.minimum(*moves) >= 2) & (sum(moves) >= 2 * _PROOF - 1))[rows.flow]
    segment = _Groups(rows.fingerprint, rows.time, np.where(is_seen_twice, _MEMORY, _SOON)).number
    segment = segment.view(np.uint64)
    turn = _Groups(mixed(segment, rows.place), rows.time).rank.view(np.uint64)
    copies = _Groups(mixed(segment, turn), rows.time)
    kept = copies.order[copies.starts]
    if (rows.captured < rows.length).any():  # the least cut is kept, unless one has gone on
        merit = np.where(is_past, 1 << 40, rows.captured)
        kept = np.lexsort((-merit, copies.number))[copies.starts]
    is_copy = np.ones(len(rows), np.bool_)
    is_copy[kept] = False
    return is_copy, is_seen_twice


def _is_first_in_its_place(rows: _Rows) -> Mask:
    """Offloading lets two places see the same bytes in different segments."""
    track = mixed(rows.place, rows.flow.view(np.uint64), rows.sender)
    groups = _Groups(track, rows.time, 1 << 62)
    order = groups.order
    origin = rows.seq[order[groups.starts]][groups.number]
    start = (rows.seq - origin).view(np.int32) + (groups.number << 34)
    is_first = np.ones(len(rows), np.bool_)
    reached = np.maximum.accumulate((start + rows.length)[order])
    is_first[order[1:]] = start[order[1:]] >= reached[:-1]
    return is_first
