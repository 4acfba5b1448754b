"""Dividing a campaign's time between several sources of scripts."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Generic

from .script import S


class Budget(Generic[S]):
    def __init__(self) -> None:
        self.sources: dict[str, Iterator[S]] = {}
        self.spent: dict[str, float] = defaultdict(float)  # seconds, by source
        self._shares: dict[str, float] = {}

    def add(self, name: str, scripts: Iterator[S], share: float) -> None:
        """Only the ratios of the shares matter. At least one source must be endless."""
        self.sources[name], self._shares[name] = scripts, share

    def next(self) -> tuple[str, S]:
        """A script of the source that is furthest behind its share. Add its time to `spent`."""
        while True:
            name = min(self.sources, key=lambda each: self.spent[each] / self._shares[each])
            if script := next(self.sources[name], None):
                return name, script
            del self.sources[name]
