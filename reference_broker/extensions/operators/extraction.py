"""Runs extractors off the event loop: once a payload, in the order of arrival."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from tbus.spec.protocols.tbus.extensions.operators.syntax import NoNumber, read_number

from ...core.context import Context
from .computation import Computation, Pending
from .extractors import Extractor
from .payloads import BadPayload, Missing, quoted

Step = Callable[[], None]

# A burst of up to this size may wait, unless the oldest payload has waited this long already.
_BURST_BYTES, _BEHIND_SECONDS = 64 << 20, 5
_JOB_SIZE, _TAKER_SIZE = 1024, 256


class _Job(NamedTuple):
    name: str
    topic: str
    payload: bytes
    takers: dict[Computation, Pending]

    @property
    def is_wanted(self) -> bool:
        return not all(each.is_stopped for each in self.takers)

    @property
    def size(self) -> int:
        return _JOB_SIZE + len(self.topic) + len(self.payload) + _TAKER_SIZE * len(self.takers)


class Extraction:
    def __init__(
        self, context: Context, extractors: Mapping[str, Extractor], most_jobs: int, largest: int
    ) -> None:
        self.extractors = extractors
        self._context = context
        self._most_jobs = most_jobs
        self._largest = largest
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._arrivals: deque[float] = deque()  # of the unfinished jobs
        self._size = 0

    def submit(self, name: str, topic: str, payload: bytes, takers: list[Computation]) -> None:
        if len(payload) > self._largest:
            why = f"it is over the limit of {self._largest} bytes"
        elif not self._has_room(len(payload), any(each.subscribers.present for each in takers)):
            why = "the extractors have fallen behind"
        else:
            job = _Job(name, topic, payload, {each: each.wait_for(topic) for each in takers})
            self._arrivals.append(self._context.timers.now)
            self._size += job.size
            self._jobs.put(job)
            return
        self._context.note_refusal("image dropped", extractor=name, topic=topic, why=why)
        for taker in takers:
            if not taker.is_stopped:
                taker.miss(topic, Missing(f"a payload of {quoted(topic)} was dropped: {why}"))

    def _has_room(self, size: int, is_attended: bool) -> bool:
        """What only absent subscribers want gets half, so that the others find room."""
        share = 1 if is_attended else 2
        if share * len(self._arrivals) < self._most_jobs:
            return True
        is_behind = self._context.timers.now - self._arrivals[0] > _BEHIND_SECONDS
        return not is_behind and share * (self._size + size) <= _BURST_BYTES

    @contextlib.contextmanager
    def working(self, hand_over: Callable[[Step], object]) -> Iterator[None]:
        """The worker thread calls `hand_over`, which must run the step on the broker's thread."""
        jobs, stopped = self._jobs, threading.Event()

        def work() -> None:
            while (job := jobs.get()) and not stopped.is_set():
                step = self._extract(job)
                with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
                    hand_over(step)

        # A daemon, so that neither a download nor a stuck plug-in holds up the broker's end.
        threading.Thread(target=work, name="extractors", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
            jobs.put(None)
            self._jobs = SimpleQueue()  # or a later worker could take the None meant for this one

    def _extract(self, job: _Job) -> Step:
        try:
            answer = self.extractors[job.name](job.payload) if job.is_wanted else None
            return partial(self._finish, job, None if answer is None else _number(answer))
        except BaseException as error:  # even SystemExit: this thread serves the others too
            kind = type(error).__name__
            shown = str(error) if isinstance(error, BadPayload) else f"it raised {kind}"
            missing = Missing(
                f"{job.name} failed on a payload of {quoted(job.topic)}: {shown:.200}"
            )
            return partial(self._finish, job, missing, f"{kind}: {error}"[:300])

    def _finish(self, job: _Job, value: Decimal | Missing | None, failure: str = "") -> None:
        self._arrivals.popleft()
        self._size -= job.size
        if failure:
            note = self._context.note_refusal
            note("extraction failed", extractor=job.name, topic=job.topic, why=failure)
        for taker, pending in job.takers.items():
            taker.resolve(pending, value)


def _number(answer: float) -> Decimal:
    try:
        return read_number(str(int(answer) if isinstance(answer, bool) else answer))
    except NoNumber as error:
        raise BadPayload(f"its answer is {error}") from None
