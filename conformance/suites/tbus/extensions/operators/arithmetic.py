"""OP-5 to OP-11, and OP-17: what the operators compute.

No case waits for a window or a period to end: the shortest are a minute and a quarter of an hour.
"""

from collections.abc import Sequence

from tbus.codec import wire
from tbus.conformance.engine.harness import judging
from tbus.conformance.engine.outcome import Breach
from tbus.spec.protocols.tbus.extensions.operators import syntax

from ...harness.bus import Bus
from ...registry import case
from .steps import answer_to, computes, is_notice, operator_filter, publish, watch

Row = tuple[str, str, Sequence[float | bytes]]  # operators, readings, results

_NUMBERS: dict[str, Row] = {
    "comma": ("$GT;20,25", "a=20,2 a=20,5 a=20.2 a=20.75", [20.5, 20.75]),
    "sign": ("$LT;-1.5", "a=-1 a=+2 a=-2,5", [-2.5]),
    "no-exponent": ("$GT;0", "a=0.00000001 a=100000000000000000000", [1e-8, 1e20]),
    "digits": ("$AVG", "a=0 b=0 c=1", [0, 0, 1 / 3]),
    "no-number": ("$SUM", "a=1 a=NaN a=inf a=-Infinity a= a=warm a=1.2.3 a=5 b=2", [1, 5, 7]),
}


@case("OP-5", each=_NUMBERS, inferred=True)
async def numbers(bus: Bus, row: Row) -> None:
    """Numbers are read with a point or a comma and written with a point; the rest is none."""
    await computes(bus, *row)


_RULES: dict[str, Row] = {
    "gt": ("$GT;9", "a=8 a=9 a=10", [10]),
    "gte": ("$GTE;9", "a=8 a=9 a=10", [9, 10]),
    "lt": ("$LT;9", "a=10 a=9 a=8", [8]),
    "lte": ("$LTE;9", "a=10 a=9 a=8", [9, 8]),
    "eq": ("$EQ;9", "a=8 a=10 a=9.0", [9]),
    "neq": ("$NEQ;9", "a=9 a=9.0 a=8 a=10", [8, 10]),
    "contains": ("$CONTAINS;exa", "a=ex a=EXAMPLE a=example a=hexa", [b"example", b"hexa"]),
}


@case("OP-6", each=_RULES)
async def rule(bus: Bus, row: Row) -> None:
    """A rule passes on what meets it, and nothing else."""
    await computes(bus, *row)


_READINGS = "a=2 b=8 a=5 b=1"
_OF_LAST_VALUES = {
    "avg": [2, 5, 6.5, 3],
    "sum": [2, 10, 13, 6],
    "min": [2, 2, 5, 1],
    "max": [2, 8, 8, 5],
    "count": [1, 2, 2, 2],
}
_OF_A_WINDOW = {
    "avg": [2, 5, 5, 4],
    "sum": [2, 10, 15, 16],
    "min": [2, 2, 2, 1],
    "max": [2, 8, 8, 8],
    "count": [1, 2, 3, 4],
}


@case("OP-7", each={name: (name.upper(), row) for name, row in _OF_LAST_VALUES.items()})
async def last_values(bus: Bus, row: tuple[str, list[float]]) -> None:
    """A topic's new value takes the place of its old one."""
    await computes(bus, f"${row[0]}", _READINGS, row[1])


@case("OP-8", each={name: (name.upper(), row) for name, row in _OF_A_WINDOW.items()})
async def window(bus: Bus, row: tuple[str, list[float]]) -> None:
    """Every reading in the window counts."""
    await computes(bus, f"$TMP{row[0]};00:01:00", _READINGS, row[1])


@case("OP-9", each={period.lower(): period for period in syntax.PERIODS})
async def period_is_waited_for(bus: Bus, period: str) -> None:
    """Each periodic operator is taken, and gives no result for each reading."""
    with judging():
        watcher = await watch(bus, f"${period}SUM")
        for block in (*(period + name for name in syntax.STATISTICS), f"MAX${period}AVG"):
            await watcher.client.subscribe(operator_filter(watcher.client, f"${block}", "quiet/+"))
    publisher = await bus.client()
    await publish(publisher, _READINGS)
    await watcher.client.catch_up(publisher)
    # The broker's clock is not known, so one period may have ended meanwhile.
    results = [
        each
        for each in watcher.client.unread(wire.Publish)
        if watcher.is_result(each) and not is_notice(each) and "/quiet/" not in (each.topic or "")
    ]
    if len(results) > 1:
        raise Breach("no result before the period ends", f"{len(results)} results")


_CHAINS: dict[str, Row] = {
    "rule-of-a-statistic": ("$GT;5$SUM", "a=3 b=4 b=1 b=9", [7, 12]),
    "rule-of-a-window": ("$GTE;3$TMPCOUNT;00:01:00", "a=0 a=0 a=0 a=0", [3, 4]),
    "two-rules": ("$LT;9$GT;5", "a=5 a=9 a=6", [6]),
    "two-texts": ("$CONTAINS;x$CONTAINS;y", "a=x a=y a=yx", [b"yx"]),
}


@case("OP-10", each=_CHAINS)
async def chain(bus: Bus, row: Row) -> None:
    """Each operator works on what the one to its right gives."""
    await computes(bus, *row)


_RULE_FIRST: dict[str, Row] = {
    "count": ("$COUNT$GT;30", "a=31 b=32 a=20 b=20", [1, 2, 1, 0]),
    "nothing-left": ("$MAX$GT;30", "a=40 a=20 b=35", [40, 35]),
    "window": ("$TMPSUM;00:01:00$GT;0", "a=1 a=-5 a=2", [1, 3]),
}


@case("OP-11", each=_RULE_FIRST)
async def rule_before_a_statistic(bus: Bus, row: Row) -> None:
    """A reading that fails the rule stays out, and ends its topic's last value."""
    await computes(bus, *row)


@case("OP-17")
async def readings_before_the_subscription(bus: Bus) -> str:
    """Whether a statistic has readings from before anybody subscribed."""
    publisher = await bus.client()
    await publish(publisher, "a=1")
    await bus.settle(publisher)
    watcher = await watch(bus, "$COUNT")
    await publish(publisher, "b=1")
    count = (await watcher.next_result()).payload
    return "they count" if count.partition(b".")[0] == b"2" else "they do not count"


@case("OP-17")
async def statistic_of_a_statistic(bus: Bus) -> str:
    """Whether `$MAX$TMPAVG` is taken."""
    client = await bus.client("subscriber")
    answer = await answer_to(client, operator_filter(client, "$MAX$TMPAVG;00:01:00", "t/+"))
    return f"SUBACK {int(answer.reason)}"
