"""IPv4 and IPv6: which frames carry TCP or fragments of it, and where."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Ints, Mask
from ..segments import ADDRESS_BYTES
from .links import find_ip
from .records import Bytes, Frames, gather, where

_TCP = 6
_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _DESTINATION = 0, 43, 44, 51, 60
_IS_EXTENSION = np.isin(
    np.arange(256), (_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _DESTINATION)
)
_MOST_EXTENSIONS = 32
_SOURCE_ROUTES, _SEGMENT_ROUTE = (0, 2), 4
_IPV4_HEADER = np.dtype(
    {
        "names": ["length", "id", "fragment", "protocol", "addresses"],
        "formats": [">u2", ">u2", ">u2", "u1", "u8"],
        "offsets": [2, 4, 6, 9, 12],
    }
)
_MORE_FRAGMENTS, _FRAGMENT_OFFSET = 0x2000, 0x1FFF
_MAPPED_PREFIX = np.frombuffer(bytes(10) + b"\xff\xff", np.uint8)


@dataclass
class Datagrams:
    """Payloads of IP packets of one version, as columns."""

    rows: Ints  # which frames
    addresses: Bytes  # a row each: the source, then the destination
    start: Ints
    wire_end: Ints
    captured_end: Ints

    def only(self, mask: Mask) -> "Datagrams":
        keep = where(mask)
        return Datagrams(*(column[keep] for column in vars(self).values()))


class Fragment(NamedTuple):
    time: int
    file: int
    frame: int
    addresses: bytes  # both, in their long form
    id: int
    protocol: int
    offset: int
    length: int  # on the wire
    is_last: bool
    content: bytes


def long_addresses(addresses: Bytes) -> Bytes:
    """Rows of two addresses, with IPv4 in its mapped form."""
    if addresses.shape[1] == 2 * ADDRESS_BYTES:
        return addresses
    mapped = np.empty((len(addresses), 2, ADDRESS_BYTES), np.uint8)
    mapped[:, :, :12], mapped[:, :, 12:] = _MAPPED_PREFIX, addresses.reshape(-1, 2, 4)
    return mapped.reshape(-1, 2 * ADDRESS_BYTES)


def find_tcp(frames: Frames) -> Iterator[tuple[Datagrams, list[Fragment]]]:
    """For each IP version that occurs, the whole TCP datagrams and the fragments."""
    start, is_ip = find_ip(frames)
    first_byte = frames.data[start]
    captured_end = frames.start + frames.captured
    for version, shortest, parse in ((4, 20, _ipv4), (6, 40, _ipv6)):
        is_chosen = is_ip & (first_byte >> 4 == version)
        if is_chosen.any():
            rows = where(is_chosen & (start + shortest <= captured_end))
            wire_end = frames.start[rows] + frames.wire[rows]
            yield parse(
                frames, np.arange(len(start))[rows], start[rows], wire_end, captured_end[rows]
            )


def _ipv4(
    frames: Frames, rows: Ints, at: Ints, wire_end: Ints, captured_end: Ints
) -> tuple[Datagrams, list[Fragment]]:
    header = gather(frames.data, at, _IPV4_HEADER)
    header_bytes = (header.view(np.uint8)[:: _IPV4_HEADER.itemsize] & 15) * np.uint8(4)
    length, fragment = header["length"].astype(np.uint16), header["fragment"].astype(np.uint16)
    # With segmentation offload the length is left for the network card to fill in.
    wire_end = np.where(length == 0, wire_end, at + length)
    addresses = header["addresses"].copy().view(np.uint8).reshape(-1, 8)
    found = Datagrams(
        rows, addresses, at + header_bytes, wire_end, np.minimum(captured_end, wire_end)
    )
    is_tcp = (header["protocol"] == _TCP) & (header_bytes >= 20)
    is_tcp &= found.start <= found.captured_end
    is_fragment = fragment & (_MORE_FRAGMENTS | _FRAGMENT_OFFSET) != 0
    is_piece = is_tcp & is_fragment
    fragments = _fragments(
        frames,
        found.only(is_piece),
        header["id"][is_piece],
        header["protocol"][is_piece],
        (fragment[is_piece] & _FRAGMENT_OFFSET) * 8,
        fragment[is_piece] & _MORE_FRAGMENTS == 0,
    )
    return found.only(is_tcp & ~is_fragment), fragments


def _ipv6(
    frames: Frames, rows: Ints, at: Ints, wire_end: Ints, captured_end: Ints
) -> tuple[Datagrams, list[Fragment]]:
    data = frames.data
    length, protocol = gather(data, at + 4, ">u2"), data[at + 6]
    addresses = gather(data, at + 8, "V32").view(np.uint8).reshape(-1, 2 * ADDRESS_BYTES)
    start = at + 40
    wire_end = np.where(length == 0, wire_end, start + length)  # offloaded, or a jumbogram
    captured_end = np.minimum(captured_end, wire_end)
    fragment = np.zeros(len(at), np.uint16)  # the offset, and in the lowest bit "more follow"
    walking = np.flatnonzero(_IS_EXTENSION[protocol])
    for _ in range(_MOST_EXTENSIONS):
        walking = walking[start[walking] + 8 <= captured_end[walking]]
        if not len(walking):
            break
        here, kind = start[walking], protocol[walking]
        units = data[here + 1].astype(np.int64)
        size = np.select(
            [kind == _FRAGMENT, kind == _AUTHENTICATION], [8, 4 * units + 8], 8 * units + 8
        )
        fragment[walking] = np.where(kind == _FRAGMENT, gather(data, here + 2, ">u2") & 0xFFF9, 0)
        is_routed = (kind == _ROUTING) & (size >= 24) & (here + size <= captured_end[walking])
        _follow_routes(data, addresses, walking[is_routed], here[is_routed], size[is_routed])
        protocol[walking], start[walking] = data[here], here + size
        walking = walking[_IS_EXTENSION[protocol[walking]] & (fragment[walking] == 0)]
    found = Datagrams(rows, addresses, start, wire_end, captured_end)
    is_piece = (fragment != 0) & ((protocol == _TCP) | _IS_EXTENSION[protocol])
    fragments = _fragments(
        frames,
        found.only(is_piece),
        gather(data, start[is_piece] - 4, ">u4"),
        protocol[is_piece],
        fragment[is_piece] & 0xFFF8,
        fragment[is_piece] & 1 == 0,
    )
    return found.only((protocol == _TCP) & (fragment == 0) & (start <= captured_end)), fragments


def _follow_routes(data: Bytes, addresses: Bytes, rows: Ints, at: Ints, size: Ints) -> None:
    """While a route has hops left, the true destination is its last hop."""
    kind, hops_left = data[at + 2], data[at + 3]
    last_hop = np.where(kind == _SEGMENT_ROUTE, at + 8, at + size - ADDRESS_BYTES)
    is_on_its_way = (hops_left > 0) & np.isin(kind, (*_SOURCE_ROUTES, _SEGMENT_ROUTE))
    destinations = gather(data, last_hop[is_on_its_way], "V16").view(np.uint8)
    addresses[rows[is_on_its_way], ADDRESS_BYTES:] = destinations.reshape(-1, ADDRESS_BYTES)


def _fragments(
    frames: Frames, pieces: Datagrams, ids: Ints, protocols: Ints, offsets: Ints, is_last: Mask
) -> list[Fragment]:
    spans = zip(pieces.start.tolist(), pieces.captured_end.tolist(), strict=True)
    return list(
        map(
            Fragment,
            frames.time[pieces.rows].tolist(),
            frames.file[pieces.rows].tolist(),
            frames.number[pieces.rows].tolist(),
            map(bytes, long_addresses(pieces.addresses)),
            ids.tolist(),
            protocols.tolist(),
            offsets.tolist(),
            (pieces.wire_end - pieces.start).tolist(),
            is_last.tolist(),
            (frames.data[start:end].tobytes() for start, end in spans),
        )
    )
