"""The generated client against a real broker."""

import asyncio
import itertools
import os
import queue
import re
import subprocess
import sys
import threading
import time

import jwt
import pytest

from bench.chaos.proxy import Proxy
from bench.chaos.stage import Stage
from bench.chaos.storm import FAULTS, judge, storm
from tbus.codec.wire import Publish
from tests.certificates import make_certificates
from tests.generators.python.generated import PATIENCE, folder_for, load
from tests.reference_broker.processes import Process

NUMBERS = itertools.count()


def start(store, *flags, port=0):
    broker = Process(
        "--extension", "resilient", "--retcp-port", port, "--retcp-store", store, *flags
    )
    broker.retcp_port = int(re.search(r':(\d+)"', broker.await_log("retcp port"))[1])
    broker.url = f"retcp://127.0.0.1:{broker.retcp_port}"
    return broker


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = start(tmp_path_factory.mktemp("broker") / "db", "--extension", "errors")
    yield broker
    assert broker.kill() == ""


@pytest.fixture
def topic():
    return f"t{next(NUMBERS)}"


@pytest.fixture
def run(broker, topic, tmp_path):
    """Each call is one run of the same program."""

    def client(url=broker.url, kind="TBusClient", **options):
        return getattr(load(), kind)(topic, url, session_store=tmp_path / "db", **options)

    return client


def publish(broker, topic, *payloads):
    plain = broker.client(f"plain{next(NUMBERS)}", "done")
    plain.send(*(Publish(topic=topic, payload=each) for each in payloads))
    plain.send(Publish(topic="done", payload=b""))
    plain.read()
    plain.socket.close()


def listen(client, topic, count):
    got = queue.SimpleQueue()
    client.subscribe(topic, got.put)
    return [got.get(timeout=PATIENCE) for _ in range(count)]


def test_messages_wait_for_a_handler_that_is_not_registered_yet(broker, run, topic):
    with run() as client:
        client.subscribe(topic, print)
        client.subscribe(f"{topic}/other", print)
        client.disconnect(keep_session=True)
    publish(broker, topic, b"1", b"2")
    publish(broker, f"{topic}/other", b"3")
    with run() as client:
        assert listen(client, f"{topic}/other", 1) == [b"3"]
    with run() as client:  # a new session: the last one was ended
        publish(broker, f"{topic}/other", b"unheard")
        assert listen(client, topic, 2) == [b"1", b"2"]
        client.publish_message(f"{topic}/other", b"stored", timeout=5)
        assert listen(client, f"{topic}/other", 1) == [b"stored"]


def test_a_kill_repeats_only_the_running_handler_and_keeps_what_was_published(
    broker, run, topic, tmp_path
):
    program = f"""if True:
        import os, tbus_client
        client = tbus_client.TBusClient({topic!r}, {broker.url!r}, session_store="db")
        client.connect_to_broker()
        def handle(payload):
            if payload == b"3":
                client.publish_message({topic!r}, b"last words")
                os.kill(os.getpid(), 9)
        client.subscribe({topic!r}, handle)
        print(flush=True)
        client.wait_closed(20)
    """
    environment = os.environ | {"PYTHONPATH": str(folder_for())}
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        publish(broker, topic, b"1", b"2", b"3", b"4")
    assert child.returncode == -9
    with run() as client:
        assert client.published == 1
        assert listen(client, topic, 3) == [b"3", b"4", b"last words"]


def test_a_full_inbox_delays_messages_but_not_the_clients_own_publishing(broker, run, topic):
    payloads = [bytes([number]) * 50_000 for number in range(40)]
    gate, got = threading.Event(), queue.SimpleQueue()
    with run(max_queued_bytes=200_000) as client:
        client.subscribe(topic, lambda payload: got.put(gate.wait(PATIENCE) and payload))
        for payload in payloads:
            client.publish_message(topic, payload)
        gate.set()
        assert [got.get(timeout=PATIENCE) for _ in payloads] == payloads


def test_an_expired_session_is_told_once(broker, run, topic):
    with pytest.raises(KeyError), run(session_validity=1):
        raise KeyError  # which keeps the session
    broker.await_log("validity of 1 s ran out")
    client = run()
    with pytest.raises(load().SessionLost):
        client.connect_to_broker()
    with client:
        assert client.connected


def test_the_next_run_finishes_a_close_that_was_cut_short(broker, run, topic, monkeypatch):
    monkeypatch.setattr(load("_extensions.resilient.link"), "CLIENT_REPLY_SECONDS", 0.5)
    witness, proxy = broker.client("witness", topic), Proxy(broker.retcp_port)
    client = run(f"retcp://127.0.0.1:{proxy.port}")
    client.connect_to_broker()
    proxy.close()
    client.publish_message(topic, b"late")
    with pytest.raises(load().Disconnected, match="next connection"):
        client.disconnect()
    monkeypatch.undo()
    with run() as client:
        client.publish_message(topic, b"new")
    assert [witness.read().payload, witness.read().payload] == [b"late", b"new"]


def test_requests_and_error_replies_work_after_resuming(run, topic):
    with run(error_replies=True) as client:
        client.disconnect(keep_session=True)
        client.connect_to_broker()
        client.subscribe(topic, bytes.upper)
        assert client.request(topic, b"a") == b"A"
        with pytest.raises(load().NoResponder):
            client.request("nobody", b"", store=False)


def test_the_brokers_disconnect_ends_the_session(run):
    client = run()
    client.connect_to_broker()
    client.publish_message("x" * 300_000, b"")
    with pytest.raises(load().Disconnected, match="over the limit"):
        client.wait_closed(PATIENCE)
    with client:
        assert client.connected


def test_asyncio_keeps_a_message_whose_handler_was_canceled(broker, run, topic, monkeypatch):
    monkeypatch.setattr(load("_looped"), "HANDLER_GRACE_SECONDS", 0.01)

    async def main():
        got = asyncio.Queue()

        async def hang(payload):
            await got.put(payload)
            await asyncio.Event().wait()

        async with run(kind="AsyncTBusClient") as client:
            await client.subscribe(topic, hang)
            await client.publish_message(topic, b"1")
            await client.publish_message(topic, b"2")
            await got.get()
            await client.disconnect(keep_session=True)
        async with run(kind="AsyncTBusClient") as client:
            await client.subscribe(topic, got.put)
            return [await got.get(), await got.get()]

    assert asyncio.run(asyncio.wait_for(main(), PATIENCE)) == [b"1", b"2"]


def test_mistakes_get_one_sentence(broker, run, topic, tmp_path):
    tbus = load()
    with pytest.raises(ValueError, match="need a retcp://"):
        run("127.0.0.1")
    with run():
        with pytest.raises(tbus.TBusError, match="in use"):
            run()
        with pytest.raises(tbus.Refused, match="id in use"):
            tbus.TBusClient(topic, broker.url).connect_to_broker()
    with pytest.raises(tbus.TBusError, match="belongs to the client"):
        tbus.TBusClient("other", broker.url, session_store=tmp_path / "db")
    with pytest.raises(tbus.Disconnected):
        run(f"retcp://127.0.0.1:{broker.port}").connect_to_broker()


def test_a_session_with_tls_and_a_token_outlives_a_graceful_restart(tmp_path):
    made, secret = make_certificates(tmp_path), "s" * 40
    (tmp_path / "key").write_text(secret)
    (tmp_path / "rights").write_text("version = 1\n[identity.ann]\neverything = true\n")
    flags = ("--certfile", made.server_cert, "--keyfile", made.server_key, "--extension", "auth")
    flags += ("--auth-secret", tmp_path / "key", "--auth-rights", tmp_path / "rights")
    token = jwt.encode({"sub": "ann", "exp": int(time.time()) + 600}, secret)
    broker, got = start(tmp_path / "broker.db", *flags), queue.SimpleQueue()
    try:
        with pytest.raises(load().Disconnected):
            load().TBusClient("in clear", broker.url).connect_to_broker()
        options = {"cafile": made.ca, "token": token, "session_store": tmp_path / "client.db"}
        with load().TBusClient("c", broker.url, **options) as client:
            client.subscribe("t", got.put)
            broker.process.terminate()
            assert (broker.process.wait(PATIENCE), broker.kill()) == (0, "")
            client.publish_message("t", b"meanwhile")
            broker = start(tmp_path / "broker.db", *flags, port=broker.retcp_port)
            assert got.get(timeout=PATIENCE) == b"meanwhile"
            files = subprocess.run("cat *.db*", shell=True, cwd=tmp_path, capture_output=True)
            assert b"meanwhile" in files.stdout and token[-20:].encode() not in files.stdout
    finally:
        assert broker.kill() == ""


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        ("start 0 1 start start 1 2", (0, 0, 0, 1)),
        ("start 0 2", (1, 0, 0, 0)),
        ("start 0 2 1", (0, 1, 0, 0)),
        ("start 0 1 1 2", (0, 0, 1, 0)),
        ("start 0 1 start 0 1 2", (0, 0, 2, 0)),
    ],
)
def test_the_chaos_verdict_excuses_only_one_repeat_a_kill(lines, verdict):
    assert judge(lines.split(), 3) == verdict


def test_a_little_chaos(tmp_path):
    with Stage(tmp_path, folder_for()) as stage:
        verdict, struck = storm(stage, 3000, rounds=1, seed=1)
    assert verdict.is_clean and struck == dict.fromkeys(FAULTS, 1)
