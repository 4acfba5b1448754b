"""SUB rules: filters and who holds them."""

from ..wire import Packet, Reason, Type
from .connections import Connections


class Subscriptions(Connections):
    def on_subscribe(self, link, packet):
        if self.is_valid_filter(packet.topic_filter):
            self.accept_subscription(link, packet)
        else:
            self.reject_subscription(link, packet)

    def is_valid_filter(self, topic_filter):
        prefix, wildcard, rest = topic_filter.partition("#")
        if not wildcard:
            return topic_filter != ""
        return rest == "" and (prefix == "" or prefix.endswith("/"))

    def accept_subscription(self, link, packet):
        self.add_filter(link, packet.topic_filter)
        self.send_suback(link, packet.packet_id, Reason.SUCCESS)
        self.hand_over_stored(link, packet.topic_filter)
        self.forward_subscribe(packet)

    def reject_subscription(self, link, packet):
        self.send_suback(link, packet.packet_id, Reason.INVALID_FILTER)

    def send_suback(self, link, packet_id, reason):
        self.send(link, Packet(Type.SUBACK, packet_id=packet_id, reason=reason))

    def add_filter(self, link, topic_filter):
        if topic_filter not in link.filters:
            link.filters.append(topic_filter)

    def on_unsubscribe(self, link, packet):
        reason = Reason.NO_SUBSCRIPTION
        if self.holds_filter(link, packet.topic_filter):
            self.remove_filter(link, packet.topic_filter)
            reason = Reason.SUCCESS
        self.send(link, Packet(Type.UNSUBACK, packet_id=packet.packet_id, reason=reason))

    def holds_filter(self, link, topic_filter):
        return topic_filter in link.filters

    def remove_filter(self, link, topic_filter):
        if topic_filter in link.filters:
            link.filters.remove(topic_filter)

    def matches(self, topic_filter, topic):
        prefix, wildcard, _ = topic_filter.partition("#")
        if not wildcard:
            return self.matches_exactly(topic_filter, topic)
        if not prefix:
            return self.matches_lone_wildcard(topic)
        return self.is_below(prefix, topic) or self.is_parent(prefix, topic)

    def matches_exactly(self, topic_filter, topic):
        return topic_filter == topic

    def matches_lone_wildcard(self, topic):
        return not topic.startswith("$")

    def is_below(self, prefix, topic):
        return topic.startswith(prefix)

    def is_parent(self, prefix, topic):
        return prefix == topic + "/"

    def matching_filters(self, link, topic):
        return [each for each in link.filters if self.matches(each, topic)]

    def subscribers(self, topic):
        return [link for link in self.clients.values() if self.matching_filters(link, topic)]
