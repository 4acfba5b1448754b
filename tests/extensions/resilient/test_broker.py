"""What the broker keeps, and when: restarts, bounds, and the other extensions."""

import time

import jwt
import pytest

from tbus.codec.tbus.layered import extended_wire
from tbus.codec.wire import Bulk, Connect, Disconnect, Publish, Unsubscribe
from tbus.sessions.packets import Refused
from tbus.spec.protocols.tbus.extensions.operators import NO_RESULT_PREFIX
from tests.extensions.resilient.session_rig import FRAMES, Client, SessionRig
from tests.reference_broker.rig import message, reqack, request, response

SECRET = "s" * 40


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "broker.db")


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_frame_and_all_its_effects_are_one_transaction(store, is_committed):
    rig = SessionRig(store)
    publisher, one, other = rig.session("p"), rig.session("one", "t"), rig.session("other", "t")
    publisher.send(message("t", b"live"), message("u", b"kept", timeout=60), commit=False)
    assert publisher.frames() == one.frames() == other.frames() == []
    if is_committed:
        rig.links.settle()
    rig = rig.restarted()
    assert publisher.link(rig).answer.ack_number == 1 + is_committed
    assert one.link(rig).payloads() == [b"live"] * is_committed
    publisher.put(publisher.last)
    assert one.payloads() == [b"live"] * (not is_committed)
    assert other.link(rig).payloads() == [b"live"]
    assert [item.payload for item in rig.stored("u")] == [b"kept"]
    rig.links.settle()
    assert rig.restarted().stored("u") == []


def test_a_client_is_connected_and_subscribed_before_it_is_back(store):
    rig = SessionRig(store)
    away = rig.session("away", "t", "gone", "bad#")
    away.send(Unsubscribe(packet_id=2, topic_filter="gone"))
    away.got()
    rig = rig.restarted().restarted()
    assert rig.connect("away").got()[0].reason == 132
    rig.client().send(message("gone", b"no"), message("t", b"yes"))
    assert away.link(rig).got() == [message("t", b"yes")]


@pytest.mark.parametrize(("seconds", "count"), [(2.4, 2), (2.6, 0)])
def test_a_stored_item_has_the_rest_of_its_timeout(store, seconds, count):
    rig = SessionRig(store)
    rig.session("p").send(message(timeout=10), request(timeout=10))
    rig.wait(3)
    rig = rig.restarted(after=4.5)
    rig.wait(seconds)
    assert [item.timeout for item in rig.stored()] == [10] * count


def test_a_raised_memory_limit_is_kept_with_the_items(store):
    rig = SessionRig(store)
    rig.limit_store(600)
    rig.session("p").send(*[message(timeout=10)] * 600)
    assert len(rig.restarted().stored()) == 600


@pytest.mark.parametrize("extensions", [(), ("shared", "errors", "operators")])
def test_open_requests_can_be_answered_and_canceled_after_a_restart(store, extensions):
    rig = SessionRig(store, *extensions)
    requester, responder = rig.session("requester"), rig.session("responder", "t")
    requester.send(*(request(number, timeout=60) for number in (1, 2, 3)))
    first, second, _ = responder.got()
    responder.send(response(first, b"before"))
    rig = rig.restarted().restarted()
    assert responder.link(rig).got() == []
    responder.send(response(first, b"again"), response(second, b"after"))
    assert requester.link(rig).payloads() == [b"before", b"after"]
    requester.send(reqack(6, 3))
    assert [(each.packet_id, each.request_state) for each in responder.got()] == [(3, 6)]


def test_a_stored_response_outlives_its_session_and_a_restart(store):
    rig = SessionRig(store)
    requester, responder = rig.session("requester"), rig.session("responder", "t")
    requester.send(request(timeout=60), Disconnect(reason=0))
    responder.send(response(responder.got()[0], b"late"))
    assert rig.restarted().connect("requester").got()[1].payload == b"late"


def test_the_filters_of_other_extensions_come_back(store):
    rig = SessionRig(store, "shared", "errors", "operators")
    member, other = (rig.session(name, "$share/g/job") for name in ("member", "other"))
    client = rig.session("client", "$SYS/errors", "$GT;5/level")
    client.send(request(1, "job", timeout=60))
    holder, spare = (member, other) if member.got() else (other, member)
    rig = rig.restarted()
    client.link(rig).send(request(2, "nobody"), message("level", b"3"), message("level", b"7"))
    no_responder, result = client.got()
    assert (no_responder.request_state, result.payload) == (130, b"7")
    holder.link(rig).got()
    assert spare.link(rig).got() == []
    holder.send(Disconnect(reason=0))
    assert [each.packet_id for each in spare.got()] == [1]


@pytest.mark.parametrize(("downtime", "is_reset"), [(5, False), (7, True)])
def test_validity_runs_on_while_the_broker_is_down(store, downtime, is_reset):
    rig = SessionRig(store)
    away, linked = rig.session("away", validity=10), rig.session("linked", validity=1)
    away.drop()
    rig.wait(4)
    rig = rig.restarted(after=downtime)
    assert away.link(rig).answer.rset == is_reset
    assert not linked.link(rig).answer.rset


def test_silence_ends_the_link_but_not_the_connection(store):
    rig = SessionRig(store)
    client = rig.session("c", "t", connect=Connect(client_id="c", keep_alive=2))
    rig.wait(100)
    assert client.closed
    rig.client().send(*[message("t", bytes(1 << 20))] * 3)  # more than a stopped reader may hold
    rig.wait(100)
    assert [type(each) for each in client.link(rig).got()] == [Publish] * 3


def fill(store):
    rig = SessionRig(store, retcp_max_backlog=1 << 16, retcp_max_stall=30)
    away, publisher, plain = rig.session("away", "t"), rig.session("p"), rig.client()
    away.drop()
    for number in range(5):
        publisher.send(message("t", bytes([number]) * 70_000))
    plain.send(message("t", b"p" * 70_000))
    rig.wait(29)
    assert plain.paused
    assert [it for it in publisher.frames() if isinstance(it, FRAMES.Ack)][-1].ack_number == 3
    return rig, away, plain


def test_a_full_session_pauses_its_publishers_and_loses_nothing(store):
    rig, away, plain = fill(store)
    away.link(rig)
    got = []
    for _ in range(5):
        got += away.payloads()
        rig.wait(1)
    assert [payload[0] for payload in got] == [0, 1, ord("p"), 2, 3, 4]
    assert not plain.paused


def test_a_full_session_that_takes_nothing_is_ended_loudly(store):
    rig, away, plain = fill(store)
    rig.wait(2)
    assert "session ended" in rig.events and not plain.paused
    assert away.link(rig).answer.reason == FRAMES.ResetReason.UNKNOWN_SESSION
    assert rig.store.read("SELECT count(*) FROM sessions") == [(1,)]


def test_sessions_are_bounded_and_only_an_unused_one_gives_way(store):
    rig = SessionRig(store, retcp_max_sessions=2)
    rig.session("used").drop()
    Client("unused", 0).link(rig).drop()
    assert rig.session("newcomer").answers
    assert Client("surplus", 0).link(rig).answer.reason == FRAMES.ResetReason.UNAVAILABLE


def test_a_neighbor_cannot_join_through_a_session(store):
    rig = SessionRig(store)
    connect = Connect(client_id="127.0.0.1:6000", keep_alive=0, broker_connect=True)
    assert rig.session("n", connect=connect).answers == []
    assert not rig.broker.context.neighbors


@pytest.mark.parametrize("restarts", [False, True])
def test_a_member_that_is_away_gets_no_jobs_while_another_is_there(store, restarts):
    rig = SessionRig(store, "shared")
    away, there = (rig.session(name, "$share/g/job") for name in ("away", "there"))
    away.drop()
    if restarts:
        there.link(rig := rig.restarted())
    rig.client().send(*[message("job")] * 4)
    assert (len(there.got()), away.link(rig).got()) == (4, [])
    rig.client().send(*[message("job")] * 4)
    assert (len(there.got()), len(away.got())) == (2, 2)


@pytest.mark.parametrize("restarts", [False, True])
def test_the_jobs_of_a_session_that_expires_go_to_another_member(store, restarts):
    rig = SessionRig(store, "shared")
    rig.session("gone", "$share/g/job", "own", validity=10).drop()
    rig.client().send(message("job", b"1"), message("own"), message("job", b"2"))
    heir = rig.session("heir", "$share/g/job", "own")
    if restarts:
        heir.link(rig.restarted(after=11))
    else:
        rig.wait(11)
    assert heir.payloads() == [b"1", b"2"]


def test_a_statistic_that_a_restart_interrupts_gives_no_wrong_number(store):
    rig = SessionRig(store, "operators")
    client = rig.session("c", "$TMPSUM;00:01:00/t")
    client.send(message("t", b"5"))
    assert client.payloads() == [b"5"]
    client.link(rig.restarted()).send(message("t", b"1"))
    payloads = client.payloads()
    assert payloads and all(each.startswith(NO_RESULT_PREFIX.encode()) for each in payloads)


def test_a_frozen_broker_blames_no_link(store):
    rig = SessionRig(store)
    client = rig.session("c", connect=Connect(client_id="c", keep_alive=2))
    rig.now += 10
    rig.broker.note_freeze(10, rig.now)
    rig.wait(1)
    assert not client.closed


def test_listening_and_watching_hold_after_a_restart(store):
    rig = SessionRig(store)
    listener, watcher = rig.session("l", "$listen/t", "t"), rig.session("w", "$watch/#")
    rig.session("p").send(message("u", b"stored", timeout=60))
    assert watcher.payloads() == [b"stored"]
    rig = rig.restarted()
    rig.client().send(request(payload=b"asked", timeout=60))
    assert watcher.link(rig).payloads() == [b"asked"]
    assert [each.response_destination for each in listener.link(rig).got()] == [None]
    assert [each.payload for each in rig.stored("t")] == [b"asked"]


def returned(rig, notice):
    assert notice.topic == "$SYS/refused"
    refused = Refused.decode(rig.codec, notice.payload)
    return rig.codec.decode(refused.packet), refused.why


@pytest.mark.parametrize(
    ("packet", "why"),
    [
        (message("t", bytes(2000)), "over the limit of 1000"),
        (message("a/#"), "nor hold #"),
        (message("$watch/t"), "reserved"),
        (message("$SYS/refused"), "reserved"),
        (request(topic="$for/t"), "reserved"),
    ],
)
@pytest.mark.parametrize("is_bulk", [False, True])
def test_a_refused_publish_comes_back_and_takes_no_other_with_it(store, packet, why, is_bulk):
    rig = SessionRig(store, max_packet=1000)
    client = rig.session("c", "t", is_extended=True)
    assert client.answer.max_packet == 1000
    packets = [message("t", b"before"), packet, message("t", b"after")]
    client.send(*[Bulk(packets=packets)] if is_bulk else packets)
    before, notice, after = client.got()
    assert (before.payload, after.payload) == (b"before", b"after")
    assert returned(rig, notice)[0].topic == packet.topic and why in returned(rig, notice)[1]


def test_what_is_published_after_the_connection_ended_comes_back(store):
    rig = SessionRig(store)
    client = rig.session("c", is_extended=True)
    client.send(Connect(client_id="again", keep_alive=0))
    rig = rig.restarted()
    client.link(rig).send(message("t", b"late"))
    farewell, notice = client.got()
    assert isinstance(farewell, Disconnect)
    assert returned(rig, notice) == (message("t", b"late"), "the connection had ended")
    client.put(FRAMES.Disconn())
    assert client.frames() == [FRAMES.Disconn(ack=True)]


class TestWithAuth:
    @pytest.fixture(autouse=True)
    def log_in(self, store, tmp_path):
        self.rights, key = tmp_path / "rights.toml", tmp_path / "key"
        key.write_text(SECRET)
        self.rights.write_text('version = 1\n[identity.ann]\npublish = ["t"]\nsubscribe = ["t"]\n')
        self.rig = SessionRig(store, "auth", auth_secret=[str(key)], auth_rights=str(self.rights))
        self.token = jwt.encode({"sub": "ann", "exp": int(time.time()) + 1000}, SECRET)
        connect = extended_wire(self.rig.codec).Connect(
            client_id="c", keep_alive=0, has_token=True, token=self.token
        )
        self.client = self.rig.session("c", "t", "secret", connect=connect)
        assert [answer.reason for answer in self.client.answers] == [0, 0, 135]

    def test_rights_hold_after_a_restart_and_no_token_is_on_disk(self, tmp_path):
        self.rig.store.close()
        assert self.token[-20:].encode() not in (tmp_path / "broker.db").read_bytes()
        rig = self.rig.restarted().restarted()
        assert rig.session("stranger").answers[0].reason == 134
        self.client.link(rig).send(message("t", b"mine"), message("secret"))
        echo, refusal = self.client.got()
        assert (echo.payload, refusal.reason) == (b"mine", 135)

    def test_a_right_that_was_withdrawn_ends_the_connection(self):
        self.rights.write_text('version = 1\n[identity.ann]\npublish = ["t"]\n')
        [refusal] = self.client.link(self.rig.restarted()).got()
        assert "subscription to 't'" in refusal.reason_string

    @pytest.mark.parametrize(("downtime", "reason"), [(900, 135), (1100, 128)])
    def test_the_token_still_expires(self, downtime, reason):
        rig = self.rig.restarted(after=downtime)
        rig.wait(200)
        assert [each.reason for each in self.client.link(rig).got()] == [reason]

    def test_a_session_from_before_auth_is_not_let_in(self, tmp_path):
        earlier = SessionRig(str(tmp_path / "open.db"))
        client = earlier.session("old", "t")
        earlier.store.close()
        flags = {"auth_secret": [str(tmp_path / "key")], "auth_rights": str(self.rights)}
        rig = SessionRig(str(tmp_path / "open.db"), "auth", **flags)
        assert [type(each) for each in client.link(rig).got()] == [Disconnect]


class TestTokenThatLapses:
    RIGHTS = (
        "version = 2\n{}\n[identity.ann]\neverything = true\n[identity.bob]\neverything = true\n"
    )

    @pytest.fixture(autouse=True)
    def log_in(self, store, tmp_path):
        self.rights, self.key = tmp_path / "rights.toml", tmp_path / "key"
        self.key.write_text(SECRET)
        self.rights.write_text(self.RIGHTS.format(""))
        flags = {"auth_secret": [str(self.key)], "auth_rights": str(self.rights)}
        self.rig = SessionRig(store, "auth", since=time.time(), **flags)
        self.reader = self.session("reader", self.token(life=100, jti="first"), "t")

    def token(self, name="ann", life=9000, **claims):
        claims |= {"sub": name, "exp": int(time.time()) + life}
        return jwt.encode(claims, self.key.read_text())

    def session(self, name, token, *filters):
        connect = extended_wire(self.rig.codec).Connect(
            client_id=name, keep_alive=0, has_token=True, token=token
        )
        return self.rig.session(name, *filters, connect=connect, is_extended=True)

    @pytest.mark.parametrize("restarts", [False, True])
    @pytest.mark.parametrize("cause", ["expired", "revoked", "key"])
    def test_nothing_passes_until_a_new_one_and_nothing_is_lost(self, cause, restarts):
        if cause == "revoked":
            self.rights.write_text(self.RIGHTS.format('[[revoked]]\njti = "first"'))
        elif cause == "key":
            self.key.write_text("n" * 40)
        seconds = 200 if cause == "expired" else 0
        if restarts:
            self.rig = self.rig.restarted(after=seconds)
        else:
            self.rig.broker.context.extensions[-1].reload()
            self.rig.wait(seconds)
            assert self.reader.closed
        self.session("writer", self.token("bob")).send(message("t", b"meanwhile"))
        for token, why in (("", cause), ("a.b.c", "JWT"), (self.token("bob"), "another identity")):
            answer = self.reader.link(self.rig, token).answer
            assert answer.reason == FRAMES.ResetReason.TOKEN_NEEDED and why in answer.why
            assert self.reader.frames() == []
        assert self.reader.link(self.rig, self.token()).payloads() == [b"meanwhile"]
        assert not self.reader.link(self.rig.restarted(after=200)).answer.rset

    def test_the_validity_runs_on_meanwhile(self):
        self.rig.wait(200)
        self.rig.wait(86400)
        answer = self.reader.link(self.rig, self.token()).answer
        assert answer.reason == FRAMES.ResetReason.UNKNOWN_SESSION

    def test_what_waits_is_not_handed_over_when_the_rights_go_too(self):
        self.rig.wait(200)
        self.session("writer", self.token("bob")).send(message("t", b"secret"))
        self.rights.write_text("version = 2\n[identity.bob]\neverything = true\n")
        answer = self.reader.link(self.rig.restarted()).answer
        assert answer.reason == FRAMES.ResetReason.UNKNOWN_SESSION
