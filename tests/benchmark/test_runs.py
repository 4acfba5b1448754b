"""Whole measurements of real brokers: sound, strange, faulty, hanging and dying ones."""

import json
import subprocess
import time
from contextlib import contextmanager
from dataclasses import replace
from xml.etree import ElementTree

import jwt
import pytest

from tbus.benchmark.clients import Broker, Clients, Unreachable
from tbus.benchmark.comparison import compare, is_driver_busy, percentile
from tbus.benchmark.driver import Round
from tbus.benchmark.shapes import SHAPES
from tbus.benchmark.speaker import BrokerFault
from tbus.benchmark.tbus_speaker import TBusSpeaker
from tbus.common.address import Address
from tbus.common.errors import CannotDo
from tbus.conformance.transport.credentials import Secret
from tbus.conformance.transport.spawn import free_port
from tbus.conformance.transport.tls import Tls
from tbus.spec.protocols.tbus.urls import parse_address
from tests import tls_brokers
from tests.conformance.running import BIN, command_for, serving
from tests.dialects import ALL_DIFFERENT, write_dialect
from tests.reference_broker.processes import Process, suspend

SPEAKER = TBusSpeaker()
SMALL = replace(SHAPES["topics"], topics=50, window=100, loop=256)


def broker_at(address, **changes):
    return replace(Broker(parse_address(address), SPEAKER, timeout=30), **changes)


def measure(broker, shape=SMALL):
    return compare({"it": broker}, shape, 0.06, 1000, lambda: None)["it"]


def bench(*arguments):
    return subprocess.run(
        [BIN / "tbus", "bench", *map(str, arguments)], capture_output=True, text=True, timeout=120
    )


@contextmanager
def reference(*flags):
    process = Process(*flags)
    try:
        yield process, f"127.0.0.1:{process.port}"
    finally:
        process.kill()


def test_a_broker_that_makes_every_free_choice_otherwise_gets_a_table_json_and_a_plot(tmp_path):
    results, plot = tmp_path / "new/results.json", tmp_path / "plot.svg"
    command = command_for("contrary") + " # <&>"
    done = bench("--spawn", command, "--seconds", 0.1, "--json", results, "--plot", plot)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    report = json.loads(results.read_text())
    assert (report["format"], report["version"], report["fault"]) == ("tbus-bench", 1, None)
    assert list(report["shapes"]) == ["topics", "churn", "sizes", "requests"]
    drawn = "".join(ElementTree.parse(plot).getroot().itertext())
    for name, shape in report["shapes"].items():
        assert name in done.stdout and name in drawn
        for figures in shape["broker"], shape["reference"]:
            latencies = list(figures["latency_ms"].values())
            assert figures["per_second"] > 0 and latencies[0] > 0 and latencies == sorted(latencies)
        assert f"{shape['reference']['per_second']:,.0f}" in done.stdout
    assert "<&>" in drawn


def test_a_broker_at_fault_gets_a_sentence_and_no_figure(tmp_path):
    results, plot = tmp_path / "results.json", tmp_path / "plot.svg"
    done = bench("--spawn", command_for("burst-reversed"), "--json", results, "--plot", plot)
    assert done.returncode == 1
    assert done.stdout.startswith("FAULT: in the shape 'topics', the broker reordered messages")
    report = json.loads(results.read_text())
    assert report["shapes"] == {} and report["fault"] in done.stdout and not plot.exists()


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("ring-buffer-loses-one", r"lost \d+ of [\d,]+ messages, first message 1,024"),
        ("first-subscriber-only", "lost the last 2 of 2 messages: it still answers"),
    ],
)
def test_loss_is_found(name, said):
    with serving(command_for(name)) as address, Clients(broker_at(address)) as clients:
        driver = SMALL.set_up(clients)
        clients.broker = replace(clients.broker, timeout=1.5)
        with pytest.raises(BrokerFault, match=said):
            while driver.flood(0.05):
                pass


def test_a_pause_counts_against_every_message_due_and_a_hang_and_a_death_are_faults():
    with reference() as (process, address), Clients(broker_at(address)) as clients:
        driver, pid = replace(SMALL, window=1).set_up(clients), process.process.pid
        suspend(process.process)
        with subprocess.Popen(
            f"read go; sleep 0.5; kill -CONT {pid}", shell=True, stdin=-1
        ) as wake:
            wake.stdin.close()
            began = time.perf_counter()
            latencies = driver.pace(1000, 0.05).latencies
        assert len(latencies) == 50
        assert min(latencies) > (time.perf_counter() - began) / 10

        clients.broker = replace(clients.broker, timeout=0.3)
        suspend(process.process)
        with pytest.raises(BrokerFault, match=r"hangs: .* does not answer"):
            driver.flood(0.01)
        process.kill()
        with pytest.raises(BrokerFault, match="closed a connection"):
            driver.flood(0.01)


def test_a_broker_in_use_is_left_with_nothing_stored_and_sees_only_our_topics():
    with reference("--log-level", "DEBUG") as (process, address):
        broker = broker_at(address, topic_prefix="mine/here")
        measure(broker, replace(SMALL, churn=10))
        measure(broker, replace(SMALL, unit="requests"))
        measure(broker, replace(SMALL, publishers=3))
        process.await_log("unsubscribed")
    named = [line for line in process.log if "topic=" in line or "filter=" in line]
    assert named and all('="mine/here/' in line for line in named)
    assert not [line for line in process.log if " stored" in line or "WARN" in line]


def test_a_far_broker_is_said_to_be_limited_by_distance():
    with serving(command_for("bulks-publish-to-clients")) as address:  # which waits 10 ms
        runs = (measure(broker_at(address), replace(SMALL, window=1)) for _ in range(20))
        assert any(each.throughput_limit == "distance" for each in runs)


def test_a_dialect_behind_tls_and_a_token_is_measured_and_each_mistake_is_named(tmp_path):
    (secret := tmp_path / "secret").write_text(key := "0123456789abcdefghijklmnopqrstuvwxyz")
    (rights := tmp_path / "rights.toml").write_text(
        'version = 2\n[identity.a]\npublish = ["ok/#"]\nsubscribe = ["ok/#"]\nanswer = ["ok/#"]'
        '\nids = ["me-*"]'
    )
    token = Secret(jwt.encode({"sub": "a", "exp": time.time() + 600}, key))
    flags = "--extension", "auth", "--auth-secret", secret, "--auth-rights", rights
    dialect = "--dialect", write_dialect(ALL_DIFFERENT, tmp_path)
    with reference(*flags, *dialect, *tls_brokers.flags_of("good")) as (_, address):
        speaker, tls = TBusSpeaker(ALL_DIFFERENT, token), Tls(tls_brokers.certificates().ca)
        broker = broker_at(address, speaker=speaker, tls=tls, topic_prefix="ok", id_prefix="me")
        for shape in SHAPES["sizes"], SHAPES["requests"]:
            assert measure(broker, replace(shape, window=50, loop=200)).checked > 0
        for said, change in {
            "--topic-prefix": {"topic_prefix": "other"},
            "--token-file": {"speaker": TBusSpeaker(ALL_DIFFERENT)},
            "--dialect": {"speaker": SPEAKER},
            "needs TLS": {"tls": None},
            "cannot be trusted": {"tls": Tls()},
        }.items():
            with pytest.raises(CannotDo, match=said):
                measure(replace(broker, **change))


def test_a_port_where_nobody_listens_is_no_fault_of_a_broker():
    with pytest.raises(Unreachable, match=r"it took no connection \(Connection refused\)"):
        measure(Broker(Address("127.0.0.1", free_port()), SPEAKER))


def test_percentiles_are_values_that_occurred_and_a_busy_driver_is_noticed():
    assert [percentile(range(200, 0, -1), at) for at in (0.5, 0.99, 0.999)] == [100, 198, 200]
    assert is_driver_busy([Round(seconds=1, driver_cpu=0.9)])
    assert not is_driver_busy([Round(seconds=1, driver_cpu=0.5)])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--spawn", "true {port}", "--shape", "round"], "--shape must be one of topics, churn"),
        (["--spawn", "true {port}", "--plot", "a.png"], "must end in .svg"),
        (["--spawn", "echo no >&2; exit 3 # {port}"], "command exited with status 3 (no)"),
    ],
)
def test_bad_input_gets_one_sentence(arguments, said):
    done = bench(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert said in done.stderr
