"""The site's plots, on white, which its dark mode inverts. Equal results give equal files."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bench.broker import published
from bench.broker.latency import LATENCY_TARGET
from bench.broker.results import Results
from tbus.benchmark.report import number

BLUE, ORANGE, INK = "#1f64b4", "#c8570a", "#22272e"
_STYLE = {
    "svg.hashsalt": "tbus",
    "font.size": 10,
    "text.color": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.axisbelow": True,
    "grid.color": "#e3e6ea",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.h_pad": 0.12,
    "figure.constrained_layout.w_pad": 0.12,
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_GROWTH_LABELS = {"subscriptions": "subscriptions", "stored": "stored items"}


def draw(results: Results, folder: Path) -> None:
    """Leaves out a plot whose measurements were not made."""
    folder.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(_STYLE):
        for name, plot in {"ratios": ratios, "latency": latency, "growth": growth}.items():
            if figure := plot(results):
                path = folder / f"bench-{name}.svg"
                figure.savefig(path, facecolor="white", metadata=_NO_METADATA)


def ratios(results: Results) -> Figure | None:
    rows = [
        row
        for row in results.rows
        if row.target
        and row.target.of_ratio
        and row.unit != "MB"
        and not row.peer_name.startswith("ours")
    ]
    if not rows:
        return None
    figure = Figure((8, 1.3 + 0.44 * len(rows)))
    axes = figure.subplots()
    speeds = []
    for place, row in enumerate(rows):
        power = 1 if row.target.comparison == ">=" else -1  # a shorter time is a higher speed
        speed, bound = row.ratio**power, row.target.bound**power
        speeds += speed, bound
        color, verdict = (BLUE, "") if row.met else (ORANGE, ", missed")
        axes.plot([bound, speed], [place, place], color=color, alpha=0.3, linewidth=4)
        [target] = axes.plot(bound, place, "|", color=INK, markersize=15, markeredgewidth=2)
        axes.plot(speed, place, "o", color=color, markersize=8)
        label, end = f"{number(speed)}\N{MULTIPLICATION SIGN}{verdict}", max(speed, bound)
        axes.annotate(label, (end, place), (9, 0), textcoords="offset points", va="center")
    names = [f"{row.measure}\nbeside {row.peer_name.split(',')[0]}" for row in rows]
    axes.set_yticks(range(len(rows)), names, fontsize=9)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlim=(min(speeds) / 1.5, max(speeds) * 3))
    axes.set(title="Speed beside a peer", xlabel="times the peer's speed (higher is better)")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="x")
    [measured] = axes.plot([], [], "o", color=BLUE, markersize=8)
    figure.legend([measured, target], ["measured", "target"], loc="outside lower right", ncols=2)
    return figure


def latency(results: Results) -> Figure | None:
    if not (curves := results.curves.get("latency")):
        return None
    figure = Figure((8, 4.2))
    axes = figure.subplots()
    for (language, points), color in zip(curves.items(), (BLUE, ORANGE), strict=True):
        rates, means = zip(*points, strict=True)
        theirs = [published.ONE_PAIR[language][rate] for rate in rates]
        label = f"{language}, as published in 2021\n(on another machine)"
        axes.plot(rates, theirs, "o--", color=color, markerfacecolor="white", label=label)
        axes.plot(rates, means, "o-", color=color, linewidth=2, label=f"{language}, ours")
    axes.axhline(LATENCY_TARGET.bound, color=INK, linestyle=":", label="target")
    _mark_sizes(axes, rates)
    axes.set(title="One pair of clients, bulking on", xlabel="requests a second")
    axes.set(yscale="log", ylabel="mean latency, ms")
    axes.yaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside right center", labelspacing=1)
    return figure


def growth(results: Results) -> Figure | None:
    if not _GROWTH_LABELS.keys() <= results.curves.keys():
        return None
    figure = Figure((8, 3.6))
    for axes, (what, label) in zip(figure.subplots(1, 2), _GROWTH_LABELS.items(), strict=True):
        highest = 0.0
        for (name, points), color in zip(
            results.curves[what].items(), (BLUE, ORANGE), strict=False
        ):
            sizes, times = zip(*points, strict=True)
            axes.plot(sizes, times, "o-", color=color, linewidth=2, label=name)
            for point in points:
                axes.annotate(
                    number(point[1]), point, (0, 7), textcoords="offset points", ha="center"
                )
            highest = max(highest, *times)
        _mark_sizes(axes, sizes)
        axes.margins(x=0.1)
        axes.set(title=f"Time as {label} grow", xlabel=label, ylabel="microseconds each")
        axes.set_ylim(0, 1.6 * highest)
        axes.legend(loc="upper left", frameon=True, edgecolor="white", framealpha=1)
    return figure


def _mark_sizes(axes: Axes, sizes: tuple[int, ...]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes], fontsize=9)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(axis="y")
