"""What the broker lets each identity do."""

import base64
import urllib.error
import urllib.request

import pytest

from tbus.codec import codec_for
from tbus.codec.tbus.layered import extended_wire
from tbus.codec.wire import Bulk, Connack, Subscribe
from tbus.reference_broker.errors import CannotStart
from tests.extensions.auth.setting import RIGHTS, AuthRig, command_flags, subscribe, token
from tests.reference_broker.processes import Process
from tests.reference_broker.rig import message, reqack, request, response


@pytest.fixture
def rig(tmp_path):
    return AuthRig(tmp_path)


@pytest.mark.parametrize(
    ("identity", "granted", "denied"),
    [
        ("narrow", ["a", "a/", "a/#", "a/b/#", "b"], ["#", "ab", "b/#", "b/", "", "/a"]),
        ("wide", ["#", "a/#", "a/$b"], ["$a", "$SYS/#", "$memoryLimit"]),
        ("heir", ["$SYS/errors"], ["a", "#", "$SYS/errors/#"]),
    ],
)
def test_a_filter_must_lie_inside_a_right(rig, identity, granted, denied):
    client = rig.log_in(identity)
    reasons = {each: subscribe(client, each) for each in granted + denied}
    assert reasons == dict.fromkeys(granted, 0) | dict.fromkeys(denied, 135)
    assert rig.events.count("subscribe failed") == len(denied)


def test_filters_of_other_extensions_need_the_rights_to_what_they_read(tmp_path):
    client = AuthRig(tmp_path, "errors", "operators", "shared").log_in("narrow")
    granted = ["$share/g/a/#", "$AVG$DAILYAVG/a/+", "$GT;5/a/x;y", "$GT;5/b"]
    denied = ["$share/a/#", "$share/g/$SYS/#", "$AVG/+/x", "$GT;5/a;c/x", "$SUM/b/+", "$GT;5/#"]
    reasons = {each: subscribe(client, each) for each in granted + denied}
    assert reasons == dict.fromkeys(granted, 0) | dict.fromkeys(denied, 135)


@pytest.mark.parametrize("make", [message, request])
@pytest.mark.parametrize(
    ("identity", "limit"), [("wide", 500), ("broker", 500), ("narrow", 7), ("admin", 7)]
)
def test_the_memory_limit_needs_its_own_right(rig, make, identity, limit):
    sender = rig.log_in(identity, broker_connect=identity == "broker")
    sender.send(make(topic="$memoryLimit", payload=rig.codec.encode_string("7")))
    assert rig.broker.context.store.limit == limit
    assert sender.closed == (limit == 500)


@pytest.mark.parametrize("packet", [message("c"), Bulk(packets=[message("c")])])
def test_the_fast_path_is_kept_apart_for_each_identity(rig, packet):
    wide, narrow, reader = (rig.log_in(name) for name in ("wide", "narrow", "admin"))
    subscribe(reader, "c")
    wide.send(packet)
    assert wide.connection.routes
    narrow.send(packet)
    assert [each.reason for each in narrow.got()] == [135] and len(reader.got()) == 1
    subscribe(latecomer := rig.log_in("admin"), "c")
    wide.send(packet)
    assert len(latecomer.got()) == 1


def asked(rig):
    requester, responder = rig.log_in("wide", "asker"), rig.log_in("narrow", "server")
    subscribe(responder, "b")
    requester.send(request(topic="b", timeout=60))
    return requester, responder, responder.got()[0]


def test_a_responder_may_reconnect_but_its_id_alone_gives_no_right(rig):
    requester, responder, seen = asked(rig)
    responder.drop()
    rig.log_in("admin", "server").send(response(seen, b"forged"))
    rig.log_in("narrow").send(response(seen, b"true"))
    assert requester.payloads() == [b"true"] and "response refused" in rig.events


def test_a_responder_that_reconnects_is_remembered_however_many_others_leave(tmp_path, monkeypatch):
    monkeypatch.setattr("tbus.reference_broker.extensions.auth.logins._SPARE_DEPARTED", 4)
    requester, responder, seen = asked(rig := AuthRig(tmp_path))
    responder.drop()
    for _ in range(20):
        rig.log_in("guest").drop()
    rig.log_in("narrow").send(response(seen, b"true"))
    assert requester.payloads() == [b"true"]


def test_an_outsider_cannot_report_a_failure(tmp_path):
    rig = AuthRig(tmp_path, "errors")
    requester, responder, seen = asked(rig)
    subscribe(outsider := rig.log_in("heir"), "$SYS/errors")
    outsider.send(reqack(128, response_destination=seen.response_destination))
    responder.send(response(seen, b"true"))
    assert requester.payloads() == [b"true"]


def test_an_id_stays_with_its_identity(rig):
    requester, responder, seen = asked(rig)
    assert rig.reason_for(token("guest"), "asker") == 132
    requester.drop()
    for _ in range(1100):  # enough to have the table of owners swept
        rig.log_in("guest")
    assert rig.reason_for(token("guest"), "asker", clean_start=True) == 135
    responder.send(response(seen, b"kept"))
    heir, [_, stored] = rig.knock(token("heir"), "asker")
    assert stored.payload == b"kept"
    heir.drop()
    assert rig.reason_for(token("guest"), "asker") == 135
    assert rig.reason_for(token("wide"), "asker") == 0


def test_the_brokers_token_goes_only_to_named_hosts(tmp_path):
    own = tmp_path / "broker"
    flags = {"auth_token_file": str(own), "auth_mesh_host": ["10.1.0.0/16"]}
    flags["allow_plain_token"] = True
    rig = AuthRig(tmp_path, neighbor_ip="10.0.0.1", **flags)
    own.write_text(renewed := token("broker", jti="renewed"))
    rig.broker.join("10.0.0.1:1", rig.now)
    first = rig.answer_dial("10.0.0.1:1")
    assert first.got()[0].token == renewed
    first.send(Connack(reason=0, server_reference="10.0.0.1:2;10.1.2.3:1;10.2.0.1:1;other:1"))
    first.send(Subscribe(packet_id=1, topic_filter="$mesh/#/10.3.0.1:1"))
    assert rig.dials == ["10.0.0.1:1", "10.0.0.1:2", "10.1.2.3:1"]
    assert rig.events.count("neighbor ignored") == 3


def test_the_brokers_token_leaves_the_machine_only_under_tls(tmp_path):
    flags = {"auth_token_file": str(tmp_path / "broker")}
    with pytest.raises(CannotStart, match="in clear"):
        AuthRig(tmp_path, neighbor_ip="10.0.0.1", **flags)
    for certfile in (None, "cert.pem"):
        rig = AuthRig(tmp_path, neighbor_ip="far.example.", certfile=certfile, **flags)
        rig.broker.join("10.0.0.1:1", rig.now)  # where that name leads
        far = rig.answer_dial("10.0.0.1:1")
        assert hasattr(far.got()[0], "token") == (certfile is not None)
        far.send(Connack(reason=0))
        assert far.closed == (certfile is None)


def test_joining_needs_a_token(tmp_path):
    with pytest.raises(CannotStart, match="needs --auth-token-file"):
        AuthRig(tmp_path, neighbor_ip="10.0.0.1")


def http_status(address, path, authorization=None):
    headers = {"Authorization": authorization} if authorization else {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(f"http://{address}{path}", headers=headers)) as got:
            return got.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def test_real_brokers_join_guard_their_status_and_log_no_token(tmp_path, request):
    flags = [*command_flags(tmp_path), "--log-level", "ALL"]
    first = Process(*flags, "--http-port", 0)
    request.addfinalizer(first.kill)
    joining = ["--neighbor-ip", "127.0.0.1", "--neighbor-port", first.port]
    second = Process(*flags, *joining, "--auth-token-file", tmp_path / "broker")
    request.addfinalizer(second.kill)
    second.await_log("neighbor connected")

    codec, watcher, wide, expired = (
        codec_for(None, ("auth",)),
        token("watcher"),
        token("wide"),
        token(exp=1),
    )
    for text, reason in [(wide, 0), (expired, 134)]:
        client, connect = first.open(codec), extended_wire(codec).Connect
        client.send(connect(client_id="wide", keep_alive=0, has_token=True, token=text))
        assert client.read().reason == reason

    address = first.await_log("status page").split('"')[1]
    basic = "Basic " + base64.b64encode(f"anyone:{watcher}".encode()).decode()
    assert http_status(address, "/health") == 200
    assert http_status(address, "/", basic) == 200
    assert http_status(address, "/metrics", f"bearer {watcher}") == 200
    for wrong in (None, f"Bearer {wide}", f"Bearer {expired}", "Basic \xe9", "Bearer \xe9.a.b"):
        assert http_status(address, "/status.json", wrong) == 401

    first.await_log("status refused", 5)
    assert sum("logged in" in line for line in first.log) == 3
    log = "".join([first.kill(), second.kill(), *first.log, *second.log])
    assert "the token has expired" in log
    for text in (watcher, wide, expired, (tmp_path / "broker").read_text().strip()):
        assert not any(part in log for part in text.split("."))


def test_a_route_ends_at_the_edge_of_a_right(rig):
    reader, narrow = rig.log_in("admin"), rig.log_in("narrow")
    subscribe(reader, "#")
    narrow.send(message("a/1"), message("a/2"), message("c"))
    assert [each.reason for each in narrow.got()] == [135] and len(reader.got()) == 2


def test_a_response_by_a_route_meets_the_rights_of_a_reload(rig):
    asker, server = rig.log_in("admin"), rig.log_in("narrow")
    subscribe(server, "b")
    asker.send(*(request(number, "b") for number in range(4)))
    *early, late = map(response, server.got())
    server.send(*early[:2])
    rig.reload(RIGHTS.replace('answer = ["b"]', 'answer = ["a"]'))
    subscribe(server, "a")
    asker.send(request(9, "a"))
    server.send(response(server.got()[-1]), late)
    assert [each.packet_id for each in asker.got()] == [0, 1, 9]
