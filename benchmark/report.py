"""A run's figures as a table, as JSON and as a plot."""

import json
import math
from dataclasses import asdict, dataclass, field

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.console import Console
from rich.table import Column, Table

from tbus.common.text import printable
from tbus.common.version import VERSION

from .comparison import Figures
from .shapes import SHAPES

FORMAT_VERSION = 1
TARGET, REFERENCE = "the broker", "the reference broker"
_KEYS = {TARGET: "broker", REFERENCE: "reference"}
_SHOWN = "p50", "p90", "p99", "max"
_MARKS = {None: "", "driver": "*", "distance": "~"}
_NOTES = {
    "*": "* The driver was the limit, so the broker is better than this figure.",
    "~": "~ The time for a round trip was the limit, since only so much is sent at a time.",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass
class Report:
    target: str
    seconds: float
    shapes: dict[str, dict[str, Figures]] = field(default_factory=dict)
    fault: str | None = None  # with one, there are no figures

    def show(self) -> None:
        latencies = (Column(name, justify="right") for name in ("at /s", *_SHOWN))
        rates = Column("a second", justify="right"), Column("ratio", justify="right")
        table = Table("shape", "", *rates, *latencies, box=None, pad_edge=False)
        for shape, brokers in self.shapes.items():
            for name, figures in brokers.items():
                ratio = figures.per_second / brokers[REFERENCE].per_second
                late = _MARKS[figures.latency_limit]
                table.add_row(
                    shape * (name == TARGET),
                    _KEYS[name],
                    number(figures.per_second) + (_MARKS[figures.throughput_limit] or " "),
                    (f"{ratio:.2f}" if ratio > 0.1 else f"{ratio:.2g}") * (name == TARGET),
                    number(figures.latency_rate),
                    *(
                        f"{figures.latency_ms[each]:.2f}" + (late * (each in _SHOWN[2:]) or " ")
                        for each in _SHOWN
                    ),
                    style=None if name == TARGET else "dim",
                )
        checked = sum(brokers[TARGET].checked for brokers in self.shapes.values())
        console = Console(highlight=False, markup=False, emoji=False, width=120)
        console.print(
            f"Throughput, and latency in ms, of {printable(self.target)}\n", soft_wrap=True
        )
        console.print(table, "", *self._notes(), sep="\n")
        console.print(f"All {checked:,} messages and requests arrived once and unchanged.")

    def as_json(self) -> str:
        shapes = {
            shape: {"summary": SHAPES[shape].summary, "unit": SHAPES[shape].unit}
            | {_KEYS[name]: asdict(figures) for name, figures in brokers.items()}
            for shape, brokers in self.shapes.items()
        }
        head = {"format": "tbus-bench", "version": FORMAT_VERSION, "tbus": VERSION}
        return json.dumps(head | vars(self) | {"shapes": shapes}, indent=2) + "\n"

    def as_svg(self) -> str:
        everything = [each for brokers in self.shapes.values() for each in brokers.values()]
        times = [value for each in everything for value in each.latency_ms.values()]
        loader = PackageLoader(__package__)
        templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
        return templates.get_template("plot.svg.j2").render(
            title=printable(self.target, 90),
            shapes=self.shapes,
            names=(TARGET, REFERENCE),
            fastest=max(each.per_second for each in everything),
            decades=range(
                math.floor(math.log10(min(times))), math.ceil(math.log10(max(times))) + 1
            ),
            marks=_MARKS,
            notes=self._notes(),
            log=math.log10,
            number=number,
        )

    def _notes(self) -> list[str]:
        marks = {
            _MARKS[limit]
            for brokers in self.shapes.values()
            for each in brokers.values()
            for limit in (each.throughput_limit, each.latency_limit)
        }
        return [note for mark, note in _NOTES.items() if mark in marks]
