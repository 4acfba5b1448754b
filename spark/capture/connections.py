"""Counting a file's TCP connections as Wireshark's `tcp.stream` does.

Few segments bear on the count: those that open or close, and the first ordinary one after them.
These are the marks, and they go to their flow's bucket whatever their port.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Ints, numbers, stable_order, whole
from ..segments import ACK, FIN, RST, SYN
from .tcp import Segments, distinct_rows


def choose_marks(segments: Segments) -> Ints:
    """Which of the segments, in the order of their frames, are marks."""
    flow_of_direction, _ = distinct_rows(segments.directions.flow)
    flows = flow_of_direction[segments.direction]
    order = stable_order(flows)
    flows, files = flows[order], segments.files()[order]
    is_ordinary = segments.flags[order] & (SYN | FIN | RST | ACK) == ACK
    is_mark = ~is_ordinary
    is_mark[:1] = True
    is_mark[1:] |= ~is_ordinary[:-1] | (flows[1:] != flows[:-1]) | (files[1:] != files[:-1])
    marks: Ints = order[is_mark]
    return marks


def count_connections(marks: pa.Table) -> int:
    """`marks` are all those of some flows in one file, in any order."""
    encoded = pc.dictionary_encode(whole(marks["flow"]))
    order = np.lexsort((numbers(marks["frame"]), numbers(encoded.indices)))
    flows = numbers(encoded.indices)[order]
    is_opening = numbers(marks["flags"])[order] & (SYN | ACK) == SYN
    may_be_reused = np.zeros(len(encoded.dictionary), np.bool_)
    may_be_reused[flows[1:][is_opening[1:] & (flows[1:] == flows[:-1])]] = True
    doubtful = may_be_reused[flows]
    columns = (numbers(marks[name])[order[doubtful]] for name in ("sender", "flags", "seq", "ack"))
    rows = zip(flows[doubtful].tolist(), *(column.tolist() for column in columns), strict=True)
    return len(encoded.dictionary) + _count_reuses(rows)


def _count_reuses(marks: Iterable[tuple[int, ...]]) -> int:
    reuses, current, has_ended = 0, -1, False
    initial: dict[int, int] = {}  # the first sequence number of each sender
    for flow, sender, flags, seq, ack in marks:
        is_reuse = (
            flow == current
            and flags & (SYN | ACK) == SYN
            and sender in initial
            and (has_ended or seq != initial[sender])
        )
        if is_reuse or flow != current:
            reuses += is_reuse
            current, has_ended, initial = flow, False, {}
        if flags & (SYN | ACK) == SYN | ACK:
            initial[sender] = seq
        initial.setdefault(sender, seq if flags & SYN else (seq - 1) % (1 << 32))
        if flags & ACK:
            initial.setdefault(1 - sender, (ack - 1) % (1 << 32))
        has_ended |= bool(flags & (FIN | RST))
    return reuses
