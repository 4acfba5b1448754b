"""A connection's suspected violations. They count only if their evidence has no gap."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tbus.spark.tcp.connection import FrameRef, Stream

MOST_PER_RULE = 1000


class Evidence(NamedTuple):
    """The claim holds only if all that `stream` carried in this time was seen and understood."""

    stream: Stream
    start: int
    end: int


class Finding(NamedTuple):
    rule: str
    stamp: FrameRef
    detail: str
    evidence: Sequence[Evidence]
    by_client: bool  # the side that connected, which may be a neighbour

    def stands(self) -> bool:
        return not any(stream.is_uncertain(start, end) for stream, start, end in self.evidence)


class Findings:
    __slots__ = ("_counts", "_held")

    def __init__(self) -> None:
        self._held: list[Finding] = []
        self._counts: Counter[str] | None = None  # most connections never need one

    def add(
        self, rule: str, stamp: FrameRef, detail: str, *evidence: Evidence, by_client: bool = False
    ) -> None:
        finding = Finding(rule, stamp, detail, evidence, by_client)
        if self.has_room(rule) and finding.stands():
            self._counts = self._counts or Counter()
            self._counts[rule] += 1
            self._held.append(finding)

    def has_room(self, rule: str) -> bool:
        return not self._counts or self._counts[rule] < MOST_PER_RULE

    def proven(self) -> list[Finding]:
        """For when the connection is over, and every gap is known."""
        return sorted(filter(Finding.stands, self._held), key=lambda each: (each.stamp, each.rule))
