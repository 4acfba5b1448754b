"""Routes change nothing but the speed: the broker does what it would if it decoded each packet."""

import random
from dataclasses import astuple

import pytest

from tbus.codec import codec_for
from tbus.codec.tbus.layered import extended_wire
from tbus.codec.wire import Bulk, Publish, Subscribe, Unsubscribe
from tbus.reference_broker.core.lifecycle import Lifecycle
from tbus.reference_broker.core.log import Level
from tbus.reference_broker.shell.extension import Extension
from tests.dialects import ALL_DIFFERENT, DEFAULT
from tests.extensions.auth.setting import token, write_files
from tests.reference_broker.rig import OWN_ID, Rig, message, reqack, request, response

TOPICS = "a", "a/b", "a/c", "a/b/c", "a/b/d", "a/é", "b", "b/x", "$x/y", "a/" + "x" * 1100
FILTERS = "#", "a", "a/#", "a/#", "a/b", "a/b/#", "b/#", "$x/#", "$watch/a/b/#", "$listen/a/#"
OWN_FILTERS = {"shared": "$share/g/a/b/#", "operators": "$GT;0/a/+", "errors": "$SYS/errors"}
CLIENTS = "one", "one-2", "two", "three"
RIGHTS = """version = 2
[identity.one]
everything = true
[identity.two]
publish = ["a/#", "b/#", "$x/#"]
subscribe = ["#"]
answer = ["{}"]
[identity.three]
publish = ["a/b/#", "a/c"]
subscribe = ["a/#"]
answer = ["a/#"]
"""


def _is_answerable(packet):
    return packet.request and packet.response_destination


class Run:
    """A random script, which depends only on its seed and on what the broker has sent."""

    def __init__(self, seed, folder, extension, dialect, **settings):
        self.chance, self.folder, self.extension = random.Random(seed), folder, extension
        names = (extension,) if extension else ()
        flags = write_files(folder, rights=RIGHTS.format("a/b/#")) if extension == "auth" else {}
        limits = {"max_open_requests": 6, "max_total": 9000} if seed % 4 == 3 else {}
        codec = codec_for(dialect, names)
        self.rig = Rig(extensions=names, flags=flags, codec=codec, **limits, **settings)
        self.peers, self.asked, self.seen = {}, [], []

    def peer(self, name):
        if name not in self.peers or self.peers[name].closed:
            login = {"has_token": True, "token": token(name.partition("-")[0])}
            connect = extended_wire(self.rig.codec).Connect(
                client_id=name,
                keep_alive=0,
                clean_start=self.chance.random() < 0.3,
                **(login if self.extension == "auth" else {}),
            )
            self.peers[name] = self.rig.open()
            self.peers[name].send(connect, Subscribe(packet_id=1, topic_filter="a/#"))
        return self.peers[name]

    def packets(self):
        pick = self.chance.choice
        kind, priority = self.chance.random(), self.chance.random() < 0.1
        common = {"priority": priority, "timeout": pick([None, None, 1, 3]), "payload": b"1"}
        if kind < 0.15:
            filters = (*FILTERS, *[OWN_FILTERS.get(self.extension, "b")] * 2)
            return [pick([Subscribe, Unsubscribe])(packet_id=1, topic_filter=pick(filters))]
        if kind < 0.4:
            return [message(pick(TOPICS), **common) for _ in range(3)]
        if kind < 0.65:
            return [request(pick(range(12)), pick(TOPICS), **common) for _ in range(3)]
        if kind < 0.69:
            return [reqack(6, pick(range(12)))]
        if kind < 0.695:
            return [message(pick(["", "a/#", "$watch/a"]))]
        return [response(pick(self.asked[-8:]), b"2") for _ in range(3 * bool(self.asked))]

    def play(self):
        rig, context = self.rig, self.rig.broker.context
        for _ in range(150):
            peer, kind = self.peer(self.chance.choice(CLIENTS)), self.chance.random()
            if kind < 0.03:
                peer.drop()
            elif kind < 0.13:
                rig.wait(self.chance.choice([0.125, 0.25, 0.875, 4]))
            elif kind < 0.15 and self.extension == "auth":
                write_files(self.folder, rights=RIGHTS.format(self.chance.choice(FILTERS[:7])))
                rig.broker.act(rig.extensions[0].reload, rig.now)
            else:
                packets = self.packets() + self.packets()
                peer.send(*([Bulk(packets=packets)] if kind > 0.9 else packets))
            for name, each in self.peers.items():
                got = each.got()
                self.asked += [it for it in got if isinstance(it, Publish) and _is_answerable(it)]
                self.seen.append((name, got, each.closed, each.connection.messages_out))
            self.seen.append((context.counts.open_requests, context.counts.refusals))
        meter = context.meter
        self.seen.append({name: astuple(it)[1:] for name, it in meter.topics.items()})
        self.seen.append((meter.total.messages, meter.total.bytes, meter.total.deliveries))
        rig.wait(10)
        assert rig.broker.requests.table.room == context.settings.max_total
        return self.seen


@pytest.mark.parametrize("many", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("extension", [None, "auth", *OWN_FILTERS])
def test_random_scripts_go_as_if_each_packet_were_decoded(extension, many, tmp_path):
    for seed in range(4, 40) if many else range(4 if extension in (None, "auth") else 1):
        common = seed, tmp_path, extension, ALL_DIFFERENT if seed % 2 and not extension else DEFAULT
        expected = Run(*common, is_metered=True, level=Level.DEBUG).play()
        for speedups in False, True:
            seen = Run(*common, is_metered=True, speedups=speedups).play()
            for step, (ours, theirs) in enumerate(zip(seen, expected, strict=False)):
                assert ours == theirs, (seed, speedups, step)


@pytest.fixture(params=[False, True], ids=["Python", "C"])
def counting(request, monkeypatch):
    """A rig, and the events that have reached the life cycle since it was last cleared."""
    events, fire = [], Lifecycle.fire
    monkeypatch.setattr(Lifecycle, "fire", lambda *given: events.append(given[2]) or fire(*given))
    return Rig(speedups=request.param), events


def test_new_topics_and_others_subscriptions_cost_no_decoding(counting):
    rig, events = counting
    subscriber, publisher, other = rig.subscriber("a/#", "x"), rig.client(), rig.client()
    publisher.send(message("a/first"), message("x"))
    events.clear()
    for number in range(3):
        other.send(Subscribe(packet_id=1, topic_filter=f"a/quiet/{number}/#"))
        publisher.send(message(f"a/{number}"), message("x"))
    assert events == ["SUBSCRIBE"] * 3 and len(subscriber.got()) == 8


def test_a_request_answered_soon_is_not_decoded_and_a_late_one_still_expires(counting):
    rig, events = counting
    responder, requester = rig.subscriber("a/#"), rig.client("asker")
    for _ in range(2):
        events.clear()
        requester.send(*(request(number, f"a/{number}", timeout=1) for number in range(3)))
        asked = responder.got()
        responder.send(*map(response, asked))
        assert requester.got() == [*map(response, asked)]
    assert events == [] and asked[0].response_destination == f"{OWN_ID}/asker"
    requester.send(request(0, "a/0", timeout=1), request(1, "a/1", timeout=1))
    for seconds, number, expected in (0.95, 0, 1), (0.1, 1, 0):
        rig.wait(seconds)
        responder.send(response(asked[number]))
        assert len(requester.got()) == expected
    assert rig.broker.context.counts.open_requests == 0


def test_a_vendors_wrapper_sees_each_topic_and_each_request(counting):
    rig, events = counting
    Extension(rig.broker, {})
    responder, client = rig.subscriber("#"), rig.client()
    events.clear()
    client.send(message("a"), message("b"), message("a"), request(1), request(2))
    responder.send(*map(response, responder.got()[3:]))
    assert events == ["MESSAGE"] * 2 + ["REQUEST"] * 2 + ["RESPONSE"] * 2
