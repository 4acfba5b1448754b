"""Extensions need no naming, and a fault that looks like one shows where the extension is off."""

import json

import pytest

from tbus.codec import codec_for
from tbus.codec.tbus.layered import extended_wire
from tbus.codec.wire import Connack, Disconnect, Suback, Subscribe
from tests.extensions.vendor.acme import ACME
from tests.spark.streams.scene import assert_row, message, request, response

CODEC = codec_for(None, ("auth", "errors"))
WIRE = extended_wire(CODEC)
TOKEN = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJzZWNyZXQifQ.c2VjcmV0"
BROKER = "10.0.0.1:5035"


@pytest.fixture
def scene(scene):
    scene.codec = CODEC
    return scene


def log_in(scene, client_id="c", answer=None, token=TOKEN):
    link = scene.open()
    link.client.send(
        WIRE.Connect(client_id=client_id, keep_alive=0, has_token=bool(token), token=token)
    )
    link.broker.send(answer or Connack(reason=0))
    return link


def opt_in(link, is_greeted=True):
    link.client.send(Subscribe(packet_id=1, topic_filter="$SYS/errors"))
    link.broker.send(*[message("$SYS/errors", b"")] * is_greeted, Suback(packet_id=1, reason=0))
    return link


def failure(state=128, packet_id=1, **properties):
    return WIRE.Reqack(packet_id=packet_id, request_state=state, **properties)


def breaches(scene, **options):
    result = scene.analyze(flow_buckets=3, **options)
    assert sum(row["violations"] for row in result.connections) == len(result.violations)
    return [(row["rule"], row["offender"]) for row in result.violations]


@pytest.mark.parametrize("is_late", [False, True])
def test_auth_and_errors_are_recognised_and_no_token_is_kept(scene, is_late):
    asker, service = (opt_in(log_in(scene, name)) for name in ("asker", "service"))
    reader = log_in(scene, "reader").subscribe("svc")
    service.subscribe("svc")
    if is_late:
        scene.forget()
    log_in(scene, "stranger", Connack(reason=134), token=None)
    log_in(scene, "forger", Connack(reason=134, reason_string=f"bad token {TOKEN}"))
    for number in range(1, 41):
        asker.client.send(request(number))
        reader.broker.send(request(number))
        service.broker.send(request(number, response_destination="asker"))
        scene.wait(0.05)
        why = {"response_destination": "asker", "reason_string": "it failed"}
        service.client.send(failure(128, number, **why))
        asker.broker.send(failure(128, number, **why))
    reader.client.send(Subscribe(packet_id=2, topic_filter="private"))
    reader.broker.send(Suback(packet_id=2, reason=135), Disconnect(reason=135))

    result = scene.analyze()
    assert result.violations == []
    assert not any(part in repr(result) for part in TOKEN.split("."))
    told = {(row["outcome"], row["failure"], row["service_ms"]) for row in result.requests}
    assert (told, result.summary["outcomes"]["failed"]) == ({("failed", "HandlerFailed", 52)}, 40)
    used = {row["client_port"]: row["extensions"] for row in result.connections}
    assert used[asker.client.port] == ("errors" if is_late else "auth,errors")


def test_each_way_to_fail_is_named_and_one_answer_outweighs_a_failure(scene):
    asker = opt_in(scene.client("asker"))
    bad, good = (opt_in(scene.client(name)).subscribe("svc") for name in ("bad", "good"))
    asker.client.send(request(1), request(2, "nobody"), request(3, "gone"), request(4, "later"))
    for service in (bad, good):
        service.broker.send(request(1, response_destination="asker"))
    bad.client.send(failure(response_destination="asker"))
    good.client.send(response())
    asker.broker.send(response(), failure(130, 2), failure(129, 3))
    asker.close()
    opt_in(scene.client("asker")).broker.send(failure(129, 4))
    result = scene.analyze()
    assert [(row["outcome"], row["failure"], row["responder"]) for row in result.requests] == [
        ("answered", None, "good"),
        ("failed", "NoResponder", None),
        ("failed", "ResponderGone", None),
        ("failed", "ResponderGone", None),
    ]
    assert result.violations == []


def test_an_error_reply_is_a_fault_where_it_was_not_asked_for_or_not_offered(scene):
    scene.client("plain").broker.send(failure())
    hopeful = opt_in(scene.client("hopeful"), is_greeted=False)
    hopeful.broker.send(failure(130))
    hopeful.client.send(failure(reason_string="why"))
    assert breaches(scene) == [("WIRE-1", BROKER), ("WIRE-1", BROKER), ("CLI-1", "hopeful")]
    assert breaches(scene, extensions=["errors"]) == []


def test_a_side_that_was_not_heard_may_have_asked_for_errors(scene):
    broker = scene.link().broker
    for number in range(70):
        broker.send(failure(packet_id=number, topic="svc"))
        scene.wait(0.1)
    link = scene.client("10.0.0.2:5035", broker_connect=True)
    link.client.send(failure())
    scene.frames = [frame for frame in scene.frames if frame.side is not link.broker]
    assert breaches(scene) == []


def test_errors_cross_a_link_of_the_mesh_only_towards_the_side_that_asked(scene):
    link = scene.client("10.0.0.2:5035", broker_connect=True)
    link.broker.send(Subscribe(packet_id=1, topic_filter="$SYS/errors/#/"))
    link.client.send(failure(130))
    link.broker.send(failure(130))
    assert breaches(scene) == [("WIRE-1", BROKER)]


def test_codes_of_auth_are_faults_of_a_broker_that_takes_clients_without_a_token(scene):
    log_in(scene, "refused", Connack(reason=134), token=None)
    assert breaches(scene) == []
    scene.client("plain").broker.send(Disconnect(reason=135))
    assert breaches(scene) == [("WIRE-1", BROKER)] * 2
    assert breaches(scene, extensions=["auth"]) == []


def test_a_broker_may_be_restarted_with_auth_and_another_may_have_none(scene):
    scene.client("before").hang_up()
    scene.open(broker_port=6000).connect("elsewhere")
    scene.wait(5)
    log_in(scene, "after", Connack(reason=134), token=None)
    assert breaches(scene) == []


def test_a_token_that_is_called_malformed_is_the_fault_of_whoever_has_the_wrong_idea(scene):
    log_in(scene, "eager", Connack(reason=129))
    assert breaches(scene) == [("CLI-1", "eager")]
    log_in(scene, "accepted")
    assert breaches(scene) == [("CONN-1", BROKER)]


def test_a_token_is_malformed_to_a_plain_broker_however_that_answers(scene):
    scene.client("plain")
    log_in(scene, "eager", Connack(reason=128))
    assert breaches(scene) == [("CLI-1", "eager")]


def test_a_filter_under_the_dollar_excuses_only_what_it_asks_for(scene):
    due = {
        "$SYS/errors": "$SYS/errors",
        "$watch/a/#": "$watch/a/b",
        "$share/g/jobs/#": "jobs/1",
        "$AVG/temp/+": "$AVG/temp/$A",
        "$resume/$DAILYAVG/t/#": "$DAILYAVG/t/$A",
        "$listen/a": "$listen/a",
    }
    for topic_filter, topic in due.items():
        link = scene.client(topic_filter).subscribe("$SYS/labels").subscribe(topic_filter)
        link.broker.send(message(topic), message(f"$for/;x/{topic}"))
        link.broker.send(message("a"), message("$for//a"))
    assert breaches(scene) == [("MSG-1", BROKER)] * 2 * len(due)


def test_listening_excuses_a_missing_destination_only_for_its_own_filter(scene):
    link = scene.client().subscribe("$listen/a").subscribe("a").subscribe("b")
    link.broker.send(request(1, "a"), request(2, "b"))
    assert breaches(scene) == [("REQ-1", BROKER)]


def test_the_capabilities_show_that_a_shared_filter_is_an_ordinary_one(scene):
    scene.client("member").subscribe("$share/g/jobs").broker.send(message("jobs"))
    assert_row(scene.analyze().connections, extensions="shared", violations=0)
    link = scene.client("curious")
    link.client.send(request(7, "$SYS/capabilities"))
    link.broker.send(response(7, "curious", json.dumps({"extensions": {"errors": {}}}).encode()))
    assert breaches(scene) == breaches(scene, batch_rows=2) == [("MSG-1", BROKER)]


def test_a_vendors_additions_are_columns_and_break_no_rule(scene):
    scene.codec = codec_for(None, (ACME, "auth"))
    wire = extended_wire(scene.codec)
    link = scene.open()
    link.client.send(wire.Connect(client_id="c", keep_alive=0, has_token=True, token=TOKEN))
    link.broker.send(Connack(reason=0))
    link.client.send(wire.Publish(topic="t", trace_id="7f"), wire.Tally(traced=0))
    link.broker.send(wire.Tally(traced=1), Disconnect(reason=200))
    result = scene.analyze(extensions=[ACME])
    assert result.violations == [] and "token" not in result.packets[0]
    assert [row["trace_id"] for row in result.packets if row["type"] == "PUBLISH"] == ["7f"]
    assert {row["traced"] for row in result.packets if row["type"] == "TALLY"} == {0, 1}


@pytest.mark.parametrize(("offer", "found"), [("local=0:@a.local", []), (None, ["MSG-1"])])
def test_tickets_and_envelopes_need_an_offer_and_no_subscription(scene, offer, found):
    link = log_in(scene, answer=Connack(reason=0, reason_string=offer), token=None)
    link.client.send(ticket := message("$SYS/local", bytes(16)))
    link.broker.send(ticket)
    assert [rule for rule, _ in breaches(scene)] == found
