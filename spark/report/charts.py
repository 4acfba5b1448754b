"""Charts over time, drawn by matplotlib as SVG that stands inline in a page.

The page must be readable on a phone, so a plot has to stretch while its text keeps its size. The
figure is therefore 100 by 100 points, all of it plot, which makes every coordinate a percentage.
Its shapes go into an SVG that stretches, and its text stays outside that. CSS gives the colours.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from io import BytesIO
from xml.etree import ElementTree
from zoneinfo import ZoneInfo

import numpy as np
from markupsafe import Markup
from matplotlib import dates, style, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .sparklines import SHORTEST_MS, Values, decades
from .wording import Json, duration

_SVG = "{http://www.w3.org/2000/svg}"
_INCHES = 100 / 72
_STYLE = {
    "svg.fonttype": "none",  # text stays text
    "path.simplify": False,  # it would take a percent for a pixel
    "path.snap": False,
    "axes.grid": True,
    "axes.autolimit_mode": "round_numbers",
    "axes.ymargin": 0,
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 0,
    "ytick.major.pad": 0,
    "ytick.alignment": "baseline",
}


@dataclass(frozen=True)
class Series:
    label: str
    tone: str  # a CSS class
    values: Values


@dataclass(frozen=True)
class Chart:
    title: str
    series: list[Series]
    svg: Markup
    tips: list[str]  # one for each bin
    bands: list[tuple[float, float, Json]]  # where each finding starts, and its width, in percent


class TimeAxis:
    def __init__(self, series: Json, bins: int, zone: ZoneInfo) -> None:
        self._start = datetime.fromisoformat(series["start"]).astimezone(UTC)
        self._bin = timedelta(milliseconds=series["bin_ms"])
        self._span, self._zone = self._bin * bins, zone
        first, last = dates.date2num([self._start, self._start + self._span])
        self.edges = np.linspace(first, last, bins + 1)

    def label(self, index: int) -> str:
        time = (self._start + index * self._bin).astimezone(self._zone)
        text = f"{time:%Y-%m-%d %H:%M:%S.%f}"
        return text[:-3] if self._bin < timedelta(seconds=1) else text[:-7]

    def put_on(self, axes: Axes) -> None:
        seconds = "%S.%f" if self._span < timedelta(seconds=3) else "%H:%M:%S.%f"
        formats = ["%Y", "%b %Y", "%d %b", "%H:%M", "%H:%M", seconds]
        at_zero = [*formats[:3], "%d %b", *formats[4:]]  # midnight shows the date
        locator = dates.AutoDateLocator(self._zone, minticks=2, maxticks=6)
        axes.set_xlim(self.edges[0], self.edges[-1])
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(
            dates.ConciseDateFormatter(
                locator, self._zone, formats, zero_formats=at_zero, show_offset=False
            )
        )

    def bands(self, findings: Sequence[Json]) -> Iterator[tuple[float, float, Json]]:
        for finding in findings:
            if finding["pattern"] == "period":
                times = (datetime.fromisoformat(finding[key]) for key in ("start", "end"))
                start, end = (round(100 * (each - self._start) / self._span, 2) for each in times)
                yield min(start, 99.6), round(max(end - start, 0.4), 2), finding


def stacked(
    title: str, axis: TimeAxis, series: list[Series], show: Callable[[float], str]
) -> Chart:
    with _plot(axis) as axes:
        top = np.zeros(len(axis.edges) - 1)
        for each in series:
            floor, top = top, top + np.nan_to_num(np.array(each.values, float))
            _classed(axes.stairs(top, axis.edges, baseline=floor, fill=True), f"area {each.tone}")
        locator = ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=True)
        axes.set_ylim(locator.view_limits(0, max(top.max(), 1)))
        axes.yaxis.set_major_locator(locator)
        axes.yaxis.set_major_formatter(lambda value, _: show(value))
        return Chart(title, series, _inline_svg(axes), _tips(axis, series, show), [])


def durations(title: str, axis: TimeAxis, series: list[Series], findings: list[Json]) -> Chart:
    """Lines on a logarithmic scale."""
    with _plot(axis) as axes:
        axes.set_yscale("log")
        axes.set_ylim(*(10.0**power for power in decades([each.values for each in series])))
        axes.yaxis.set_major_locator(ticker.LogLocator(numticks=9))
        axes.yaxis.set_major_formatter(lambda ms, _: _round_duration(ms))
        axes.minorticks_off()
        middles = (axis.edges[1:] + axis.edges[:-1]) / 2
        for each in series:
            values = np.array(each.values, float).clip(SHORTEST_MS)
            # A point without neighbours is drawn twice, so that the line's round cap shows it.
            is_gap = np.pad(np.isnan(values), 1, constant_values=True)
            times = 1 + (is_gap[:-2] & is_gap[2:])
            [line] = axes.plot(middles.repeat(times), values.repeat(times))
            _classed(line, f"line {each.tone}")
        tips = _tips(axis, series, duration)
        return Chart(title, series, _inline_svg(axes), tips, list(axis.bands(findings)))


@contextmanager
def _plot(axis: TimeAxis) -> Iterator[Axes]:
    with style.context(["default", _STYLE]):
        figure = Figure((_INCHES, _INCHES), frameon=False)
        axes = figure.add_axes((0, 0, 1, 1), frameon=False, autoscale_on=False)
        axes.set_axisbelow(True)
        axis.put_on(axes)
        yield axes


def _classed(artist: Artist, css_class: str) -> None:
    artist.set_gid(f"class {css_class}")


def _inline_svg(axes: Axes) -> Markup:
    drawn = BytesIO()
    axes.figure.savefig(drawn, format="svg")  # type: ignore[union-attr]
    plot = ElementTree.Element("g")
    shapes = ElementTree.SubElement(plot, "svg", viewBox="0 0 100 100", preserveAspectRatio="none")
    for group in ElementTree.fromstring(drawn.getvalue()).iter(f"{_SVG}g"):
        name = group.get("id", "")
        if not name.startswith(("class ", "xtick", "ytick")):
            continue
        css_class = name.removeprefix("class ").partition("tick_")[0]
        for path in group.iter(f"{_SVG}path"):
            outline = " ".join(map(_rounded, path.get("d", "").split()))
            ElementTree.SubElement(shapes, "path", {"class": css_class, "d": outline})
        for text in group.iter(f"{_SVG}text"):
            x, y = (_rounded(text.attrib[each]) + "%" for each in "xy")
            place = {"class": css_class, "x": x, "y": "100%" if css_class == "x" else y}
            ElementTree.SubElement(plot, "text", place).text = text.text
    return Markup(ElementTree.tostring(plot, "unicode"))


def _rounded(word: str) -> str:
    return word if word.isalpha() else f"{round(float(word), 2):g}"


def _round_duration(ms: float) -> str:
    return f"{ms:g} ms" if ms < 1000 else f"{ms / 1000:,.0f} s"


def _tips(axis: TimeAxis, series: list[Series], show: Callable[[float], str]) -> list[str]:
    tips = []
    for index, values in enumerate(zip(*(each.values for each in series), strict=True)):
        known = zip(series, values, strict=True)
        parts = [f"{each.label}: {show(value)}" for each, value in known if value is not None]
        tips.append(" · ".join([axis.label(index), *parts]))
    return tips
