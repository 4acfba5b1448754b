"""The geometry of the charts, in percent of the plot, so that they stretch and text does not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from math import ceil, floor, log10
from zoneinfo import ZoneInfo

from .wording import Json, duration

Values = Sequence[float | None]
_MOST_TIME_TICKS = 5
_DAY = 86_400
_TICK_SECONDS = (
    *(ms / 1000 for ms in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    *(1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)),
    *(_DAY * days for days in (1, 2, 7, 14, 28, 91, 182, 365, 1826, 3652, 36524)),
)


@dataclass(frozen=True)
class Series:
    label: str
    tone: str  # a CSS class
    values: Values


@dataclass(frozen=True)
class Chart:
    title: str
    series: list[Series]
    is_filled: bool
    paths: list[str]
    levels: list[tuple[float, str]]
    ticks: list[tuple[float, str]]
    tips: list[str]  # one for each bin
    bands: list[tuple[float, float, Json]]  # where each finding starts, and its width


class TimeAxis:
    def __init__(self, series: Json, bins: int, zone: ZoneInfo) -> None:
        self._start = datetime.fromisoformat(series["start"]).astimezone(UTC)
        self._bin = timedelta(milliseconds=series["bin_ms"])
        self._bins, self._zone = bins, zone

    def place(self, time: datetime) -> float:
        return round(100 * (time - self._start) / (self._bin * self._bins), 2)

    def label(self, index: int) -> str:
        time = (self._start + index * self._bin).astimezone(self._zone)
        text = f"{time:%Y-%m-%d %H:%M:%S.%f}"
        return text[:-3] if self._bin < timedelta(seconds=1) else text[:-7]

    def ticks(self) -> list[tuple[float, str]]:
        """At round times of the zone's own clock."""
        span = (self._bin * self._bins).total_seconds()
        seconds = next(each for each in _TICK_SECONDS if span / each <= _MOST_TIME_TICKS)
        step, start = timedelta(seconds=seconds), self._start.astimezone(self._zone)
        midnight = start.replace(hour=0, minute=0, second=0, microsecond=0)
        first = (start - midnight) // step
        times = (midnight + (first + n) * step for n in range(_MOST_TIME_TICKS + 2))
        ticks = [(self.place(time), _tick_label(time, seconds)) for time in times]
        return [(place, label) for place, label in ticks if 0 <= place <= 100]

    def bands(self, findings: Sequence[Json]) -> list[tuple[float, float, Json]]:
        bands = []
        for finding in findings:
            if finding["pattern"] == "period":
                times = (datetime.fromisoformat(finding[key]) for key in ("start", "end"))
                start, end = map(self.place, times)
                bands.append((min(start, 99.6), round(max(end - start, 0.4), 2), finding))
        return bands


def _tick_label(time: datetime, step: float) -> str:
    if step >= 91 * _DAY:
        return f"{time:%b %Y}"
    if step >= _DAY or (step >= 3600 and not time.hour):
        return f"{time.day} {time:%b}"
    if step >= 1:
        return f"{time:%H:%M}" if step >= 60 else f"{time:%H:%M:%S}"
    return f"{time:%S.%f}"[:-3] + " s"


def stacked(
    title: str, axis: TimeAxis, series: list[Series], show: Callable[[float], str]
) -> Chart:
    tops, outlines = [0.0] * len(series[0].values), []
    for each in series:
        tops = [top + (value or 0) for top, value in zip(tops, each.values, strict=True)]
        outlines.append(tops)
    step = _round_step(max(tops) / 4)
    steps = max(1, ceil(max(tops) / step))
    heights = ([100 - 100 * top / (step * steps) for top in each] for each in outlines)
    paths, floors = [], [100.0] * len(tops)
    for ceilings in heights:
        paths.append(_between(floors, ceilings))
        floors = ceilings
    levels = [(round(100 - 100 * n / steps, 2), show(n * step)) for n in range(steps + 1)]
    return Chart(title, series, True, paths, levels, axis.ticks(), _tips(axis, series, show), [])


def durations(title: str, axis: TimeAxis, series: list[Series], findings: list[Json]) -> Chart:
    """Lines on a logarithmic scale."""
    low, high = decades([each.values for each in series])
    paths = [line(each.values, low, high) for each in series]
    levels = [
        (round(100 * (high - power) / (high - low), 2), _decade_label(power))
        for power in range(low, high + 1)
    ]
    tips = _tips(axis, series, duration)
    return Chart(title, series, False, paths, levels, axis.ticks(), tips, axis.bands(findings))


def _decade_label(power: int) -> str:
    return f"{10.0**power:g} ms" if power < 3 else f"{10 ** (power - 3):,} s"


def decades(series: Sequence[Values]) -> tuple[int, int]:
    """The powers of ten that enclose every value."""
    powers = [_power(value) for values in series for value in values if value is not None] or [0]
    low = floor(min(powers))
    return low, max(ceil(max(powers)), low + 1)


def line(values: Values, low: int, high: int) -> str:
    """A path that breaks where there is no value. A lone point shows by its round cap."""
    parts = []
    for is_missing, run in groupby(enumerate(values), lambda each: each[1] is None):
        if not is_missing:
            points = (
                f"{100 * (index + 0.5) / len(values):.2f} "
                f"{100 * (high - _power(value or 0)) / (high - low):.1f}"
                for index, value in run
            )
            parts.append(f"M{' '.join(points)}h0")
    return "".join(parts)


def _power(ms: float) -> float:
    return log10(max(ms, 0.001))


def _round_step(least: float) -> float:
    unit = 10.0 ** floor(log10(least or 1))
    return next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)


def _between(floors: list[float], ceilings: list[float]) -> str:
    edges = [f"{100 * index / len(floors):.2f}" for index in range(len(floors) + 1)]
    out = "".join(f"V{y:.1f}H{x}" for y, x in zip(ceilings, edges[1:], strict=True))
    back = [f"V{y:.1f}H{x}" for y, x in zip(floors, edges, strict=False)]
    return f"M0 {floors[0]:.1f}{out}{''.join(reversed(back))}Z"


def _tips(axis: TimeAxis, series: list[Series], show: Callable[[float], str]) -> list[str]:
    tips = []
    for index, values in enumerate(zip(*(each.values for each in series), strict=True)):
        known = zip(series, values, strict=True)
        parts = [f"{each.label}: {show(value)}" for each, value in known if value is not None]
        tips.append(" · ".join([axis.label(index), *parts]))
    return tips
