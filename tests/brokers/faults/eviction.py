"""Faults against the STORE rules on the limit and on what gives way to it."""

import math
import re

from ..base import Plain
from ..catalog import fault, subtle


@fault("STORE-4")
class MemoryLimitIgnored(Plain):
    """`$memoryLimit` changes nothing."""

    def set_limit(self, limit):
        pass


@subtle("STORE-4")
class DefaultLimit501(Plain):
    """Stores 501 items by default."""

    default_limit = 501


@fault("STORE-4")
class LimitZeroIsUnlimited(Plain):
    """A limit of 0 turns the limit off."""

    def set_limit(self, limit):
        super().set_limit(limit or math.inf)


@subtle("STORE-4")
class LimitCannotRise(Plain):
    """The limit cannot be raised above its default."""

    def set_limit(self, limit):
        super().set_limit(min(limit, self.default_limit))


@subtle("STORE-4")
class ResponsesNotCounted(Plain):
    """Stored responses do not count towards the limit."""

    def item_count(self):
        return sum(not item.packet.response for item in self.stored)


@fault("STORE-5")
class EvictionIgnoresPriority(Plain):
    """Priority plays no part in choosing what to drop."""

    def worth(self, item):
        return not item.is_message


@subtle("STORE-5")
class ArrivalAlwaysStored(Plain):
    """A non-priority arrival pushes a priority item out of a store that holds nothing else."""

    def choose_victim(self, arriving):
        urgent = [item for item in self.stored if item.packet.priority]
        if urgent and self.stored == [*urgent, arriving]:
            return min(urgent, key=self.worth)
        return super().choose_victim(arriving)


@subtle("STORE-5")
class KindOutranksPriority(Plain):
    """A priority message is dropped before a non-priority request or response."""

    def worth(self, item):
        return super().worth(item)[::-1]


@fault("STORE-6")
class EvictionUnreported(Plain):
    """The publisher of an evicted stored request is not told."""

    def report_eviction(self, victim, arriving):
        if victim is arriving:
            super().report_eviction(victim, arriving)


@subtle("STORE-6")
class EvictionToldToNewcomer(Plain):
    """REQACK 10 goes to the publisher of the arriving item, not of the evicted one."""

    def report_eviction(self, victim, arriving):
        if link := self.online((arriving or victim).owner):
            self.send(link, self.eviction_notice(victim))


@subtle("STORE-6")
class LoweringEvictsSilently(Plain):
    """A request evicted by a lower limit gets no REQACK 10."""

    def report_eviction(self, victim, arriving):
        if arriving:
            super().report_eviction(victim, arriving)


@fault("STORE-7")
class EvictionIgnoresKind(Plain):
    """Within a priority the oldest item is dropped, request or not."""

    def worth(self, item):
        return item.packet.priority


@fault("STORE-7")
class DroppedArrivalUnreported(Plain):
    """A request that is dropped on arrival gets no REQACK 10."""

    def report_eviction(self, victim, arriving):
        if victim is not arriving:
            super().report_eviction(victim, arriving)


@subtle("STORE-7")
class ResponsesRankAsMessages(Plain):
    """A stored response is dropped as readily as a plain message."""

    def worth(self, item):
        return (item.packet.priority, item.packet.request)


@fault("STORE-9")
class LoweringEvictsLazily(Plain):
    """A lower limit evicts nothing until the next item arrives."""

    def set_limit(self, limit):
        self.limit = limit


@fault("STORE-9")
class MemoryLimitDelivered(Plain):
    """A `$memoryLimit` message also goes to its subscribers."""

    def on_limit(self, link, packet):
        super().on_limit(link, packet)
        if not packet.request:
            self.deliver(link, packet.but(packet_id=None))


@fault("STORE-9")
class MemoryLimitForwarded(Plain):
    """A client's `$memoryLimit` message also goes to the neighbours."""

    def on_limit(self, link, packet):
        super().on_limit(link, packet)
        if not (packet.request or link.is_neighbour):
            self.forward(packet.but(packet_id=None))


@subtle("STORE-9")
class LimitParsedLikeAtoi(Plain):
    """A limit that is no number counts as its leading digits, or as 0."""

    def parse_number(self, text):
        return super().parse_number("0" + re.match("[0-9]*", text)[0])
