"""The filters that a client has held, and when. Wherever brokers may differ, a filter matches."""

from collections.abc import Iterator

from tbus.spark.common.times import LATEST
from tbus.spec.protocols.tbus.constants import (
    LABEL_PREFIX,
    LABELS_FILTER,
    LEVEL_SEPARATOR,
    LISTEN_PREFIX,
    WILDCARD,
)

from .extensions import Extensions, meaning_of

_Holds = list[list[int]]  # from, until


class Subscriptions:
    __slots__ = ("_doubled", "_ended", "_holds", "_wildcards")

    def __init__(self) -> None:
        self._holds: dict[str, _Holds] = {}
        self._wildcards: dict[int, dict[str, set[str]]] = {}  # by length and text of the prefix
        self._ended: set[str] = set()
        self._doubled: set[str] = set()

    def count(self, topic_filter: str) -> int:
        return sum(until == LATEST for _, until in self._holds.get(topic_filter, ()))

    def is_certain(self, topic_filter: str) -> bool:
        """Subscribing twice may or may not take two UNSUBSCRIBEs to undo (SUB-8)."""
        return topic_filter not in self._doubled

    def add(self, topic_filter: str, time: int) -> None:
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


class ClientFilters:
    """A client's filters, each as it stands and as listening or an extension would read it."""

    __slots__ = ("_extensions", "_meant", "_reads_labels", "plain")

    def __init__(self, extensions: Extensions) -> None:
        self._extensions = extensions
        self.plain = Subscriptions()
        self._meant: dict[str, Subscriptions] = {}  # by extension, or LISTEN_PREFIX
        self._reads_labels = False

    def add(self, topic_filter: str, time: int) -> None:
        self.plain.add(topic_filter, time)
        self._reads_labels |= topic_filter == LABELS_FILTER
        if meaning := _meaning(topic_filter):
            self._meant.setdefault(meaning[0], Subscriptions()).add(meaning[1], time)

    def end(self, topic_filter: str, until: int) -> None:
        if self.plain.count(topic_filter) and (meaning := _meaning(topic_filter)):
            self._meant[meaning[0]].end(meaning[1], until)
        self.plain.end(topic_filter, until)

    def covers(self, topic: str, first: int, last: int) -> bool:
        if self.plain.covers(topic, first, last):
            return True
        if self._reads_labels:
            topic = unlabelled(topic)
        return self.plain.covers(topic, first, last) or any(
            name != LISTEN_PREFIX
            and meant.covers(topic, first, last)
            and self._extensions.allow(name, first, last)
            for name, meant in self._meant.items()
        )

    def only_listens(self, topic: str, time: int) -> bool:
        """SUB-11."""
        listening = self._meant.get(LISTEN_PREFIX)
        return listening is not None and listening.covers(unlabelled(topic), time, time)

    def forget_before(self, time: int) -> None:
        for subscriptions in (self.plain, *self._meant.values()):
            subscriptions.forget_before(time)


def unlabelled(topic: str) -> str:
    """SUB-12."""
    if topic.startswith(LABEL_PREFIX):
        return topic.removeprefix(LABEL_PREFIX).partition(LEVEL_SEPARATOR)[2]
    return topic


def _meaning(topic_filter: str) -> tuple[str, str] | None:
    if not topic_filter.startswith(LISTEN_PREFIX):
        return meaning_of(topic_filter)
    inner = topic_filter.removeprefix(LISTEN_PREFIX)
    return LISTEN_PREFIX, (meaning_of(inner) or ("", inner))[1]


def _prefix_of(topic_filter: str) -> str | None:
    """What all its topics begin with, unless it matches only itself."""
    prefix, wildcard, _ = topic_filter.partition(WILDCARD)
    return prefix if wildcard else None
