"""Link layers: where in each frame the IP packet begins."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..common.arrays import Ints, Mask, mixed
from .records import Bytes, Frames, gather, where

IPV4, IPV6 = 0x0800, 0x86DD
_IS_VLAN = np.isin(np.arange(1 << 16), (0x8100, 0x88A8, 0x9100))
_MOST_VLAN_TAGS = 8
_IP_FAMILIES = (2, 10, 23, 24, 28, 30)  # AF_INET, and AF_INET6 as each system numbers it
_CRC_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes that end in their own


class Link(NamedTuple):
    """What the link headers of some frames say."""

    start: Ints  # where the IP packet would begin, perhaps past the frame's end
    is_ip: Mask
    hop: Ints  # a hash of what differs from one hop or interface to the next


def _by_ether_type(
    data: Bytes, start: Ints, type_at: int, size: int, hop_fields: dict[int, str]
) -> Link:
    hop = mixed(*(gather(data, start + at, kind) for at, kind in hop_fields.items()))
    ether_type = gather(data, start + type_at, ">u2").astype(np.uint16)
    start = start + size
    tagged = np.flatnonzero((ether_type != IPV4) & (ether_type != IPV6))
    for _ in range(_MOST_VLAN_TAGS):
        tagged = tagged[_IS_VLAN[ether_type[tagged]]]
        if not len(tagged):
            break
        hop[tagged] = mixed(hop[tagged], gather(data, start[tagged], "u4"))
        ether_type[tagged] = gather(data, start[tagged] + 2, ">u2")
        start[tagged] += 4
    return Link(start, (ether_type == IPV4) | (ether_type == IPV6), hop)


def _by_family(data: Bytes, start: Ints) -> Link:
    """The family is in the byte order of the capturing machine, which nothing records."""
    family = gather(data, start, "<u4")
    is_ip = np.isin(np.minimum(family, family.byteswap()), _IP_FAMILIES)
    return Link(start + 4, is_ip, np.zeros(len(start), np.uint64))


def _raw(data: Bytes, start: Ints) -> Link:
    return Link(start, np.ones(len(start), np.bool_), np.zeros(len(start), np.uint64))


ETHERNET, RAW_IP = 1, 101
LINKS: dict[int, Callable[[Bytes, Ints], Link]] = {
    0: _by_family,  # BSD null
    ETHERNET: partial(_by_ether_type, type_at=12, size=14, hop_fields={0: "u8", 8: "u4"}),
    12: _raw,
    14: _raw,
    RAW_IP: _raw,
    108: _by_family,  # OpenBSD loop
    # Linux SLL and SLL2. The two bytes behind their address may hold anything.
    113: partial(_by_ether_type, type_at=14, size=16, hop_fields={0: "u4", 4: "u8"}),
    228: _raw,
    229: _raw,
    276: partial(_by_ether_type, type_at=0, size=20, hop_fields={4: "u4", 10: "u8"}),
}


def link_types(frames: Frames) -> set[int]:
    if (frames.link == frames.link[:1]).all():
        return set(frames.link[:1].tolist())
    return set(np.flatnonzero(np.bincount(frames.link)).tolist())


def find_ip(frames: Frames) -> Link:
    count = len(frames.start)
    start, is_ip, hop = frames.start.copy(), np.zeros(count, np.bool_), np.zeros(count, np.uint64)
    for link in link_types(frames) & LINKS.keys():
        rows = where(frames.link == link)
        start[rows], is_ip[rows], hop[rows] = LINKS[link](frames.data, frames.start[rows])
    return Link(start, is_ip, hop)


def content_end(frames: Frames, rows: Ints) -> Ints:
    """Where these frames end on the wire, less a check sequence that is declared or adds up."""
    start, wire = frames.start[rows], frames.wire[rows]
    fcs = frames.fcs[rows].astype(np.int64)
    may_hide = (fcs == 0) & (frames.link[rows] == ETHERNET) & (frames.captured[rows] == wire)
    view, spans = frames.data.data, zip(start[may_hide], (start + wire)[may_hide], strict=True)
    fcs[may_hide] = [4 * (zlib.crc32(view[at:end]) == _CRC_RESIDUE) for at, end in spans]
    end: Ints = start + wire - fcs
    return end
