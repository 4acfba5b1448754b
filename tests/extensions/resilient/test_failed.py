"""What a handler fails on, and what the broker refuses, is kept; and nothing else suffers."""

import asyncio
import json
import lzma
import queue
import signal
import time
from pathlib import Path

import jwt
import pytest

import tbus.client
from tests.extensions.resilient.running import listen, publish, python, start
from tests.generators.python.generated import PATIENCE

SECRET = "s" * 40


@pytest.fixture(autouse=True)
def short_rests(monkeypatch):
    monkeypatch.setattr("tbus.client.extensions.resilient.inbox._FIRST_BACKOFF_SECONDS", 0.001)


def take(got, count):
    return [got.get(timeout=PATIENCE) for _ in range(count)]


def failing(got, failures):
    """A handler that raises so often for each payload."""

    def handler(payload):
        got.put(payload)
        if failures.get(payload):
            failures[payload] -= 1
            raise KeyError(payload)
        return payload

    return handler


def test_a_handler_is_tried_again_in_order_and_then_its_message_is_kept(broker, run, topic):
    got = queue.SimpleQueue()
    with run() as client:
        client.subscribe(topic, failing(got, {b"1": 2, b"2": 5}))
        publish(broker, topic, b"1", b"2", b"3")
        assert take(got, 9) == [b"1"] * 3 + [b"2"] * 5 + [b"3"]
        [failed] = client.failed_messages()
        assert (failed.topic, failed.payload, failed.topic_filter) == (topic, b"2", topic)
        assert failed.reason == "KeyError: b'2'"
        with pytest.raises(ValueError, match="no failed message has the id 7"):
            client.replay_failed([failed.id, 7])
        assert (client.replay_failed([]), client.replay_failed([failed.id])) == (0, 1)
        assert take(got, 1) == [b"2"] and client.failed_messages() == []


def test_asyncio_tries_again_too_and_drain_waits_for_that(run, topic):
    async def main():
        got = asyncio.Queue()

        async def fail(payload):
            await got.put(payload)
            raise KeyError

        async with run(kind="AsyncTBusClient", handler_attempts=3) as client:
            await client.subscribe(topic, fail)
            await client.publish_message(topic, b"1")
            await client.flush()
            await client.drain()
        return got.qsize(), [each.payload for each in client.failed_messages()]

    assert asyncio.run(asyncio.wait_for(main(), PATIENCE)) == (3, [b"1"])


def test_the_shell_lists_replays_and_discards(broker, topic):
    def shell(*flags):
        done = python("-m", "tbus_client", "failed", broker.url, "--id", topic, *flags)
        return done.stdout + done.stderr

    with tbus.client.TBusClient(topic, broker.url, handler_attempts=1) as client:
        client.subscribe(topic, int)
        publish(broker, topic, b"one", b"two\n")
        client.drain()
    first, second = (line.split("\t") for line in shell().splitlines())
    assert (first[:3], second[:3]) == (["1", topic, "one"], ["2", topic, "two\\n"])
    assert shell("--discard", 1) + shell("--replay") == "1 discarded\n1 will be replayed\n"
    assert json.loads(shell("--json"))["is_replayed"]
    with client:
        assert listen(client, topic, 1) == [b"two\n"]
    assert client.failed_messages() == []


def test_a_handler_that_kills_its_process_does_not_do_so_for_ever(broker, topic, tmp_path):
    program = f"""if True:
        import os, tbus_client
        client = tbus_client.TBusClient({topic!r}, {broker.url!r}, handler_attempts=1)
        client.connect_to_broker()
        def handle(payload):
            print(payload.decode(), flush=True)
            if payload == b"poison":
                os._exit(9)
        if not client.published:
            for payload in (b"before", b"poison", b"after"):
                client.publish_message({topic!r}, payload, timeout=60)
        client.subscribe({topic!r}, handle)
        client.drain()
        print(*(each.reason for each in client.failed_messages()))
    """
    assert [python("-c", program).stdout for _ in range(3)] == [
        "before\npoison\n",
        "poison\n",
        "after\nthe process ended in its handler, again and again\n",
    ]


def test_a_request_is_tried_again_unless_its_caller_can_be_told(run, topic):
    got = queue.SimpleQueue()
    with run() as client:
        client.subscribe(topic, failing(got, {b"1": 2}))
        assert client.request(topic, b"1") == b"1" and got.qsize() == 3
    with run(error_replies=True) as client:
        client.subscribe(topic, failing(got, {b"2": 1}))
        with pytest.raises(tbus.client.HandlerFailed, match="KeyError"):
            client.request(topic, b"2")
        assert got.qsize() == 4 and client.failed_messages() == []


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strict")
    (folder / "key").write_text(SECRET)
    rights = 'publish = ["t/#"]\nsubscribe = ["t/#"]\nanswer = ["t/#"]\nids = ["t*"]\n'
    (folder / "rights").write_text(f"version = 2\n[identity.ann]\n{rights}")
    flags = ("--extension", "auth,errors", "--auth-secret", folder / "key")
    flags += ("--auth-rights", folder / "rights", "--max-packet", 1000)
    broker = start(folder / "db", *flags, "--max-topic-length", 300, "--max-topic-depth", 5)
    yield broker
    assert broker.kill() == ""


def token(life=600):
    return jwt.encode({"sub": "ann", "exp": time.time() + life}, SECRET)


def test_what_the_broker_can_never_take_is_refused_at_the_call(strict, run):
    with run(strict.url, token=token(), error_replies=True) as client:
        for send in (client.publish_message, client.request):
            with pytest.raises(tbus.client.InvalidPayload, match="limit of 1000"):
                send("t/a", bytes(1000))
            for topic in ("t/" + "\N{SNOWMAN}" * 100, "t/a/b/c/d/e", "$watch/t", "$SYS/refused"):
                with pytest.raises(tbus.client.InvalidTopic):
                    send(topic, b"")
        client.subscribe("t/large", lambda _: bytes(1000))
        with pytest.raises(tbus.client.HandlerFailed):
            client.request("t/large", b"asked")
        for _ in range(50):  # together they are far over the limit
            client.publish_message("t/small", bytes(900), timeout=60)
        assert listen(client, "t/small", 50) == [bytes(900)] * 50
        [failed] = client.failed_messages()
        assert (client.published, failed.payload, failed.is_request) == (50, b"asked", True)


@pytest.mark.parametrize("call", ["flush", "disconnect"])
def test_a_forbidden_publish_is_an_error_once_and_takes_no_other_with_it(strict, run, call):
    with run(strict.url, token=token()) as client:
        with pytest.raises(tbus.client.Refused, match="may not publish on secret"):
            client.request("secret", b"")
        for topic in (f"t/{call}", "secret", f"t/{call}"):
            client.publish_message(topic, topic.encode(), timeout=60)
        with pytest.raises(tbus.client.Refused, match="may not publish on secret") as raised:
            getattr(client, call)()
    with client:
        assert len(listen(client, f"t/{call}", 2)) == 2 and raised.value.code == 135
        assert [(it.payload, it.topic_filter) for it in client.failed_messages()] == [
            (b"secret", None)
        ]


def test_a_session_outlives_its_tokens_if_there_are_new_ones(strict, run, topic):
    tokens, got = [], queue.SimpleQueue()

    def renewing():
        tokens.append(token(life=1.5))
        return tokens[-1]

    with run(strict.url, token=renewing) as client:
        client.subscribe(f"t/{topic}", got.put)
        count, deadline = 0, time.monotonic() + PATIENCE
        while len(tokens) < 2 and time.monotonic() < deadline:
            client.publish_message(f"t/{topic}", b"%d" % count)
            count += 1
            time.sleep(0.005)
        assert take(got, count) == [b"%d" % number for number in range(count)]
    assert len(tokens) > 1


def test_with_a_token_that_has_expired_the_session_waits_for_the_next_run(strict, run, topic):
    client = run(strict.url, token=(first := token(life=1.5)))
    client.connect_to_broker()
    client.subscribe(f"t/{topic}", print)
    with pytest.raises(tbus.client.Disconnected, match="expired") as raised:
        client.wait_closed(PATIENCE)
    with pytest.raises(tbus.client.Refused, match="keeps the session for a new token"):
        run(strict.url, token=first).connect_to_broker()
    with tbus.client.TBusClient(f"{topic}-other", strict.url, token=token()) as other:
        other.publish_message(f"t/{topic}", b"meanwhile")
    with run(strict.url, token=token()) as client:
        assert listen(client, f"t/{topic}", 1) == [b"meanwhile"] and raised.value.code == 135


def test_a_store_that_the_first_release_wedged_is_freed(tmp_path):
    """That release wrote both files. The client's has a message of 17 MiB, and one behind it."""
    for side in ("broker", "client"):
        packed = Path(__file__).with_name(f"wedged-{side}-v1.sqlite.xz").read_bytes()
        (tmp_path / side).write_bytes(lzma.decompress(packed))
    broker = start(tmp_path / "broker")
    try:
        witness = broker.client("witness", "t")
        with tbus.client.TBusClient(
            "wedged", broker.url, session_store=tmp_path / "client"
        ) as client:
            client.publish_message("t", b"new")
            assert [witness.read().payload, witness.read().payload] == [b"after", b"new"]
            [failed] = client.failed_messages()
            assert failed.payload == bytes(17 << 20) and "--max-packet" in failed.reason
            client.replay_failed()
            assert [each.is_replayed for each in client.failed_messages()] == [False]
    finally:
        assert broker.kill() == ""


def test_what_a_lost_session_had_not_sent_can_be_replayed(run, topic):
    broker = start(":memory:")
    try:
        client = run(broker.url)
        client.connect_to_broker()
        broker.kill()
        client.publish_message(topic, b"unsent", timeout=60)
        broker = start(":memory:", port=broker.retcp_port)
        with pytest.raises(tbus.client.SessionLost, match="1 that were not acknowledged are kept"):
            client.wait_closed(PATIENCE)
        assert client.replay_failed() == 1
        with client:
            assert listen(client, topic, 1) == [b"unsent"]
    finally:
        assert broker.kill() == ""


def test_a_message_that_waits_for_another_attempt_outlives_the_run(run, topic, monkeypatch):
    monkeypatch.setattr("tbus.client.extensions.resilient.inbox._FIRST_BACKOFF_SECONDS", 20)
    monkeypatch.setattr("tbus.client.shell.engine.HANDLER_GRACE_SECONDS", 0.05)
    got = queue.SimpleQueue()
    with run() as client:
        client.subscribe(topic, failing(got, {b"1": 1}))
        client.publish_message(topic, b"1")
        assert take(got, 1) == [b"1"]
    with client:
        assert listen(client, topic, 1) == [b"1"]


@pytest.mark.slow
def test_when_a_right_is_withdrawn_each_message_is_delivered_or_kept(run, tmp_path):
    (tmp_path / "key").write_text(SECRET)
    rights = 'version = 2\n[identity.bob]\neverything = true\n[identity.ann]\nids = ["*"]\n'
    (tmp_path / "rights").write_text(f'{rights}publish = ["t"]\nsubscribe = ["u"]\n')
    flags = ("--auth-secret", tmp_path / "key", "--auth-rights", tmp_path / "rights")
    broker, got = start(":memory:", "--extension", "auth", *flags), []
    bobs = jwt.encode({"sub": "bob", "exp": time.time() + 600}, SECRET)
    try:
        with tbus.client.TBusClient("bob", broker.url, token=bobs) as reader:
            reader.subscribe("t", got.append)
            client = run(broker.url, token=token())
            client.connect_to_broker()
            client.subscribe("u", print)
            (tmp_path / "rights").write_text(rights)
            with pytest.raises(tbus.client.Disconnected, match="135"):
                for number in range(100_000):
                    client.publish_message("t", b"%d" % number)
                    if number == 500:
                        broker.process.send_signal(signal.SIGHUP)
            with pytest.raises(tbus.client.Disconnected):
                client.wait_closed(PATIENCE)
            reader.drain()
        kept = [each.payload for each in client.failed_messages()]
        assert sorted(map(int, got + kept)) == list(range(number))
    finally:
        assert broker.kill() == ""
