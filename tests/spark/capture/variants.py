"""The frames of the sample corpus, and what capturing them badly makes of them."""

import struct

from scapy.utils import RawPcapReader

from tests.spark.capture import builders as build

MICROSECOND, MILLISECOND, SECOND = 1000, 1_000_000, build.SECOND


def records_of(folder):
    """Pairs of a time in nanoseconds and a frame, for each file."""
    files = []
    for path in sorted(folder.iterdir()):
        with RawPcapReader(str(path)) as reader:
            files.append([(_microseconds(meta) * 1000, frame) for frame, meta in reader])
    return files


def _microseconds(meta):
    return meta.sec * 10**6 + meta.usec if hasattr(meta, "sec") else meta.tshigh << 32 | meta.tslow


def pcap(records, link=1):
    header = build.pcap_header(link=link, magic=0xA1B23C4D)
    return header + b"".join(
        build.record(frame, time % SECOND, seconds=time // SECOND) for time, frame in records
    )


def shifted(records, delay, change=bytes):
    return [(time + delay, change(frame)) for time, frame in records]


def merged(*captures):
    return sorted((record for each in captures for record in each), key=lambda record: record[0])


def stepped(records, at, step):
    return records[:at] + shifted(records[at:], step)


def routed(frame):
    """As it leaves a router: with other MAC addresses, and one hop less to live."""
    changed = bytearray(frame)
    changed[:12] = bytes(range(2, 14))
    changed[22 if frame[12] == 8 else 21] -= 1
    return bytes(changed)


def tagged(frame):
    return frame[:12] + b"\x81\0\0\7" + frame[12:]


def cooked(interface):
    """Linux SLL2, link type 276."""
    header = struct.pack(">HIHBB8x", 0, interface, 1, 0, 6)
    return lambda frame: frame[12:14] + header + frame[14:]


def fragmented(records):
    """Each IPv4 packet with more than 48 bytes of content in two."""
    for number, (time, frame) in enumerate(records):
        if frame[12] != 8 or len(frame) <= 34 + 48:
            yield time, frame
            continue
        for content, fragment in ((frame[34:82], 0x2000), (frame[82:], 6)):
            fields = struct.pack(">HHH", 20 + len(content), number % 65536, fragment)
            yield time, frame[:16] + fields + frame[22:34] + content
