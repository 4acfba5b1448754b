"""Requests and signals while providers, subscribers, readers and the directory come and go."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tbus.client import Disconnected, ResponderGone
from tbus.client.direct import NoReply, Undelivered
from tbus.client.direct.core import routes
from tbus.codec import direct as wire
from tbus.spec.protocols.direct.constants import FAREWELL
from tests.direct.rig import PATIENCE, RawNode, eventually
from tests.direct.test_failures import raw, stop  # noqa: F401
from tests.direct.test_node import echo


def test_a_stream_that_is_not_read_holds_up_no_request_and_stops_when_it_is_dropped(node):
    provider, asker, stopped = node(), node(), threading.Event()

    def scan(message):
        try:
            while True:
                message.reply(bytes(1 << 20), more=True)
        except Disconnected:
            stopped.set()

    provider.provide("scan", scan)
    provider.provide("get", echo)
    rows = asker.replies("scan", timeout=10 * PATIENCE)
    eventually(lambda: any(call.held for call in [*asker._engine.calls.open]))
    assert asker.request("get", b"1") == b"1"
    assert [each.body for each in asker.replies("get", b"2")] == [b"2"]
    del rows
    assert stopped.wait(PATIENCE)


def test_a_request_waits_for_the_successor_of_a_provider_that_is_closing(node):
    first, asker = node(id="db"), node()
    began, may_end = threading.Event(), threading.Event()

    def slow(_):
        began.set()
        may_end.wait(PATIENCE)
        return b"first"

    first.provide("get", slow, persist=PATIENCE, exclusive=True)
    early = asker.submit("get")
    assert began.wait(PATIENCE)
    with ThreadPoolExecutor() as pool:
        pool.submit(first.close)
        eventually(lambda: not first._engine.registration.listeners.sockets)
        late = asker.submit("get", b"second")
        eventually(lambda: any(call.error for call in [*asker._engine.calls.open]) or late.done())
        try:
            assert node(id="db").provide("get", echo, exclusive=True).resumed
            assert late.result(PATIENCE) == b"second"
        finally:
            may_end.set()
    assert early.result(PATIENCE) == b"first"


def test_a_live_provider_that_denies_its_subscription_is_not_waited_for(node, raw):  # noqa: F811
    raw.subscribe("job", request=True)
    future = node().submit("job")
    with contextlib.closing(raw.accept()) as link:
        while request := link.next():
            link.send(wire.NoReply(no_sub=True, corr_id=request.corr_id))
            with contextlib.suppress(TimeoutError):
                assert isinstance(future.exception(1), NoReply)
                break
    assert future.exception(0).no_sub


def test_a_request_that_crosses_a_farewell_goes_to_another_provider(node, raw):  # noqa: F811
    raw.subscribe("job", request=True, priority=1)
    node().provide("job", echo)
    future = node().submit("job", b"1")
    with contextlib.closing(raw.accept()) as link:
        link.next()
        link.send(wire.Error(message=FAREWELL))
    assert future.result(PATIENCE) == b"1"


@pytest.mark.parametrize("listen", [True, "relay"])
def test_a_node_says_farewell_unless_it_has_begun_a_request(node, listen):
    provider, idle, waiting = node(listen=listen), node(), node()
    jobs = provider.provide("job", priority=1)
    provider.provide("ping", echo)
    node().provide("job", echo)
    future = waiting.submit("job")
    provider.receive(jobs, PATIENCE)
    provider.close()
    assert isinstance(future.exception(PATIENCE), ResponderGone)

    provider.connect()
    provider.provide("ping", echo)
    idle.request("ping")
    (link,) = idle._engine.peers.links
    provider.close()
    eventually(lambda: not link.is_open)
    assert link.said_farewell


def test_the_signals_of_a_dead_subscriber_are_lost_even_if_the_directory_tells_first(node, raw):  # noqa: F811
    sender = node()
    raw.subscribe("a")
    sender.signal("a", bytes(16 << 20))
    with contextlib.closing(raw.accept()) as link:
        link.sock.recv(1)
        raw.close()
        eventually(lambda: not sender.lookup("a"))
    with pytest.raises(Undelivered):
        sender.flush()


def test_a_new_topic_is_not_looked_up_before_the_others_have_returned(node, directory, monkeypatch):
    monkeypatch.setattr(routes, "_SETTLING_SECONDS", 1000)
    asker = node()
    stop(directory, asker)
    directory.start()
    eventually(lambda: asker.has_directory)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(asker.request, "job", b"1")
        eventually(lambda: "job" in asker._engine.routes._routes)
        node().provide("job", echo)
        asker._engine.routes._settles_at = 0
        assert future.result(PATIENCE) == b"1"


def test_late_subscribers_with_the_same_sub_id_all_keep_their_place(node, directory, monkeypatch):
    monkeypatch.setattr(routes, "RETURN_SECONDS", 1000)
    sender = node()
    with contextlib.ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(contextlib.closing(RawNode(directory))).subscribe("a", sub_id=1)
        assert len(sender.lookup("a")) == 3
        stop(directory, sender)
        directory.start()
        eventually(lambda: sender.has_directory)
        assert len(sender.lookup("a")) == 3


def test_a_node_cannot_end_the_subscription_of_another(node):
    owner, other = node(), node()
    events = owner.subscribe("a")
    other.unsubscribe(events)
    other.signal("a", b"1")
    assert owner.receive(events, None).body == b"1"


def test_a_port_that_the_directory_cannot_reach_is_relayed_for_a_unix_client_too(node, directory):
    node(f"unix:{directory.unix_path}", listen="127.0.0.2").provide("job", echo)
    assert node().request("job", b"1") == b"1"
