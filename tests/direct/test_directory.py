"""The directory, as a peer that speaks the wire format sees it."""

import contextlib
import socket
from ipaddress import ip_address
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from tbus.codec import direct as wire
from tbus.codec.direct_stream import address
from tbus.reference_broker.directory.core import session, subscriptions
from tbus.reference_broker.directory.core.connection import Connection
from tbus.reference_broker.directory.core.context import Context, Settings
from tbus.reference_broker.directory.core.entries import Place
from tbus.reference_broker.directory.core.relay import Relay
from tests.direct.rig import LOOPBACK, Directory, Raw, RawNode, eventually, topic


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


@pytest.fixture
def raw(directory, closing):
    return lambda *arguments, **options: closing(RawNode(directory, *arguments, **options))


def test_the_bytes_of_the_publication(directory, closing):
    """Written from its tables, and not with our codec."""
    link = closing(Raw.to(directory.port))
    reader = closing(link.sock.makefile("rb"))

    def exchange(sent, expected):
        link.sock.sendall(bytes.fromhex(sent))
        assert reader.read(len(bytes.fromhex(expected))) == bytes.fromhex(expected)

    own_id = b"\x03org\x06testos\x03bus\x09directory\x02db\0".hex()
    exchange("00000005 01 00 0001 026462", f"0000001f 02 00 0001 {own_id}")
    exchange("00000005 03 05 1234 00 0000", "")  # F_IP4 and F_TCP; a SelfAddr that says nothing
    exchange("0000000f 06 04 0161 012a 00 00000009 ffff 00000000", "00000004 07 00 00000009")
    exchange(
        "00000005 0a 00 0161 0162 00",
        "00000016 0b 04 0161 012a 00 00000009 ffff 00001770 09 1234 7f000001"
        "00000009 0d 00 0161 0162 00 00001770",
    )


def test_ids_differ(raw):
    ids = [raw(name).id for name in ("db", "db", "", "node")]
    assert len({tuple(each) for each in ids}) == 4


def test_exact_and_prefix_lookups(raw):
    subscriber, asker = raw(), raw()
    for sub_id, name in enumerate(["*", "a", "a.*", "a.b", "a.b.*", "a.b.c", "ab", "a.c"]):
        assert subscriber.subscribe(name, sub_id) == wire.SubAck(sub_id=sub_id)
    assert asker.look_up("a.b") == ["*", "a.*", "a.b", "a.b.*"]
    assert asker.look_up("a.b.*") == ["*", "a.*", "a.b", "a.b.*", "a.b.c"]
    assert asker.look_up("b") == ["*"]


def test_updates_come_before_the_suback_and_end_with_the_cache(raw, closing):
    subscriber, watcher = raw(), raw()
    assert watcher.look_up("a.b") == watcher.look_up("a.*") == []
    subscriber.subscribe("a.*")
    watcher.sock.setblocking(False)
    remote = address(LOOPBACK, subscriber.port)
    assert watcher.next().remote == remote
    watcher.sock.setblocking(True)
    subscriber.close()
    assert watcher.next() == wire.RplUnsub(topic=topic("a.*"), sub_id=1, remote=remote)
    with Directory(cache_seconds=0.01) as brief:
        subscriber, watcher = closing(RawNode(brief)), closing(RawNode(brief))
        watcher.look_up("a")
        sub_ids = iter(range(1 << 30))
        eventually(lambda: subscriber.subscribe("a", next(sub_ids)) and not watcher.look_up("b"))


def test_a_watcher_that_does_not_read_is_dropped_and_the_suback_follows(raw, monkeypatch):
    monkeypatch.setattr(subscriptions, "UPDATE_SECONDS", 0.1)
    subscriber, watcher = raw(), raw()
    watcher.look_up("*")
    watcher.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    for sub_id in range(count := 400):
        name = ".".join(["x" * 250] * 4)
        assert subscriber.subscribe(name, sub_id) == wire.SubAck(sub_id=sub_id)
    watcher.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
    *updates, last = iter(watcher.next, None)
    assert len(updates) < count and "update waiting" in last.message


@pytest.mark.parametrize(
    ("first", "second", "flag"),
    [
        (("a", "exclusive"), ("a.*", "request"), "conflict"),
        (("a", "request"), ("a", "exclusive"), "conflict"),
        (("a", "no_subtopic"), ("a.b.c", "request"), "subtopic"),
        (("a.b.c", "request"), ("a", "no_subtopic"), "subtopic"),
        (("a", "exclusive"), ("a.b", "exclusive"), None),
        (("a", "no_subtopic"), ("a", "no_subtopic"), None),
    ],
)
def test_claims_keep_out_other_nodes_only(raw, first, second, flag):
    owner, other = raw(), raw()
    owner.subscribe(first[0], **{first[1]: True})
    answer = other.subscribe(second[0], **{second[1]: True})
    assert getattr(answer, flag) if flag else answer == wire.SubAck(sub_id=1)
    assert owner.subscribe(second[0], 2, **{second[1]: True}) == wire.SubAck(sub_id=2) or not flag


def test_invalid_subscriptions(raw):
    assert raw(listens=False).subscribe("a").no_listen
    (it := raw()).subscribe("a")
    assert "in use" in it.subscribe("b").message
    assert "not a topic" in it.subscribe("a.*.b", 2).message


def test_a_held_subscription_is_awaited_resumed_and_ends(raw):
    first, asker = raw("db"), raw()
    first.subscribe("a", request=True, exclusive=True, timeout=6000)
    first.send(wire.Unsubscribe(topic=topic("a"), sub_id=1, timeout=6000))
    assert first.look_up("a") == asker.look_up("a") == ["a"]
    assert raw("other").subscribe("a").conflict
    asker.ask_exactly("a", timeout=6000)
    assert asker.look_up("b") == []  # so that one waits
    second = raw("db")
    assert second.subscribe("a", 5, request=True, exclusive=True, timeout=1).resumed
    new, answer, old = asker.next(), asker.next(), asker.next()
    assert (new.sub_id, answer.matches[0].remote.port, old.sub_id) == (5, second.port, 1)
    second.close()
    assert asker.next() == wire.RplUnsub(topic=topic("a"), sub_id=5, remote=new.remote)


def test_lookup_exact_filters_sorts_and_cuts(raw):
    it = raw()
    it.subscribe("a.*", 1, request=True)
    it.subscribe("a.b", 2, request=True)
    it.subscribe("*", 3, priority=1, request=True)
    it.subscribe("a.b", 4, priority=2)
    it.ask_exactly("a.b", request=True, most=2)
    assert [(each.sub_id, each.prefix_n) for each in it.next().matches] == [(3, 0), (2, 2)]
    it.ask_exactly("a.b")
    assert [each.sub_id for each in it.next().matches] == [4, 3, 2, 1]


def test_subscribing_to_subscriptions(raw):
    subscriber, spy = raw(), raw(listens=False)
    subscriber.subscribe("a.b", 1)
    assert (spy.subscribe("a.*", subsub=True).sub_id, spy.next()) == (1, wire.SubAck(sub_id=1))
    subscriber.subscribe("a.c", 2)
    assert spy.next().topic == topic("a.c")
    spy.send(wire.Unsubscribe(topic=topic("a.*"), sub_id=1, timeout=0))
    assert spy.look_up("b") == [] and subscriber.subscribe("a.d", 3) and spy.look_up("b") == []


@pytest.mark.parametrize("why", ["nat", "closed port"])
def test_the_relay(raw, closing, why):
    hidden, asker = raw(listens=False), raw()
    closing(closed := socket.socket()).bind(("127.0.0.1", 0))
    if why == "nat":
        hidden.listen(hidden.port, ip_address("192.0.2.1"))
    else:
        hidden.listen(closed.getsockname()[1])
    offer = hidden.subscribe("a", request=True)
    stranger, relay = (closing(Raw.to(offer.relay_address.port)) for _ in range(2))
    stranger.send(wire.RelayHello(client_id=hidden.id, relay_id=offer.relay_id ^ 1))
    assert isinstance(stranger.next(), wire.Error) and asker.look_up("a") == []
    relay.send(wire.RelayHello(client_id=hidden.id, relay_id=offer.relay_id))
    assert hidden.next() == wire.SubAck(sub_id=1)
    port = asker.next().remote.port
    senders = {body: closing(Raw.to(port)) for body in (b"one", b"two")}
    for body, sender in senders.items():
        sender.send(wire.Request(topic=topic("a"), sub_id=1, corr_id=9, timeout=0, body=body))
    for request in relay.next(), relay.next():
        relay.send(wire.Reply(corr_id=request.corr_id, body=request.body))
    for body, sender in senders.items():
        assert sender.next() == wire.Reply(corr_id=9, body=body)
    hidden.close()
    assert [sender.next() for sender in senders.values()] == [None, None]


def test_the_relay_passes_on_the_last_signals_of_a_sender_that_it_had_stopped():
    context = Context(Settings(), Mock(**{"open_port.return_value": (1, Mock())}), Mock())
    node = Connection(context, Mock(**{"backlog.return_value": 0}), 0)
    Relay(context, node, Mock())
    sender = context.network.open_port.call_args.args[0](Mock())
    node.on_full(True)
    sender.receive(data := wire.CODEC.encode(wire.Signal(topic=topic("a"), sub_id=1, body=b"")))
    node.link.write.assert_not_called()
    sender.peer_closed()
    node.link.write.assert_called_once_with(data)


def test_a_relay_that_is_not_taken_up(raw, monkeypatch):
    monkeypatch.setattr(session, "RELAY_SECONDS", 0.02)
    (it := raw(listens=False)).listen(0)
    assert isinstance(it.subscribe("a"), wire.ReverseRelay) and it.next().no_listen


@pytest.mark.parametrize(
    "data",
    [
        "00000000 00 00",
        "7fffffff 0a 00",
        "00000002 0a 00 0561",
        "00000003 0a 00 012f 00",
        "00000003 01 00 0001 00",
        "00000007 11 00 0161 00 00000001",
    ],
)
def test_a_bad_message_ends_only_its_own_connection(raw, data):
    good, bad = raw(), raw()
    bad.sock.sendall(bytes.fromhex(data))
    assert (type(bad.next()), bad.next(), good.look_up("a")) == (wire.Error, None, [])


def test_limits(closing):
    most = {"max_subscriptions": 1, "max_watches": 1, "max_connections": 2, "hello_seconds": 1}
    with Directory(**most) as small:
        it = closing(RawNode(small))
        assert it.subscribe("a") and it.subscribe("b", 2).server_fail
        it.send(wire.Lookup(topic=topic("c")), wire.Lookup(topic=topic("d")))
        assert [it.next().expire, it.next().expire] == [6000, 0]
        silent, extra = closing(Raw.to(small.port)), closing(Raw.to(small.port))
        assert "too many" in extra.next().message and "no ClientHello" in silent.next().message


def test_another_machine_is_given_an_address_that_it_can_use():
    def asker(peer):
        link = SimpleNamespace(peer_ip=ip_address(peer), own_ip=ip_address("192.0.2.1"))
        return SimpleNamespace(link=link, is_local=peer == "127.0.0.1")

    local, remote = Place(LOOPBACK, 7, "/l"), Place(ip_address("192.0.2.2"), 7, "/r", False)
    assert local.seen_from(asker("127.0.0.1")) == address(LOOPBACK, 7, "/l")
    assert local.seen_from(asker("192.0.2.2")) == address(ip_address("192.0.2.1"), 7)
    assert remote.seen_from(asker("192.0.2.2")) == address(remote.ip, 7, "/r")
    assert remote.seen_from(asker("127.0.0.1")) == address(remote.ip, 7)
