"""The Python client against a real broker."""

import asyncio
import os
import queue
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import jwt
import pytest

import tbus.client
from bench.chaos.faults import FAULTS, judge, run_with_faults
from bench.chaos.processes import Processes
from bench.chaos.proxy import Proxy
from tests.certificates import make_certificates
from tests.extensions.resilient.running import listen, publish, python, start
from tests.generators.python.generated import PATIENCE, folder_for
from tests.reference_broker.processes import Process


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


def test_a_forgotten_filter_that_fills_the_inbox_is_named(broker, run, topic, caplog):
    with run() as client:
        client.subscribe(topic, print)
        client.disconnect(keep_session=True)
    publish(broker, topic, bytes(2000))
    with run(max_queued_bytes=1000) as client:
        client.flush()
        client._engine.with_store(lambda session: session.tick(time.monotonic() + 6))
        assert f"subscribe to {topic!r}, or unsubscribe" in caplog.text
        client.unsubscribe(topic)


def test_an_expired_session_is_told_once(broker, run, topic):
    with pytest.raises(KeyError), run(session_validity=1):
        raise KeyError  # which keeps the session
    broker.await_log("validity of 1 s ran out")
    client = run()
    with pytest.raises(tbus.client.SessionLost):
        client.connect_to_broker()
    with client:
        assert client.connected


def test_the_next_run_finishes_a_close_that_was_cut_short(broker, run, topic, monkeypatch):
    monkeypatch.setattr("tbus.client.extensions.resilient.link.CLIENT_REPLY_SECONDS", 0.5)
    witness, proxy = broker.client("witness", topic), Proxy(broker.retcp_port)
    client = run(f"retcp://127.0.0.1:{proxy.port}")
    client.connect_to_broker()
    proxy.close()
    client.publish_message(topic, b"late")
    with pytest.raises(tbus.client.Disconnected, match="next connection"):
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
        with pytest.raises(tbus.client.NoResponder):
            client.request("nobody", b"", store=False)


def test_asyncio_publishes_a_burst(run, topic):
    async def main():
        got = []
        async with run(kind="AsyncTBusClient") as client:
            await client.subscribe(topic, got.append)
            for payload in payloads:
                await client.publish_message(topic, payload)
            while len(got) < len(payloads):
                await asyncio.sleep(0.01)
        return got

    payloads = [b"%d" % number for number in range(200)]
    assert asyncio.run(asyncio.wait_for(main(), PATIENCE)) == payloads


def test_asyncio_keeps_a_message_whose_handler_was_canceled(broker, run, topic, monkeypatch):
    monkeypatch.setattr("tbus.client.shell.asyncio_engine.HANDLER_GRACE_SECONDS", 0.01)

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
    with pytest.raises(ValueError, match="need a retcp://"):
        run("127.0.0.1")
    with run():
        with pytest.raises(tbus.client.TBusError, match="in use"):
            run()
        with pytest.raises(tbus.client.Refused, match="id in use"):
            tbus.client.TBusClient(topic, broker.url).connect_to_broker()
    with pytest.raises(tbus.client.TBusError, match="belongs to the client"):
        tbus.client.TBusClient("other", broker.url, session_store=tmp_path / "db")
    with pytest.raises(tbus.client.Disconnected):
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
        with pytest.raises(tbus.client.Disconnected):
            tbus.client.TBusClient("in clear", broker.url).connect_to_broker()
        options = {"cafile": made.ca, "token": token, "session_store": tmp_path / "client.db"}
        with tbus.client.TBusClient("c", broker.url, **options) as client:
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
    with Processes(tmp_path, folder_for()) as processes:
        verdict, happened = run_with_faults(processes, 3000, rounds=1, seed=1)
    assert verdict.is_clean and happened == dict.fromkeys(FAULTS, 1)


def test_by_default_a_kill_of_the_broker_loses_nothing_and_a_clean_end_leaves_no_file(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    broker, payloads = start(None), [b"%d" % number for number in range(200)]
    try:
        with tbus.client.TBusClient("../reader", broker.url) as reader:
            reader.subscribe("t", print)
            reader.disconnect(keep_session=True)
        with tbus.client.TBusClient("writer", broker.url) as writer:
            for payload in payloads:
                writer.publish_message("t", payload)
            writer.flush()
            broker.kill()
            broker = start(None, port=broker.retcp_port)
        with tbus.client.TBusClient(
            "../reader", f"retcp://localhost:{broker.retcp_port}"
        ) as reader:
            assert listen(reader, "t", 200) == payloads
        assert python("-m", "tbus_client", "pub", broker.url, "t", "x").returncode == 0
        broker.process.terminate()
        broker.process.wait(PATIENCE)
        assert list((tmp_path / "tbus").iterdir()) == []
    finally:
        assert broker.kill() == ""


def test_an_older_copy_of_the_clients_store_is_named_and_frees_the_id(run, topic, tmp_path):
    with run() as client:
        client.disconnect(keep_session=True)
    older = (tmp_path / "db").read_bytes()
    with run() as client:
        client.publish_message(topic, b"")
        client.disconnect(keep_session=True)
    (tmp_path / "db").write_bytes(older)
    with pytest.raises(tbus.client.TBusError, match="older copy"):
        run()
    (tmp_path / "db-tally").unlink()
    with pytest.raises(tbus.client.SessionLost, match="has lost 1 frames: it is damaged"):
        run().connect_to_broker()
    with run() as client:
        assert client.connected


def test_flush_waits_through_a_break_and_for_no_full_inbox(broker, run, topic):
    proxy, gate = Proxy(broker.retcp_port), threading.Event()
    with run(f"retcp://127.0.0.1:{proxy.port}", max_queued_bytes=1000) as client:
        client.subscribe(topic, lambda _: gate.wait(PATIENCE))
        for _ in range(10):
            client.publish_message(topic, bytes(900))
            client.flush(PATIENCE)
        proxy.cut()
        client.publish_message(topic, b"")
        client.flush(PATIENCE)
        gate.set()
    proxy.close()


@pytest.mark.parametrize("how", ["unsubscribe", "disconnect", "drain"])
def test_a_member_that_retires_finishes_its_jobs(broker, run, topic, how):
    done, group = [], f"$share/g/{topic}"
    with run() as client:
        client.subscribe(group, lambda payload: done.append(time.sleep(0.002) or payload))
        publish(broker, topic, *(jobs := [b"%d" % number for number in range(30)]))
        getattr(client, how)(*[group] * (how == "unsubscribe"))
    assert done == jobs


def test_a_member_that_keeps_its_session_keeps_its_jobs_and_its_labels(broker, run, topic):
    gate, group = threading.Event(), f"$share/g/{topic}"
    other = broker.client(f"{topic}-other", group)
    with run() as client:
        client.subscribe(group, lambda _: gate.wait(PATIENCE))
        client.subscribe(topic, print)
        client.disconnect(keep_session=True)
    jobs, copies = queue.SimpleQueue(), queue.SimpleQueue()
    with run() as client:
        client.subscribe(group, jobs.put)
        client.subscribe(topic, copies.put)
        publish(broker, topic, *[b""] * 10)
        client.drain()
    assert (jobs.qsize(), copies.qsize()) == (5, 10)
    other.socket.close()


def test_each_run_says_whether_its_handler_answers(broker, run, topic):
    seen = queue.SimpleQueue()
    with tbus.client.TBusClient(
        f"{topic}-caller", "127.0.0.1", broker.port, error_replies=True
    ) as caller:
        for answers in (False, True, False, False):
            with run() as client:
                client.watch(topic, seen.put)
                if answers:
                    client.subscribe(topic, bytes.upper)
                    client.flush()
                    assert caller.request(topic, b"a") == b"A"
                else:
                    client.listen(tbus.client.Topic(topic, bytes), print)
                    client.flush()
                    with pytest.raises(tbus.client.NoResponder):
                        caller.request(topic, b"a", store=False)
                assert seen.get(timeout=PATIENCE).is_request
                client.disconnect(keep_session=True)


def test_a_request_that_waited_on_disk_reaches_each_of_its_handlers(broker, run, topic):
    filters, got = (f"{topic}/#", f"{topic}/a"), queue.SimpleQueue()
    with tbus.client.TBusClient(f"{topic}-caller", "127.0.0.1", broker.port) as caller:
        with run() as client:
            for each in filters:
                client.subscribe(each, print)
            client.disconnect(keep_session=True)
        packet_id = caller.publish_request(f"{topic}/a", b"")
        caller.flush()
        with run() as client:
            client.flush()
            client.disconnect(keep_session=True)
        with run() as client:
            client.subscribe(filters[0], lambda _: got.put("wild") or b"wild")
            assert got.get(timeout=PATIENCE) == "wild"
            client.subscribe(filters[1], lambda _: b"exact")
            assert caller.await_and_process_response(packet_id, bytes) == b"exact"


def test_a_forked_child_cannot_disturb_the_store(broker, run, topic, tmp_path):
    program = f"""if True:
        import os, sys, tbus_client
        client = tbus_client.TBusClient({topic!r}, {broker.url!r}, session_store="db")
        for step in (client.connect_to_broker, lambda: os._exit(0)):
            if not os.fork():
                for call in (client.failed_messages, client.connect_to_broker):
                    try:
                        call()
                    except tbus_client.Disconnected as error:
                        print("parent" in str(error))
                sys.exit(client.disconnect())
            os.wait()
            if client.connected:
                client.publish_message({topic!r}, b"after", timeout=60)
            step()
    """
    assert python("-c", program, cwd=tmp_path).stdout.split() == ["True"] * 4
    with run() as client:
        assert listen(client, topic, 1) == [b"after"]


def test_a_broker_without_extended_sessions_is_still_served(topic):
    command = [sys.executable, Path(__file__).with_name("faulty_broker.py")]
    flags = ("--extension", "resilient", "--retcp-port", 0, "--retcp-store", ":memory:")
    broker = Process(*flags, command=[*command, "has_no_extended_sessions"])
    try:
        port = re.search(r':(\d+)"', broker.await_log("retcp port"))[1]
        with tbus.client.TBusClient(
            topic, f"retcp://127.0.0.1:{port}", session_store=":memory:"
        ) as it:
            it.subscribe(topic, bytes.upper)
            assert it.request(topic, b"a") == b"A"
    finally:
        assert broker.kill() == ""
