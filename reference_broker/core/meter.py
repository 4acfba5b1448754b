"""Counts of traffic by topic and by connection. A broker keeps them only while it is observed."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter

from .connection import Connection, Route
from .limits import KIB, MIB
from .rates import Rates
from .scanner import TALLY_UNIT, Scanner
from .timers import Timers

_MAX_TOPICS = 10_000
_MAX_TOPIC_TEXT = 4 * MIB
_MAX_TALLIES_SIZE = 32 * MIB
TRAFFIC_COUNTERS = ("messages", "bytes", "deliveries", "forwards")
read_traffic = attrgetter(*TRAFFIC_COUNTERS)
read_link = attrgetter("messages_in", "messages_out", "read", "written")


@dataclass(slots=True, eq=False)
class Traffic:
    """Messages and requests; for the total, responses too. Bytes are those of whole packets."""

    since: float = 0.0
    messages: int = 0
    bytes: int = 0
    deliveries: int = 0  # to clients
    forwards: int = 0  # to neighbours

    def add_tally(self, tally: int, deliveries: int, forwards: int) -> None:
        count, size = divmod(tally, TALLY_UNIT)
        self.messages += count
        self.bytes += size
        self.deliveries += count * deliveries
        self.forwards += count * forwards


class Meter:
    def __init__(
        self, scanner: Scanner, timers: Timers, links: Callable[[], Iterable[Connection]]
    ) -> None:
        self.total = Traffic()
        self.link_rates = Rates(timers, links, read_link)
        self.traffic_rates = Rates(
            timers, lambda: (self.total, *self.topics.values()), read_traffic
        )
        self._timers = timers
        self._tally = scanner.tally
        self._topics: dict[str, Traffic] = {}
        self._other_topics = Traffic()
        self._text = 0
        # What has passed by routes and is not in `_topics` yet, by its deliveries and forwards.
        self._tallies: defaultdict[tuple[int, int], dict[bytes, int]] = defaultdict(dict)
        self._tallies_size, self._tallies_since = 0, 0.0

    @property
    def topics(self) -> dict[str, Traffic]:
        self._add_tallies()
        return self._topics

    @property
    def other_topics(self) -> Traffic:
        """Those that had to make room, or found none."""
        self._add_tallies()
        return self._other_topics

    def passed(self, sender: Connection, route: Route, data: bytes, start: int, stop: int) -> None:
        """A run of messages or requests has gone by a route."""
        forwards = sum([target.state == "neighbor" for target in route.targets])
        if not self._tallies:
            self._tallies_since = self._timers.now
        by_topic = self._tallies[len(route.targets) - forwards, forwards]
        known = len(by_topic)
        count = self._tally(data, start, stop, by_topic)
        self.received(sender, None, stop - start, count)
        self.delivered(None, route.targets, count)
        self._tallies_size += (len(by_topic) - known) * (KIB + len(route.topic))
        if self._tallies_size > _MAX_TALLIES_SIZE:
            self._add_tallies(is_flood=True)

    def received(self, sender: Connection, topic: str | None, size: int, count: int = 1) -> None:
        sender.messages_in += count
        for traffic in (self.total, self._of(topic)) if topic else (self.total,):
            traffic.messages += count
            traffic.bytes += size

    def delivered(self, topic: str | None, targets: Iterable[Connection], count: int = 1) -> None:
        deliveries = forwards = 0
        for target in targets:
            target.messages_out += count
            if target.state == "neighbor":
                forwards += count
            else:
                deliveries += count
        for traffic in (self.total, self._of(topic)) if topic else (self.total,):
            traffic.deliveries += deliveries
            traffic.forwards += forwards

    def _add_tallies(self, *, is_flood: bool = False) -> None:
        """In a flood of topics, a new one that came only once gets no place in a crowded table."""
        for (deliveries, forwards), by_topic in self._tallies.items():
            unplaced = 0
            for name, tally in by_topic.items():
                topic, is_crowded = name.decode(), 2 * len(self._topics) >= _MAX_TOPICS
                if is_flood and is_crowded and tally < 2 * TALLY_UNIT and topic not in self._topics:
                    unplaced += tally
                else:
                    self._of(topic, self._tallies_since).add_tally(tally, deliveries, forwards)
            self._other_topics.add_tally(unplaced, deliveries, forwards)
        self._tallies.clear()
        self._tallies_size = 0

    def _of(self, topic: str, since: float | None = None) -> Traffic:
        traffic = self._topics.get(topic)
        if traffic is None:
            if len(self._topics) >= _MAX_TOPICS or self._text > _MAX_TOPIC_TEXT:
                self._forget_quiet_topics()
            traffic = self._topics[topic] = Traffic(since or self._timers.now)
            self._text += len(topic)
        return traffic

    def _forget_quiet_topics(self) -> None:
        for topic in sorted(self._topics, key=self._activity):
            if len(self._topics) <= _MAX_TOPICS // 2 and self._text <= _MAX_TOPIC_TEXT // 2:
                return
            traffic, other = self._topics.pop(topic), self._other_topics
            other.messages += traffic.messages
            other.bytes += traffic.bytes
            other.deliveries += traffic.deliveries
            other.forwards += traffic.forwards
            self._text -= len(topic)

    def _activity(self, topic: str) -> tuple[float, int]:
        """A flood of topics that are used once must not push out those with a history."""
        traffic = self._topics[topic]
        rate = self.traffic_rates.of(traffic, traffic.since, self._timers.now)[0]
        return rate * (traffic.messages > 1), traffic.messages
