"""What a directory and a node both need around Direct's codec: framing, addresses and times."""

import math
from ipaddress import IPv4Address, IPv6Address

from tbus.spec.protocols.direct.constants import (
    MAX_CONTROL_BYTES,
    MAX_ELEMENT_BYTES,
    MAX_MESSAGE_BYTES,
    MAX_TICKS,
    MAX_TOPIC_ELEMENTS,
    TICKS_PER_SECOND,
)

from .direct import CODEC, Address, Packet, Reply, Request, Signal
from .runtime import Fault, Framer, MalformedPacket

IP = IPv4Address | IPv6Address


class Stream(Framer[Packet]):
    """Refuses a large message that is not mostly a body, since a long list is slow to decode."""

    def __init__(self, max_packet: int = MAX_MESSAGE_BYTES) -> None:
        super().__init__(CODEC, max_packet)

    def next_message(self) -> Packet | None:
        if (frame := self.next_frame()) is None:
            return None
        if len(frame) > MAX_CONTROL_BYTES and not _is_mostly_body(frame):
            why = f"over {MAX_CONTROL_BYTES} bytes that are no body"
            raise MalformedPacket(why, "length", 0, Fault.TOO_LARGE)
        return CODEC.decode(frame)


def _is_mostly_body(frame: bytes) -> bool:
    if (kind := CODEC.packet_type(frame)) not in (Signal.TYPE, Request.TYPE):
        return kind == Reply.TYPE
    at = CODEC.body_start(frame)
    for _ in range(MAX_TOPIC_ELEMENTS + 1):
        element, size = CODEC.decode_identifier(frame[at : at + 1 + MAX_ELEMENT_BYTES])
        if not element:
            return True
        at += size
    return False


def address(ip: IP | None, port: int = 0, unix_path: str | None = None) -> Address:
    ipv4 = ip.packed if isinstance(ip, IPv4Address) else None
    ipv6 = ip.packed if isinstance(ip, IPv6Address) else None
    return Address(
        has_ipv4=ipv4 is not None,
        has_ipv6=ipv6 is not None,
        has_unix=unix_path is not None,
        tcp=ip is not None,
        port=port if ip else 0,
        ipv4=ipv4,
        ipv6=ipv6,
        unix_path=unix_path,
    )


def ips_of(address: Address) -> list[IP]:
    ipv4: list[IP] = [IPv4Address(address.ipv4)] if address.ipv4 else []
    return ipv4 + ([unmapped(IPv6Address(address.ipv6))] if address.ipv6 else [])


def unmapped(ip: IP) -> IP:
    """A socket for both families shows 127.0.0.1 as ::ffff:7f00:1."""
    return (isinstance(ip, IPv6Address) and ip.ipv4_mapped) or ip


def ticks(seconds: float) -> int:
    return math.ceil(min(max(seconds, 0) * TICKS_PER_SECOND, MAX_TICKS))
