"""Faults against the MSG rules."""

from collections import Counter, deque

from ..base import LIMIT_TOPIC, Ending, Plain
from ..catalog import fault, subtle
from ..wire import KIB, MIB, Malformed, Type

PUBLISH_REQUEST = 0x31
PUBLISH_RESPONSE = 0x34
PRIORITY_BIT = 0x02


@fault("MSG-1")
class FirstSubscriberOnly(Plain):
    """A message reaches only the first matching subscriber other than its publisher."""

    def recipients(self, sender, packet):
        everyone = super().recipients(sender, packet)
        skipped = [] if packet.request else [link for link in everyone if link is not sender][1:]
        return [link for link in everyone if link not in skipped]


@subtle("MSG-1")
class TenthSubscriberSkipped(Plain):
    """The tenth matching subscriber gets nothing."""

    def recipients(self, sender, packet):
        everyone = super().recipients(sender, packet)
        return everyone[:9] + everyone[10:]


@subtle("MSG-1")
class ExactFilterHidesWildcards(Plain):
    """Wildcard subscribers miss a topic that some client subscribed exactly."""

    def subscribers(self, topic):
        everyone = super().subscribers(topic)
        return [link for link in everyone if topic in link.filters] or everyone


@subtle("MSG-1")
class DollarTopicsSwallowed(Plain):
    """No topic that starts with `$` is delivered, even to an exact filter."""

    def process_publish(self, link, packet):
        if packet.response or packet.topic == LIMIT_TOPIC or not packet.topic.startswith("$"):
            super().process_publish(link, packet)


@subtle("MSG-1")
class RepeatedMessageDropped(Plain):
    """A message equal to its publisher's previous one is taken for a duplicate."""

    def setup(self):
        super().setup()
        self.previous = {}

    def on_message(self, link, packet):
        if self.previous.get(link) != packet:
            super().on_message(link, packet)
        self.previous[link] = packet


@fault("MSG-2")
class PriorityFlagCleared(Plain):
    """Live messages and requests arrive without their Priority flag."""

    def send_live(self, link, packet):
        super().send_live(link, packet.but(priority=False))


@subtle("MSG-2")
class TrailingZerosTrimmed(Plain):
    """Zero bytes at the end of a live payload are lost."""

    def send_live(self, link, packet):
        super().send_live(link, packet.but(payload=packet.payload.rstrip(b"\0")))


@subtle("MSG-2")
class ResponseLosesPriority(Plain):
    """A response arrives without its Priority flag."""

    def transmit(self, link, packet):
        super().transmit(link, packet.but(priority=False) if packet.response else packet)


@subtle("MSG-2")
class StoredLosesPriority(Plain):
    """A stored item arrives without its Priority flag."""

    def send_stored(self, link, item):
        self.send(link, item.packet.but(priority=False))


@fault("MSG-3")
class BurstReversed(Plain):
    """Messages that arrive in one read, outside a BULK, are delivered last first."""

    def on_bytes(self, link, data):
        self.stack = []
        super().on_bytes(link, data)
        self.unwind(link)

    def on_packet(self, link, packet):
        if link.is_connected and self.is_stacked(packet):
            self.stack.append(packet)
        else:
            self.unwind(link)
            super().on_packet(link, packet)

    def unwind(self, link):
        while self.stack:
            super().on_packet(link, self.stack.pop())

    def is_stacked(self, packet):
        is_message = packet.type is Type.PUBLISH and not (packet.request or packet.response)
        return is_message and self.is_valid_topic(packet.topic) and packet.topic != LIMIT_TOPIC


@subtle("MSG-3")
class PriorityBurstReversed(BurstReversed):
    """Priority messages that arrive in one read, outside a BULK, are delivered last first."""

    def is_stacked(self, packet):
        return packet.priority and super().is_stacked(packet)


@subtle("MSG-3")
class RingBufferLosesOne(Plain):
    """Loses every 1,024th live message to a subscriber."""

    def setup(self):
        super().setup()
        self.sent = Counter()

    def send_live(self, link, packet):
        self.sent[link] += 1
        if self.sent[link] % 1024:
            super().send_live(link, packet)


@fault("MSG-4")
class WildcardTopicDelivered(Plain):
    """Delivers a PUBLISH with `#` in its topic."""

    def is_valid_topic(self, topic):
        return topic != ""


@subtle("MSG-4")
class InnerWildcardTopicDelivered(Plain):
    """Looks for `#` only at the end of a topic."""

    def is_valid_topic(self, topic):
        return topic != "" and not topic.endswith("#")


@fault("MSG-4")
class RequestResponseDelivered(Plain):
    """A PUBLISH with Request and Response both set passes as whichever its body fits."""

    def decode(self, first_byte, body):
        if first_byte & ~PRIORITY_BIT != PUBLISH_REQUEST | PUBLISH_RESPONSE:
            return super().decode(first_byte, body)
        priority = first_byte & PRIORITY_BIT
        try:
            return super().decode(PUBLISH_REQUEST | priority, body)
        except Malformed:
            return super().decode(PUBLISH_RESPONSE | priority, body)


class EditsClientBulk(Plain):
    """Passes the packets of a client's BULK through edit() before it handles them."""

    def on_bulk(self, link, bulk):
        if not link.is_neighbour:
            bulk = bulk.but(packets=self.edit(bulk.packets))
        super().on_bulk(link, bulk)


@fault("MSG-5")
class BulkFirstOnly(EditsClientBulk):
    """Handles only the first packet of a client's BULK."""

    def edit(self, packets):
        return packets[:1]


@subtle("MSG-5")
class BulkCountInOneByte(EditsClientBulk):
    """Handles only the first 255 packets of a client's BULK."""

    def edit(self, packets):
        return packets[:255]


@subtle("MSG-5")
class BulkSharesFirstPriority(EditsClientBulk):
    """Every PUBLISH of a client's BULK takes the Priority flag of the first packet."""

    def edit(self, packets):
        return [
            packet.but(priority=packets[0].priority) if packet.type is Type.PUBLISH else packet
            for packet in packets
        ]


@subtle("MSG-5")
class BulkSkipsResponses(EditsClientBulk):
    """Responses inside a client's BULK are lost."""

    def edit(self, packets):
        return [packet for packet in packets if not packet.response]


@fault("MSG-6")
class BadTopicSkipped(Plain):
    """Drops a PUBLISH with an empty topic or `#`, and keeps the connection."""

    def on_invalid_topic(self, link, packet):
        pass


@subtle("MSG-6")
class EmptyTopicClosesSilently(Plain):
    """Closes on an empty topic without DISCONNECT 128."""

    def on_invalid_topic(self, link, packet):
        if packet.topic:
            super().on_invalid_topic(link, packet)
        else:
            self.close(link, Ending.REFUSAL)


@fault("MSG-7")
class SlowSubscriberStallsAll(Plain):
    """No PUBLISH is handled while any subscriber is more than 256 KiB behind."""

    stall_backlog = 256 * KIB

    def setup(self):
        super().setup()
        self.held = deque()

    def process_publish(self, link, packet):
        self.held.append((link, packet))
        self.work_off()

    def work_off(self):
        while self.held and not self.is_stalled():
            super().process_publish(*self.held.popleft())

    def is_stalled(self):
        return any(link.backlog > self.stall_backlog for link in self.clients.values())

    def on_drained(self, link):
        self.later(0, self.work_off)

    def release_client(self, link, ending):
        super().release_client(link, ending)
        self.later(0, self.work_off)


@subtle("MSG-7")
class FullQueueStallsAll(SlowSubscriberStallsAll):
    """No PUBLISH is handled while any subscriber is more than 8 MiB behind."""

    stall_backlog = 8 * MIB
