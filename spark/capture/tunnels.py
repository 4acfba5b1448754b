"""The frames inside VXLAN, GENEVE, GRE, ERSPAN and IP-in-IP."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..common.arrays import Ints, Mask, mixed
from .links import ETHERNET, IPV4, IPV6, RAW_IP
from .records import Bytes, Datagrams, Frames, gather

UDP, _GRE, _IP_IN_IP, _IPV6_IN_IP = 17, 47, 4, 41
CARRIERS = (UDP, _GRE, _IP_IN_IP, _IPV6_IN_IP)

_BRIDGED, _ERSPAN, _ERSPAN_III = 0x6558, 0x88BE, 0x22EB  # EtherTypes
_VXLAN_PORTS, _VXLAN_GPE_PORT, _GENEVE_PORT = (4789, 8472), 4790, 6081
_PLAIN_VXLAN = 0x08000000
_GPE_CONTENTS = np.array([_BRIDGED, IPV4, IPV6, _BRIDGED, *[0] * 252])
_GRE_CHECKSUM, _GRE_KEY, _GRE_SEQUENCE = 0x8000, 0x2000, 0x1000
_GRE_OTHER_LAYOUTS = 0x4007  # with routing, or of a later version
_HALF = np.uint64(32)


class _Headers(NamedTuple):
    size: Ints
    content: Ints  # an EtherType, or 0 for no tunnel
    name: Ints  # the VNI, key or session
    network: Ints  # the part of the name that stays the same all along a connection
    is_mirror: Mask


def unwrap(frames: Frames, datagrams: Datagrams) -> tuple[Ints, Frames]:
    """Which frames carry another, and those."""
    data, count = frames.data, len(datagrams.rows)
    headers = _Headers._make([*np.zeros((4, count), np.int64), np.zeros(count, np.bool_)])
    headers.content[np.isin(datagrams.protocol, (_IP_IN_IP, _IPV6_IN_IP))] = IPV4
    for protocol, parse in ((UDP, _udp), (_GRE, _gre)):
        rows = np.flatnonzero(datagrams.protocol == protocol)
        for column, values in zip(headers, parse(data, datagrams.start[rows]), strict=True):
            column[rows] = values
    is_carrier = np.isin(headers.content, (_BRIDGED, IPV4, IPV6))
    is_carrier &= datagrams.start + headers.size < datagrams.captured_end
    outer = datagrams.only(is_carrier)
    size, content, name, network, is_mirror = (column[is_carrier] for column in headers)

    # The last four bytes of each address, which IPv4 keeps when its fragments are joined.
    source, destination = outer.addresses.view(np.uint32).reshape(-1, 2, _words(outer))[:, :, -1].T
    ends = np.minimum(source, destination), np.maximum(source, destination)
    path = mixed(outer.tunnel, *ends, name.view(np.uint64))
    around = outer.tunnel >> _HALF
    own = mixed(around, network.view(np.uint64)) >> _HALF | np.uint64(1)
    start = outer.start + size
    return outer.rows, replace(
        frames.take(outer.rows),
        start=start,
        captured=outer.captured_end - start,
        wire=outer.wire_end - start,
        link=np.where(content == _BRIDGED, ETHERNET, RAW_IP),
        fcs=np.zeros(len(start), np.uint8),
        capture_point=mixed(outer.capture_point, outer.ttl, path),
        tunnel=np.where(is_mirror, around, own) << _HALF | path >> _HALF,
        ip_id=None,
    )


def is_udp_tunnel(data: Bytes, datagrams: Datagrams) -> Mask:
    is_tunnel: Mask = _udp(data, np.minimum(datagrams.start, datagrams.captured_end)).content != 0
    return is_tunnel


def _words(datagrams: Datagrams) -> int:
    """In an address."""
    return int(datagrams.addresses.shape[1]) // 8


def _udp(data: Bytes, at: Ints) -> _Headers:
    port = gather(data, at + 2, ">u2")
    first, second = (gather(data, at + each, ">u4").astype(np.int64) for each in (8, 12))
    is_geneve = (port == _GENEVE_PORT) & (first >> 30 == 0)
    # VXLAN is often put on other ports, and there its 40 fixed bits give it away.
    is_vxlan = np.isin(port, _VXLAN_PORTS) | (first == _PLAIN_VXLAN) & (second & 0xFF == 0)
    content = np.select(
        [is_geneve, port == _VXLAN_GPE_PORT, is_vxlan],
        [first & 0xFFFF, _GPE_CONTENTS[first & 0xFF], _BRIDGED],
    )
    size = 16 + 4 * (first >> 24 & 0x3F) * is_geneve
    return _Headers(size, content, second >> 8, second >> 8, np.zeros(len(at), np.bool_))


def _gre(data: Bytes, at: Ints) -> _Headers:
    flags, content = (gather(data, at + each, ">u2").astype(np.int64) for each in (0, 2))
    has_checksum, has_key, has_sequence = (
        flags & flag != 0 for flag in (_GRE_CHECKSUM, _GRE_KEY, _GRE_SEQUENCE)
    )
    content[flags & _GRE_OTHER_LAYOUTS != 0] = 0
    key = gather(data, at + 4 + 4 * has_checksum, ">u4").astype(np.int64) * has_key
    network = np.where(content == _BRIDGED, key >> 8, key)  # NVGRE varies the last byte
    size = 4 + 4 * has_checksum + 4 * has_key + 4 * has_sequence

    # ERSPAN type I has no header, and is told from type II by having no sequence number.
    is_ii, is_iii = (content == _ERSPAN) & has_sequence, content == _ERSPAN_III
    is_mirror = (content == _ERSPAN) | is_iii
    session, last = gather(data, at + size + 2, ">u2") & 0x3FF, gather(data, at + size + 10, ">u2")
    size += 8 * is_ii + is_iii * (12 + 8 * (last & 1))
    content[is_mirror] = _BRIDGED
    content[is_iii & (last >> 10 & 0x1F == 2)] = IPV4  # its frame type
    return _Headers(size, content, np.where(is_ii | is_iii, session, key), network, is_mirror)
