"""Topic filters, matched in both directions: filters for a topic, and topics for a filter.

The only wildcard ends a filter, so a filter is a whole topic or a prefix. Neither index has a
node for each level: a deep topic costs no more memory than its text.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Generic, TypeVar

from tbus.codec.wire import LEVEL_SEPARATOR, SYSTEM_TOPIC_PREFIX, WILDCARD

_T = TypeVar("_T")


def is_valid_topic(topic: str) -> bool:
    return bool(topic) and WILDCARD not in topic  # MSG-6


def is_valid_filter(topic_filter: str) -> bool:
    """SUB-5, SUB-7: a wildcard is the whole last level."""
    if WILDCARD not in topic_filter:
        return bool(topic_filter)
    parent, _, last = topic_filter.rpartition(LEVEL_SEPARATOR)
    return last == WILDCARD and WILDCARD not in parent


class FilterIndex(Generic[_T]):
    """Who holds which valid filter. A look-up does not depend on the number of filters.

    An index that decides what becomes of a PUBLISH must report to `RouteCache.note_filter`.
    """

    def __init__(self, on_change: Callable[[str, int], None] = lambda *_: None) -> None:
        self._on_change = on_change
        self._holders: dict[str, dict[_T, None]] = {}
        self._prefixes_of_length: Counter[int] = Counter()
        self._prefix_lengths: list[int] = []  # sorted keys of _prefixes_of_length

    def __len__(self) -> int:
        return len(self._holders)

    def items(self) -> Iterable[tuple[str, Collection[_T]]]:
        return self._holders.items()

    def add(self, topic_filter: str, holder: _T) -> None:
        if topic_filter not in self._holders:
            self._holders[topic_filter] = {}
            self._count_prefix(topic_filter, +1)
        if holder not in self._holders[topic_filter]:
            self._holders[topic_filter][holder] = None
            self._on_change(topic_filter, +1)

    def remove(self, topic_filter: str, holder: _T) -> None:
        holders = self._holders[topic_filter]
        del holders[holder]
        self._on_change(topic_filter, -1)
        if not holders:
            del self._holders[topic_filter]
            self._count_prefix(topic_filter, -1)

    def match(self, topic: str) -> tuple[_T, ...]:
        """The holders of matching filters, each once (SUB-8)."""
        found = self._holders.get(topic, {})
        if not self._prefix_lengths:
            return tuple(found)
        path = topic + LEVEL_SEPARATOR  # SUB-9: `a/#` matches `a`
        for length in self._prefix_lengths:
            if length > len(path):
                break
            fits = (
                path[length - 1] == LEVEL_SEPARATOR if length else topic[0] != SYSTEM_TOPIC_PREFIX
            )
            if fits and (holders := self._holders.get(path[:length] + WILDCARD)):
                found = found | holders
        return tuple(found)

    # Those who get every PUBLISH on a topic. A subclass leaves out the members of shared groups.
    takers = match

    def _count_prefix(self, topic_filter: str, change: int) -> None:
        if not topic_filter.endswith(WILDCARD):
            return
        length = len(topic_filter) - len(WILDCARD)
        if length not in self._prefixes_of_length:
            insort(self._prefix_lengths, length)
        self._prefixes_of_length[length] += change
        if not self._prefixes_of_length[length]:
            del self._prefixes_of_length[length]
            self._prefix_lengths.remove(length)


class TopicIndex(Generic[_T]):
    """Items by topic. A look-up visits only the items that match."""

    def __init__(self) -> None:
        self._items: dict[str, dict[_T, None]] = {}
        self._topics: list[str] = []  # sorted, so the topics with one prefix are adjacent

    def add(self, topic: str, item: _T) -> None:
        if topic not in self._items:
            self._items[topic] = {}
            insort(self._topics, topic)
        self._items[topic][item] = None

    def remove(self, topic: str, item: _T) -> None:
        items = self._items[topic]
        del items[item]
        if not items:
            del self._items[topic]
            del self._topics[bisect_left(self._topics, topic)]

    def match(self, topic_filter: str) -> list[_T]:
        if topic_filter == WILDCARD:
            first, last = self._span(SYSTEM_TOPIC_PREFIX)
            topics = self._topics[:first] + self._topics[last:]
        elif topic_filter.endswith(WILDCARD):
            prefix = topic_filter.removesuffix(WILDCARD)
            first, last = self._span(prefix)
            topics = [prefix.removesuffix(LEVEL_SEPARATOR), *self._topics[first:last]]
        else:
            topics = [topic_filter]
        return [item for topic in topics for item in self._items.get(topic, ())]

    def _span(self, prefix: str) -> tuple[int, int]:
        successor = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        return bisect_left(self._topics, prefix), bisect_left(self._topics, successor)
