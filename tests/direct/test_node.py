"""The threaded node, with a real directory and real sockets."""

import math
import queue
import threading
from concurrent.futures import as_completed

import pytest

from tbus.client import Disconnected, InvalidPayload, InvalidTopic, NoResponder, TimedOut
from tbus.client.direct import (
    Ambiguous,
    BodyReader,
    BodyWriter,
    Node,
    NoReply,
    SubscriptionRefused,
)
from tbus.client.direct.core import routes
from tests.direct.rig import PATIENCE, Directory, eventually


def echo(message):
    return message.body


def bodies(node, subscription, count):
    return [node.receive(subscription, PATIENCE).body for _ in range(count)]


@pytest.fixture(params=["tcp", "unix", "relay"])
def listen(request, tmp_path):
    return {"tcp": True, "unix": f"unix:{tmp_path}/n", "relay": "relay"}[request.param]


def test_signals_and_requests_by_every_way(node, listen):
    provider, sender = node(listen=listen), node(listen=False)
    provider.provide("echo.*", lambda message: message.topic.encode() + message.body)
    events = provider.subscribe("events.*")
    sent = [(f"events.n{number % 50}", b"%d" % number) for number in range(1000)]
    assert {sender.signal(*each) for each in sent} == {1}
    assert bodies(provider, events, 1000) == [body for _, body in sent]
    assert sender.request("echo.a", large := bytes(5 << 20)) == b"echo.a" + large


def test_directory_by_unix_socket_from_the_environment_or_a_file(directory, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "tbus").mkdir()
    (tmp_path / "tbus/directory").write_text(f"# ours\r\n{directory.address}\r\n", "utf-16")
    monkeypatch.delenv("TBUS_DIRECTORY", raising=False)
    by_file = Node(id="db")
    monkeypatch.setenv("TBUS_DIRECTORY", f"unix:{directory.unix_path}")
    with by_file, Node(listen="relay") as by_variable:
        by_variable.provide("echo", echo)
        assert by_file.request("echo", b"hi") == b"hi"
        assert by_file.id == "org.testos.bus.directory.db"


def test_a_subscription_is_known_to_every_sender_when_it_returns(node):
    subscriber, sender = node(), node()
    for number in range(100):
        name = f"t{number}"
        assert sender.signal(name) == 0  # the empty answer is cached
        subscription = subscriber.subscribe(name)
        assert sender.signal(name, b"x") == 1
        assert bodies(subscriber, subscription, 1) == [b"x"]


def test_each_subscription_gets_a_signal_once_and_one_handler_keeps_their_order(node):
    subscriber, sender, seen = node(), node(), queue.Queue()
    subscriber.subscribe("a", seen.put)
    subscriber.subscribe("b", seen.put)
    everything = subscriber.subscribe("*")
    subscriber.provide("a", echo)
    names = ["a", "b"] * 200
    assert {sender.signal(name) for name in names} == {2}
    assert [seen.get(timeout=PATIENCE).topic for _ in names] == names
    assert [subscriber.receive(everything, PATIENCE).topic for _ in names] == names


def test_exclusive_and_local_signals(node):
    near, far = node(), node()
    own, other = near.subscribe("a"), far.subscribe("a")
    with pytest.raises(Ambiguous):
        near.signal("a", b"refused", exclusive=True)
    assert (near.signal("a", b"local", local=True), near.signal("a", b"all")) == (1, 2)
    assert (bodies(near, own, 2), bodies(far, other, 1)) == ([b"local", b"all"], [b"all"])


def test_the_best_provider_is_asked_and_equal_ones_take_turns(node):
    provider, asker = node(), node()
    provider.provide("a.*", lambda _: b"wide")
    assert asker.request("a.b") == b"wide"
    provider.provide("a.b", lambda _: b"one")
    provider.provide("a.b", lambda _: b"two")
    assert sorted(asker.request("a.b") for _ in range(4)) == [b"one", b"one", b"two", b"two"]
    urgent = provider.provide("*", lambda _: b"urgent", priority=1)
    assert asker.request("a.b") == b"urgent"
    with pytest.raises(Ambiguous):
        asker.request("a.b", exclusive=True)
    assert [str(each.topic) for each in asker.lookup("a.*")] == ["*", "a.b", "a.b", "a.*"]
    provider.unsubscribe(urgent)
    assert asker.request("a.c") == b"wide"


def test_no_reply(node, caplog):
    provider, asker = node(), node()
    provider.provide("none", lambda _: None)
    provider.provide("raises", lambda _: 1 / 0)
    provider.provide("text", lambda _: "not bytes")
    for name, is_error in {"none": False, "raises": True, "text": True}.items():
        with pytest.raises(NoReply) as raised:
            asker.request(name)
        assert raised.value.error == is_error
    assert "ZeroDivisionError" in caplog.text
    with pytest.raises(NoResponder):
        asker.request("nobody")


def count_to(message):
    for number in range(int(message.body)):
        message.reply(b"%d" % number, more=True)


def test_many_replies_from_many_providers(node, listen):
    first, second, asker = node(listen=listen), node(), node()
    first.provide("count", count_to)
    assert [reply.body for reply in asker.replies("count", b"3")] == [b"0", b"1", b"2"]
    second.provide("count", lambda _: b"end")
    found = sorted((it.body, it.is_last) for it in asker.replies("count", b"1", multi_target=True))
    assert found == [(b"0", False), (b"end", True)]


def test_one_failing_provider_of_many_is_told_after_the_others_replies(node):
    provider, asker, found = node(), node(), []
    provider.provide("a", lambda message: message.decline(error=True))
    provider.provide("a", echo)
    with pytest.raises(NoReply):
        for reply in asker.replies("a", b"x", multi_target=True, multi_result=False):
            found.append(reply.body)
    assert found == [b"x"]


def test_replies_as_futures_within_the_limit_on_open_requests(node):
    provider, asker = node(), node(max_requests=3)
    provider.provide("echo", echo)
    futures = {asker.submit("echo", b"%d" % number): b"%d" % number for number in range(200)}
    assert all(each.result() == futures[each] for each in as_completed(futures, PATIENCE))
    assert isinstance(asker.submit("nobody").exception(), NoResponder)


def test_threads_that_share_a_node_each_get_their_own_reply(node):
    provider, asker, found = node(), node(), {}
    provider.provide("echo", echo)

    def ask(name):
        found[name] = {asker.request("echo", name) for _ in range(200)}

    threads = [threading.Thread(target=ask, args=[b"%d" % number]) for number in range(4)]
    for action in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            action(thread)
    assert found == {b"%d" % number: {b"%d" % number} for number in range(4)}


def test_a_blocked_handler_holds_up_no_other_and_a_handler_may_ask(node):
    provider, asker, release = node(), node(), threading.Event()
    provider.provide("slow", lambda _: release.wait(PATIENCE) and b"late")
    provider.provide("inner", echo)
    provider.provide("outer", lambda message: provider.request("inner", message.body))
    slow = asker.submit("slow")
    assert asker.request("outer", b"x") == b"x"
    release.set()
    assert slow.result(PATIENCE) == b"late"


def test_concurrency(node):
    provider, asker, together = node(), node(), threading.Barrier(5)
    provider.provide("meet", lambda _: b"%d" % together.wait(PATIENCE), concurrency=5)
    futures = [asker.submit("meet") for _ in range(5)]
    assert sorted(int(each.result()) for each in futures) == [0, 1, 2, 3, 4]


def test_a_queue_of_requests_and_a_timeout(node):
    provider, asker = node(), node()
    jobs = provider.provide("job")
    with pytest.raises(TimedOut):
        asker.request("job", b"unwanted", timeout=0.05)
    future = asker.submit("job", b"x", timeout=math.inf)
    while (message := provider.receive(jobs, PATIENCE)).body != b"x":
        pass
    with pytest.raises(ValueError, match="only one reply"):
        message.reply(b"part", more=True)
    message.reply(b"done")
    assert future.result(PATIENCE) == b"done"
    with pytest.raises(TimedOut):
        provider.receive(jobs, 0.01)


def test_waiting_requests_go_to_another_provider_when_one_unsubscribes(node):
    leaving, staying, asker = node(), node(), node()
    jobs = leaving.provide("job", priority=1)
    staying.provide("job", echo)
    future = asker.submit("job", b"x")
    leaving.unsubscribe(jobs)
    assert future.result(PATIENCE) == b"x"


def test_refusals_have_their_flags(node):
    owner, other = node(), node()
    owner.provide("a", echo, exclusive=True, no_subtopics=True)
    for name, flag in ("a.*", "conflict"), ("a.b", "subtopic"):
        with pytest.raises(SubscriptionRefused) as raised:
            other.subscribe(name)
        assert getattr(raised.value, flag)


def test_bad_arguments(node, directory):
    it = node()
    for name in "", "a/b", "a..b", "a.*.b", "é", "a.*", "a" * 256, ".".join("a" * 65):
        with pytest.raises(InvalidTopic):
            it.signal(name)
    for body in "text", bytes((16 << 20) + 1):
        with pytest.raises(InvalidPayload):
            it.request("a", body)
    for options in {"id": "a-b"}, {"timeout": 0}, {"listen": ["relay", "::1"]}, {"max_requests": 0}:
        with pytest.raises(ValueError):
            Node(directory.address, **options)
    with pytest.raises(Disconnected, match="not connected"):
        Node(directory.address).signal("a")
    it.close()
    with pytest.raises(Disconnected, match="not connected"):
        it.request("a")


@pytest.mark.parametrize("seconds", [0, 0.02])
def test_answers_that_expire_and_a_full_cache(seconds, monkeypatch):
    monkeypatch.setattr(routes, "MAX_ROUTES", 3)
    with (
        Directory(cache_seconds=seconds) as directory,
        Node(directory.address) as subscriber,
        Node(directory.address) as sender,
    ):
        for number in range(20):
            name = f"t{number % 5}"
            eventually(lambda name=name: sender.signal(name) == 0)
            subscription = subscriber.subscribe(name)
            assert sender.signal(name) == 1
            subscriber.unsubscribe(subscription)


def test_bodies_of_numbers_and_strings():
    body = BodyWriter().number(1, 1).number(-2, 6, signed=True).string("ž").z_string("a")
    data = bytes(body.write(b"\xff").string_to_end("end"))
    assert data.hex() == "01fffffffffffe0002c5be6100ff656e64"
    it = BodyReader(data)
    read = it.number(1), it.number(6, signed=True), it.string(), it.z_string(), it.read(1)
    assert (*read, it.string_to_end()) == (1, -2, "ž", "a", b"\xff", "end")
    it.seek(0)
    for bad in lambda: it.read(99), lambda: BodyWriter().number(256, 1), it.string_to_end:
        with pytest.raises(InvalidPayload):
            bad()
