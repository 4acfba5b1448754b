"""STORE rules: items that wait for a subscriber or for their requester."""

from ..wire import Cursor, Malformed, Packet, State, Type
from .messages import Messages

LIMIT_TOPIC = "$memoryLimit"
MAX_LIMIT_DIGITS = 18  # int() rejects very long numbers, and no store gets this large


class Item:
    """A stored PUBLISH. Its owner is the publisher or, for a response, the requester."""

    def __init__(self, packet, owner, deadline, request=None):
        self.packet = packet
        self.owner = owner
        self.deadline = deadline
        self.request = request
        self.message_id = None
        self.timer = None

    @property
    def is_message(self):
        return not (self.packet.request or self.packet.response)


class Storage(Messages):
    default_limit = 500

    def setup(self):
        super().setup()
        self.stored = []  # oldest first
        self.limit = self.default_limit

    def should_store(self, packet, reached):
        return not reached and self.lifetime(packet) > 0

    def lifetime(self, packet):
        return packet.timeout or 0

    def store_message(self, link, packet):
        item = Item(packet, link.client_id, self.now() + self.lifetime(packet))
        item.message_id = self.next_message_id()
        self.store(item)
        return item if item in self.stored else None

    def store(self, item):
        self.stored.append(item)
        item.timer = self.later(self.time_to_expiry(item), self.expire, item)
        self.make_room(arriving=item)

    def time_to_expiry(self, item):
        return item.deadline - self.now()

    def expire(self, item):
        self.discard(item)

    def discard(self, item):
        if item in self.stored:
            self.stored.remove(item)
            item.timer.cancel()

    def discard_all(self, items):
        for item in list(items):
            self.discard(item)

    def make_room(self, arriving):
        while self.stored and self.item_count() > self.limit:
            self.evict(self.choose_victim(arriving), arriving)

    def item_count(self):
        return len(self.stored)

    def choose_victim(self, arriving):
        return min(self.stored, key=self.worth)

    def worth(self, item):
        return (item.packet.priority, not item.is_message)  # STORE-5, STORE-7

    def evict(self, victim, arriving):
        self.discard(victim)
        if victim.packet.request:
            self.report_eviction(victim, arriving)
            # A neighbour may have delivered it, and then a response is still due (REQ-2).
            if not victim.request.neighbours:
                self.end_request(victim.request)

    def report_eviction(self, victim, arriving):
        if link := self.online(victim.owner):
            self.send(link, self.eviction_notice(victim))

    def eviction_notice(self, victim):
        return Packet(
            Type.REQACK,
            packet_id=victim.packet.packet_id,
            request_state=State.DELETED,
            response_destination=victim.owner,
            topic=victim.packet.topic,
        )

    def stored_matching(self, topic_filter):
        return self.in_delivery_order(
            item
            for item in self.stored
            if not item.packet.response and self.matches(topic_filter, item.packet.topic)
        )

    def in_delivery_order(self, items):
        return sorted(items, key=lambda item: not item.packet.priority)

    def hand_over_stored(self, link, topic_filter):
        for item in self.stored_matching(topic_filter):
            self.hand_over(link, item)

    def hand_over(self, link, item):
        self.send_stored(link, item)
        self.retire_delivered(item)
        if item.packet.request:
            self.on_request_delivered(item.request, [link])

    def send_stored(self, link, item):
        self.send(link, item.packet)

    def retire_delivered(self, item):
        self.discard(item)

    def is_limit_topic(self, topic):
        return topic == LIMIT_TOPIC

    def on_limit(self, link, packet):
        if (limit := self.parse_limit(packet.payload)) is not None:
            self.set_limit(limit)

    def parse_limit(self, payload):
        cursor = Cursor(payload)
        try:
            text = self.read_field(cursor, "limit", "string")
        except Malformed:
            return None
        return None if cursor.left else self.parse_number(text)

    def parse_number(self, text):
        if not (text.isascii() and text.isdigit()):
            return None
        return int(text.lstrip("0")[:MAX_LIMIT_DIGITS] or "0")

    def set_limit(self, limit):
        self.limit = limit
        self.make_room(arriving=None)
