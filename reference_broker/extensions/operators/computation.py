"""One operator filter at work, for all who subscribe to it."""

import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass
from decimal import Decimal

from tbus.spec.extensions.operators import syntax
from tbus.spec.extensions.operators.expression import Expression

from ... import wire
from ...core.connection import Connection
from ...core.context import Context
from ...core.timers import Timer
from .buffers import LastValues, Period, Reading, Room, Sliding, Tally, Window, pooled
from .naming import Naming
from .periods import Calendar

_TESTS: dict[str, Callable[[Decimal, Decimal], bool]] = {
    "GT": operator.gt,
    "GTE": operator.ge,
    "LT": operator.lt,
    "LTE": operator.le,
    "EQ": operator.eq,
    "NEQ": operator.ne,
}
# How often idle buffers give back their room, and a wall clock that was set is noticed.
_CHECK_SECONDS = 60
_ONE = Decimal(1)


@dataclass(frozen=True)
class Setting:
    """What all computations of one broker share."""

    context: Context
    room: Room
    calendar: Calendar
    last_value_seconds: int
    lists_participants: bool


class Computation:
    """Rules alone: each reading that passes is a result."""

    def __init__(self, topic_filter: str, expression: Expression, setting: Setting) -> None:
        self.filter = topic_filter
        self.expression = expression
        self.subscribers: dict[Connection, None] = {}
        self._context = setting.context
        self._timers = setting.context.timers
        self._naming = Naming(expression, lists_participants=setting.lists_participants)

    def take_text(self, topic: str, payload: bytes) -> None:
        if not all(text in payload for text in self.expression.texts):
            return
        if self.expression.statistic:  # a count
            self.take(topic, _ONE)
        else:
            self._send(self._naming.topic((topic,)), payload)

    def take(self, topic: str, value: Decimal) -> None:
        if _passes(value, self.expression.reading_rules):
            self._report(value, (topic,))

    def stop(self) -> None:
        pass

    def _report(
        self, value: Decimal | None, topics: Collection[str], revision: int | None = None
    ) -> None:
        if value is not None and _passes(value, self.expression.result_rules):
            self._send(self._naming.topic(topics, revision), syntax.write_number(value).encode())

    def _send(self, topic: str, payload: bytes) -> None:
        context = self._context
        frame = context.codec.encode(wire.Publish(topic=topic, payload=payload))
        # Results can be far larger than their inputs, or have no publisher to be slowed.
        most, served = context.settings.max_queued, []
        for subscriber in self.subscribers:
            if subscriber.queued() <= most:
                subscriber.send(frame, False)
                served.append(subscriber)
            else:
                why = f"over {most} bytes are waiting"
                context.note_refusal("result dropped", id=subscriber.id, why=why)
        if context.meter:
            context.meter.delivered(topic, served)

    def _note_loss(self, why: str | None) -> None:
        if why:
            self._context.note_refusal("reading dropped", filter=self.filter, why=why)


class SlidingStatistic(Computation):
    """Over last values (OP-7) or a window (OP-8): a result for each reading."""

    def __init__(
        self, topic_filter: str, expression: Expression, setting: Setting, buffer: Sliding
    ) -> None:
        super().__init__(topic_filter, expression, setting)
        self.buffer = buffer
        self._timer = self._timers.start(_CHECK_SECONDS, self._sweep, None)

    def take(self, topic: str, value: Decimal) -> None:
        buffer, now = self.buffer, self._timers.now
        buffer.expire(now)
        if _passes(value, self.expression.reading_rules):
            self._note_loss(buffer.add(Reading(now, topic, value)))
            if topic not in buffer.topics:
                return
        elif isinstance(buffer, LastValues) and topic in buffer.topics:
            buffer.remove(topic)  # OP-11
        else:
            return
        self._report(buffer.result(), buffer.topics, buffer.revision)

    def stop(self) -> None:
        self._timers.cancel(self._timer)
        self.buffer.release()

    def _sweep(self, _: None) -> None:
        self.buffer.expire(self._timers.now)
        self._timer = self._timers.start(_CHECK_SECONDS, self._sweep, None)


class PeriodicStatistic(Computation):
    """OP-9: results when the period ends."""

    def __init__(
        self, topic_filter: str, expression: Expression, setting: Setting, what: syntax.Statistic
    ) -> None:
        super().__init__(topic_filter, expression, setting)
        self._what = what
        self._calendar = setting.calendar
        self._buffer = Period(setting.room)
        self._began = self._calendar.now()
        self._end = self._calendar.end_of(what.span, self._began)
        self._timer: Timer | None = None
        self._check(None)

    def take(self, topic: str, value: Decimal) -> None:
        now = self._catch_up()  # the timer may be late, and this reading is not of that period
        if _passes(value, self.expression.reading_rules):
            self._note_loss(self._buffer.add(Reading(now, topic, value)))

    def stop(self) -> None:
        self._timers.cancel(self._timer)
        self._buffer.release()

    def _check(self, _: None) -> None:
        now = self._catch_up()
        self._timer = self._timers.start(min(self._end - now, _CHECK_SECONDS), self._check, None)

    def _catch_up(self) -> float:
        now = self._calendar.now()
        has_ended = now >= self._end
        # A clock that is set back a little must not end the same period twice.
        if has_ended or now < self._began - _CHECK_SECONDS:
            self._began, self._end = now, self._calendar.end_of(self._what.span, now)
        if has_ended:
            self._conclude(self._buffer.close())
        return now

    def _conclude(self, tallies: dict[str, Tally]) -> None:
        rules, reduction = self.expression.member_rules, self.expression.reduction
        if not (rules or reduction):
            self._report(pooled(tallies.values()).statistic(self._what.name), tallies)
            return
        members = {
            topic: value
            for topic in sorted(tallies)
            if (value := tallies[topic].statistic(self._what.name)) is not None
            and _passes(value, rules)
        }
        if reduction:
            self._report(pooled(map(Tally.of, members.values())).statistic(reduction), members)
        else:
            for topic, value in members.items():
                self._report(value, (topic,))


def start(topic_filter: str, expression: Expression, setting: Setting) -> Computation:
    what = expression.statistic
    if what is None:
        return Computation(topic_filter, expression, setting)
    if what.span in syntax.PERIODS:
        return PeriodicStatistic(topic_filter, expression, setting, what)
    buffer = (
        Window(setting.room, what.name, what.seconds)
        if what.span == syntax.WINDOW
        else LastValues(setting.room, what.name, setting.last_value_seconds)
    )
    return SlidingStatistic(topic_filter, expression, setting, buffer)


def _passes(value: Decimal, rules: list[syntax.Comparison]) -> bool:
    return not rules or all(_TESTS[rule.name](value, rule.bound) for rule in rules)
