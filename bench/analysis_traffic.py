"""Large captures of the same traffic in TBus, in MQTT 3.1.1 at QoS 0, and in a user's protocol.

One round of traffic is packed frame by frame. NumPy then repeats it with new times, sequence
numbers and payload bytes. TCP checksums go stale, as they do in a capture made with offloading.
"""

import struct
from collections import Counter
from functools import cache
from itertools import count
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from bench.analysis_protocols import Mqtt, Sensor, TBus
from tbus.common.address import Address
from tbus.common.pcap import ACK, PSH, SYN, flows_between
from tbus.spark.protocols.tbus.sample import formats

SHAPES = {"many": 1000, "single": 1}  # connections

_EXCHANGES_PER_ROUND = 5600  # some 20,000 frames
_REQUEST_SHARE = 1 / 9  # of the exchanges, which makes a fifth of the packets
_ACK_SHARE = 0.6  # of the segments with data; the others' ACKs come with later ones
_PAYLOAD_BYTES = 48, 80
_CELL = 10  # clients that talk to each other: a dashboard, a service, two testers, six sensors
_START_MICROSECONDS = 1_741_744_800_000_000
_FRAME_MICROSECONDS = 50
_RECORD_HEADER_BYTES = 16
_SEQUENCE_AT = _RECORD_HEADER_BYTES + 14 + 20 + 4  # behind Ethernet, IPv4 and the ports


class Truth(NamedTuple):
    frames: int
    connections: int
    packets: int
    requests: int


class Segment(NamedTuple):
    flow: int  # twice the client's number, plus 1 if the broker sends
    flags: int
    data: bytes = b""
    payload_size: int = 0


def write_traffic(path: Path, protocol: TBus | Mqtt | Sensor, shape: str, frames: int) -> Truth:
    """Write about that many frames, in whole rounds. A file that is there already is reused."""
    clients = SHAPES[shape]
    opening = _opening(protocol, clients)
    one_round, requests = _round(protocol, clients)
    rounds = max(1, round((frames - len(opening)) / len(one_round)))
    if not path.exists():
        draft = path.with_suffix(".part")
        with draft.open("wb") as file:
            _write(file, protocol.port, clients, opening, one_round, rounds)
        draft.rename(path)
    return Truth(
        frames=len(opening) + rounds * len(one_round),
        connections=clients,
        packets=_packets_in(opening) + rounds * _packets_in(one_round),
        requests=rounds * requests,
    )


def _packets_in(segments):
    return sum(bool(segment.data) for segment in segments)


def _cast(cell, clients):
    """The dashboard, service, testers and sensors of a cell. A lone client is all of them."""
    dashboard, service, *others = ((cell * _CELL + seat) % clients for seat in range(_CELL))
    return dashboard, service, others[:2], others[2:]


def _cells(clients):
    return range(max(1, clients // _CELL))


def _client_id(client):
    return f"client-{client:04}"


def _opening(protocol, clients):
    segments = []

    def ask(client, question, answer):
        up, down = 2 * client, 2 * client + 1
        segments.extend(
            [Segment(up, ACK | PSH, question), Segment(down, ACK | PSH, answer), Segment(up, ACK)]
        )

    for client in range(clients):
        up, down = 2 * client, 2 * client + 1
        segments += Segment(up, SYN), Segment(down, SYN | ACK), Segment(up, ACK)
        ask(client, *protocol.connect(_client_id(client)))
    for cell in _cells(clients):
        dashboard, service, testers, _ = _cast(cell, clients)
        filters = [(dashboard, f"lab/cell-{cell}/#"), (service, f"svc/cell-{cell}/#")]
        # Only MQTT needs these, but all captures are to have the same frames.
        filters += [(each, protocol.reply_topic(_client_id(each))) for each in sorted({*testers})]
        for packet_id, (client, topic_filter) in enumerate(filters, 1):
            ask(client, *protocol.subscribe(packet_id, topic_filter))
    return segments


@cache
def _round(protocol, clients):
    """Overlapping exchanges that all end within the round, and how many of them are requests."""
    random = Random(0)
    packet_ids = Counter()
    timed, order = [], count()

    def relay(time, sender, receiver, sent, delivered, size):
        later = time + random.uniform(0.2, 2)
        timed.append((time, next(order), Segment(2 * sender, ACK | PSH, sent, size)))
        timed.append((later, next(order), Segment(2 * receiver + 1, ACK | PSH, delivered, size)))
        return later

    for time in range(_EXCHANGES_PER_ROUND):
        cell = random.choice(_cells(clients))
        dashboard, service, testers, sensors = _cast(cell, clients)
        size = random.randint(*_PAYLOAD_BYTES)
        if random.random() < _REQUEST_SHARE:
            tester = random.choice(testers)
            packet_ids[tester] += 1
            key = _client_id(tester), packet_ids[tester]
            topic = f"svc/cell-{cell}/{random.choice(('read', 'write', 'reset'))}"
            asked = relay(time, tester, service, *protocol.request(*key, topic, bytes(size)), size)
            response = protocol.response(*key, bytes(size))
            answered = asked + 20 * random.lognormvariate(0, 0.5)
            relay(answered, service, tester, response, response, size)
        else:
            seat = random.randrange(len(sensors))
            message = protocol.message(f"lab/cell-{cell}/sensor-{seat}", bytes(size))
            relay(time, sensors[seat], dashboard, message, message, size)
    segments = []
    for _, _, segment in sorted(timed):
        segments.append(segment)
        if random.random() < _ACK_SHARE:
            segments.append(Segment(segment.flow ^ 1, ACK))
    return segments, packet_ids.total()


def _write(file, port, clients, opening, one_round, rounds):
    broker = Address("10.0.0.1", port)
    hosts = (f"10.1.{client // 250}.{client % 250 + 1}" for client in range(clients))
    flows = [flow for host in hosts for flow in flows_between(Address(host, 40_000), broker)]
    random = np.random.default_rng(0)
    sequences = random.integers(2**32, size=len(flows)).tolist()

    def pack(segments):
        for flow, flags, data, _ in segments:
            acknowledged = sequences[flow ^ 1] if flags & ACK else 0
            yield flows[flow].frame(sequences[flow], acknowledged, flags, data)
            sequences[flow] += len(data) + bool(flags & SYN)

    times = count(_START_MICROSECONDS, _FRAME_MICROSECONDS)
    file.write(formats.pcap(zip(times, pack(opening), strict=False)))

    before = np.array(sequences)
    records = [struct.pack("<8xII", len(frame), len(frame)) + frame for frame in pack(one_round)]
    growth = np.array(sequences) - before
    block = np.frombuffer(bytearray().join(records), np.uint8)
    sizes = np.array([len(record) for record in records])
    ends = np.cumsum(sizes)
    time_bytes = (ends - sizes)[:, None] + np.arange(8)
    number_bytes = time_bytes + _SEQUENCE_AT  # the sequence number, then the acknowledged one
    payload_bytes = np.concatenate(
        [np.arange(end - each.payload_size, end) for end, each in zip(ends, one_round, strict=True)]
    )
    senders = np.array([segment.flow for segment in one_round])
    steps = np.stack([growth[senders], growth[senders ^ 1]], axis=1)
    numbers = block[number_bytes].view(">u4").astype(np.int64)
    for done in range(rounds):
        frame_numbers = len(opening) + done * len(records) + np.arange(len(records))
        stamps = np.divmod(_START_MICROSECONDS + frame_numbers * _FRAME_MICROSECONDS, 1_000_000)
        block[time_bytes] = np.stack(stamps, axis=1).astype("<u4").view(np.uint8)
        block[number_bytes] = (numbers + done * steps).astype(">u4").view(np.uint8)
        # Repeated payloads would be unfairly cheap to shuffle and to store.
        block[payload_bytes] = np.frombuffer(random.bytes(len(payload_bytes)), np.uint8)
        file.write(block.data)
