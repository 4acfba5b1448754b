"""A broker with operators, whose wall clock follows the rig's."""

from datetime import UTC, datetime

from tbus.codec.wire import Subscribe
from tbus.spec.protocols.tbus.extensions.operators import NO_RESULT_PREFIX as NOTICE
from tests.reference_broker.rig import Rig, message


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


class Bench(Rig):
    def __init__(self, start="2018-02-21 22:00", settings=None, **flags):
        super().__init__(extensions=("operators",), flags=flags, **settings or {})
        [self.operators] = self.extensions
        self.offset = moment(start) - self.now
        self.operators.environment.calendar.now = lambda: self.now + self.offset
        self.sensor = self.client("sensor")

    def until(self, text):
        self.wait(moment(text) - self.offset - self.now)

    def publish(self, topic, *values):
        payloads = (each if isinstance(each, bytes) else str(each).encode() for each in values)
        self.sensor.send(*(message(topic, payload) for payload in payloads))

    def answer(self, topic_filter, client=None):
        client = client or self.client()
        client.send(Subscribe(packet_id=1, topic_filter=topic_filter))
        [suback] = client.got()
        return suback


def results(subscriber):
    return [payload.decode() for payload in subscriber.payloads()]


def numbers(subscriber):
    return [each for each in results(subscriber) if not each.startswith(NOTICE)]


def outline(subscriber):
    """What it got, with a question mark for each notice."""
    return " ".join("?" if each.startswith(NOTICE) else each for each in results(subscriber))
