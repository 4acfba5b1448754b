"""Rows as lines of a terminal table."""

from bench.broker.results import Row
from tbus.benchmark.report import number

_LINE = "{:48}{:>13}{:>13}  {:25}{:>7}{:>11}  {}"
HEADER = _LINE.format("measure", "ours", "peer", "", "ratio", "target", "").rstrip()


def quantity(value: float, unit: str) -> str:
    return f"{number(value)}{'' if unit.startswith('/') else ' '}{unit}".rstrip()


def line(row: Row) -> str:
    target = ""
    if row.target:
        bound = row.target.bound
        amount = f"{bound:g}x" if row.target.of_ratio else quantity(bound, row.unit)
        target = f"{row.target.comparison} {amount}"
    return _LINE.format(
        row.measure,
        quantity(row.ours, row.unit),
        "" if row.peer is None else quantity(row.peer, row.unit),
        row.peer_name,
        "" if row.ratio is None else f"{row.ratio:.2f}",
        target,
        {True: "met", False: "MISSED", None: ""}[row.met],
    ).rstrip()
