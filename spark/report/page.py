"""What every report.html is made with. It is one page that needs no script and no other file."""

from zoneinfo import ZoneInfo

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tbus.common.text import printable

from . import charts, wording
from .capture import clock_step
from .charts import Chart, Series, TimeAxis
from .wording import Json, Name


def environment(package: str, spelled: Name) -> Environment:
    """It finds the templates of `package`, and the shared ones."""
    found = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=True,
        finalize=_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters.update(
        clock_step=clock_step,
        counted=wording.counted,
        duration=wording.duration,
        moment=wording.moment,
        name=lambda text: wording.NOTHING if text is None else isolated(spelled(text)),
        number="{:,}".format,
        period=wording.period,
        share=wording.share,
        size=wording.size,
    )
    return found


def traffic_charts(summary: Json, role: str) -> list[Chart]:
    """`role` is what the protocol calls its server."""
    if (traffic := summary["traffic"]) is None:
        return []
    axis = TimeAxis(traffic, len(traffic["from_clients"]["packets"]), ZoneInfo(summary["timezone"]))
    every = wording.duration(traffic["bin_ms"])
    sides = (
        ("from clients", "first", "from_clients"),
        (f"from the {role}", "second", f"from_{role}"),
    )
    return [
        charts.stacked(
            f"{key.capitalize()} per {every}",
            axis,
            [Series(label, tone, traffic[side][key]) for label, tone, side in sides],
            show,
        )
        for key, show in (("packets", wording.compact), ("bytes", wording.size))
    ]


def isolated(name: str) -> Markup:
    """A right-to-left name must not take the arrows and numbers around it along."""
    return Markup('<bdi dir="ltr">{}</bdi>').format(name)


def _printable(value: object) -> object:
    """Every value goes through here, and is then escaped."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return wording.NOTHING if value is None else value
