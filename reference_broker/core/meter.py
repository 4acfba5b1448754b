"""Counts of traffic by topic and by connection. A broker keeps them only while it is observed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter

from tbus.codec import wire

from .connection import Connection
from .rates import Rates
from .timers import Timers

_MAX_TOPICS = 10_000
_MAX_TOPIC_TEXT = 4 << 20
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


class Meter:
    def __init__(
        self, codec: wire.Codec, timers: Timers, links: Callable[[], Iterable[Connection]]
    ) -> None:
        self.total = Traffic()
        self.topics: dict[str, Traffic] = {}
        self.other_topics = Traffic()  # those that had to make room
        self.link_rates = Rates(timers, links, read_link)
        self.traffic_rates = Rates(
            timers, lambda: (self.total, *self.topics.values()), read_traffic
        )
        self._timers = timers
        self._frame_end = codec.frame_end
        self._body_start = codec.body_start
        self._text = 0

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

    def count(self, frames: bytes) -> int:
        """How many whole packets these are."""
        step, size = self._frame_end(frames), len(frames)
        count = size // step
        lengths = (frames[at::step] for at in range(1, self._body_start(frames)))
        if size % step == 0 and all(each.count(each[0]) == count for each in lengths):
            return count
        count = at = 0
        while at < size:
            count, at = count + 1, self._frame_end(frames, at)
        return count

    def _of(self, topic: str) -> Traffic:
        traffic = self.topics.get(topic)
        if traffic is None:
            if len(self.topics) >= _MAX_TOPICS or self._text > _MAX_TOPIC_TEXT:
                self._forget_quiet_topics()
            traffic = self.topics[topic] = Traffic(self._timers.now)
            self._text += len(topic)
        return traffic

    def _forget_quiet_topics(self) -> None:
        for topic in sorted(self.topics, key=self._activity):
            if len(self.topics) <= _MAX_TOPICS // 2 and self._text <= _MAX_TOPIC_TEXT // 2:
                return
            traffic, other = self.topics.pop(topic), self.other_topics
            other.messages += traffic.messages
            other.bytes += traffic.bytes
            other.deliveries += traffic.deliveries
            other.forwards += traffic.forwards
            self._text -= len(topic)

    def _activity(self, topic: str) -> tuple[float, int]:
        """A flood of topics that are used once must not push out those with a history."""
        traffic = self.topics[topic]
        rate = self.traffic_rates.of(traffic, traffic.since, self._timers.now)[0]
        return rate * (traffic.messages > 1), traffic.messages
