"""Faults against the STORE rules on what is kept, for how long, and how it is handed over."""

from ..base import Plain
from ..catalog import fault, subtle


@fault("STORE-1")
class MessagesNeverStored(Plain):
    """Stores requests, but no messages."""

    def should_store(self, packet, reached):
        return packet.request and super().should_store(packet, reached)


@fault("STORE-1")
class StoredMessageRetained(Plain):
    """A stored message goes to every client that subscribes, like one retained by MQTT."""

    def retire_delivered(self, item):
        if not item.is_message:
            super().retire_delivered(item)


@subtle("STORE-1")
class WildcardFetchesNothing(Plain):
    """A client's wildcard filter fetches no stored items."""

    def hand_over_stored(self, link, topic_filter):
        if "#" not in topic_filter:
            super().hand_over_stored(link, topic_filter)


@subtle("STORE-1")
class SignedTimeout(Plain):
    """A Timeout from 2**31 up is read as negative, so nothing is stored."""

    def lifetime(self, packet):
        seconds = super().lifetime(packet)
        return seconds if seconds < 1 << 31 else 0


@fault("STORE-2")
class StoredWithoutTimeout(Plain):
    """A message without a Timeout is stored for a minute."""

    def lifetime(self, packet):
        return 60 if packet.timeout is None and not packet.request else super().lifetime(packet)


@fault("STORE-2")
class TimeoutZeroIsForever(Plain):
    """A message with Timeout 0 is stored without end."""

    def lifetime(self, packet):
        return 1 << 32 if packet.timeout == 0 and not packet.request else super().lifetime(packet)


@subtle("STORE-2")
class DeliveredRequestStored(Plain):
    """A request is stored although it reached a subscriber."""

    def should_store(self, packet, reached):
        return super().should_store(packet, [] if packet.request else reached)


@fault("STORE-3", needs_timer=True)
class MessagesNeverExpire(Plain):
    """Stored messages outlive their Timeout."""

    def expire(self, item):
        if not item.is_message:
            super().expire(item)


@fault("STORE-3", needs_timer=True)
class ExpiresAtHalfTime(Plain):
    """Stored messages and requests expire after half their Timeout."""

    def time_to_expiry(self, item):
        return super().time_to_expiry(item) / (1 if item.packet.response else 2)


@subtle("STORE-3", needs_timer=True)
class OnlyOldestExpires(Plain):
    """An item cannot expire while an older one is still stored."""

    def expire(self, item):
        if self.stored[0] is item:
            super().expire(item)
        else:
            item.timer = self.later(0.25, self.expire, item)


@subtle("STORE-3", needs_timer=True)
class StaleExpiryTimer(Plain):
    """The timer of a delivered message runs on and deletes later ones with its topic."""

    def retire_delivered(self, item):
        super().retire_delivered(item)
        if item.is_message:
            self.later(self.time_to_expiry(item), self.expire_topic, item.packet.topic)

    def expire_topic(self, topic):
        self.discard_all(item for item in self.stored if item.packet.topic == topic)


@subtle("STORE-3")
class MessagesLeaveWithPublisher(Plain):
    """Stored messages are deleted when their publisher's connection ends."""

    def release_client(self, link, ending):
        super().release_client(link, ending)
        self.discard_all(
            item for item in self.stored if item.is_message and item.owner == link.client_id
        )


@fault("STORE-8")
class NewestFirst(Plain):
    """Within a priority, stored items are handed over newest first."""

    def in_delivery_order(self, items):
        return super().in_delivery_order(reversed(list(items)))


@fault("STORE-8")
class StoredBeforeSuback(Plain):
    """Stored items come before the SUBACK."""

    def accept_subscription(self, link, packet):
        self.hand_over_stored(link, packet.topic_filter)
        super().accept_subscription(link, packet)


@subtle("STORE-8")
class SoonestExpiryFirst(Plain):
    """Within a priority, stored items are handed over in the order they would expire."""

    def in_delivery_order(self, items):
        return super().in_delivery_order(sorted(items, key=lambda item: item.deadline))
