"""The core without I/O, on a clock that the test sets."""

from tbus.client.core.options import Options
from tbus.client.core.progress import SocketCounters
from tbus.client.extensions import core_for
from tbus.codec import wire
from tbus.common.address import Address


class Rig:
    def __init__(self, *, clean_start=True, greet=True, keep_alive=60, **options):
        self.core = core_for(Options(client_id="me", address=Address("127.0.0.1", 1), **options))
        self.gauge = SocketCounters()
        self.core.start(clean_start, keep_alive)
        self.core.socket_opened(0, "", lambda: self.gauge)
        self.sent()
        if greet:
            self.receive(wire.Connack(reason=0))

    def receive(self, *packets, now=0):
        self.core.receive(b"".join(map(wire.CODEC.encode, packets)), now)

    def sent(self, now=0):
        self.core.tick(now)
        return [*map(wire.CODEC.decode, iter(lambda: self.core.data_to_send(now), b""))]

    def request(self, timeout=0):
        return self.core.request("t", b"", False, timeout, 0)

    def publish(self, payload=b"", now=0):
        self.core.publish("t", payload, False, 0, now)

    def subscribe(self, topic_filter, handler, answers=True):
        """Gives the filters that were sent, each of which is granted."""
        self.core.subscribe(topic_filter, handler, 0, answers)
        return self.acknowledge(self.sent())

    def acknowledge(self, packets, now=0):
        for each in packets:
            kind = wire.Suback if isinstance(each, wire.Subscribe) else wire.Unsuback
            self.receive(kind(packet_id=each.packet_id, reason=0), now=now)
        return [each.topic_filter for each in packets]

    def redial(self, now):
        self.core.socket_opened(now)
        self.sent(now)
        self.receive(wire.Connack(reason=0), now=now)

    def run_handlers(self):
        while self.core.inbox.ready:
            queue = self.core.inbox.ready.popleft()
            while message := self.core.inbox.next_message(queue):
                self.core.finish(queue, message, queue.handler(message), 0)


def response(packet_id, payload=b""):
    return wire.Publish(
        response=True, packet_id=packet_id, response_destination="me", payload=payload
    )


def request(topic, destination="you"):
    return wire.Publish(request=True, topic=topic, packet_id=4, response_destination=destination)
