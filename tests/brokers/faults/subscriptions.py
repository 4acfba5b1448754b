"""Faults against the SUB rules."""

import unicodedata

from ..base import Ending, Plain
from ..catalog import fault, subtle
from ..wire import Packet, Reason, Type


@fault("SUB-1")
class SubackIdAlwaysOne(Plain):
    """Every SUBACK has packet id 1."""

    def send_suback(self, link, packet_id, reason):
        super().send_suback(link, 1, reason)


@subtle("SUB-1")
class SubackIdLosesTopBit(Plain):
    """SUBACK loses the top bit of the packet id."""

    def send_suback(self, link, packet_id, reason):
        super().send_suback(link, packet_id & 0x7FFF, reason)


@subtle("SUB-1")
class RouteCacheMissesNewSubscriber(Plain):
    """A topic that has had a delivery keeps its list of subscribers while any of them is left."""

    def setup(self):
        super().setup()
        self.routes = {}

    def subscribers(self, topic):
        current = super().subscribers(topic)
        cached = [link for link in self.routes.get(topic, ()) if link in current]
        self.routes[topic] = cached or current
        return self.routes[topic]


@subtle("SUB-1")
class SixteenFiltersPerClient(Plain):
    """A client's filters beyond the 16th get SUBACK 0 but no live messages."""

    def matching_filters(self, link, topic):
        return [each for each in link.filters[:16] if self.matches(each, topic)]


class ComparesFolded(Plain):
    """Compares a topic with a filter without `#` after passing both through fold()."""

    def matches_exactly(self, topic_filter, topic):
        return self.fold(topic_filter) == self.fold(topic)


@fault("SUB-2")
class CaseIgnored(ComparesFolded):
    """Exact filters ignore case."""

    def fold(self, text):
        return text.lower()


@fault("SUB-2")
class EmptyLevelsCollapsed(ComparesFolded):
    """Exact filters treat `a//b` as `a/b`."""

    def fold(self, text):
        return text.replace("//", "/")


@subtle("SUB-2")
class UnicodeNormalised(ComparesFolded):
    """Exact filters treat composed and decomposed accents as the same."""

    def fold(self, text):
        return unicodedata.normalize("NFC", text)


@fault("SUB-2")
class TrailingSlashIgnored(ComparesFolded):
    """Exact filters treat `a/` as `a`."""

    def fold(self, text):
        return text.removesuffix("/")


@fault("SUB-3")
class WildcardOneLevel(Plain):
    """`a/#` does not match `a/b/c`."""

    def is_below(self, prefix, topic):
        return super().is_below(prefix, topic) and "/" not in topic[len(prefix) :]


@fault("SUB-3")
class WildcardCrossesLevel(Plain):
    """`a/#` matches `ab/c`."""

    def is_below(self, prefix, topic):
        return topic.startswith(prefix[:-1])


@fault("SUB-3")
class WildcardNeedsText(Plain):
    """`a/#` does not match `a/`."""

    def is_below(self, prefix, topic):
        return super().is_below(prefix, topic) and topic != prefix


@subtle("SUB-3")
class LoneWildcardSkipsAnyDollar(Plain):
    """`#` misses topics with a `$` anywhere, not just at the start."""

    def matches_lone_wildcard(self, topic):
        return "$" not in topic


@fault("SUB-4")
class PlusIsWildcard(Plain):
    """`+` matches any one level, as in MQTT."""

    def matches_exactly(self, topic_filter, topic):
        wanted, levels = topic_filter.split("/"), topic.split("/")
        return len(wanted) == len(levels) and all(
            want in ("+", level) for want, level in zip(wanted, levels, strict=True)
        )


@subtle("SUB-4")
class PlusMustFillLevel(Plain):
    """A filter with `+` beside other text in a level, such as `c++`, gets SUBACK 143."""

    def is_valid_filter(self, topic_filter):
        mixed = any("+" in level and level != "+" for level in topic_filter.split("/"))
        return not mixed and super().is_valid_filter(topic_filter)


@fault("SUB-5")
class InnerWildcardAccepted(Plain):
    """A filter with `#` before its end gets SUBACK 0."""

    def is_valid_filter(self, topic_filter):
        return "#" in topic_filter[:-1] or super().is_valid_filter(topic_filter)


@subtle("SUB-5")
class OnlyLastWildcardChecked(Plain):
    """Accepts `a/#/#`, because the filter ends as it should."""

    def is_valid_filter(self, topic_filter):
        return topic_filter.endswith("/#") or super().is_valid_filter(topic_filter)


@fault("SUB-5")
class RejectedFilterStillSubscribes(Plain):
    """`a/#/b` gets SUBACK 143, yet works like `a/#`."""

    def reject_subscription(self, link, packet):
        super().reject_subscription(link, packet)
        if "#" in packet.topic_filter[:-1]:
            self.add_filter(link, packet.topic_filter)


@fault("SUB-6")
class UnsubscribeHasNoEffect(Plain):
    """UNSUBSCRIBE is acknowledged, but the filter stays."""

    def remove_filter(self, link, topic_filter):
        pass


@fault("SUB-6")
class UnsubscribeEndsEveryones(Plain):
    """UNSUBSCRIBE ends that filter for all clients."""

    def remove_filter(self, link, topic_filter):
        for each in self.clients.values():
            super().remove_filter(each, topic_filter)


@subtle("SUB-6")
class UnsubscribeEndsCoveredFilters(Plain):
    """Unsubscribing `a/#` also ends the client's `a/b`."""

    def remove_filter(self, link, topic_filter):
        super().remove_filter(link, topic_filter)
        link.filters = [each for each in link.filters if not self.matches(topic_filter, each)]


@subtle("SUB-6")
class UnsubackCountsOthers(Plain):
    """UNSUBACK is 0 when any client holds the filter."""

    def holds_filter(self, link, topic_filter):
        return any(topic_filter in each.filters for each in self.clients.values())


@subtle("SUB-6")
class DisconnectsAfterUnsuback17(Plain):
    """Follows UNSUBACK 17 with DISCONNECT 17."""

    def on_unsubscribe(self, link, packet):
        was_held = self.holds_filter(link, packet.topic_filter)
        super().on_unsubscribe(link, packet)
        if not was_held:
            self.send(link, Packet(Type.DISCONNECT, reason=Reason.NO_SUBSCRIPTION))
            self.close(link, Ending.REFUSAL)


@fault("SUB-7")
class GluedWildcardAccepted(Plain):
    """`a#` gets SUBACK 0."""

    def is_valid_filter(self, topic_filter):
        only_at_end = topic_filter.endswith("#") and topic_filter.count("#") == 1
        return only_at_end or super().is_valid_filter(topic_filter)


@subtle("SUB-7")
class EmptyFilterAccepted(Plain):
    """An empty filter gets SUBACK 0."""

    def is_valid_filter(self, topic_filter):
        return topic_filter == "" or super().is_valid_filter(topic_filter)


@fault("SUB-8")
class CopyPerFilter(Plain):
    """A client gets one copy for each of its matching filters."""

    def send_live(self, link, packet):
        for _ in self.matching_filters(link, packet.topic):
            super().send_live(link, packet)


@subtle("SUB-8")
class SubscriptionsCounted(Plain):
    """A filter subscribed twice delivers once, but takes two UNSUBSCRIBEs to end."""

    def add_filter(self, link, topic_filter):
        link.filters.append(topic_filter)


@fault("SUB-8")
class SecondSubscribeFails(Plain):
    """Subscribing a filter again gets SUBACK 128."""

    def accept_subscription(self, link, packet):
        if packet.topic_filter in link.filters:
            self.send_suback(link, packet.packet_id, Reason.UNSPECIFIED)
        else:
            super().accept_subscription(link, packet)
