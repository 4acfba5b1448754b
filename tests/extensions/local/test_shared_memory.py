"""Real clients and brokers that share memory, at their limits and when one of them dies."""

import asyncio
import errno
import mmap
import os
import pickle
import queue
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import pytest

from tbus.client import AsyncTBusClient, Disconnected, InvalidPayload, TBusClient
from tbus.client.shell.shared_memory import SharedMemory
from tbus.codec import wire
from tbus.common.memory import Budget, Channel, Memory, Spare
from tbus.spec.protocols.tbus.extensions.local import CLIENT_MOST_PAYLOADS, Offer
from tests.extensions.clients.conftest import RIGHTS, SECRET
from tests.generators.cpp.running import scenario
from tests.reference_broker.processes import PATIENCE, Process, suspend
from tests.tls_brokers import certificates

pytestmark = pytest.mark.xdist_group("local")
LARGE = os.urandom(256 << 10)


@pytest.fixture(scope="module")
def broker():
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--unix", f"{folder}/bus", "--max-packet", "9M", "--http-port", 0]
        flags += ["--retcp-port", 0, "--retcp-store", ":memory:"]
        running = Process("--extension", "local,errors,operators,shared,resilient", *flags)
        running.url = f"tbus+unix://{folder}/bus"
        running.await_log("status page")
        yield running
        assert not running.kill()


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connect(broker, topic_filter=None, **options):
            client = TBusClient(os.urandom(4).hex(), port=broker.port, **options)
            stack.enter_context(client).inbox = inbox = queue.SimpleQueue()
            client.next = lambda: inbox.get(timeout=PATIENCE)
            if topic_filter:
                client.on_message(topic_filter, inbox.put)
            return client

        yield connect


def is_mapped(message):
    return isinstance(message.view.obj, mmap.mmap)


def memory_files(pid="self"):
    def is_payload(path):
        with suppress(FileNotFoundError):
            return "memfd:tbus" in os.readlink(path) and path.stat().st_size > 0

    return sum(map(bool, map(is_payload, Path(f"/proc/{pid}/fd").iterdir())))


def descriptors(broker):
    return len(os.listdir(f"/proc/{broker.process.pid}/fd"))


def soon(is_true):
    deadline = time.monotonic() + PATIENCE
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_each_kind_of_subscriber_gets_the_same_in_the_same_order(broker, connect):
    session = "retcp://" + re.search(r'address="(.*?)"', broker.await_log("retcp"))[1]
    options = [{}, {"host": broker.url}, {"shared_memory": False}]
    options.append({"host": session, "session_store": ":memory:"})
    subscribers, publisher = [connect(broker, "a", **it) for it in options], connect(broker)
    sent = [LARGE, b"small", LARGE[1:], LARGE * 32, b""]
    for payload in sent:
        publisher.publish_message("a", payload)
    for subscriber, is_near in zip(subscribers, (True, True, False, False), strict=True):
        got = [subscriber.next() for _ in sent]
        assert [*map(is_mapped, got)] == [is_near, False, False, is_near, False]
        assert [bytes(it.view) for it in got] == [it.payload for it in got] == sent
        assert {type(it.payload) for it in got} == {bytes}


def test_nobody_can_change_a_payload_after_it_is_sent(broker, connect):
    subscriber, buffer = connect(broker, "b"), bytearray(LARGE)
    connect(broker).publish_message("b", buffer)
    buffer[:] = bytes(len(buffer))
    message = subscriber.next()
    assert is_mapped(message) and message.view.readonly and message.view == LARGE
    assert pickle.loads(pickle.dumps(message)).payload == LARGE


def test_requests_of_the_asyncio_client(broker, connect):
    async def ask():
        async with AsyncTBusClient("asker", port=broker.port, error_replies=True) as client:
            return await client.request("c", LARGE)

    connect(broker).on_message("c", lambda it: it.payload[::-1] if is_mapped(it) else b"")
    assert asyncio.run(ask()) == LARGE[::-1]


@pytest.mark.parametrize("topic_filter", ["$share/g/d", "$watch/d"])
def test_groups_and_observers_get_bytes(broker, connect, topic_filter):
    plain, special = connect(broker, "d"), connect(broker, topic_filter)
    connect(broker).publish_message("d", LARGE)
    assert plain.next().payload == special.next().payload == LARGE


def test_an_operator_reads_the_payload(broker, connect):
    subscriber = connect(broker, "$GT;5/e")
    connect(broker).publish_message("e", b"7".ljust(len(LARGE)))
    assert subscriber.next().payload.strip() == b"7"


def test_a_stored_request_holds_no_descriptor(broker, connect):
    caller = connect(broker)
    number = caller.publish_request("f", LARGE, timeout=60)
    caller.flush()
    assert memory_files(broker.process.pid) == 0
    connect(broker).subscribe("f", lambda payload: payload)
    assert caller.await_and_process_response(number, bytes) == LARGE


def test_the_counters_see_the_payload(broker, connect):
    subscriber = connect(broker, "counted")
    connect(broker).publish_message("counted", LARGE)
    assert is_mapped(subscriber.next())
    address = re.search(r'address="(.*?)"', broker.await_log("status page"))[1]
    with urllib.request.urlopen(f"http://{address}/metrics") as response:
        text = response.read().decode()
    size = len(wire.CODEC.encode(wire.Publish(topic="counted", payload=LARGE)))
    assert re.search(rf'bytes\S*"counted"}} {size}\b', text) and "$SYS/local" not in text


def test_the_packet_limit_holds_at_both_ends(broker, connect):
    client, payload = connect(broker), bytes(9 << 20)
    with pytest.raises(InvalidPayload, match="broker's limit"):
        client.publish_message("g", payload)
    core = client._engine.core
    core.packet_limit = core.packet_limit._replace(size=1 << 30)
    client.publish_message("g", payload)
    with pytest.raises(Disconnected, match="over the limit of 9437184"):
        client.wait_closed(PATIENCE)


def test_rights_hold(start, connect, token_for, tmp_path):
    for name, text in {"key": SECRET, "rights": RIGHTS}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o600)
    flags = "--auth-secret", tmp_path / "key", "--auth-rights", tmp_path / "rights"
    broker = start("--extension", "auth,local", *flags)
    with TBusClient("admin", port=broker.port, token=token_for("admin")) as admin:
        reader = TBusClient("reader", port=broker.port, token=token_for("reader"))
        reader.connect_to_broker()
        reader.on_message("news/#", (inbox := queue.SimpleQueue()).put)
        admin.publish_message("news/a", LARGE)
        assert is_mapped(inbox.get(timeout=PATIENCE))
        reader.publish_message("news/a", LARGE)
        with pytest.raises(Disconnected, match="135"):
            reader.wait_closed(PATIENCE)


def test_tls_is_not_bypassed_and_the_unix_socket_has_none(start, connect):
    made = certificates()
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--certfile", made.server_cert, "--keyfile", made.server_key]
        broker = start("--extension", "local", "--unix", f"{folder}/bus", *flags)
        near = connect(broker, "l", host=f"tbus+unix://{folder}/bus")
        private = connect(broker, "l", cafile=made.ca)
        near.publish_message("l", LARGE)
        assert (is_mapped(near.next()), is_mapped(private.next())) == (True, False)


def test_a_client_copies_what_is_over_its_budget_and_lets_the_rest_go(broker, connect):
    subscriber, publisher, count = connect(broker, "h"), connect(broker), CLIENT_MOST_PAYLOADS + 5
    for _ in range(count):
        publisher.publish_message("h", LARGE)
    kept = [subscriber.next() for _ in range(count)]
    assert 0 < sum(map(is_mapped, kept)) == memory_files() <= CLIENT_MOST_PAYLOADS
    assert all(each.payload == LARGE for each in kept) and memory_files() == 0


STALLED = """
import sys, time
from tbus.client import TBusClient
client = TBusClient("stalled", port=int(sys.argv[1]))
client.connect_to_broker()
client.subscribe("i", lambda _: None)
print(flush=True)
time.sleep(120)
"""


def test_a_stalled_subscriber_stays_within_the_limits_and_its_death_frees_all(start, connect):
    broker = start("--extension", "local", "--local-max-payloads", 40, "--local-max-clients", 3)
    publisher, subscriber = connect(broker), connect(broker, "i")
    before, words = descriptors(broker), [sys.executable, "-c", STALLED, str(broker.port)]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as stalled:
        try:
            stalled.stdout.readline()
            suspend(stalled)
            forms = []
            for _ in range(50):
                publisher.publish_message("i", LARGE)
                forms.append(is_mapped(message := subscriber.next()))
                assert message.payload == LARGE
            assert forms == [True] * 40 + [False] * 10
            assert 0 < memory_files(broker.process.pid) < 40
            with TBusClient("fourth", port=broker.port) as fourth:
                assert "--local-max-clients" in broker.await_log("shared memory off")
                fourth.publish_message("i", LARGE)
            assert subscriber.next().payload == LARGE
        finally:
            stalled.kill()
    soon(lambda: descriptors(broker) == before)
    publisher.publish_message("i", LARGE)
    assert is_mapped(subscriber.next())


def test_clients_outlive_a_killed_broker_and_share_memory_with_the_next(start, connect):
    with tempfile.TemporaryDirectory() as folder:
        flags = "--extension", "local", "--unix", f"{folder}/bus"
        first, restored = start(*flags), queue.SimpleQueue()
        options = {"host": f"tbus+unix://{folder}/bus", "on_connection_restored": restored.put}
        client = connect(first, "j", **options)
        client.publish_message("j", LARGE)
        message, before = client.next(), len(os.listdir("/proc/self/fd"))
        client.flush()
        first.process.kill()
        assert message.view == LARGE
        second = start(*flags)
        restored.get(timeout=PATIENCE)
        second.await_log("shared memory on")
        client.flush()
        client.publish_message("j", LARGE)
        assert is_mapped(client.next())
        client.disconnect()
        second.process.terminate()
        assert second.process.wait(PATIENCE) == 0 and os.listdir(folder) == []
        assert len(os.listdir("/proc/self/fd")) <= before


def test_too_many_descriptors_in_flight_mean_bytes(broker, connect):
    subscriber, publisher = connect(broker, "k"), connect(broker)
    with mock.patch.object(Channel, "send", side_effect=OSError(errno.ETOOMANYREFS, "")):
        publisher.publish_message("k", LARGE)  # the kernel has no such limit for root
        message = subscriber.next()
    assert not is_mapped(message) and message.payload == LARGE


def test_a_process_without_a_free_descriptor_loses_no_payload():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs, ExitStack() as stack:
        receiver, sender = Channel(ours, Spare(), 1), Channel(theirs, Spare(), 0)
        numbers = [sender.send(Memory.of(LARGE)) for _ in range(2)]
        receiver.send(Memory.of(LARGE))
        theirs.close()  # with that unread, which resets the channel
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        highest = max(map(int, os.listdir("/proc/self/fd")))
        resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 1, limits[1]))
        with suppress(OSError):
            while True:
                stack.callback(os.close, os.dup(0))
        budget = Budget(9, 1 << 30)
        got = [receiver.take(each, len(LARGE), budget.lease(len(LARGE))) for each in numbers]
    assert got == [LARGE, LARGE]


@pytest.mark.parametrize(
    ("name", "user", "is_taken"),
    [("a b.local", 0, True), ("a b.local", 1, False), ("gone.local", 0, False), ("db", 0, False)],
)
def test_an_offer_counts_only_with_the_brokers_own_socket(name, user, is_taken):
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        for each in "a b.local", "db":
            listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            listener.bind(f"{folder}/{each}")
            listener.listen()
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        link = stack.enter_context(socket.create_connection(tcp.getsockname()))
        offer = Offer(os.geteuid() + user, f"{folder}/{name}")
        connack = wire.Connack(reason=0, reason_string=f"max-packet=1 {offer}")
        memory = SharedMemory.accept(connack, link, "127.0.0.1", wire.CODEC)
        assert bool(memory and stack.enter_context(memory.socket)) == is_taken


def test_the_cpp_client(broker):
    def bytes_read_and_written():
        text = Path(f"/proc/{broker.process.pid}/io").read_text()
        return sum(map(int, re.findall(r"[rw]char: (\d+)", text)))

    before = bytes_read_and_written()
    for address in f"127.0.0.1:{broker.port}", f"{broker.url}:0":
        with scenario("large_payloads_keep_their_bytes_and_order", address):
            pass
    assert bytes_read_and_written() - before < 1 << 20
