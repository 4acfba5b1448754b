"""IPv4 and IPv6: which frames carry TCP or fragments of it, and where."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..common.arrays import Ints, Mask, mixed
from ..common.segments import ADDRESS_BYTES
from .links import content_end, find_ip
from .records import Bytes, Datagrams, Frames, gather, where
from .tunnels import CARRIERS, UDP, is_udp_tunnel, unwrap

_TCP = 6
_IS_WANTED = np.isin(np.arange(256), (_TCP, *CARRIERS))
_MOST_TUNNELS = 4  # one inside another
_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _DESTINATION = 0, 43, 44, 51, 60
_IS_EXTENSION = np.isin(
    np.arange(256), (_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _DESTINATION)
)
_MOST_EXTENSIONS = 32
_SOURCE_ROUTES, _SEGMENT_ROUTE = (0, 2), 4
_IPV4_HEADER = np.dtype(
    {
        "names": ["length", "id", "fragment", "ttl", "protocol", "addresses"],
        "formats": [">u2", ">u2", ">u2", "u1", "u1", "u8"],
        "offsets": [2, 4, 6, 8, 9, 12],
    }
)
_MORE_FRAGMENTS, _FRAGMENT_OFFSET = 0x2000, 0x1FFF
_PADDED_FRAME, _PADDED_PACKET = 60, 46  # the least that Ethernet sends, and carries
_MAPPED_PREFIX = np.frombuffer(bytes(10) + b"\xff\xff", np.uint8)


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
    ip_id: int
    ttl: int
    capture_point: int
    tunnel: int

    @property
    def datagram(self) -> tuple[bytes, int, int]:
        return self.addresses, self.id, self.tunnel


def long_addresses(addresses: Bytes) -> Bytes:
    """Rows of two addresses, with IPv4 in its mapped form."""
    if addresses.shape[1] == 2 * ADDRESS_BYTES:
        return addresses
    mapped = np.empty((len(addresses), 2, ADDRESS_BYTES), np.uint8)
    mapped[:, :, :12], mapped[:, :, 12:] = _MAPPED_PREFIX, addresses.reshape(-1, 2, 4)
    return mapped.reshape(-1, 2 * ADDRESS_BYTES)


def find_tcp(frames: Frames, depth: int = 0) -> Iterator[tuple[Datagrams, list[Fragment]]]:
    """The whole TCP datagrams and the fragments, for each IP version and depth of tunnel."""
    link = find_ip(frames)
    first_byte = frames.data[link.start]
    captured_end = frames.start + frames.captured
    for version, shortest, parse in ((4, 20, _ipv4), (6, 40, _ipv6)):
        is_chosen = link.is_ip & (first_byte >> 4 == version)
        if not is_chosen.any():
            continue
        rows = where(is_chosen & (link.start + shortest <= captured_end))
        capture_point = mixed(frames.capture_point[rows], link.hop[rows])
        found, fragments = parse(frames, rows, link.start[rows], captured_end[rows], capture_point)
        is_tcp = found.protocol == _TCP
        yield found.only(is_tcp), fragments
        if depth < _MOST_TUNNELS and not is_tcp.all():
            carriers, inner = unwrap(frames, found.only(~is_tcp))
            for datagrams, fragments in find_tcp(inner, depth + 1):
                yield replace(datagrams, rows=carriers[datagrams.rows]), fragments


def _wire_end(frames: Frames, rows: Ints, start: Ints, length: Ints) -> Ints:
    """With segmentation offload the length is left at 0, for the network card to fill in."""
    end: Ints = start + length
    if len(unsized := np.flatnonzero(length == 0)):
        end[unsized] = content_end(frames, rows[unsized])
    return end


def _ipv4(
    frames: Frames, chosen: Ints | slice, at: Ints, captured_end: Ints, capture_point: Ints
) -> tuple[Datagrams, list[Fragment]]:
    rows = np.arange(len(frames.start))[chosen]
    header = gather(frames.data, at, _IPV4_HEADER)
    header_bytes = (header.view(np.uint8)[:: _IPV4_HEADER.itemsize] & 15) * np.uint8(4)
    length, fragment = header["length"].astype(np.uint16), header["fragment"].astype(np.uint16)
    wire_end = _wire_end(frames, rows, at, length)
    may_be_padded = length == 0
    if may_be_padded.any():
        may_be_padded &= wire_end - at <= _PADDED_PACKET
        may_be_padded &= wire_end - frames.start[chosen] >= _PADDED_FRAME
    found = Datagrams(
        rows,
        addresses=header["addresses"].copy().view(np.uint8).reshape(-1, 8),
        protocol=header["protocol"].copy(),
        start=at + header_bytes,
        wire_end=wire_end,
        captured_end=np.minimum(captured_end, wire_end),
        may_be_padded=may_be_padded,
        ip_id=header["id"].astype(np.uint16),
        ttl=header["ttl"].copy(),
        capture_point=capture_point,
        tunnel=frames.tunnel[chosen],
    )
    is_wanted = _IS_WANTED[found.protocol] & (header_bytes >= 20)
    is_wanted &= found.start <= found.captured_end
    is_fragment = fragment & (_MORE_FRAGMENTS | _FRAGMENT_OFFSET) != 0
    is_piece = is_wanted & is_fragment
    fragments = _fragments(
        frames,
        found.only(is_piece),
        found.ip_id[is_piece],
        (fragment[is_piece] & _FRAGMENT_OFFSET) * 8,
        fragment[is_piece] & _MORE_FRAGMENTS == 0,
    )
    return found.only(is_wanted & ~is_fragment), fragments


def _ipv6(
    frames: Frames, chosen: Ints | slice, at: Ints, captured_end: Ints, capture_point: Ints
) -> tuple[Datagrams, list[Fragment]]:
    data, rows = frames.data, np.arange(len(frames.start))[chosen]
    length, protocol = gather(data, at + 4, ">u2"), data[at + 6]
    addresses = gather(data, at + 8, "V32").view(np.uint8).reshape(-1, 2 * ADDRESS_BYTES)
    start = at + 40
    wire_end = _wire_end(frames, rows, start, length)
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
    found = Datagrams(
        rows,
        addresses,
        protocol,
        start,
        wire_end,
        captured_end,
        may_be_padded=np.zeros(len(at), np.bool_),
        ip_id=np.zeros(len(at), np.uint16) if frames.ip_id is None else frames.ip_id[chosen],
        ttl=data[at + 7],
        capture_point=capture_point,
        tunnel=frames.tunnel[chosen],
    )
    is_piece = (fragment != 0) & (_IS_WANTED[protocol] | _IS_EXTENSION[protocol])
    fragments = _fragments(
        frames,
        found.only(is_piece),
        gather(data, start[is_piece] - 4, ">u4"),
        fragment[is_piece] & 0xFFF8,
        fragment[is_piece] & 1 == 0,
    )
    return found.only(_IS_WANTED[protocol] & (fragment == 0) & (start <= captured_end)), fragments


def _follow_routes(data: Bytes, addresses: Bytes, rows: Ints, at: Ints, size: Ints) -> None:
    """While a route has hops left, the true destination is its last hop."""
    kind, hops_left = data[at + 2], data[at + 3]
    last_hop = np.where(kind == _SEGMENT_ROUTE, at + 8, at + size - ADDRESS_BYTES)
    is_on_its_way = (hops_left > 0) & np.isin(kind, (*_SOURCE_ROUTES, _SEGMENT_ROUTE))
    destinations = gather(data, last_hop[is_on_its_way], "V16").view(np.uint8)
    addresses[rows[is_on_its_way], ADDRESS_BYTES:] = destinations.reshape(-1, ADDRESS_BYTES)


def _fragments(
    frames: Frames, pieces: Datagrams, ids: Ints, offsets: Ints, is_last: Mask
) -> list[Fragment]:
    if not len(ids):
        return []
    # Most fragments are of UDP that is no tunnel, as the first of each datagram shows.
    datagram = mixed(ids, pieces.protocol, *pieces.addresses.view(np.uint32).T)
    is_first, is_wanted = (
        offsets == 0,
        (pieces.protocol != UDP) | is_udp_tunnel(frames.data, pieces),
    )
    keep = np.isin(datagram, datagram[is_first & is_wanted]) | ~np.isin(
        datagram, datagram[is_first]
    )
    pieces = pieces.only(keep)
    spans = zip(pieces.start.tolist(), pieces.captured_end.tolist(), strict=True)
    return list(
        map(
            Fragment,
            frames.time[pieces.rows].tolist(),
            frames.file[pieces.rows].tolist(),
            frames.number[pieces.rows].tolist(),
            map(bytes, long_addresses(pieces.addresses)),
            ids[keep].tolist(),
            pieces.protocol.tolist(),
            offsets[keep].tolist(),
            (pieces.wire_end - pieces.start).tolist(),
            is_last[keep].tolist(),
            (frames.data[start:end].tobytes() for start, end in spans),
            pieces.ip_id.tolist(),
            pieces.ttl.tolist(),
            pieces.capture_point.tolist(),
            pieces.tunnel.tolist(),
        )
    )
