"""TCP conversations that know what a reader should find in them."""

import os
from dataclasses import dataclass, fields
from functools import cache
from struct import pack, pack_into

from scapy.layers.inet import IP, TCP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from tbus.codec import codec_for
from tbus.codec.wire import Bulk, Connack, Connect, Pingreq, Pingresp, Publish, Suback, Subscribe
from tests.spark.pipeline import analyzed

SECOND = 1_000_000_000
STEP = SECOND // 1000
START = 1_700_000_000 * SECOND
FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10
HEADERS = 54  # Ethernet, IPv4 and TCP
PORT = 5035
# TBUS_STREAM_SEEDS=500 tries that many random conversations, and more cases frame by frame.
IS_THOROUGH = "TBUS_STREAM_SEEDS" in os.environ
SEED_COUNT = int(os.environ.get("TBUS_STREAM_SEEDS", "3"))
BATCH_ROWS = [1, 1000] if IS_THOROUGH else [1]

_NANOSECOND_PCAP = pack("<IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, 262144, 1)


@cache
def _headers(source, destination):
    """Scapy is too slow to build every frame, so its headers are reused."""
    network = IPv6 if ":" in source else IP
    ethernet = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    return bytes(ethernet / network(src=source, dst=destination) / TCP())


@dataclass(eq=False)
class Frame:
    time: int
    content: bytes
    side: "Side"
    data: range  # of its side's stream
    place: tuple[str, int] | None = None  # file and frame number, once written


@dataclass
class Sent:
    packet: object
    end: int
    frame: Frame | None = None  # the one that made it readable


class Side:
    """One direction of a connection. Offsets count from its first byte of data."""

    def __init__(self, scene, address, port, isn):
        self.scene, self.address, self.port, self.isn = scene, address, port, isn
        self.peer = None
        self.stream = b""
        self.sent = []
        self.arrived = 0  # what the peer holds without a hole
        self._ahead = []
        self._finished = False

    def segment(self, flags=ACK, offset=None, data=b"", *, window=65535, captured=True):
        if offset is None:
            offset = self.arrived + self._finished
        peer = self.peer
        ack = peer.isn + 1 + peer.arrived + peer._finished if flags & ACK else 0
        numbers = (self.isn + 1 + offset) % 2**32, ack % 2**32
        head = bytearray(_headers(self.address, peer.address))
        if ":" in self.address:
            pack_into(">H", head, 18, 20 + len(data))
        else:
            pack_into(">H", head, 16, 40 + len(data))
        head[-20:] = pack(">HHIIBBHI", self.port, peer.port, *numbers, 0x50, flags, window, 0)
        self.scene.now += STEP
        frame = Frame(self.scene.now, bytes(head) + data, self, range(offset, offset + len(data)))
        if captured:
            self.scene.frames.append(frame)
        return frame

    def write(self, *packets):
        """Queue packets or raw bytes without sending them, and give their range."""
        start = len(self.stream)
        for packet in packets:
            if isinstance(packet, bytes):
                self.stream += packet
            else:
                self.stream += self.scene.codec.encode(packet)
                self.sent.append(Sent(packet, len(self.stream)))
        return start, len(self.stream)

    def carry(self, start, end, *, captured=True):
        """Send a range. The peer gets it even if the capture does not."""
        frame = self.segment(ACK, start, self.stream[start:end], captured=captured)
        self._ahead.append((start, end))
        for first, last in sorted(self._ahead):
            if first <= self.arrived:
                self.arrived = max(self.arrived, last)
        self._ahead = [each for each in self._ahead if each[1] > self.arrived]
        for sent in self.sent:
            if sent.frame is None and sent.end <= self.arrived:
                sent.frame = frame
        if self.scene.acks:
            self.peer.segment()
        return frame

    def send(self, *packets, captured=True):
        return self.carry(*self.write(*packets), captured=captured)

    def finish(self):
        frame = self.segment(FIN | ACK)
        self._finished = True
        self.peer.segment()
        return frame


class Link:
    def __init__(self, scene, port, isns, hosts, broker_port):
        self.client = Side(scene, hosts[0], port, isns[0])
        self.broker = Side(scene, hosts[1], broker_port, isns[1])
        self.client.peer, self.broker.peer = self.broker, self.client

    def handshake(self):
        self.client.segment(SYN, -1)
        self.broker.segment(SYN | ACK, -1)
        self.client.segment()
        return self

    def connect(self, client_id, keep_alive=0, **flags):
        self.client.send(Connect(client_id=client_id, keep_alive=keep_alive, **flags))
        self.broker.send(Connack(reason=0))
        return self

    def subscribe(self, topic_filter):
        self.client.send(Subscribe(packet_id=1, topic_filter=topic_filter))
        self.broker.send(Suback(packet_id=1, reason=0))
        return self

    def ping(self):
        self.client.send(Pingreq())
        self.broker.send(Pingresp())

    def close(self):
        self.client.finish()
        self.broker.finish()

    def hang_up(self):
        self.broker.finish()
        self.client.finish()


class Scene:
    """A clock and the frames seen so far. Each frame takes a millisecond."""

    def __init__(self, folder, dialect=None, *, acks=True):
        self.folder, self.dialect, self.acks = folder, dialect, acks
        self.codec = codec_for(dialect)
        self.now = START
        self.frames = []
        self.links = []

    def link(self, *, port=None, isns=(1000, 900_000), hosts=None, broker_port=PORT):
        port = port or 40000 + len(self.links)
        link = Link(self, port, isns, hosts or ("10.0.0.2", "10.0.0.1"), broker_port)
        self.links.append(link)
        return link

    def open(self, **options):
        return self.link(**options).handshake()

    def client(self, client_id="c", keep_alive=0, **flags):
        return self.open().connect(client_id, keep_alive, **flags)

    def wait(self, seconds):
        self.now += round(seconds * SECOND)

    def linger(self, seconds):
        """Let time pass, and show that the capture was still running on every link."""
        self.wait(seconds)
        for link in self.links:
            if not (link.client._finished or link.broker._finished):
                link.client.segment()
                link.broker.segment()

    def forget(self):
        """The capture starts here."""
        self.frames.clear()

    def save(self, name="capture.pcap", frames=None, snap=None):
        path = self.folder / name
        records = [_NANOSECOND_PCAP]
        for number, frame in enumerate(self.frames if frames is None else frames, 1):
            frame.place = (str(path), number)
            kept = frame.content[:snap]
            records += [
                pack("<4I", *divmod(frame.time, SECOND), len(kept), len(frame.content)),
                kept,
            ]
        path.write_bytes(b"".join(records))
        return path

    def analyze(self, frames=None, snap=None, **options):
        return analyzed(self.save(frames=frames, snap=snap), dialect=self.dialect, **options)

    def assert_read_exactly(self, result):
        """Every packet that was sent is there once, with the frame that made it readable."""
        assert len(result.connections) == len(self.links)
        for link, connection in zip(self.links, result.connections, strict=True):
            truth = []
            for side in (link.broker, link.client):
                for sent in side.sent:
                    where = {"from_client": side is link.client, "time_ns": sent.frame.time}
                    where["file"], where["frame"] = sent.frame.place
                    truth += [row | where for row in _rows(sent.packet)]
            rows = [row for row in result.packets if row["connection"] == connection["connection"]]
            assert [row["type"] for row in rows] == [row["type"] for row in truth]
            assert [part(row, like) for row, like in zip(rows, truth, strict=True)] == truth
            counts = {"gaps": 0, "gap_bytes": 0, "unread_bytes": 0}
            counts["client_bytes"] = len(link.client.stream)
            counts["broker_bytes"] = len(link.broker.stream)
            assert part(connection, counts) == counts
        assert result.violations == []


def _rows(packet, in_bulk=False):
    row = {field.name: getattr(packet, field.name) for field in fields(packet)}
    row |= {"type": packet.NAME, "in_bulk": in_bulk}
    if isinstance(packet, Publish):
        row["payload_size"] = len(packet.payload)
    if not isinstance(packet, Bulk):
        return [row]
    inside = [each for inner in packet.packets for each in _rows(inner, in_bulk=True)]
    return [row | {"packets": len(packet.packets)}, *inside]


def part(row, names):
    return {name: row[name] for name in names}


def assert_row(rows, **expected):
    assert [part(row, expected) for row in rows] == [expected]


def topics(result):
    return [row["topic"] for row in result.packets if row["type"] == "PUBLISH"]


def message(topic="t", payload=b"hello", **properties):
    return Publish(topic=topic, payload=payload, **properties)


def request(packet_id=1, topic="svc", payload=b"ask", **properties):
    return Publish(request=True, packet_id=packet_id, topic=topic, payload=payload, **properties)


def response(packet_id=1, destination="asker", payload=b"answer"):
    return Publish(
        response=True, packet_id=packet_id, response_destination=destination, payload=payload
    )
