"""Runs extractors off the event loop: once a payload, in the order of arrival."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from tbus.spec.extensions.operators.syntax import read_number

from ...core.context import Context
from .computation import Computation
from .extractors import Extractor

Step = Callable[[], None]


class _Job(NamedTuple):
    name: str
    topic: str
    payload: bytes
    takers: list[Computation]

    @property
    def is_wanted(self) -> bool:
        return any(each.subscribers for each in self.takers)


class Extraction:
    def __init__(
        self, context: Context, extractors: Mapping[str, Extractor], most_jobs: int, largest: int
    ) -> None:
        self.extractors = extractors
        self._context = context
        self._most_jobs = most_jobs
        self._largest = largest
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._unfinished = 0

    def submit(self, name: str, topic: str, payload: bytes, takers: list[Computation]) -> None:
        if len(payload) > self._largest:
            why = f"it is over the limit of {self._largest} bytes"
        elif self._unfinished >= self._most_jobs:
            why = f"the limit of {self._most_jobs} that wait is reached"
        else:
            self._unfinished += 1
            self._jobs.put(_Job(name, topic, payload, takers))
            return
        self._context.note_refusal("image dropped", extractor=name, topic=topic, why=why)

    @contextlib.contextmanager
    def working(self, hand_over: Callable[[Step], object]) -> Iterator[None]:
        """`hand_over` is called on the worker's thread, and has its step run on the broker's."""
        stopped = threading.Event()

        def work() -> None:
            while (job := self._jobs.get()) and not stopped.is_set():
                step = self._extract(job)
                with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
                    hand_over(step)

        # A daemon, so that neither a download nor a stuck plug-in holds up the broker's end.
        threading.Thread(target=work, name="extractors", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
            self._jobs.put(None)

    def _extract(self, job: _Job) -> Step:
        value = failure = None
        try:
            if job.is_wanted and (answer := self.extractors[job.name](job.payload)) is not None:
                value = read_number(str(int(answer) if isinstance(answer, bool) else answer))
                failure = f"it gave {answer!r:.40}, which is no number" if value is None else None
        except BaseException as error:  # even SystemExit: this thread serves the others too
            failure = f"{type(error).__name__}: {error}"[:300]
        return partial(self._finish, job, value, failure)

    def _finish(self, job: _Job, value: Decimal | None, failure: str | None) -> None:
        self._unfinished -= 1
        if failure:
            note = self._context.note_refusal
            note("extraction failed", extractor=job.name, topic=job.topic, why=failure)
        for taker in job.takers:
            if value is not None and taker.subscribers:
                taker.take(job.topic, value)
