"""The 24 scenarios that table 5.7 of the publication names, for each pairing of the clients."""

import contextlib
import itertools
import os
import sys
import time
import uuid

import pytest

from tbus.codec import wire
from tbus.generators import output
from tbus.generators.targets import generate
from tbus.spec import Dialect
from tbus.spec.protocols.tbus.protocol import tbus
from tests.conformance.running import REFERENCE, serving
from tests.generators.cpp.building import driver_path
from tests.generators.steering import PATIENCE, Steered

# One worker builds the brokers once.
pytestmark = pytest.mark.xdist_group("published-scenarios")


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    output.write(folder, "python", generate("python", tbus(Dialect())))
    environment = os.environ | {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
    commands = {
        "python": [sys.executable, "-S", "-m", "tbus_client.driver"],
        "cpp": [driver_path()],
    }
    return lambda language, address: Steered(commands[language], address, env=environment)


@pytest.fixture(scope="module")
def brokers(start):
    with contextlib.ExitStack() as stack:

        def broker(*flags):
            return stack.enter_context(serving(REFERENCE, *flags))

        found = {"one": broker(), "small": broker(), "limited": broker("--client-limit", "1")}
        found["a"] = broker()
        join = "--neighbor-ip", "127.0.0.1", "--neighbor-port", found["a"].split(":")[1]
        found["b"], found["c"] = broker(*join), broker(*join)
        _await_full_mesh(start, found)
        yield found


def _await_full_mesh(start, brokers):
    for near, far in itertools.combinations("abc", 2):
        with contextlib.closing(Stage(start, brokers, "python", "python")) as stage:
            stage.subscriber("ready", at=far)
            requester, deadline = stage.publisher(at=near), time.monotonic() + PATIENCE
            while requester.outcome(requester.request(stage / "ready", b"", timeout=1)) != b"":
                assert time.monotonic() < deadline


class Stage:
    """The clients of one scenario. `stage / "name"` is a topic that no other scenario has."""

    def __init__(self, start, brokers, publishes, subscribes):
        self.start, self.brokers = start, brokers
        self.publishes, self.subscribes = publishes, subscribes
        self.name = uuid.uuid4().hex
        self.clients = []

    def __truediv__(self, topic):
        return f"{self.name}/{topic}"

    def driver(self, language, at):
        self.clients.append(client := self.start(language, self.brokers[at]))
        client.id = f"{self.name}-{len(self.clients)}"
        return client

    def publisher(self, at="one", **options):
        client = self.driver(self.publishes, at)
        client.do("connect", client_id=client.id, **options)
        return client

    def subscriber(self, *filters, at="one", **handler):
        client = self.driver(self.subscribes, at)
        client.do("connect", client_id=client.id)
        for each in filters:
            client.do("subscribe", filter=self / each, **handler)
        return client

    def settle(self, client):
        """Return once its broker has dealt with all that the client has published."""
        topic = self / uuid.uuid4().hex
        client.do("subscribe", filter=topic)
        assert client.outcome(client.request(topic, b"settled")) == b"settled"
        assert client.heard() == [b"settled"]

    def close(self):
        for client in self.clients:
            client.stop()


@pytest.fixture(params=itertools.product(["python", "cpp"], repeat=2), ids="-to-".join)
def stage(request, start, brokers):
    with contextlib.closing(Stage(start, brokers, *request.param)) as stage:
        yield stage


# Where the publisher and the subscribers are: on one broker, or across the mesh.
both_ways = pytest.mark.parametrize(
    ("near", "far", "third"), [("one", "one", "one"), ("b", "c", "a")], ids=["one-broker", "mesh"]
)


@both_ways
def test_message_reaches_two_subscribers(stage, near, far, third):
    subscribers = [stage.subscriber("t", at=each) for each in (far, third)]
    stage.publisher(at=near).do("publish", topic=stage / "t", payload=b"hello")
    assert [each.heard() for each in subscribers] == [[b"hello"]] * 2


@both_ways
def test_message_reaches_a_wildcard(stage, near, far, third):
    subscriber, publisher = stage.subscriber("a/#", at=far), stage.publisher(at=near)
    for topic in ("ab", "a/b", "a/b/c"):
        publisher.do("publish", topic=stage / topic, payload=topic.encode())
    assert subscriber.heard(2) == [b"a/b", b"a/b/c"]


def test_one_client_has_several_subscriptions(stage):
    subscriber, publisher = stage.subscriber("x", "y"), stage.publisher()
    for topic in "xy":
        publisher.do("publish", topic=stage / topic, payload=topic.encode())
        event = subscriber.events.get(timeout=PATIENCE)
        assert (event["filter"], event["payload"]) == (stage / topic, topic.encode().hex())


@pytest.mark.parametrize("op", ["subscribe", "unsubscribe"])
def test_invalid_filter_is_an_error_and_the_client_goes_on(stage, op):
    subscriber = stage.subscriber("t")
    assert subscriber.attempt(op, filter=stage / "a/#/b")["error"] in ("refused", "other")
    stage.publisher().do("publish", topic=stage / "t", payload=b"still")
    assert subscriber.heard() == [b"still"]


def test_subscribing_twice_delivers_once(stage):
    subscriber, publisher = stage.subscriber("t", "t"), stage.publisher()
    for payload in (b"1", b"2"):
        publisher.do("publish", topic=stage / "t", payload=payload)
    assert subscriber.heard(2) == [b"1", b"2"]


def test_unsubscribing_ends_deliveries(stage):
    subscriber, publisher = stage.subscriber("t", "end"), stage.publisher()
    publisher.do("publish", topic=stage / "t", payload=b"before")
    assert subscriber.heard() == [b"before"]
    subscriber.do("unsubscribe", filter=stage / "t")
    for topic in ("t", "end"):
        publisher.do("publish", topic=stage / topic, payload=topic.encode())
    assert subscriber.heard() == [b"end"]


def test_unsubscribing_without_a_subscription_is_refused(stage):
    answer = stage.subscriber().attempt("unsubscribe", filter=stage / "t")
    assert (answer["error"], answer["reason"]) == ("refused", 17)


@both_ways
@pytest.mark.parametrize("topic_filter", ["a/b", "a/#"], ids=["exact", "wildcard"])
def test_request_is_answered(stage, topic_filter, near, far, third):
    responder = stage.subscriber(topic_filter, at=far, response=b"42")
    requester = stage.publisher(at=near)
    assert requester.outcome(requester.request(stage / "a/b", b"6*7")) == b"42"
    assert responder.heard() == [b"6*7"]


@both_ways
def test_request_waits_for_its_responder(stage, near, far, third):
    requester = stage.publisher(at=near)
    number = requester.request(stage / "t", b"early")
    stage.settle(requester)
    stage.subscriber("t", at=far)
    assert requester.outcome(number) == b"early"


@both_ways
def test_response_waits_for_its_requester(stage, near, far, third):
    requester = stage.publisher(at=near)
    number = requester.request(stage / "t", b"away")
    stage.settle(requester)
    requester.do("disconnect")
    responder = stage.subscriber("t", at=far)
    assert responder.heard() == [b"away"]
    # A later response takes the same road, so the first has arrived by then.
    other = stage.publisher(at=near)
    assert other.outcome(other.request(stage / "t", b"later")) == b"later"
    requester.do("connect", client_id=requester.id, clean_start=False)
    assert requester.outcome(number) == b"away"


def test_request_times_out(stage):
    stage.subscriber("t", delay=PATIENCE)
    requester = stage.publisher()
    assert requester.outcome(requester.request(stage / "t", b"", timeout=1)) == "timeout"


def test_canceled_request_is_not_served(stage):
    requester = stage.publisher()
    canceled, kept = (requester.request(stage / "t", each) for each in (b"canceled", b"kept"))
    requester.do("cancel", packet_id=canceled)
    stage.settle(requester)
    responder = stage.subscriber("t")
    assert [requester.outcome(each) for each in (canceled, kept)] == ["canceled", b"kept"]
    assert responder.heard() == [b"kept"]


def test_priority_request_is_served_first(stage):
    requester = stage.publisher()
    plain = requester.request(stage / "t", b"plain")
    stage.settle(requester)
    urgent = requester.request(stage / "t", b"urgent", priority=True)
    stage.settle(requester)
    assert stage.subscriber("t").heard(2) == [b"urgent", b"plain"]
    assert [requester.outcome(each) for each in (plain, urgent)] == [b"plain", b"urgent"]


def test_bulked_requests_are_all_answered(stage):
    stage.subscriber("t")
    requester = stage.publisher(bulking=True)
    payloads = [b"%d" % number for number in range(200)]
    numbers = [
        each["packet_id"] for each in requester.all_at_once("request", stage / "t", payloads)
    ]
    assert [requester.outcome(each) for each in numbers] == payloads


def test_client_over_the_limit_is_refused_until_a_place_is_free(stage):
    first, second = stage.subscriber(at="limited"), stage.driver(stage.publishes, "limited")
    answer = second.attempt("connect", client_id=second.id)
    assert (answer["error"], answer["reason"]) == ("refused", 131)
    first.do("disconnect")
    second.do("connect", client_id=second.id)
    second.do("disconnect")


def test_request_is_evicted_from_a_full_store(stage):
    requester = stage.publisher(at="small")
    requester.do("publish", topic=wire.MEMORY_LIMIT_TOPIC, payload=wire.CODEC.encode_string("2"))
    numbers = [requester.request(stage / "t", each) for each in (b"1", b"2", b"3")]
    assert requester.outcome(numbers[0]) == "evicted"
    stage.subscriber("t", at="small")
    assert [requester.outcome(each) for each in numbers[1:]] == [b"2", b"3"]
