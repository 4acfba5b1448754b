"""Choosing a variant for a packet, and finding where a packet ends.

A packet is tried with the variants that its sender may use, and the first that can read it gives
its meaning. The others that cannot read it are ruled out for the packets behind it.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from scapy.layers.inet import TCP
from scapy.packet import Packet

from .packets import Decoded, Variant
from .reader import Reader, Truncated
from .schema import ANY_LAYER, VARIANTS, DissectionError

Variants = tuple[Variant, ...]
SERVER_PORTS: set[int] = set()


def bind(port: int) -> None:
    """Scapy takes the first binding that fits, and may have one of its own for this port."""
    SERVER_PORTS.add(port)
    TCP.payload_guess = [
        ({"dport": port}, ANY_LAYER),
        ({"sport": port}, ANY_LAYER),
        *TCP.payload_guess,
    ]


class Sent(bytes):
    """Bytes, with the variants that are left for them. Scapy hands a layer nothing else."""

    variants: Variants


def sent(data: bytes, variants: Variants) -> bytes:
    if len(VARIANTS) == 1:
        return data
    marked = Sent(data)
    marked.variants = variants
    return marked


def sender_of(segment: Packet | None) -> str:
    """Empty if the ports do not tell."""
    if not isinstance(segment, TCP):
        return ""
    to_server, from_server = (port in SERVER_PORTS for port in (segment.dport, segment.sport))
    return "" if to_server == from_server else "client" if to_server else "server"


def variants_of(sender: str) -> Variants:
    return tuple(each for each in VARIANTS if not sender or each.sender in ("", sender))


def variants_for(data: bytes, underlayer: Packet | None) -> Variants:
    if len(VARIANTS) == 1:
        return VARIANTS
    return data.variants if isinstance(data, Sent) else variants_of(sender_of(underlayer))


class Reading(NamedTuple):
    decoded: Decoded | None
    variants: Variants  # those that are left for the next packet
    why: str = ""  # if none could read it: the reason of the one that got furthest
    is_truncated: bool = False


def read_as_any(data: bytes, at: int, variants: Variants) -> Reading:
    first, readers, faults = None, [], []
    for variant in variants:
        reader = Reader(data, at)
        try:
            decoded = variant.decode(reader)
        except DissectionError as error:
            faults.append((isinstance(error, Truncated), reader.at, str(error)))
        else:
            first = first or decoded
            readers.append(variant)
    if first:
        return Reading(first, tuple(readers))
    is_truncated, _, why = max(faults, key=lambda fault: fault[:2])
    return Reading(None, variants, why, is_truncated)


@lru_cache(maxsize=1)
def read_first(data: bytes, variants: Variants) -> Reading:
    """Scapy asks twice in a row: for the class of a layer, and then for its fields."""
    return read_as_any(data, 0, variants)


def packet_size(data: bytes, at: int, variants: Variants) -> int:
    """Where the header has a size, the packet need not be valid."""
    frame = variants[0].frame
    if frame.size and variants[0].sender == variants[-1].sender:  # then they all cut alike
        return frame.size_at(Reader(data, at))
    reading = read_as_any(data, at, variants)
    if reading.decoded is None:
        raise (Truncated if reading.is_truncated else DissectionError)(reading.why)
    return len(reading.decoded.data)


def first_packet(data: bytes, at: int, variants: Variants) -> bytes:
    """All the rest, if nothing tells where the packet ends."""
    try:
        return data[at : at + packet_size(data, at, variants)]
    except DissectionError:
        return data[at:]


def size_of_whole_packets(data: bytes, variants: Variants) -> int:
    """Bytes that cannot begin a packet count too, because waiting would not make them valid."""
    at = 0
    try:
        while at < len(data):
            at += packet_size(data, at, variants)
    except Truncated:
        if any(may_begin_packet(data, at, each) for each in variants):
            return at
    except DissectionError:
        pass
    return len(data)


def may_begin_packet(data: bytes, at: int, variant: Variant) -> bool:
    try:
        return variant.frame.tag_at(Reader(data, at)) in variant.layers
    except Truncated:
        return True


def begins_with_valid_packets(data: bytes, variants: Variants) -> bool:
    """Whether it has a whole packet, and all its whole packets are valid."""
    at, end = 0, size_of_whole_packets(data, variants)
    while at < end:
        decoded, variants, _, _ = read_as_any(data, at, variants)
        if decoded is None:
            return False
        at += len(decoded.data)
    return end > 0


def variants_after(data: bytes, variants: Variants) -> Variants:
    """Those that are left behind some packets."""
    at = 0
    while at < len(data) and len(variants) > 1:
        size = len(first_packet(data, at, variants))
        variants, at = read_as_any(data, at, variants).variants, at + size
    return variants


class Side:
    """The sender of a segment, and what its connection has shown so far to a TCPSession."""

    def __init__(self, segment: Packet, session: dict[Any, Any]) -> None:
        self.ruled_out: set[Variant] = set()
        self.sender = ""
        if len(VARIANTS) > 1:
            # Scapy may give one `session` to several connections.
            source, destination = (getattr(segment.underlayer, end, "") for end in ("src", "dst"))
            ends = frozenset({(source, segment.sport), (destination, segment.dport)})
            self.ruled_out = session.setdefault((Side, ends), set())
            self.sender = sender_of(segment)
        self.variants = tuple(v for v in variants_of(self.sender) if v not in self.ruled_out)

    def size_of_whole_packets(self, data: bytes) -> int:
        return size_of_whole_packets(data, self.variants)

    def begins_with_valid_packets(self, data: bytes) -> bool:
        return begins_with_valid_packets(data, self.variants)

    def resume_at(self, data: bytes) -> None:
        """TCPSession hides a SYN, so a new connection between the same ports looks like a gap."""
        if self.ruled_out and not self.begins_with_valid_packets(data):
            variants = variants_of(self.sender)
            if begins_with_valid_packets(data, variants):
                self.ruled_out.clear()
                self.variants = variants

    def sent(self, data: bytes) -> bytes:
        """Whole packets, ready to be dissected. The connection learns from them."""
        failed = set(self.variants).difference(variants_after(data, self.variants))
        self.ruled_out.update(each for each in failed if self.sender or not each.sender)
        return sent(data, self.variants)
