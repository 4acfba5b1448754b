"""Requests meet their responses, and their latency is split where it was spent."""

import pytest

from tbus.codec.wire import Bulk, Reqack
from tests.spark.streams.scene import IS_THOROUGH, SECOND, assert_row, message, request, response

BROKER_ID = "10.0.0.1:5035"


@pytest.fixture
def asker(scene):
    return scene.client("asker")


@pytest.fixture
def service(scene):
    return scene.client("service").subscribe("svc")


def delivery(packet_id=1, destination="asker", **properties):
    return request(packet_id, response_destination=destination, **properties)


def requests(scene, **options):
    whole = scene.analyze(**options)
    assert whole.violations == []
    if IS_THOROUGH:
        scattered = scene.analyze(batch_rows=1, flow_buckets=3, request_buckets=2, **options)
        assert scattered.requests == whole.requests
    return whole.requests


def parts(asked, delivered, answered, returned):
    def between(first, last):
        return pytest.approx((last.time - first.time) / 1e6, abs=1e-6)

    return {
        "outcome": "answered",
        "time_ns": asked.time,
        "latency_ms": between(asked, returned),
        "broker_in_ms": between(asked, delivered),
        "service_ms": between(delivered, answered),
        "broker_out_ms": between(answered, returned),
    }


def call(scene, asker, service, packet_id=1, destination="asker", seconds=0.04):
    asked = asker.client.send(request(packet_id, timeout=5))
    scene.wait(0.003_000_250)
    delivered = service.broker.send(delivery(packet_id, destination, timeout=5))
    scene.wait(seconds)
    answered = service.client.send(response(packet_id, destination))
    scene.wait(0.007)
    return parts(asked, delivered, answered, asker.broker.send(response(packet_id, destination)))


def assert_rows(rows, *expected):
    assert len(rows) == len(expected)
    for row, truth in zip(rows, expected, strict=True):
        assert_row([row], **truth)


def test_answered_request_has_every_column(scene, asker, service):
    truth = call(scene, asker, service, 513)
    result = scene.analyze()
    file, frame = asker.client.sent[-1].frame.place
    assert_row(
        result.requests,
        **truth,
        connection=result.connections[0]["connection"],
        responder_connection=result.connections[1]["connection"],
        client_id="asker",
        responder="service",
        packet_id=513,
        topic="svc",
        priority=False,
        timeout=5,
        requester_losses=0,
        responder_losses=0,
        file=file,
        frame=frame,
    )


@pytest.mark.parametrize(
    ("who", "state", "outcome"), [("client", 6, "canceled"), ("broker", 10, "evicted")]
)
def test_reqack_ends_a_request(scene, asker, who, state, outcome):
    asker.client.send(request(timeout=5))
    getattr(asker, who).send(Reqack(packet_id=1, request_state=state))
    scene.linger(10)
    assert_row(requests(scene), outcome=outcome, service_ms=None)


@pytest.mark.parametrize(("who", "state"), [("broker", 2), ("client", 2), ("client", 10)])
def test_other_reqacks_end_nothing(scene, asker, who, state):
    asker.client.send(request(timeout=5))
    getattr(asker, who).send(Reqack(packet_id=1, request_state=state))
    asker.broker.send(response())
    assert_row(requests(scene), outcome="answered")


def test_cancel_of_a_served_request_does_not_end_ones_own(scene, service):
    service.client.send(request(topic="other", timeout=5))
    service.broker.send(
        delivery(), Reqack(packet_id=1, request_state=6, response_destination="asker")
    )
    service.broker.send(response(1, "service"))
    assert_row(requests(scene), outcome="answered", client_id="service")


@pytest.mark.parametrize(
    ("timeout", "seconds", "outcome"),
    [(2, 1.9, "open"), (2, 3.5, "timed_out"), (60, 30, "open"), (None, 4, "open")],
)
def test_unanswered_request_is_open_until_its_timeout(scene, asker, timeout, seconds, outcome):
    asker.client.send(request(timeout=timeout))
    scene.linger(seconds)
    assert_row(requests(scene), outcome=outcome, latency_ms=None, responder=None)


def test_longest_timeout_stays_open(scene, asker):
    asker.client.send(request(timeout=2**32 - 1))
    scene.linger(100)
    assert_row(requests(scene), outcome="open", timeout=2**32 - 1)


def test_service_that_never_answers_is_named(scene, asker, service):
    asker.client.send(request(timeout=1))
    service.broker.send(delivery())
    scene.linger(10)
    assert_row(requests(scene), outcome="timed_out", responder="service", service_ms=None)


def test_response_lost_in_a_gap_leaves_the_outcome_unknown(scene, asker):
    asker.client.send(request(timeout=1))
    asker.broker.send(response(), captured=False)
    asker.ping()
    scene.linger(10)
    assert_row(requests(scene), outcome="unknown", latency_ms=None)


def test_gap_long_before_a_request_leaves_its_timeout_known(scene, asker):
    asker.subscribe("t").broker.send(message(), captured=False)
    for _ in range(5):
        asker.broker.send(message())
    scene.wait(60)
    asker.client.send(request(timeout=1))
    scene.linger(10)
    assert_row(requests(scene), outcome="timed_out")


def test_one_way_capture_does_not_claim_a_timeout(scene, asker):
    asker.client.send(request(timeout=1))
    asker.broker.send(response())
    scene.linger(10)
    scene.frames = [each for each in scene.frames if each.side is asker.client]
    assert_row(requests(scene), outcome="unknown")


def test_response_after_a_gap_is_not_given_to_an_older_request(scene, asker):
    asker.client.send(request(timeout=5))
    asker.broker.send(response(), captured=False)
    scene.wait(2)
    asker.client.send(request(timeout=5), captured=False)
    asker.broker.send(response())
    for _ in range(4):
        asker.ping()
    assert_row(requests(scene), outcome="unknown")


def test_reused_packet_id_pairs_each_round(scene, asker, service):
    truth = [call(scene, asker, service, seconds=seconds) for seconds in (0.3, 0.01, 0.1)]
    assert_rows(requests(scene), *truth)


def test_packet_id_reused_after_a_timeout_gets_the_response(scene, asker, service):
    asker.client.send(request(timeout=1))
    scene.wait(3)
    truth = call(scene, asker, service)
    assert_rows(requests(scene), {"outcome": "timed_out", "responder": None}, truth)


def test_packet_id_reused_while_open_cancels_the_older_request(scene, asker, service):
    asker.client.send(request(timeout=5))
    service.broker.send(delivery())
    truth = call(scene, asker, service)
    assert_rows(requests(scene), {"outcome": "canceled"}, truth)


def test_responses_may_come_in_another_order(scene, asker, service):
    ids = [1, 65535, 0]
    asked = {each: asker.client.send(request(each)) for each in ids}
    delivered = {each: service.broker.send(delivery(each)) for each in ids}
    answered = {each: service.client.send(response(each)) for each in reversed(ids)}
    returned = {each: asker.broker.send(response(each)) for each in reversed(ids)}
    truth = [parts(asked[n], delivered[n], answered[n], returned[n]) for n in ids]
    assert_rows(requests(scene), *truth)


@pytest.mark.parametrize("names", [("one", "two"), ("7f3a", "09bc")], ids=["ids", "opaque"])
@pytest.mark.parametrize("order", [1, -1], ids=["in order", "overtaken"])
def test_identical_requests_of_two_clients_are_kept_apart(scene, service, names, order):
    links = dict(zip(names, [scene.client("one"), scene.client("two")], strict=True))
    asked = {name: links[name].client.send(request()) for name in names}
    delivered = {name: service.broker.send(delivery(1, name)) for name in names[::order]}
    answered, returned = {}, {}
    for name in reversed(names):
        scene.wait(0.05)
        answered[name] = service.client.send(response(1, name))
        returned[name] = links[name].broker.send(response(1, name))
    truth = [parts(asked[n], delivered[n], answered[n], returned[n]) for n in names]
    assert_rows(requests(scene), *truth)


def test_opaque_destination_is_followed(scene, asker, service):
    truth = call(scene, asker, service, destination="token-17")
    assert_row(requests(scene), **truth, responder="service")


def test_first_subscriber_to_answer_is_the_responder(scene, asker, service):
    quick = scene.client("quick").subscribe("svc")
    asked = asker.client.send(request())
    service.broker.send(delivery())
    delivered = quick.broker.send(delivery())
    answered = quick.client.send(response())
    service.client.send(response(payload=b"too late"))
    returned = asker.broker.send(response())
    assert_row(requests(scene), **parts(asked, delivered, answered, returned), responder="quick")


def test_straggler_of_an_earlier_round_is_not_the_responder(scene, asker, service):
    slow = scene.client("slow").subscribe("svc")
    asker.client.send(request(payload=b"first"))
    slow.broker.send(delivery(payload=b"first"))
    asker.client.send(Reqack(packet_id=1, request_state=6))
    asked = asker.client.send(request())
    delivered = service.broker.send(delivery())
    answered = service.client.send(response())
    slow.client.send(response(payload=b"stale"))
    truth = parts(asked, delivered, answered, asker.broker.send(response()))
    assert_rows(requests(scene), {"outcome": "canceled"}, truth | {"responder": "service"})


def test_client_may_answer_its_own_request(scene, service):
    truth = call(scene, service, service, destination="service")
    assert_row(requests(scene), **truth, responder="service")


def test_stored_request_waits_in_the_broker(scene, asker):
    asked = asker.client.send(request(timeout=600))
    scene.wait(500)
    service = scene.client("service").subscribe("svc")
    delivered = service.broker.send(delivery(timeout=100))
    answered = service.client.send(response())
    truth = parts(asked, delivered, answered, asker.broker.send(response()))
    assert_row(requests(scene), **truth, responder="service")


def test_stored_response_reaches_the_next_connection(scene, asker, service):
    asked = asker.client.send(request(timeout=60))
    delivered = service.broker.send(delivery())
    asker.close()
    answered = service.client.send(response())
    scene.wait(20)
    returned = scene.client("asker").broker.send(response())
    assert_row(requests(scene), **parts(asked, delivered, answered, returned))


def test_stored_response_of_another_client_answers_nothing(scene, asker):
    asker.client.send(request(timeout=5))
    asker.close()
    scene.client("other").broker.send(response(1, "other"))
    scene.linger(10)
    assert_row(requests(scene), outcome="timed_out")


def test_request_across_the_mesh_is_one_row(scene, asker):
    mesh = scene.open(hosts=("10.0.0.9", "10.0.0.1")).connect("10.0.0.9:5035", broker_connect=True)
    far = scene.open(hosts=("10.0.0.3", "10.0.0.9")).connect("far").subscribe("svc")
    destination = f"{BROKER_ID}/asker"
    asked = asker.client.send(request())
    mesh.broker.send(delivery(1, destination))
    delivered = far.broker.send(delivery(1, destination))
    mesh.client.send(Reqack(packet_id=1, request_state=2, response_destination=destination))
    scene.wait(0.05)
    answered = far.client.send(response(1, destination))
    mesh.client.send(response(1, destination))
    truth = parts(asked, delivered, answered, asker.broker.send(response()))
    assert_row(requests(scene), **truth, responder="far")


def test_request_forwarded_by_the_dialing_broker_is_one_row(scene, asker):
    mesh = scene.open(hosts=("10.0.0.1", "10.0.0.9")).connect(BROKER_ID, broker_connect=True)
    asker.client.send(request())
    mesh.client.send(delivery(1, f"{BROKER_ID}/asker"))
    mesh.broker.send(response(1, f"{BROKER_ID}/asker"))
    asker.broker.send(response())
    assert_row(requests(scene), outcome="answered", client_id="asker", latency_ms=6)


def test_forwarded_request_on_a_link_seen_mid_stream_is_one_row(scene, asker):
    mesh = scene.link(hosts=("10.0.0.1", "10.0.0.9"))
    for _ in range(4):
        mesh.ping()
    asker.client.send(request())
    mesh.client.send(delivery(1, f"{BROKER_ID}/asker"))
    mesh.broker.send(response(1, f"{BROKER_ID}/asker"))
    asker.broker.send(response())
    assert_row(requests(scene), outcome="answered", client_id="asker")


def test_same_client_id_at_two_brokers_is_kept_apart(scene, asker):
    twin = scene.open(hosts=("10.0.1.2", "10.0.1.1")).connect("asker")
    asker.client.send(request(timeout=5))
    twin.client.send(request(timeout=5))
    asker.broker.send(response())
    scene.linger(10)
    assert_rows(requests(scene), {"outcome": "answered", "latency_ms": 4}, {"outcome": "timed_out"})


def test_requests_in_bulks_are_paired(scene, asker, service):
    ids = [1, 2, 3]
    frames = [
        side.send(Bulk(packets=[make(each) for each in ids]))
        for side, make in [
            (asker.client, request),
            (service.broker, delivery),
            (service.client, response),
            (asker.broker, response),
        ]
    ]
    assert_rows(requests(scene), *(parts(*frames) | {"packet_id": each} for each in ids))


def test_frames_with_one_time_stamp_keep_their_order(scene, asker, service):
    start = len(scene.frames)
    for _ in range(2):
        call(scene, asker, service)
    for frame in scene.frames[start:]:
        frame.time = scene.now
    truth = {"outcome": "answered", "latency_ms": 0, "responder": "service"}
    assert_rows(requests(scene), truth, truth)


def test_uncaptured_responder_leaves_only_the_total(scene, asker):
    asker.client.send(request(priority=True))
    scene.wait(0.098)
    asker.broker.send(response())
    nothing = dict.fromkeys(["responder", "broker_in_ms", "service_ms", "broker_out_ms"])
    assert_row(requests(scene), outcome="answered", latency_ms=100, priority=True, **nothing)


def test_uncaptured_requester_gives_no_row(scene, service):
    service.broker.send(delivery())
    service.client.send(response())
    assert requests(scene) == []


def test_connections_seen_mid_stream_are_joined(scene, asker, service):
    scene.forget()
    truth = [call(scene, asker, service, packet_id) for packet_id in range(1, 6)]
    assert_rows(requests(scene), *(each | {"client_id": None} for each in truth))


def test_since_and_until_choose_requests_by_their_start(scene, asker, service):
    truth = [call(scene, asker, service, seconds=1) for _ in range(4)]
    since, last = truth[1]["time_ns"], truth[2]["time_ns"]
    assert_rows(requests(scene, since=since, until=last + 1), *truth[1:3])
    assert_rows(requests(scene, since=since + 1, until=truth[3]["time_ns"]), truth[2])


def test_since_and_until_choose_packets_and_violations(scene, asker):
    frames = []
    for topic in "abc":
        scene.wait(10)
        frames.append(asker.broker.send(message(topic)))
    result = scene.analyze(since=frames[1].time - SECOND, until=frames[1].time + SECOND)
    assert_row(result.packets, topic="b")
    assert_row(result.violations, rule="MSG-1", frame=frames[1].place[1], client_id="asker")


@pytest.mark.parametrize("lossy", ["requester", "responder"])
def test_losses_count_on_their_own_link_while_the_request_is_open(scene, asker, service, lossy):
    def resend():
        side = (asker if lossy == "requester" else service).client
        span = side.write(message())
        side.carry(*span)
        scene.wait(0.2)
        side.carry(*span)

    resend()
    scene.wait(10)
    asker.client.send(request())
    service.broker.send(delivery())
    resend()
    resend()
    service.client.send(response())
    asker.broker.send(response())
    scene.wait(10)
    resend()
    losses = {"requester_losses": 0, "responder_losses": 0, f"{lossy}_losses": 2}
    assert_row(requests(scene), **losses)


def test_response_that_waited_for_a_hole_has_the_time_of_its_filling(scene, asker):
    asked = asker.subscribe("t").client.send(request())
    hole = asker.broker.write(message())
    asker.broker.send(response())
    scene.wait(0.3)
    filled = asker.broker.carry(*hole)
    assert_row(requests(scene), latency_ms=(filled.time - asked.time) / 1e6, requester_losses=1)


def test_a_listener_is_not_taken_for_the_responder(scene, asker):
    listener = scene.client("listener").subscribe("$listen/svc").subscribe("svc")
    asker.client.send(request())
    listener.broker.send(request())
    scene.linger(30)
    assert_row(requests(scene), outcome="timed_out", responder=None)


def test_a_labelled_delivery_belongs_to_its_request(scene, asker, service):
    service.subscribe("$SYS/labels")
    asker.client.send(request())
    service.broker.send(delivery(topic="$for/$share%2Fg%2Fsvc/svc"))
    service.client.send(response())
    asker.broker.send(response())
    assert_row(requests(scene), topic="svc", outcome="answered", responder="service")


def test_a_response_that_names_its_origin_answers_a_requester_whose_connect_was_missed(scene):
    asker = scene.link()
    asker.client.send(request())
    asker.broker.send(response(destination="10.0.0.1:5035/asker"))
    assert_row(scene.analyze().requests, outcome="answered")
