"""Counting a file's TCP connections as `tcp.stream` does in Wireshark 4.0.

A SYN reuses a port pair if its sequence number is not the one that its sender began with. The count
therefore depends on only a few segments: those with SYN or without ACK, and the first ordinary one
after them. These *marker* segments go to their flow's bucket, whatever their port.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..common.arrays import Ints, numbers, stable_order, whole
from ..common.segments import ACK, SYN
from .tcp import Segments, distinct_rows


def choose_markers(segments: Segments) -> Ints:
    """Which of the segments, in the order of their frames, are markers."""
    flow_of_direction, _ = distinct_rows(segments.directions.flow)
    flows = flow_of_direction[segments.direction]
    order = stable_order(flows)
    flows, files = flows[order], segments.files()[order]
    is_ordinary = segments.flags[order] & (SYN | ACK) == ACK
    is_marker = ~is_ordinary
    is_marker[:1] = True
    is_marker[1:] |= ~is_ordinary[:-1] | (flows[1:] != flows[:-1]) | (files[1:] != files[:-1])
    markers: Ints = order[is_marker]
    return markers


def count_connections(markers: pa.Table) -> int:
    """`markers` are all those of some flows in one file, in any order."""
    encoded = pc.dictionary_encode(whole(markers["flow"]))
    order = np.lexsort((numbers(markers["frame"]), numbers(encoded.indices)))
    flows = numbers(encoded.indices)[order]
    is_opening = numbers(markers["flags"])[order] & (SYN | ACK) == SYN
    may_be_reused = np.zeros(len(encoded.dictionary), np.bool_)
    may_be_reused[flows[1:][is_opening[1:] & (flows[1:] == flows[:-1])]] = True
    doubtful = may_be_reused[flows]
    columns = (
        numbers(markers[name])[order[doubtful]] for name in ("sender", "flags", "seq", "ack")
    )
    rows = zip(flows[doubtful].tolist(), *(column.tolist() for column in columns), strict=True)
    return len(encoded.dictionary) + _count_reuses(rows)


def _count_reuses(markers: Iterable[tuple[int, ...]]) -> int:
    reuses, current = 0, -1
    initial: dict[int, int] = {}  # the first sequence number of each sender
    for flow, sender, flags, seq, ack in markers:
        if flow != current:
            current, initial = flow, {}
        elif flags & (SYN | ACK) == SYN and initial.get(sender, seq) != seq:
            reuses, initial = reuses + 1, {}
        if flags & (SYN | ACK) == SYN | ACK:
            initial[sender] = seq
        initial.setdefault(sender, seq if flags & SYN else (seq - 1) % (1 << 32))
        if flags & ACK:
            initial.setdefault(1 - sender, (ack - 1) % (1 << 32))
    return reuses
