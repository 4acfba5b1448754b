"""Numbers and times in words, for the summary, the page and the terminal."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

Json = dict[str, Any]
NOTHING = "\N{EN DASH}"
Name = Callable[[str], str]  # shows an id or a topic


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.5 else f"{value:.{3 if abs(value) >= 1 else 2}g}"


def duration(ms: float | None) -> str:
    if ms is None:
        return NOTHING
    for unit, length, least in (("days", 864e5, 2), ("h", 36e5, 2), ("min", 6e4, 2), ("s", 1e3, 1)):
        if ms >= least * length:
            return f"{_digits(ms / length)} {unit}"
    return f"{_digits(ms)} ms"


def size(count: float) -> str:
    for unit, length in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= length:
            return f"{_digits(count / length)} {unit}"
    return f"{_digits(count)} B"


def compact(count: float) -> str:
    for unit, length in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= length:
            return f"{_digits(count / length)}{unit}"
    return _digits(count)


def share(part: float, total: float) -> str:
    percent = 100 * part / total if total else 0
    if 0 < percent < 0.1:
        return "<0.1%"
    return ">99.9%" if 99.9 < percent < 100 else f"{percent:.1f}%".replace(".0%", "%")


def moment(time: str | None) -> str:
    return NOTHING if time is None else f"{datetime.fromisoformat(time):%Y-%m-%d %H:%M:%S}"


def period(start: str, end: str) -> str:
    first, last = moment(start), moment(end)
    if first == last:
        return f"at {first}"
    return f"from {first} to {last.removeprefix(first[:11])}"
