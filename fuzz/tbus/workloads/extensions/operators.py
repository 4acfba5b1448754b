"""Comparisons and statistics of last values, against our own arithmetic (OP-4 to OP-7)."""

import math
import operator
import random
import re
import secrets
from collections.abc import Callable, Collection
from decimal import Decimal

from tbus.codec import wire
from tbus.spec.protocols.tbus.extensions.operators import NO_RESULT_PREFIX

from ..comparing import wrong
from ..stream import Stream
from ..workload import Workload

_COMPARISONS: dict[str, Callable[[Decimal, Decimal], bool]] = {
    "GT": operator.gt,
    "GTE": operator.ge,
    "LT": operator.lt,
    "LTE": operator.le,
    "EQ": operator.eq,
    "NEQ": operator.ne,
}
_STATISTICS: dict[str, Callable[[Collection[Decimal]], Decimal | int]] = {
    "AVG": lambda values: sum(values, Decimal()) / len(values),
    "SUM": sum,
    "MIN": min,
    "MAX": max,
    "COUNT": len,
}
# Binary fractions hold these exactly, so no broker's rounding can change a comparison.
_NUMBERS = ("0", "1", "-1", "9", "10", "0.5", "-0,25", "20,25", "255", "65536", "4294967297", "007")
_NO_NUMBERS = ("", "NaN", "inf", "-Infinity", "null", "true", "abc", "1.2.3", "0x10", "--1", "1_0")
_SENSORS = ("a", "A", "b", "constructor", "__proto__", "0", "00", "\xe9")
_WRITTEN = re.compile(rb"-?[0-9]+(\.[0-9]+)?")


def _value(text: str) -> Decimal:
    return Decimal(text.replace(",", "."))


def _results(watcher: Stream) -> list[wire.Publish]:
    """A broker may send notices or not (OP-19)."""
    prefix = NO_RESULT_PREFIX.encode()
    return [each for each in watcher.items if not each.payload.startswith(prefix)]


def _readings(rng: random.Random) -> list[tuple[str, str]]:
    """A number follows each non-number, so a broker may send a result for the latter or not."""
    readings = []
    for _ in range(rng.randint(1, 15)):
        level = rng.choice(_SENSORS)
        if rng.random() < 0.25:
            readings.append((level, rng.choice(_NO_NUMBERS)))
        readings.append((level, rng.choice(_NUMBERS)))
    return readings


async def run(work: Workload) -> None:
    rng = random.Random(work.step.number)
    sensor, watcher = await work.client("sensor"), await work.client("watcher")
    unique = secrets.token_hex(4)  # a statistic may outlast its subscription (OP-23)
    for (number,) in work.windows(1, "a client holds an operator filter for a few readings"):
        name, bound = rng.choice([*_COMPARISONS, *_STATISTICS]), rng.choice(_NUMBERS)
        block = f"${name};{bound}" if name in _COMPARISONS else f"${name}"
        topic_filter = f"{block}/{work.topic(f'{unique}{number}/')}{rng.choice('+#')}"
        rule = "OP-6" if name in _COMPARISONS else "OP-7"
        await work.subscribe(watcher, [topic_filter], rule=rule)
        last: dict[str, Decimal] = {}
        due: list[Decimal | int] = []
        readings = _readings(rng)
        for level, text in readings:
            if text in _NUMBERS:
                last[level] = _value(text)
                if name in _STATISTICS:
                    due.append(_STATISTICS[name](last.values()))
                elif _COMPARISONS[name](last[level], _value(bound)):
                    due.append(last[level])
        inputs = [
            wire.Publish(topic=work.topic(f"{unique}{number}/{level}"), payload=text.encode())
            for level, text in readings
        ]
        work.publish(sensor, inputs)
        await work.wait_for(watcher, lambda: len(_results(watcher)) >= len(due))  # noqa: B023
        results = _results(watcher)
        for value in due:
            expected = f"the result {value} of {block}, among the readings {readings}"
            if not results:
                raise work.missing_packet(watcher, rule, "result", expected)
            result = results.pop(0)
            if not (
                _WRITTEN.fullmatch(result.payload)
                and math.isclose(float(result.payload), value, rel_tol=1e-11, abs_tol=1e-12)
            ):
                raise wrong(rule, "result", expected, result)
        await work.unsubscribe(watcher, [topic_filter])
        work.publish(sensor, inputs[:2])
        await work.settle(sensor, watcher)
        work.session.coverage.rules.add("OP-4")
        if strays := _results(watcher)[len(due) :]:
            expected = f"{watcher.name} does not get it: it has had each result"
            raise wrong("OP-4", "stray", expected, strays[0])
        watcher.items.clear()
