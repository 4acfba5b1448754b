"""Putting IP fragments together again.

Only the first fragment names the ports, and so the bucket. A reader joins the fragments that it
finds in order, which is nearly all. The rest go to every bucket, and each bucket joins them alike.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from struct import pack

import numpy as np

from .ip import Fragment
from .links import RAW_IP
from .records import PADDING, Frames

_EXPIRY = 30 * 1_000_000_000  # as on Linux
_MOST_WAITING = 8192  # a datagram of the greatest length, in the smallest fragments
_LONGEST = 0xFFFF

# Fragments that make up one datagram, with the one that completed it at the end.
Cover = list[Fragment]


def join_in_order(fragments: Iterable[Fragment]) -> tuple[list[Cover], list[Fragment]]:
    """The datagrams whose fragments follow each other within one file, and what is left.

    A fragment extends the youngest sequence that it fits. Nothing before the first fragment of a
    sequence can therefore change it, and the sequences are the same wherever a file is split.
    """
    covers, left = [], []
    sequences: dict[tuple[int, bytes, int, int, int], list[tuple[int, Cover]]] = defaultdict(list)
    for fragment in sorted(fragments, key=lambda fragment: (fragment.file, fragment.frame)):
        datagram = fragment.file, *fragment.datagram
        fitting = sequences.get((*datagram, fragment.offset))
        if fragment.offset == 0:
            sequence = [fragment]
        elif fitting and abs(fragment.time - fitting[0][1][0].time) <= _EXPIRY:
            sequence = heapq.heappop(fitting)[1]
            sequence.append(fragment)
        else:
            left.append(fragment)
            continue
        if fragment.is_last:
            covers.append(sequence)
        else:
            end = fragment.offset + fragment.length
            heapq.heappush(sequences[*datagram, end], (-sequence[0].frame, sequence))
    left += [
        fragment for heap in sequences.values() for _, sequence in heap for fragment in sequence
    ]
    return covers, left


def join_all(fragments: Iterable[Fragment]) -> list[Cover]:
    """Also those that are out of order, overlap, or lie in several files."""
    covers, left = join_in_order(fragments)
    # Two captures of the same traffic must not borrow from each other.
    for is_within_file in (True, False):
        waiting: dict[tuple[int, bytes, int, int], list[Fragment]] = defaultdict(list)
        for fragment in sorted(left):
            held = waiting[fragment.file if is_within_file else 0, *fragment.datagram]
            held.append(fragment)
            recent = [old for old in held[-_MOST_WAITING:] if fragment.time - old.time <= _EXPIRY]
            if _is_complete(recent):
                covers.append(recent)
                del held[-len(recent) :]
        left = [fragment for held in waiting.values() for fragment in held]
    return covers


def as_frames(covers: list[Cover]) -> Frames:
    """Each datagram as one raw IPv6 packet, in the place of the fragment that completed it."""
    packets, lengths, places = [], [], []
    for cover in sorted(covers, key=lambda cover: (cover[-1].file, cover[-1].frame)):
        length = _length(cover)
        if not 0 < length <= _LONGEST:
            continue
        pieces = sorted(cover, key=lambda fragment: fragment.offset)
        content = bytearray()
        for piece in pieces:
            if piece.offset <= len(content):  # otherwise the snap length has left a hole
                content += piece.content[len(content) - piece.offset :]
        header = pack(">IHBB", 6 << 28, length, pieces[0].protocol, cover[-1].ttl)
        header += pieces[0].addresses
        packets.append(header + content[:length])
        lengths.append(len(header) + length)
        places.append(cover[-1])
    captured = np.array([len(packet) for packet in packets], np.int64)
    return Frames(
        np.frombuffer(b"".join([*packets, bytes(PADDING)]), np.uint8),
        start=np.cumsum(captured) - captured,
        captured=captured,
        wire=np.array(lengths, np.int64),
        link=np.full(len(packets), RAW_IP, np.uint16),
        time=np.array([place.time for place in places], np.int64),
        file=np.array([place.file for place in places], np.int32),
        number=np.array([place.frame for place in places], np.int64),
        fcs=np.zeros(len(packets), np.uint8),
        capture_point=np.array([place.capture_point for place in places], np.uint64),
        tunnel=np.array([place.tunnel for place in places], np.uint64),
        ip_id=np.array([place.ip_id for place in places], np.uint16),
    )


def _length(fragments: list[Fragment]) -> int:
    """Of the datagram, or 0 without its last fragment."""
    return next((last.offset + last.length for last in reversed(fragments) if last.is_last), 0)


def _is_complete(fragments: list[Fragment]) -> bool:
    length, covered = _length(fragments), 0
    if not 0 < length <= sum(fragment.length for fragment in fragments):
        return False
    for offset, size in sorted((fragment.offset, fragment.length) for fragment in fragments):
        if offset <= covered:
            covered = max(covered, offset + size)
    return covered >= length
