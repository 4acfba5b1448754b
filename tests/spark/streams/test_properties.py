"""Random legal traffic, randomly cut and damaged."""

import itertools
import random

import pytest

from tbus.codec.wire import (
    Bulk,
    Connack,
    Connect,
    Disconnect,
    Pingreq,
    Pingresp,
    Suback,
    Subscribe,
    Unsuback,
    Unsubscribe,
)
from tests.dialects import DIALECTS
from tests.spark.streams.scene import SECOND, SEED_COUNT, Scene, message, request, response

SEEDS = pytest.mark.parametrize("seed", range(SEED_COUNT))
TOPICS = ["a", "a/b", "é/1", "long/" + "x" * 130]
LAST = "the/end"


class Traffic:
    """A few clients of a faultless broker, on a network that shuffles and repeats segments."""

    def __init__(self, folder, seed, length=25):
        self.random = chance = random.Random(seed)
        self.scene = Scene(folder, chance.choice([*DIALECTS.values()]), acks=chance.random() < 0.7)
        self.filters = {}
        self.names = {}
        self.calls = []
        for number in range(chance.randint(1, 3)):
            self.join(f"client-{number}")
        pinged = self.scene.now
        steps = [self.publish, self.publish, self.toggle, self.call, self.call, self.pause]
        for _ in range(chance.randint(length // 3, length)):
            chance.choice(steps)(chance.choice(self.scene.links))
            if self.scene.now - pinged > SECOND:
                pinged = self.scene.now
                for link in self.scene.links:
                    self.send(link.client, Pingreq())
                    self.send(link.broker, Pingresp())
        self.damageable = len(self.scene.frames)
        for link in self.scene.links:
            self.leave(link)

    def send(self, side, *packets):
        chance = self.random
        start, end = side.write(*packets)
        cuts = {chance.randint(start, end) for _ in range(chance.choice([0, 0, 1, 3]))}
        spans = list(itertools.pairwise(sorted({start, end, *cuts})))
        if chance.random() < 0.2:
            first = chance.randrange(max(0, start - 20), end)
            spans.append((first, chance.randint(first + 1, end)))
        if chance.random() < 0.3:
            chance.shuffle(spans)
        for span in spans:
            side.carry(*span)
        return side.sent[-1].frame

    def payload(self):
        chance = self.random
        decoys = [
            Connect(client_id="decoy", keep_alive=1),
            Connack(reason=7),
            Disconnect(reason=141),
            Pingreq(),
            Subscribe(packet_id=9, topic_filter="a/#/b"),
            Suback(packet_id=9, reason=0),
            Unsuback(packet_id=9, reason=0),
            message("decoy/#"),
            request(9),
        ]
        pieces = [self.scene.codec.encode(packet) for packet in decoys]
        pieces += [chance.randbytes(chance.choice([1, 10, 300])), b"\x30\xff\xff\x7f", bytes(9)]
        return b"".join(chance.choices(pieces, k=chance.choice([0, 1, 3, 12])))

    def join(self, name):
        isns = [self.random.choice([2**32 - 99, self.random.getrandbits(32)]) for _ in range(2)]
        link = self.scene.open(isns=isns)
        self.filters[link], self.names[link] = set(), name
        self.send(link.client, Connect(client_id=name, keep_alive=6))
        self.send(link.broker, Connack(reason=0))
        link.subscribe(LAST)

    def toggle(self, link):
        topic = self.random.choice(TOPICS)
        packet_id = self.random.randint(1, 3)
        ask, answer = (
            (Unsubscribe, Unsuback) if topic in self.filters[link] else (Subscribe, Suback)
        )
        self.filters[link] ^= {topic}
        self.send(link.client, ask(packet_id=packet_id, topic_filter=topic))
        self.send(link.broker, answer(packet_id=packet_id, reason=0))

    def publish(self, link):
        chance = self.random
        burst = [
            message(chance.choice(TOPICS), self.payload()) for _ in range(chance.randint(1, 4))
        ]
        self.send(link.client, *([Bulk(packets=burst)] if chance.random() < 0.3 else burst))
        for other, filters in self.filters.items():
            if matching := [each for each in burst if each.topic in filters]:
                self.send(other.broker, *matching)

    def call(self, link):
        service = self.random.choice(self.scene.links)
        while not self.filters[service]:
            self.toggle(service)
        name, packet_id = self.names[link], self.random.randint(1, 2)
        asked = (packet_id, min(self.filters[service]), self.payload())
        answer = response(packet_id, name, self.payload())
        frames = [
            self.send(link.client, request(*asked, timeout=5)),
            self.send(service.broker, request(*asked, response_destination=name)),
            self.send(service.client, answer),
            self.send(link.broker, answer),
        ]
        spent = [(last.time - first.time) / 1e6 for first, last in itertools.pairwise(frames)]
        self.calls.append((frames[0].time, name, self.names[service], "answered", *spent))

    def pause(self, _link):
        self.scene.wait(1.2)

    def leave(self, link):
        for _ in range(8):
            link.client.send(message(LAST))
            link.broker.send(message(LAST))
        if self.random.random() < 0.5:
            link.client.send(Disconnect(reason=0))
            link.close()

    def layout(self):
        return {
            "batch_rows": self.random.randint(1, 50),
            "split_size": self.random.choice([1500, 4096, 1 << 20]),
            "flow_buckets": self.random.randint(1, 3),
            "request_buckets": self.random.randint(1, 3),
        }

    def with_frames_dropped(self):

        share = self.random.choice([0.03, 0.1, 0.4])
        early, late = self.scene.frames[: self.damageable], self.scene.frames[self.damageable :]
        return [frame for frame in early if self.random.random() > share] + late

    def assert_recovered(self, result):
        assert result.violations == []
        assert len(result.connections) == len(self.scene.links)
        read = {row["time_ns"] for row in result.packets if row["topic"] == LAST}
        for link in self.scene.links:
            for side in (link.client, link.broker):
                last = [sent for sent in side.sent if sent.packet == message(LAST)][-1]
                assert last.frame.time in read


@SEEDS
def test_without_loss_the_tables_equal_the_truth(tmp_path, seed):
    traffic = Traffic(tmp_path, seed)
    result = traffic.scene.analyze(**traffic.layout())
    traffic.scene.assert_read_exactly(result)
    columns = ["time_ns", "client_id", "responder", "outcome"]
    columns += ["broker_in_ms", "service_ms", "broker_out_ms"]
    assert [tuple(row[name] for name in columns) for row in result.requests] == traffic.calls


@SEEDS
def test_dropped_frames_break_no_rule(tmp_path, seed):
    traffic = Traffic(tmp_path, seed)
    result = traffic.scene.analyze(traffic.with_frames_dropped(), **traffic.layout())
    traffic.assert_recovered(result)
    assert "timed_out" not in {row["outcome"] for row in result.requests}


@SEEDS
def test_every_missing_byte_is_counted(tmp_path, seed):
    traffic = Traffic(tmp_path, seed)
    scene = traffic.scene
    kept = set(traffic.with_frames_dropped())
    frames = [frame for frame in scene.frames if frame in kept or not frame.data]
    # One batch: across batches, bytes that were acknowledged long ago are not waited for.
    result = scene.analyze(frames)
    for link, row in zip(scene.links, result.connections, strict=True):
        holes = []
        for side in (link.client, link.broker):
            seen = {at for frame in frames if frame.side is side for at in frame.data}
            runs = itertools.groupby(range(len(side.stream)), seen.__contains__)
            holes += [len(list(run)) for present, run in runs if not present]
        assert (row["gaps"], row["gap_bytes"]) == (len(holes), sum(holes))


@SEEDS
def test_missing_start_breaks_no_rule(tmp_path, seed):
    traffic = Traffic(tmp_path, seed)
    frames = traffic.scene.frames[traffic.random.randrange(traffic.damageable) :]
    traffic.assert_recovered(traffic.scene.analyze(frames, **traffic.layout()))


@SEEDS
def test_damaged_capture_gives_the_same_tables_for_every_split_size(tmp_path, seed):
    traffic = Traffic(tmp_path, seed)
    frames, layout = traffic.with_frames_dropped(), traffic.layout()
    whole = traffic.scene.analyze(frames, **layout | {"split_size": 1 << 20})
    split = traffic.scene.analyze(
        frames, **layout | {"split_size": traffic.random.randint(700, 5000)}
    )
    assert whole.packets
    for table in ("connections", "packets", "requests", "violations"):
        assert getattr(split, table) == getattr(whole, table)


@SEEDS
def test_trust_regained_after_early_gaps_breaks_no_rule(tmp_path, seed):
    traffic = Traffic(tmp_path, seed, length=200)
    frames = traffic.scene.frames
    dropped = traffic.random.sample([each for each in frames[: len(frames) // 3] if each.data], 6)
    result = traffic.scene.analyze([each for each in frames if each not in dropped])
    traffic.assert_recovered(result)
