"""Ethernet frames as the bytes of a capture file. Times are Unix microseconds."""

import gzip
import struct
from collections.abc import Callable, Iterable

Records = Iterable[tuple[int, bytes]]

_ETHERNET = 1
_SNAP_LENGTH = 262_144
_SECTION_BLOCK, _INTERFACE_BLOCK, _PACKET_BLOCK = 0x0A0D0D0A, 1, 6


def pcap(records: Records) -> bytes:
    parts = [struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, _SNAP_LENGTH, _ETHERNET)]
    for time, frame in records:
        parts += struct.pack("<4I", *divmod(time, 1_000_000), len(frame), len(frame)), frame
    return b"".join(parts)


def pcapng(records: Records) -> bytes:
    blocks = [
        _block(_SECTION_BLOCK, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)),
        _block(_INTERFACE_BLOCK, struct.pack("<HHI", _ETHERNET, 0, _SNAP_LENGTH)),
    ]
    for time, frame in records:
        head = struct.pack("<5I", 0, *divmod(time, 1 << 32), len(frame), len(frame))
        blocks.append(_block(_PACKET_BLOCK, head + frame))
    return b"".join(blocks)


def gzipped_pcap(records: Records) -> bytes:
    return gzip.compress(pcap(records), compresslevel=1, mtime=0)


def _block(kind: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 4)
    length = struct.pack("<I", len(body) + 12)
    return struct.pack("<I", kind) + length + body + length


# The files of a sample in order of time. Each covers an equal part of it.
FILES: dict[str, Callable[[Records], bytes]] = {
    "lab-1.pcap.gz": gzipped_pcap,
    "lab-2.pcap": pcap,
    "lab-3.pcapng": pcapng,
    "lab-4.pcap": pcap,
}
