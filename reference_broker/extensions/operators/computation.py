"""The computation of one operator filter, shared by all its subscribers."""

import operator
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from decimal import Decimal

from tbus.spec.protocols.tbus.extensions.operators import syntax
from tbus.spec.protocols.tbus.extensions.operators.expression import Expression

from ...core.context import Context
from .buffers import (
    Buffer,
    BufferLimits,
    LastValues,
    Period,
    Reading,
    Sliding,
    Summary,
    Window,
    pooled,
)
from .payloads import Missing, quoted
from .periods import Calendar
from .result_topics import ResultTopics
from .subscribers import Subscribers, Subscription

_TESTS: dict[str, Callable[[Decimal, Decimal], bool]] = {
    "GT": operator.gt,
    "GTE": operator.ge,
    "LT": operator.lt,
    "LTE": operator.le,
    "EQ": operator.eq,
    "NEQ": operator.ne,
}
# How often idle buffers give back their room, and a set wall clock or a stuck extractor is noticed.
_CHECK_SECONDS = 60
_MAX_PENDING = 256  # past this, dropped payloads are no longer told apart by topic
_ONE = Decimal(1)


@dataclass(frozen=True)
class Environment:
    """What all computations of one broker share."""

    context: Context
    room: BufferLimits
    calendar: Calendar
    last_value_seconds: int
    lists_participants: bool


@dataclass(slots=True)
class Pending:
    """A payload that waits for an extractor. Its reading gets the time of its arrival."""

    time: float
    topic: str
    value: Decimal | Missing | None = None
    is_done: bool = False


class Computation:
    """Rules alone: each reading that passes is a result."""

    buffer: Buffer | None = None
    seconds: float = 0  # for how long a reading counts, at most

    def __init__(self, topic_filter: str, expression: Expression, environment: Environment) -> None:
        self.filter = topic_filter
        self.expression = expression
        self.is_stopped = False
        self._context = environment.context
        self._timers = environment.context.timers
        self._naming = ResultTopics(expression, lists_participants=environment.lists_participants)
        self.subscribers = Subscribers(self._context, topic_filter, self._naming.topic(()))
        self._pending: deque[Pending] = deque()
        self._timer = self._timers.start(0, self._check, None)

    def take_text(self, topic: str, payload: bytes) -> None:
        if not all(text in payload for text in self.expression.texts):
            return
        if self.expression.statistic:  # a count
            self.take(topic, _ONE)
        else:
            self.subscribers.pass_on(self._naming.topic((topic,)), payload)

    def take(self, topic: str, value: Decimal | Missing) -> None:
        self._take_at(self._clock(), topic, value)

    def wait_for(self, topic: str) -> Pending:
        self._pending.append(pending := Pending(self._clock(), topic))
        return pending

    def resolve(self, pending: Pending, value: Decimal | Missing | None) -> None:
        pending.value, pending.is_done = value, True
        while self._pending and self._pending[0].is_done and not self.is_stopped:
            first = self._pending.popleft()
            if first.value is not None:
                self._take_at(first.time, first.topic, first.value)
        if not self.is_stopped:
            self._advance(self._complete_until())

    def miss(self, topic: str, missing: Missing) -> None:
        """A payload that no extractor will see."""
        waiting = self._pending
        if not waiting:
            self.take(topic, missing)
            return
        self.subscribers.explain(missing.why)  # now, since the extractor may be stuck
        if self.buffer:
            is_long = len(waiting) >= _MAX_PENDING
            if is_long and not (waiting[-1].topic or waiting[-2].topic):
                waiting.pop()  # the first and the last of a run say enough
            waiting.append(Pending(self._clock(), "" if is_long else topic, missing, True))

    def resume(self, subscription: Subscription, *, is_certain: bool) -> None:
        """For a subscriber whose statistic was not kept. Unless `is_certain`, it may be new."""

    def stop(self) -> None:
        self.is_stopped = True
        self._timers.cancel(self._timer)
        if self.buffer:
            self.buffer.release()

    def _clock(self) -> float:
        return self._timers.now

    def _complete_until(self) -> float:
        """The time up to which all readings are in."""
        return self._pending[0].time if self._pending else self._clock()

    def _check(self, _: None) -> None:
        if (waited := self._clock() - self._complete_until()) >= _CHECK_SECONDS:
            self.subscribers.explain(f"a payload has waited {waited:.0f} s for the extractor")
        self._advance(self._complete_until())
        self._timer = self._timers.start(
            min(self._next_change(), _CHECK_SECONDS), self._check, None
        )

    def _advance(self, now: float) -> None:
        """Do what the passing of time asks for."""

    def _next_change(self) -> float:
        """In how many seconds it may ask for more."""
        return _CHECK_SECONDS

    def _take_at(self, time: float, topic: str, value: Decimal | Missing) -> None:
        self._advance(time)
        if isinstance(value, Missing):
            counts = not (value.is_other_payload and self.expression.skips_other_payloads)
        else:
            counts = _passes(value, self.expression.reading_rules)
        if counts:
            self._add(Reading(time, topic, value))
        else:
            self._reject(time, topic)

    def _add(self, reading: Reading) -> None:
        if isinstance(reading.value, Missing):
            self.subscribers.explain(reading.value.why)
        else:
            self.subscribers.pass_on(self._naming.topic((reading.topic,)), _written(reading.value))

    def _reject(self, time: float, topic: str) -> None:
        """A reading has failed a rule."""

    def _store(self, buffer: Buffer, reading: Reading) -> Missing | None:
        if objection := buffer.add(reading):
            self._context.note_refusal("reading dropped", filter=self.filter, why=objection.why)
        return objection


class SlidingStatistic(Computation):
    """Over a window (OP-8): a result for each reading."""

    buffer: Sliding

    def __init__(self, topic_filter: str, expression: Expression, environment: Environment) -> None:
        super().__init__(topic_filter, expression, environment)
        assert expression.statistic is not None
        self.buffer = self._new_buffer(expression.statistic, environment)
        self.seconds = self.buffer.seconds
        self._whole_after = self._timers.now + self.seconds

    def resume(self, subscription: Subscription, *, is_certain: bool) -> None:
        if self._timers.now > self._whole_after:
            return
        if is_certain:
            self.subscribers.note_interruption(subscription)
        else:
            why = "the statistic was interrupted, and later results leave out what came before"
            self.subscribers.announce(why, [subscription])

    def _new_buffer(self, what: syntax.Statistic, environment: Environment) -> Sliding:
        return Window(environment.room, what.name, what.seconds, has_topics=self._naming.lists)

    def _advance(self, now: float) -> None:
        self.buffer.expire(now)

    def _add(self, reading: Reading) -> None:
        self._store(self.buffer, reading)
        self._report(reading.time)

    def _report(self, now: float) -> None:
        result = self.buffer.result(now)
        if isinstance(result, Missing):
            self.subscribers.explain(result.why)
        elif _passes(result, self.expression.result_rules):
            topic = self._naming.topic(self.buffer.topics, self.buffer.revision)
            self.subscribers.report(topic, _written(result), is_whole=now > self._whole_after)


class LastValueStatistic(SlidingStatistic):
    """OP-7. Its subscribers are told when a topic drops out."""

    def resume(self, subscription: Subscription, *, is_certain: bool) -> None:
        # Results are not withheld: they are whole once each topic has sent, and when that is
        # cannot be known.
        super().resume(subscription, is_certain=False)

    def _new_buffer(self, what: syntax.Statistic, environment: Environment) -> Sliding:
        return LastValues(environment.room, what.name, environment.last_value_seconds)

    def _advance(self, now: float) -> None:
        if expired := self.buffer.expire(now):
            others = f" and of {len(expired) - 1} more" if expired[1:] else ""
            self.subscribers.explain(
                f"the last value of {quoted(expired[0].topic)}{others} has expired after"
                f" {self.seconds} s, and later results leave it out"
            )

    def _next_change(self) -> float:
        oldest = next(iter(self.buffer.topics.values()), None)
        return max(1, self.seconds - (self._clock() - oldest.time if oldest else 0))

    def _reject(self, time: float, topic: str) -> None:
        if topic in self.buffer.topics:
            self.buffer.remove(topic)  # OP-11
            self._report(time)


class PeriodicStatistic(Computation):
    """OP-9: results when the period ends."""

    buffer: Period
    seconds = 24 * 3600

    def __init__(self, topic_filter: str, expression: Expression, environment: Environment) -> None:
        super().__init__(topic_filter, expression, environment)
        assert expression.statistic is not None
        self._what = expression.statistic
        self._calendar = environment.calendar
        self._is_by_topic = bool(expression.member_rules or expression.reduction)
        self.buffer = Period(environment.room, has_topics=self._is_by_topic or self._naming.lists)
        self._began = self._clock()
        self._end = self._calendar.end_of(self._what.span, self._began)
        self._is_whole = self._has_warned = False

    def resume(self, subscription: Subscription, *, is_certain: bool) -> None:
        if is_certain and not self._is_whole:
            self.subscribers.note_interruption(subscription)
            return
        why = "what fell due during the absence was not kept"
        rest = "" if self._is_whole else ", and the next result leaves out what came before now"
        self.subscribers.announce(why + rest, [subscription])

    def _clock(self) -> float:
        return self._calendar.now()

    def _next_change(self) -> float:
        left = self._end - self._clock()
        return _CHECK_SECONDS if left <= 0 and self._pending else max(0, left)

    def _add(self, reading: Reading) -> None:
        missing = self._store(self.buffer, reading) or reading.value
        if isinstance(missing, Missing) and not self._has_warned:  # sooner than at midnight
            self._has_warned = True
            self.subscribers.explain(f"{missing.why}; this period lacks a reading")

    def _advance(self, now: float) -> None:
        has_ended = now >= self._end
        # A clock that is set back a little must not end the same period twice.
        if has_ended or now < self._began - _CHECK_SECONDS:
            self._began, self._end = now, self._calendar.end_of(self._what.span, now)
        if has_ended:
            self._conclude(self.buffer.close())
            self._is_whole, self._has_warned = True, False

    def _conclude(self, closed: dict[str, Summary | Missing]) -> None:
        name, reduction = self._what.name, self.expression.reduction
        summaries = {topic: each for topic, each in closed.items() if isinstance(each, Summary)}
        if losses := [each for each in closed.values() if isinstance(each, Missing)]:
            others = f", as of {len(losses) - 1} more topics" if losses[1:] else ""
            self._report(Missing(f"{losses[0].why}; the period lacked a reading{others}"), ())
            # A topic that lost nothing still has its own result.
            if reduction or not self._is_by_topic or "" in closed:
                return
        if not self._is_by_topic:
            self._report(pooled(summaries.values()).statistic(name), summaries)
            return
        members = {
            topic: value
            for topic in sorted(summaries)
            if isinstance(value := summaries[topic].statistic(name), Decimal)
            and _passes(value, self.expression.member_rules)
        }
        if reduction:
            self._report(pooled(map(Summary.of, members.values())).statistic(reduction), members)
        else:
            for topic, value in members.items():
                self._report(value, (topic,))

    def _report(self, result: Decimal | Missing, topics: Collection[str]) -> None:
        if isinstance(result, Missing):
            self.subscribers.announce(result.why)
        elif _passes(result, self.expression.result_rules):
            topic = self._naming.topic(topics)
            self.subscribers.report(topic, _written(result), is_whole=self._is_whole, is_kept=True)


def start(topic_filter: str, expression: Expression, environment: Environment) -> Computation:
    if expression.statistic is None:
        return Computation(topic_filter, expression, environment)
    kinds = {"": LastValueStatistic, syntax.WINDOW: SlidingStatistic}
    kind = kinds.get(expression.statistic.span, PeriodicStatistic)
    return kind(topic_filter, expression, environment)


def _passes(value: Decimal, rules: list[syntax.Comparison]) -> bool:
    return not rules or all(_TESTS[rule.name](value, rule.bound) for rule in rules)


def _written(value: Decimal) -> bytes:
    return syntax.write_number(value).encode()
