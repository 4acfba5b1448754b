"""Cuts streams into packets by their lengths alone, and checks nothing else.

Most segments begin with a packet and end with one, so all segments are cut at once, with NumPy.
From the first place at which that does not hold, a stream is cut one packet at a time.
"""

from typing import NamedTuple

import numpy as np

from ..common.arrays import Ints
from ..tcp.pieces import Pieces
from .columns import frame_extents
from .parser import Parser

_FEWEST_AT_ONCE = 64  # for fewer segments, Python is quicker than NumPy


class Cuts(NamedTuple):
    starts: Ints
    ends: Ints
    stream_id: Ints
    reached: dict[int, int]  # by stream, where its whole packets stop


def cut(parser: Parser, pieces: Pieces, stream_ids: list[int]) -> Cuts:
    """Each of these streams must begin with a packet, and have no gap."""
    bounds = pieces.edges[pieces.stream_edges]
    starts, resume = np.zeros(0, np.int64), bounds[:-1]
    if parser.wire.schema.frame.size is not None:
        starts, resume = _cut_segments(parser, pieces, stream_ids)
    rest: list[int] = []
    reached = {
        each: parser.walk(pieces.data, resume.item(each), bounds.item(each + 1), rest)
        for each in stream_ids
    }
    starts = np.sort(np.append(starts, np.array(rest, np.int64)), kind="stable")
    stream_id = np.repeat(np.arange(len(resume)), np.diff(starts.searchsorted(bounds)))
    ends = np.append(starts[1:], 0)[: len(starts)]
    last_of_stream = np.flatnonzero(np.diff(stream_id, append=-1))
    ends[last_of_stream] = [reached[each] for each in stream_id[last_of_stream].tolist()]
    return Cuts(starts, ends, stream_id, reached)


def _cut_segments(parser: Parser, pieces: Pieces, stream_ids: list[int]) -> tuple[Ints, Ints]:
    """The starts of packets, and for each stream the place up to which they go."""
    data, bounds = np.frombuffer(pieces.data, np.uint8), pieces.edges[pieces.stream_edges]
    resume, is_wanted = bounds[1:].copy(), np.zeros(len(bounds) - 1, bool)
    is_wanted[stream_ids] = True
    chosen = np.flatnonzero(is_wanted[pieces.stream_id] & (np.diff(pieces.edges) > 0))
    at, stop, stream_id = pieces.edges[chosen], pieces.edges[chosen + 1], pieces.stream_id[chosen]
    found = []
    while len(at) >= _FEWEST_AT_ONCE:
        body, end = frame_extents(parser.wire, data, at)
        fits = (body <= end) & (end <= stop)
        np.minimum.at(resume, stream_id[~fits], at[~fits])
        found.append(at[fits])
        goes_on = np.flatnonzero(fits & (end < stop) & (at < resume[stream_id]))
        at, stop, stream_id = end[goes_on], stop[goes_on], stream_id[goes_on]
    rest: list[int] = []
    for first, last, each in zip(at.tolist(), stop.tolist(), stream_id.tolist(), strict=True):
        if first < resume[each] and (reached := parser.walk(pieces.data, first, last, rest)) < last:
            resume[each] = reached
    starts = np.sort(np.concatenate([*found, np.array(rest, np.int64)]), kind="stable")
    return starts[starts < np.repeat(resume, np.diff(starts.searchsorted(bounds)))], resume
