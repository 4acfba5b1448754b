"""A capture for Wireshark, made from what a program saw on its sockets.

The addresses, times, bytes and endings are the caller's. Handshakes, segment boundaries and ACKs
are made up, as on an Ethernet that loses nothing.

    capture = Capture(file)
    client, server = capture.connect(time, client_address, server_address)
    client.send(time, b"...")
    server.finish(time)
"""

import ipaddress
import logging
import struct
from typing import IO

from .address import Address

_ETHERNET = 1
_MACS = bytes.fromhex("020000000001"), bytes.fromhex("020000000002")  # locally administered
_MTU = 1500
_TCP = 6
_HOPS = 64
_DONT_FRAGMENT = 0x4000
_WINDOW = 0xFFFF
FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
_SEGMENTS_PER_ACK = 8  # well inside the window
# Odd, so no two connections start at one number: that is how a reused port pair is told apart.
_SEQUENCE_STEP = 0x9E3779B1

_IPV4_HEADER = struct.Struct("!BBHHHBBH8s")
_IPV6_HEADER = struct.Struct("!IHBB32s")
_TCP_HEADER = struct.Struct("!HHIIBBHHH")


class Capture:
    """Writes pcap 2.4 to a file that the caller closes. Call it in time order (Unix seconds)."""

    def __init__(self, file: IO[bytes]) -> None:
        # Scapy warns on import about matters, such as its cache, that do not concern a writer.
        logging.getLogger("scapy").setLevel(logging.ERROR)
        # Headers are packed here: Scapy's layers take minutes over a large run, and importing
        # them reads the machine's interfaces and routes.
        from scapy.utils import RawPcapWriter

        self._writer = RawPcapWriter(file, linktype=_ETHERNET)
        self._writer.write_header(None)
        self._microseconds = 0
        self._connections = 0

    def connect(self, time: float, client: Address, server: Address) -> "tuple[End, End]":
        """Write a handshake between two IP addresses, and give the client's and server's ends."""
        self._connections += 1
        sequence = self._connections * _SEQUENCE_STEP
        outward, back = flows_between(client, server)
        near, far = End(self, outward, sequence), End(self, back, ~sequence)
        near.peer, far.peer = far, near
        near.segment(time, SYN)
        far.segment(time, SYN | ACK)
        near.segment(time, ACK)
        return near, far

    def write_frame(self, time: float, frame: bytes) -> None:
        # The clock may have been set back; the capture's never is.
        self._microseconds = max(self._microseconds, round(time * 1_000_000))
        self._writer.write_packet(frame, *divmod(self._microseconds, 1_000_000))


class End:
    """One side of a TCP connection. What it sends after its FIN, or after any RST, is left out."""

    peer: "End"

    def __init__(self, capture: Capture, flow: "Flow", sequence: int) -> None:
        self._capture = capture
        self._flow = flow
        self._sequence = sequence % 2**32
        self._most = flow.segment_size
        self._may_send = True
        self._is_reset = False

    def send(self, time: float, data: bytes) -> None:
        if not self._may_send:
            return
        for count, start in enumerate(range(0, len(data), self._most), 1):
            is_last = start + self._most >= len(data)
            self.segment(time, ACK | PSH * is_last, data[start : start + self._most])
            if is_last or count % _SEGMENTS_PER_ACK == 0:
                self.peer.segment(time, ACK)

    def finish(self, time: float) -> None:
        """Send a FIN. The peer may go on sending."""
        if self._may_send:
            self._may_send = False
            self.segment(time, FIN | ACK)
            self.peer.segment(time, ACK)

    def reset(self, time: float) -> None:
        if not self._is_reset:
            self.segment(time, RST | ACK)
            for end in (self, self.peer):
                end._is_reset, end._may_send = True, False

    def segment(self, time: float, flags: int, data: bytes = b"") -> None:
        acknowledged = self.peer._sequence if flags & ACK else 0
        frame = self._flow.frame(self._sequence, acknowledged, flags, data)
        self._capture.write_frame(time, frame)
        self._sequence = (self._sequence + len(data) + bool(flags & (SYN | FIN))) % 2**32


class Flow:
    """Packs the Ethernet frames of one direction of a TCP connection."""

    def __init__(
        self, macs: tuple[bytes, ...], hosts: tuple[bytes, ...], ports: tuple[int, int]
    ) -> None:
        self._hosts = b"".join(hosts)
        self._is_ipv4 = len(hosts[0]) == 4
        self._ethernet = b"".join(macs) + (b"\x08\x00" if self._is_ipv4 else b"\x86\xdd")
        self._ports = ports
        ip_header = _IPV4_HEADER if self._is_ipv4 else _IPV6_HEADER
        self.segment_size = _MTU - ip_header.size - _TCP_HEADER.size

    def frame(self, sequence: int, acknowledged: int, flags: int, data: bytes = b"") -> bytes:
        options = struct.pack("!BBH", 2, 4, self.segment_size) if flags & SYN else b""  # the MSS
        words = (_TCP_HEADER.size + len(options)) // 4
        fields = *self._ports, sequence % 2**32, acknowledged % 2**32, words << 4, flags, _WINDOW
        size = 4 * words + len(data)
        # The pseudo-headers of IPv4 and IPv6 differ only in order and zeros, which a sum ignores.
        pseudo = self._hosts + struct.pack("!HH", _TCP, size)
        check = _checksum(pseudo + _TCP_HEADER.pack(*fields, 0, 0) + options + data)
        headers = self._ethernet + self._ip_header(size) + _TCP_HEADER.pack(*fields, check, 0)
        return headers + options + data

    def _ip_header(self, size: int) -> bytes:
        if not self._is_ipv4:
            return _IPV6_HEADER.pack(6 << 28, size, _TCP, _HOPS, self._hosts)
        fields = 0x45, 0, _IPV4_HEADER.size + size, 0, _DONT_FRAGMENT, _HOPS, _TCP
        check = _checksum(_IPV4_HEADER.pack(*fields, 0, self._hosts))
        return _IPV4_HEADER.pack(*fields, check, self._hosts)


def flows_between(client: Address, server: Address) -> tuple[Flow, Flow]:
    """The client's direction and the server's."""
    hosts = _packed_hosts(client, server)
    return (
        Flow(_MACS[::-1], hosts, (client.port, server.port)),
        Flow(_MACS, hosts[::-1], (server.port, client.port)),
    )


def _checksum(data: bytes) -> int:
    """RFC 1071. As 2**16 is 1 modulo 0xFFFF, the number that the bytes spell is their word sum."""
    return -(int.from_bytes(data) << 8 * (len(data) % 2)) % 0xFFFF


def _packed_hosts(*addresses: Address) -> tuple[bytes, ...]:
    """In one family: beside an IPv6 address, an IPv4 one takes its mapped form."""
    hosts = [ipaddress.ip_address(address.host).packed for address in addresses]
    longest = max(map(len, hosts))
    return tuple((bytes(10) + b"\xff\xff" + host)[-longest:] for host in hosts)
