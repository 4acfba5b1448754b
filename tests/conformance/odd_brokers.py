"""Brokers that misbehave wildly, or that watch what the suite does to them.

Run as `python -m tests.conformance.odd_brokers NAME --port P`, like the brokers of the catalog.
"""

import json
import os
import sys
import time
from pathlib import Path

from tests.brokers import run
from tests.brokers.base import Ending, Plain
from tests.brokers.catalog import register
from tests.brokers.faults.requests import ResponseRestartsTimeout

odd = register("odd", None, False)


class Spewing(Plain):
    chunk = b""

    def admit_client(self, link, connect):
        super().admit_client(link, connect)
        self.on_drained(link)

    def on_drained(self, link):
        self.later(0, self.spew, link)

    def spew(self, link):
        if link.is_open and not link.is_congested:
            link.transport.write(self.chunk)
            self.on_drained(link)


@odd
class EndlessGarbage(Spewing):
    chunk = bytes(range(255, 0, -1)) * 256


@odd
class EndlessPingresps(Spewing):
    chunk = b"\xd0\x00" * 30_000


@odd
class EndlessForeignMessages(Spewing):
    chunk = b"\x30\x03\x01t\x00" * 10_000


@odd
class AnnouncesHugePacket(Spewing):
    chunk = bytes(1 << 16)

    def admit_client(self, link, connect):
        super().admit_client(link, connect)
        link.transport.write(b"\x30\xff\xff\xff\x7f")


@odd
class NeverReads(Plain):
    def admit_client(self, link, connect):
        super().admit_client(link, connect)
        link.transport.pause_reading()


@odd
class DiesOnNul(Plain):
    def on_subscribe(self, link, packet):
        if "\0" in repr(packet).replace("\\x00", "\0"):
            print("NUL in a filter", file=sys.stderr, flush=True)
            os._exit(70)
        super().on_subscribe(link, packet)


@odd
class DiesOnAbandonedPacket(Plain):
    def hang_up(self, link, ending):
        if ending is Ending.DROP and link.inbox:
            os._exit(70)
        super().hang_up(link, ending)


@odd
class ErrsOnce(Plain):
    has_erred = False

    def send_suback(self, link, packet_id, reason):
        if link.client_id.endswith("-bystander") and not self.has_erred:
            self.has_erred, reason = True, 128
        super().send_suback(link, packet_id, reason)


@odd
class StallsOnceAndStoresMore(Plain):
    default_limit = 501
    has_stalled = False

    def send_suback(self, link, packet_id, reason):
        if link.client_id.endswith("-collector") and not self.has_stalled:
            self.has_stalled = True
        else:
            super().send_suback(link, packet_id, reason)


@odd
class SlowToStore(Plain):
    """Stands still after every hundred items, as if it wrote them to a slow disk."""

    pause = 0.35
    arrivals = 0

    def store(self, item):
        super().store(item)
        self.arrivals += 1
        if self.arrivals % 100 == 0:
            time.sleep(self.pause)


@odd
class TooSlowToMeasure(SlowToStore):
    """The first items of a long run expire before the last ones are in."""

    pause = 1.2

    def choose_victim(self, arriving):
        return arriving


@odd
class ExpiresLateOnce(Plain):
    was_late = False

    def time_to_expiry(self, item):
        seconds = super().time_to_expiry(item)
        if seconds <= 1 and not self.was_late:
            self.was_late = True
            return seconds + 5
        return seconds


@odd
class HidesItsFaultByStalling(ResponseRestartsTimeout):
    """Once, takes a returning requester so late that a restarted Timeout is over as well."""

    has_stalled = False

    def on_connect(self, link, packet):
        waiting = self.stored_responses(packet.client_id)
        if any(item.deadline < self.now() + 1 for item in waiting) and not self.has_stalled:
            self.has_stalled = True
            self.later(1, super().on_connect, link, packet)
        else:
            super().on_connect(link, packet)


@odd
class BlocksOnEachPublish(Plain):
    def process_publish(self, link, packet):
        time.sleep(0.015)
        super().process_publish(link, packet)


@odd
class RefusesNeighbours(Plain):
    def connect_reason(self, connect):
        return 128 if connect.broker_connect else super().connect_reason(connect)


@odd
class TakesNeighboursForClients(Plain):
    def on_connect(self, link, connect):
        super().on_connect(link, connect.but(broker_connect=False))


@odd
class CleanStartLeaksPlaces(Plain):
    leaked = 0

    def clean_responses(self, owner):
        self.leaked += len(self.stored_responses(owner))
        super().clean_responses(owner)

    def item_count(self):
        return super().item_count() + self.leaked


@odd
class CutsPayloadsAtNul(Plain):
    def send_live(self, link, packet):
        super().send_live(link, packet.but(payload=packet.payload.partition(b"\0")[0]))


@odd
class LosesEvery256th(Plain):
    def send_live(self, link, packet):
        link.deliveries = getattr(link, "deliveries", 0) + 1
        if link.deliveries % 256:
            super().send_live(link, packet)


@odd
class DiesOnConstructor(Plain):
    def add_filter(self, link, topic_filter):
        if "constructor" in topic_filter.split("/"):
            print("children.push is not a function", file=sys.stderr, flush=True)
            os._exit(70)
        super().add_filter(link, topic_filter)


@odd
class TakesDotForSlash(Plain):
    def matches(self, topic_filter, topic):
        return super().matches(topic_filter.replace(".", "/"), topic.replace(".", "/"))


@odd
class WearsOut(Plain):
    """Refuses every filter once clients named "a" have pinged it three times in all."""

    pings = 0

    def on_pingreq(self, link, packet):
        self.pings += link.client_id.endswith("-a")
        super().on_pingreq(link, packet)

    def send_suback(self, link, packet_id, reason):
        super().send_suback(link, packet_id, 128 if self.pings > 2 else reason)


@odd
class CountsEndedSubscriptions(Plain):
    most = 1024

    def accept_subscription(self, link, packet):
        link.subscribed = getattr(link, "subscribed", 0) + 1
        if link.subscribed > self.most:
            return self.send_suback(link, packet.packet_id, 128)
        super().accept_subscription(link, packet)


@odd
class CountsMessagesIn16Bits(Plain):
    def send_live(self, link, packet):
        link.deliveries = getattr(link, "deliveries", 0) + 1
        super().send_live(link, packet.but(priority=packet.priority or link.deliveries == 1 << 16))


@odd
class ResumesOnlyWhenDrained(Plain):
    def deliver(self, sender, packet):
        recipients = super().deliver(sender, packet)
        for link in recipients:
            if link.backlog > 1 << 20:
                link.waiting_for_it = {sender, *getattr(link, "waiting_for_it", ())}
                sender.transport.pause_reading()
        return recipients

    def on_drained(self, link):
        for sender in vars(link).pop("waiting_for_it", ()):
            sender.transport.resume_reading()


@odd
class OverlappingNumbersCollide(Plain):
    """Keeps one stored request for a PacketId on a topic, whoever sent it."""

    def store(self, item):
        key = item.packet.topic, item.packet.packet_id
        if item.packet.request:
            self.discard_all(e for e in self.stored if (e.packet.topic, e.packet.packet_id) == key)
        super().store(item)


@odd
class Watching(Plain):
    """Writes the extremes that it has seen to the file that $WATCHED names."""

    def setup(self):
        super().setup()
        self.seen = {}

    def note(self, what, value=1):
        if value > self.seen.get(what, 0):
            self.seen[what] = value
            Path(os.environ["WATCHED"]).write_text(json.dumps(self.seen))

    def store(self, item):
        super().store(item)
        self.note("stored", len(self.stored))
        self.note("lifetime", item.deadline - self.now())

    def admit_neighbour(self, link):
        self.note("neighbour")

    def add_filter(self, link, topic_filter):
        self.note("bare wildcard", topic_filter == "#")
        super().add_filter(link, topic_filter)

    def process_publish(self, link, packet):
        self.note("memory limit", packet.topic == "$memoryLimit")
        super().process_publish(link, packet)


if __name__ == "__main__":
    run.main()
