"""Capture files and frames, byte by byte."""

import socket
from struct import pack

from tests.spark.capture.pipeline import PORT

EPOCH = 1_700_000_000
SECOND = 1_000_000_000
CLIENT, BROKER = "10.0.0.2", "10.0.0.1"


def tcp(payload=b"", *, source=40000, destination=PORT, seq=1, ack=1, flags=0x18):
    return pack(">HHIIBBHI", source, destination, seq, ack, 0x50, flags, 1000, 0) + payload


def ipv4(content, *, source=CLIENT, destination=BROKER, id=1, fragment=0):
    header = pack(">BBHHHBBH", 0x45, 0, 20 + len(content), id, fragment, 64, 6, 0)
    return header + socket.inet_aton(source) + socket.inet_aton(destination) + content


def ethernet(packet):
    return b"\2\0\0\0\0\1\2\0\0\0\0\2\x08\x00" + packet


def frame(payload=b"", **fields):
    return ethernet(ipv4(tcp(payload, **fields)))


def pcap_header(*, link=1, order="<", magic=0xA1B2C3D4, snap=262144):
    return pack(order + "IHHiIII", magic, 2, 4, 0, 0, snap, link)


def record(frame, ticks=0, *, seconds=EPOCH, order="<", snap=None, extra=b""):
    kept = frame[:snap]
    return pack(order + "4I", seconds, ticks, len(kept), len(frame)) + extra + kept


def pcap(frames, *, link=1, snap=None, seconds=EPOCH):
    records = (record(frame, at, seconds=seconds, snap=snap) for at, frame in enumerate(frames))
    return pcap_header(link=link, snap=snap or 262144) + b"".join(records)


def padded(content):
    return content + bytes(-len(content) % 4)


def block(kind, body, order="<"):
    length = pack(order + "I", len(padded(body)) + 12)
    return pack(order + "I", kind) + length + padded(body) + length


def section(order="<"):
    return block(0x0A0D0D0A, pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order)


def interface(link=1, *, resolution=None, offset=None, snap=0, order="<"):
    options = padded(pack(order + "HH", 2, 3) + b"lo0")
    if resolution is not None:
        options += padded(pack(order + "HHB", 9, 1, resolution))
    if offset is not None:
        options += pack(order + "HHq", 14, 8, offset)
    return block(1, pack(order + "HHI", link, 0, snap) + options + bytes(4), order)


def packet(frame, ticks=EPOCH * 10**6, *, on=0, order="<"):
    header = pack(order + "5I", on, *divmod(ticks, 1 << 32), len(frame), len(frame))
    return block(6, header + frame, order)


def old_packet(frame, ticks, *, on=0, order="<"):
    header = pack(order + "HH4I", on, 7, *divmod(ticks, 1 << 32), len(frame), len(frame))
    return block(2, header + frame, order)


def simple_packet(frame, *, snap=None, order="<"):
    return block(3, pack(order + "I", len(frame)) + frame[:snap], order)


def pcapng(frames):
    packets = (packet(frame, EPOCH * 10**6 + at) for at, frame in enumerate(frames))
    return section() + interface() + b"".join(packets)
