"""The filters that a client has held, and when. Wherever brokers may differ, a filter matches."""

from collections.abc import Iterator

from tbus.spec.constants import LEVEL_SEPARATOR, LISTEN_PREFIX, SYSTEM_TOPIC_PREFIX, WILDCARD

from ..plan import LATEST

_Holds = list[list[int]]  # from, until


class Subscriptions:
    __slots__ = ("_doubled", "_ended", "_holds", "_wildcards", "has_listened")

    def __init__(self) -> None:
        self._holds: dict[str, _Holds] = {}
        self._wildcards: dict[int, dict[str, set[str]]] = {}  # by length and text of the prefix
        self._ended: set[str] = set()
        self._doubled: set[str] = set()
        self.has_listened = False  # SUB-11

    def count(self, topic_filter: str) -> int:
        return sum(until == LATEST for _, until in self._holds.get(topic_filter, ()))

    def is_certain(self, topic_filter: str) -> bool:
        """Subscribing twice may or may not take two UNSUBSCRIBEs to undo (SUB-8)."""
        return topic_filter not in self._doubled

    def add(self, topic_filter: str, time: int) -> None:
        self.has_listened |= topic_filter.startswith(LISTEN_PREFIX)
        if self.count(topic_filter):
            self._doubled.add(topic_filter)
        self._holds.setdefault(topic_filter, []).append([time, LATEST])
        if (prefix := _prefix_of(topic_filter)) is not None:
            self._wildcards.setdefault(len(prefix), {}).setdefault(prefix, set()).add(topic_filter)

    def end(self, topic_filter: str, until: int) -> None:
        for hold in reversed(self._holds.get(topic_filter, ())):
            if hold[1] == LATEST:
                hold[1] = until
                self._ended.add(topic_filter)
                return

    def covers(self, topic: str, first: int, last: int) -> bool:
        """Whether one subscription matched `topic` all the while."""
        return any(
            start <= first and last <= until
            for topic_filter in self._filters_for(topic)
            for start, until in self._holds.get(topic_filter, ())
        )

    def forget_before(self, time: int) -> None:
        for topic_filter in list(self._ended):
            holds = self._holds[topic_filter]
            holds[:] = [hold for hold in holds if hold[1] >= time]
            if all(until == LATEST for _, until in holds):
                self._ended.remove(topic_filter)
            if not holds:
                del self._holds[topic_filter]
                self._doubled.discard(topic_filter)
                prefix = _prefix_of(topic_filter) or ""
                prefixes = self._wildcards.get(len(prefix), {})
                prefixes.get(prefix, set()).discard(topic_filter)
                if not prefixes.get(prefix, True):
                    del prefixes[prefix]

    def _filters_for(self, topic: str) -> Iterator[str]:
        yield topic
        as_parent = topic + LEVEL_SEPARATOR  # SUB-9
        for length, prefixes in self._wildcards.items():
            yield from prefixes.get(as_parent[:length], ())


def _prefix_of(topic_filter: str) -> str | None:
    """What all its topics begin with, unless it matches only itself."""
    if topic_filter.startswith(SYSTEM_TOPIC_PREFIX):
        return ""  # an extension may give it any meaning
    prefix, wildcard, _ = topic_filter.partition(WILDCARD)
    return prefix if wildcard else None
