"""Link layers: where in each frame the IP packet begins."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..arrays import Ints, Mask
from .records import Bytes, Frames, gather, where

_IPV4, _IPV6 = 0x0800, 0x86DD
_IS_VLAN = np.isin(np.arange(1 << 16), (0x8100, 0x88A8, 0x9100))
_MOST_VLAN_TAGS = 8
_IP_FAMILIES = (2, 10, 23, 24, 28, 30)  # AF_INET, and AF_INET6 as each system numbers it


def _by_ether_type(data: Bytes, start: Ints, type_at: int, size: int) -> tuple[Ints, Mask]:
    ether_type = gather(data, start + type_at, ">u2").astype(np.uint16)
    start = start + size
    tagged = np.flatnonzero((ether_type != _IPV4) & (ether_type != _IPV6))
    for _ in range(_MOST_VLAN_TAGS):
        tagged = tagged[_IS_VLAN[ether_type[tagged]]]
        if not len(tagged):
            break
        ether_type[tagged] = gather(data, start[tagged] + 2, ">u2")
        start[tagged] += 4
    return start, (ether_type == _IPV4) | (ether_type == _IPV6)


def _by_family(data: Bytes, start: Ints) -> tuple[Ints, Mask]:
    """The family is in the byte order of the capturing machine, which nothing records."""
    family = gather(data, start, "<u4")
    return start + 4, np.isin(np.minimum(family, family.byteswap()), _IP_FAMILIES)


def _raw(data: Bytes, start: Ints) -> tuple[Ints, Mask]:
    return start, np.ones(len(start), np.bool_)


RAW_IP = 101
LINKS: dict[int, Callable[[Bytes, Ints], tuple[Ints, Mask]]] = {
    0: _by_family,  # BSD null
    1: partial(_by_ether_type, type_at=12, size=14),  # Ethernet
    12: _raw,
    14: _raw,
    RAW_IP: _raw,
    108: _by_family,  # OpenBSD loop
    113: partial(_by_ether_type, type_at=14, size=16),  # Linux SLL
    228: _raw,
    229: _raw,
    276: partial(_by_ether_type, type_at=0, size=20),  # Linux SLL2
}


def link_types(frames: Frames) -> set[int]:
    if (frames.link == frames.link[:1]).all():
        return set(frames.link[:1].tolist())
    return set(np.flatnonzero(np.bincount(frames.link)).tolist())


def find_ip(frames: Frames) -> tuple[Ints, Mask]:
    """Where each frame's IP packet would begin, perhaps past its end, and whether it has one."""
    start, is_ip = frames.start.copy(), np.zeros(len(frames.start), np.bool_)
    for link in link_types(frames) & LINKS.keys():
        rows = where(frames.link == link)
        start[rows], is_ip[rows] = LINKS[link](frames.data, frames.start[rows])
    return start, is_ip
