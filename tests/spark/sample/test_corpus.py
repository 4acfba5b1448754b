"""The sample as tshark reads it, against what the generator says it wrote."""

import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import pytest

from tbus.codec import wire
from tbus.spark.protocols.tbus.sample.corpus import write_sample
from tbus.spec import Dialect

pytestmark = pytest.mark.xdist_group("sample-corpus")
TYPE_NAMES = {str(packet.TYPE): packet.NAME for packet in wire.Packet.__args__}
FIELDS = {
    "time": "frame.time_epoch",
    "stream": "tcp.stream",
    "source_port": "tcp.srcport",
    "size": "tcp.len",
    "checksum": "tcp.checksum.status",
    "trouble": "tcp.analysis.flags",
    "resent": "tcp.analysis.retransmission",
    "hole": "tcp.analysis.lost_segment",
    "types": "tbus.type",
    "client_id": "tbus.client_id",
    "malformed": "tbus.malformed",
    "request": "tbus.request",
    "response": "tbus.response",
    "response_time": "tbus.response_time",
    "state": "tbus.request_state",
    "reason": "tbus.reason",
}


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    return write_sample(tmp_path_factory.mktemp("sample"), pace=0.15)


@pytest.fixture(scope="module")
def frames(truth, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tshark")
    output_of(Path(sys.executable).with_name("tbus-gen"), "wireshark", "--out", folder)
    output_of("mergecap", "-a", "-w", folder / "all.pcapng", *truth.files)
    text = output_of(
        *("tshark", "-n", "-X", f"lua_script:{folder}/tbus.lua", "-r", folder / "all.pcapng"),
        *("-otcp.reassemble_out_of_order:TRUE", "-otcp.check_checksum:TRUE", "-Tfields"),
        *(f"-e{field}" for field in FIELDS.values()),
    )
    rows = [dict(zip(FIELDS, line.split("\t"), strict=True)) for line in text.splitlines()]
    owners = {row["stream"]: row["client_id"] for row in rows if row["client_id"]}
    return [
        SimpleNamespace(
            **row,
            owner=owners.get(row["stream"]),
            moment=datetime.fromtimestamp(float(row["time"]), UTC),
            from_broker=row["source_port"] == str(wire.DEFAULT_PORT),
        )
        for row in rows
    ]


def values(frames, field):
    return [value for frame in frames for value in getattr(frame, field).split(",") if value]


def during(incident, frames):
    return [frame for frame in frames if incident.start <= frame.moment < incident.end]


def test_frames_are_sound_and_in_order_across_the_files(truth, frames):
    moments = [frame.moment for frame in frames]
    assert (len(frames), moments[0], moments[-1]) == (truth.frames, truth.start, truth.end)
    assert moments == sorted(moments)
    assert {frame.checksum for frame in frames} == {"1"}


def test_connections_are_as_the_truth_says(truth, frames):
    assert len({frame.stream for frame in frames}) == truth.tcp_connections
    assert len({frame.stream for frame in frames if frame.owner}) == truth.connections
    foreign = {frame.stream for frame in frames if frame.from_broker and not frame.owner}
    assert len(foreign) == truth.foreign_connections


def test_packets_are_as_the_truth_says(truth, frames):
    sound = [frame for frame in frames if frame.owner and not frame.malformed]
    assert Counter(TYPE_NAMES[number] for number in values(sound, "types")) == truth.packets


def test_requests_end_as_the_truth_says(truth, frames):
    sent = [frame for frame in frames if not frame.from_broker and not frame.malformed]
    received = [frame for frame in frames if frame.from_broker]
    assert values(sent, "request").count("1") == sum(truth.requests.values())
    assert truth.requests == {
        "answered": values(received, "response").count("1"),
        "canceled": values(sent, "state").count("6"),
        "evicted": values(received, "state").count("10"),
        "timed_out": 2,
        "open": 1,
    }


def test_the_broker_drops_only_the_clients_that_break_a_rule(truth, frames):
    culprits = {breach.rule: breach.client_id for breach in truth.breaches}
    drops = [frame for frame in frames if frame.from_broker and frame.types == "14"]
    assert {frame.owner: frame.reason for frame in drops} == {
        culprits["CLI-1"]: "128",
        culprits["CLI-2"]: "141",
    }
    assert [each.owner for each in frames if each.owner and each.malformed] == [culprits["CLI-1"]]


def test_tcp_has_trouble_only_on_the_lossy_link(truth, frames):
    loss = truth.incidents[2]
    troubled = [frame for frame in frames if frame.trouble]
    assert {frame.owner for frame in troubled} == {loss.client_id}
    assert loss.start <= troubled[0].moment
    assert (troubled[-1].moment - loss.end).total_seconds() < 2
    assert any(frame.resent and frame.from_broker for frame in troubled)
    assert any(frame.hole and not frame.from_broker for frame in troubled)


def test_only_the_slow_service_is_slow(truth, frames):
    slow = truth.incidents[0]
    answers = [frame for frame in frames if frame.response_time and not frame.from_broker]
    ours = [frame for frame in answers if frame.owner == slow.client_id]
    others = [frame for frame in answers if frame.owner != slow.client_id]

    def usual_seconds(answers):
        return median(map(float, values(answers, "response_time")))

    assert usual_seconds(during(slow, ours)) > 0.2
    assert usual_seconds(ours) < 0.03
    assert usual_seconds(during(slow, others)) < 0.03


def test_a_stalled_broker_sends_only_acks(truth, frames):
    sent = [frame for frame in during(truth.incidents[1], frames) if frame.from_broker]
    assert {frame.size for frame in sent} == {"0"}


def test_seed_and_dialect_alone_decide_the_bytes(tmp_path):
    def written(**options):
        truth = write_sample(tmp_path, pace=0.01, overwrite=True, **options)
        return [path.read_bytes() for path in truth.files]

    first = written()
    assert written() == first
    assert written(seed=1) != first
    assert written(dialect=Dialect(byte_order="little")) != first
