"""Faults that users of similar brokers have met, over real sockets."""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tbus.codec.wire import CODEC, Connect, Pingreq, Pingresp, Subscribe
from tests.reference_broker.rig import MIB, message


def test_packet_cut_behind_three_whole_ones_is_delivered(start):
    broker = start()
    subscriber, publisher = broker.client("s", "t"), broker.client("p")
    whole, fourth = message(payload=b"whole"), message(payload=bytes(range(130)))
    frame = CODEC.encode(fourth)
    for cut in range(1, len(frame)):
        publisher.send(whole, whole, whole, frame[:cut])
        assert [subscriber.read() for _ in range(3)] == [whole] * 3
        publisher.send(frame[cut:])
        assert subscriber.read() == fourth
    publisher.send(Pingreq())
    assert publisher.read() == Pingresp()


def test_keep_alive_runs_out_on_time_at_several_offsets(start):
    broker = start()
    broker.await_log("listening")

    def stay_silent(offset):
        time.sleep(offset)
        began = time.monotonic()
        client = broker.client(f"at {offset}", keep_alive=2)
        assert (client.read().reason, client.read()) == (141, None)
        return time.monotonic() - began

    with ThreadPoolExecutor(4) as pool:
        for seconds in pool.map(stay_silent, [0, 0.13, 0.5, 0.77]):
            assert 2 <= seconds <= 4


def test_turned_away_duplicate_leaves_the_first_client_alone(start):
    broker = start()
    first = broker.client("a", "t")
    for _ in range(2):
        second = broker.open()
        second.send(Connect(client_id="a", keep_alive=0, clean_start=True))
        assert (second.read().reason, second.read()) == (132, None)
        second.socket.close()
    broker.client("b").send(message())
    assert first.read() == message()


def test_expired_message_between_two_others_is_the_only_one_lost(start):
    broker = start("--log-level", "DEBUG")
    client = broker.client("a")
    stored = [message(payload=b"%d" % n, timeout=each) for n, each in enumerate([60, 1, 60])]
    client.send(*stored)
    broker.await_log("message expired")
    client.send(Subscribe(packet_id=1, topic_filter="t"), Pingreq())
    assert [client.read() for _ in range(4)][1:] == [stored[0], stored[2], Pingresp()]


def peak_memory(broker):
    status = Path(f"/proc/{broker.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads memory from /proc")
def test_subscriber_that_never_reads_costs_the_others_nothing(start):
    broker = start("--max-queued", "24M")
    broker.client("stopped", "t")
    reader, publisher = broker.client("reader", "t"), broker.client("publisher", keep_alive=2)
    before = peak_memory(broker)
    count = 1500  # 150 MB: far more than may be queued

    def publish():
        for number in range(count):
            publisher.send(message(payload=number.to_bytes(4) + bytes(100_000)))
            if number % 50 == 0:
                began = time.monotonic()
                publisher.send(Pingreq())
                assert publisher.read() == Pingresp()
                assert time.monotonic() - began < 5

    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(publish)
        assert [int.from_bytes(reader.read().payload[:4]) for _ in range(count)] == [*range(count)]
        publishing.result()
    assert "stopped reading" in broker.await_log('client disconnected id="stopped"')
    assert peak_memory(broker) - before < 48 * MIB


def test_burst_that_takes_seconds_to_serve_holds_up_nobody_and_its_sender_hears_of_it(start):
    slowed = (
        "import time; from tbus.reference_broker.core.messages import Messages as M;"
        "publish = M.publish; M.publish = lambda *a: (publish(*a), time.sleep(0.002))[1];"
        "import tbus.reference_broker.__main__"
    )
    broker = start(command=[sys.executable, "-c", slowed])
    subscriber, publisher, other = broker.client("s", "t"), broker.client("p"), broker.client("o")
    sent = [message(payload=number.to_bytes(122)) for number in range(1200)]
    publisher.send(*sent)
    assert subscriber.read() == sent[0]
    other.send(message(payload=b"between"))
    assert publisher.read() == Pingresp()
    got = [subscriber.read() for _ in sent]
    assert got.index(message(payload=b"between")) < len(sent) // 2
    assert [each for each in got if each.payload != b"between"] == sent[1:]
