"""Where packets went, so that later ones like them need no decoding.

All topics that have the same narrowest matching filter also match the same wider ones. They form a
*region*, which that filter names, and whatever is decided by filters is the same throughout it: who
subscribes, who watches, and who may publish. So one route serves a region, however many topics it
has, and a change of a filter concerns only the regions inside that filter.

A topic that can mean something by its own text is a region alone. That goes for those that begin
with `$`, for those near a limit, and for all of them while an extension tells topics apart.
"""

from collections import Counter

from tbus.codec.wire import LEVEL_SEPARATOR, SYSTEM_TOPIC_PREFIX, WILDCARD

from .connection import Route, RouteKey, Routes
from .limits import Limits
from .topics import TopicIndex

_BUDGET = 32 * 1024 * 1024
_BUDGET_A_FILTER = 1024  # on top, so that each region has room for a route
_ENTRY_SIZE = 600
_TARGET_SIZE = 8
_LONGEST_GROUPED_TOPIC = 1024  # finding a region takes a step for each level


class Regions:
    """The filters in use, as the bytes that a scanner compares."""

    def __init__(self, limits: Limits) -> None:
        self.separator, self.wildcard = LEVEL_SEPARATOR.encode(), WILDCARD.encode()
        self.system_prefix = SYSTEM_TOPIC_PREFIX.encode()
        self.exact: dict[bytes, bytes] = {}
        self.by_parent: dict[bytes, bytes] = {}  # `a/#` by `a`
        self.keys: dict[bytes, RouteKey] = {}  # a scanner's, by head, until the regions change
        self.longest = min(
            _LONGEST_GROUPED_TOPIC, limits.max_topic_length, limits.max_topic_depth - 1
        )

    def set(self, topic_filter: str, is_used: bool) -> None:
        name = topic_filter.encode()
        key = name.removesuffix(self.separator + self.wildcard)
        table = self.exact if key == name else self.by_parent
        if is_used != (key in table):
            self.keys.clear()
        if is_used:
            table[key] = name
        else:
            del table[key]

    def of(self, topic: bytes) -> bytes:
        """The region of a valid topic."""
        if len(topic) > self.longest or topic in self.exact or topic[:1] == self.system_prefix:
            return topic
        by_parent, is_deeper = self.by_parent, self.separator
        while is_deeper:
            if topic in by_parent:
                return by_parent[topic]
            topic, is_deeper, _ = topic.rpartition(is_deeper)
        return self.wildcard


class RouteCache:
    """Routes by their key, separate for each kind of sender.

    A route is remembered only after a packet with its key was decoded and passed on, so a hit also
    proves that a message is well-formed and legal. Senders with other rights get a dict of their
    own as `Connection.routes`, which is counted and kept up to date with the rest.
    """

    def __init__(self, limits: Limits) -> None:
        self.from_clients: Routes = {}
        self.from_neighbors: Routes = {}
        self.regions = Regions(limits)
        self.may_skip_requests = True  # no extension needs to see each request and response
        self._apart, self._longest = 0, self.regions.longest
        self._uses: Counter[str] = Counter()
        self._tables: dict[int, Routes] = {}
        self._entries: TopicIndex[tuple[int, RouteKey, int]] = TopicIndex()  # by region
        self._size = 0

    def tell_topics_apart(self, change: int = +1) -> None:
        """While anyone asks for it, each topic is a region alone. -1 takes that back."""
        was_asked, self._apart = self._apart > 0, self._apart + change
        if was_asked != (self._apart > 0):
            self.regions.longest = 0 if self._apart else self._longest
            self.regions.keys.clear()
            self.clear()

    def remember(self, routes: Routes, key: RouteKey, route: Route) -> None:
        head, region = key
        size = _ENTRY_SIZE + len(head) + 3 * len(region) + _TARGET_SIZE * len(route.targets)
        if self._size + size > _BUDGET + _BUDGET_A_FILTER * len(self._uses):
            self.clear()
        self._size += size
        self._tables[id(routes)] = routes
        self._entries.add(region.decode(), (id(routes), key, size))
        routes[key] = route

    def note_filter(self, topic_filter: str, change: int) -> None:
        """A filter has one holder more, or one fewer. Pass this to a `FilterIndex`."""
        self._uses[topic_filter] += change
        self.regions.set(topic_filter, is_used := self._uses[topic_filter] > 0)
        if not is_used:
            del self._uses[topic_filter]
        for entry in self._entries.match(topic_filter):
            table, key, size = entry
            self._entries.remove(key[1].decode(), entry)
            self._tables[table].pop(key, None)
            self._size -= size

    def clear(self) -> None:
        """Call this when more than a filter has changed, such as the neighbours or the rights."""
        while self._tables:
            self._tables.popitem()[1].clear()
        self._entries = TopicIndex()
        self._size = 0
