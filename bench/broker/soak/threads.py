"""Runs each activity on a thread of its own, until the end or the first failure."""

import threading
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from typing import Self

from bench.broker.soak.churn import Turns


class Threads:
    def __init__(self, activities: Mapping[str, Turns]) -> None:
        self.turns: Counter[str] = Counter(dict.fromkeys(activities, 0))
        self.failures: list[str] = []
        self.stopping = threading.Event()
        self._threads = [threading.Thread(target=self._play, args=it) for it in activities.items()]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        for thread in self._threads:
            thread.join()

    def _play(self, name: str, activity: Turns) -> None:
        try:
            with closing(activity):
                for pause in activity:
                    self.turns[name] += 1
                    if self.stopping.wait(pause):
                        return
        except Exception as error:
            self.failures.append(f"{name}: {error!r}")
            self.stopping.set()
