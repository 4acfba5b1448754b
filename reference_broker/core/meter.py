"""Counts of traffic by topic and by connection. A broker keeps them only while it is observed."""

from collections.abc import Iterable
from dataclasses import dataclass

from .. import wire
from .connection import Connection

_MOST_TOPICS = 10_000
_MOST_TOPIC_TEXT = 4 << 20


@dataclass(slots=True)
class Traffic:
    """Messages and requests; for the total, responses too. Bytes are those of whole packets."""

    messages: int = 0
    bytes: int = 0
    deliveries: int = 0


class Meter:
    def __init__(self, codec: wire.Codec) -> None:
        self.total = Traffic()
        self.topics: dict[str, Traffic] = {}
        self.other_topics = Traffic()  # those that had to make room
        self._frame_end = codec.frame_end
        self._body_start = codec.body_start
        self._text = 0

    def received(self, sender: Connection, topic: str | None, size: int, count: int = 1) -> None:
        sender.messages_in += count
        for traffic in (self.total, self._of(topic)) if topic else (self.total,):
            traffic.messages += count
            traffic.bytes += size

    def delivered(self, topic: str | None, targets: Iterable[Connection], count: int = 1) -> None:
        deliveries = 0
        for target in targets:
            target.messages_out += count
            deliveries += count
        self.total.deliveries += deliveries
        if topic:
            self._of(topic).deliveries += deliveries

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
            if len(self.topics) >= _MOST_TOPICS or self._text > _MOST_TOPIC_TEXT:
                self._forget_quiet_topics()
            traffic = self.topics[topic] = Traffic()
            self._text += len(topic)
        return traffic

    def _forget_quiet_topics(self) -> None:
        for topic in sorted(self.topics, key=lambda each: self.topics[each].messages):
            if len(self.topics) <= _MOST_TOPICS // 2 and self._text <= _MOST_TOPIC_TEXT // 2:
                return
            traffic, other = self.topics.pop(topic), self.other_topics
            other.messages += traffic.messages
            other.bytes += traffic.bytes
            other.deliveries += traffic.deliveries
            self._text -= len(topic)
