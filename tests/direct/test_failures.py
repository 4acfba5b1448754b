"""Nodes whose peers are dead, slow or broken, or whose directory is."""

import contextlib
import subprocess
import sys
import threading

import pytest

from tbus.client import Disconnected, NoResponder, ResponderGone, TimedOut
from tbus.client.direct import Node, Undelivered
from tbus.client.direct.core import routes
from tbus.codec import direct as wire
from tests.direct.rig import PATIENCE, Raw, RawNode, eventually, topic
from tests.direct.test_node import bodies, echo


@pytest.fixture
def raw(directory):
    with contextlib.closing(RawNode(directory)) as it:
        yield it


def stop(directory, *nodes):
    directory.stop()
    eventually(lambda: not any(each.has_directory for each in nodes))


def test_no_directory_at_the_start(directory):
    directory.stop()
    with pytest.raises(Disconnected, match="connection refused"):
        Node(directory.address).connect()


def test_routes_outlive_the_directory_and_nodes_register_again(node, directory):
    provider, asker = node(), node()
    provider.provide("echo.*", echo)
    events = provider.subscribe("events")
    assert (asker.request("echo.old", b"1"), asker.signal("events", b"1")) == (b"1", 1)
    stop(directory, provider, asker)
    assert (asker.request("echo.old", b"2"), asker.signal("events", b"2")) == (b"2", 1)
    with pytest.raises(Disconnected, match="is away"):
        asker.request("echo.new", timeout=0.05)
    directory.start()
    eventually(lambda: asker.lookup("echo.new") and asker.has_directory)
    assert (asker.request("echo.new", b"3"), asker.signal("events", b"3")) == (b"3", 1)
    assert bodies(provider, events, 3) == [b"1", b"2", b"3"]


def test_a_subscriber_that_is_late_to_return_misses_nothing(node, directory, raw, monkeypatch):
    monkeypatch.setattr(routes, "RETURN_SECONDS", 1000)
    sender = node()
    raw.subscribe("events")
    assert sender.signal("events") == 1
    stop(directory, sender)
    directory.start()
    eventually(lambda: sender.has_directory)
    assert sender.signal("events") == 1  # though the new directory has never heard of it
    monkeypatch.setattr(routes, "RETURN_SECONDS", 0)
    stop(directory, sender)
    directory.start()
    eventually(lambda: sender.has_directory)
    assert sender.signal("events") == 0


def test_a_provider_that_dies_gives_an_error(node, raw):
    asker = node()
    raw.subscribe("job", request=True)
    future = asker.submit("job")
    with contextlib.closing(raw.accept()) as link:
        assert link.next().topic == topic("job")
    assert isinstance(future.exception(PATIENCE), ResponderGone)
    raw.close()
    with pytest.raises((ResponderGone, NoResponder)):
        asker.request("job")


def test_a_dead_peer_gives_an_error_without_the_directory_too(node, directory, raw):
    sender = node()
    raw.subscribe("a", request=True)
    raw.subscribe("a", sub_id=2)
    assert len(sender.lookup("a")) == 2
    stop(directory, sender)
    raw.close()
    with pytest.raises(ResponderGone, match="cannot be reached"):
        sender.request("a")
    sender.signal("a")
    with pytest.raises(Undelivered):
        sender.flush()
    sender.flush()  # it is told once


def test_a_request_waits_for_a_provider_that_restarts(node):
    first, asker = node(id="db"), node()
    first.provide("get", echo, persist=PATIENCE, exclusive=True)
    assert asker.request("get", b"1") == b"1"
    first.close()
    future = asker.submit("get", b"2")
    assert node(id="db").provide("get", echo, exclusive=True).resumed
    assert future.result(PATIENCE) == b"2"


def test_a_provider_that_does_not_come_back(node):
    provider, asker = node(), node()
    provider.provide("get", echo, persist=0.2)
    provider.close()
    with pytest.raises((ResponderGone, NoResponder)):
        asker.request("get")


@pytest.mark.parametrize("listen", [True, "relay"])
def test_a_slow_subscriber_stops_the_sender_and_loses_nothing(node, listen):
    subscriber, sender = node(listen=listen), node(max_out_bytes=1 << 20)
    events, sent = subscriber.subscribe("a"), 0
    sender._engine.peers._timeout = 0.3  # and not for connecting, on a busy machine
    with pytest.raises(TimedOut, match="too slow"):
        while sent < 1000:
            sender.lookup("a")
            sender.signal("a", sent.to_bytes(4) * (1 << 16))
            sent += 1
    assert [int.from_bytes(it[:4]) for it in bodies(subscriber, events, sent)] == [*range(sent)]


def test_what_a_stuck_subscriber_never_took_is_told_at_close(node, raw):
    sender = node()
    raw.subscribe("a")
    sender.signal("a", bytes(16 << 20))
    with pytest.raises(TimedOut):
        sender.flush(0.05)
    with pytest.raises(Undelivered):
        sender.close(timeout=0.05)


def test_a_signal_whose_time_is_up_is_dropped_and_told(node, raw, caplog):
    sender = node(max_out_bytes=64 << 20)
    raw.subscribe("a")
    sender.signal("a", bytes(16 << 20))
    sender.signal("a", b"late", timeout=0.05)
    eventually(lambda: "its time was up" in caplog.text)
    sender.signal("a", b"last")
    with contextlib.closing(raw.accept()) as link:
        assert [len(link.next().body), link.next().body] == [16 << 20, b"last"]
        with pytest.raises(Undelivered, match="time was up"):
            sender.flush()


def test_close_sends_what_is_queued_and_handles_what_has_arrived(node):
    subscriber, sender, seen, release = node(), node(), [], threading.Event()
    subscriber.subscribe("a", lambda message: release.wait(PATIENCE) and seen.append(message.body))
    for number in range(500):
        sender.signal("a", b"%d" % number)
    sender.close()
    release.set()
    subscriber.close()
    assert seen == [b"%d" % number for number in range(500)]


def test_a_subscriber_that_leaves_is_no_loss_and_a_handler_may_close(node):
    subscriber, sender = node(), node()
    subscriber.subscribe("a", lambda _: subscriber.close())
    eventually(lambda: sender.signal("a") == 0)
    assert subscriber.wait_closed(PATIENCE)
    sender.close()


def test_a_program_that_forgets_to_close_loses_nothing(node, directory):
    subscriber = node()
    events = subscriber.subscribe("a")
    program = f"""
from tbus.client.direct import Node
(node := Node({directory.address!r})).connect()
node.signal("a", bytes(16 << 20))
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=4 * PATIENCE)
    assert bodies(subscriber, events, 1) == [bytes(16 << 20)]


ENDLESS_TOPIC = (400_000).to_bytes(4) + b"\x11\0" + b"\x01a" * 200_000


@pytest.mark.parametrize(
    "data",
    [
        bytes(6),
        b"\xff\xff\xff\xff\x11\0",
        b"\0\0\0\1\x11\0\x05",
        b"\0\0\0\4\7\0abcd",
        ENDLESS_TOPIC,
    ],
    ids=["type", "length", "cut-off", "misplaced", "topic"],
)
def test_a_malformed_message_ends_only_its_own_connection(node, data):
    provider, asker = node(), node()
    provider.provide("echo", echo)
    with contextlib.closing(Raw.to(asker.lookup("echo")[0].remote[0].port)) as link:
        link.sock.sendall(data)
        assert (type(link.next()), link.next()) == (wire.Error, None)
    assert asker.request("echo", b"x") == b"x"


def test_an_old_route_that_fits_a_new_process_reaches_no_handler(node):
    provider = node()
    provider.provide("new", echo)
    [target] = provider.lookup("new")
    with contextlib.closing(Raw.to(target.remote[0].port)) as link:
        link.send(
            wire.Request(topic=topic("old"), sub_id=target.sub_id, corr_id=5, timeout=0, body=b"")
        )
        assert link.next() == wire.NoReply(no_sub=True, corr_id=5)
