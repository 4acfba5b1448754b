"""Which table of which protocol is asked for, and the job that finds it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import partial
from pathlib import Path

from tbus.common.errors import CannotDo
from tbus.common.textfile import nearest
from tbus.spec.protocol import Protocol
from tbus.spec.protocols.tbus.flags import read_protocol
from tbus.spec.protocols.tbus.protocol import TBus

from . import arguments
from .capture.inputs import Input
from .common.errors import AnalysisError
from .generic import analysis as generic
from .generic import reading as generic_reading
from .job.keeping import TableJob
from .job.plan import DEFAULT_SPLIT_SIZE
from .job.result import TABLES
from .protocols.tbus import analysis, reading

_OPTIONS = (
    *("table", "protocol", "port", "dialect", "extension"),
    *("since", "until", "timezone", "split_size"),
)
# As Spark's options are written, as the command's flags are, and as `read_packets` has them.
_SPELLINGS = {
    "splitsize": "split_size",
    "split-size": "split_size",
    "ports": "port",
    "extensions": "extension",
}


@dataclass(frozen=True)
class Query:
    protocol: Protocol
    table: str = "packets"
    ports: Sequence[int] = ()
    extensions: Sequence[str] = ()
    since: int | None = None
    until: int | None = None
    split_size: int = DEFAULT_SPLIT_SIZE

    def __post_init__(self) -> None:
        names = TABLES if isinstance(self.protocol, TBus) else generic.TABLES
        if self.table not in names:
            raise AnalysisError(
                f"{self.protocol.title} has no table {self.table!r}: it has {', '.join(names)}"
            )

    def job(self, inputs: Sequence[Input], cores: int) -> TableJob:
        job = partial(TableJob, self.table, inputs, self.split_size)
        period = self.since, self.until
        if isinstance(protocol := self.protocol, TBus):
            plan = analysis.make_plan(inputs, self.ports, protocol, cores, *period, self.extensions)
            return job(plan, reading.find_table)
        other = generic.make_plan(inputs, self.ports, protocol, cores, *period)
        return job(other, generic_reading.find_table)


def read_options(given: Mapping[str, str], session_zone: str | None = None) -> Query:
    """The names of `given` are in lower case."""
    options = {_SPELLINGS.get(name, name): value for name, value in given.items()}
    for name in sorted(options.keys() - _OPTIONS):
        raise AnalysisError(
            f"there is no option {name!r}; the nearest is {nearest(name, _OPTIONS)!r},"
            f" of {', '.join(_OPTIONS)}"
        )
    try:
        is_timed = not options.keys().isdisjoint(("since", "until"))
        zone = _zone(options.get("timezone", session_zone if is_timed else None))
        since, until = arguments.read_period(options.get("since"), options.get("until"), zone)
        size = arguments.read_size("split_size", options.get("split_size", str(DEFAULT_SPLIT_SIZE)))
        dialect = Path(options["dialect"]) if "dialect" in options else None
        extensions = _items(options.get("extension", ""))
        protocol = read_protocol(options.get("protocol"), dialect, extensions)
    except (AnalysisError, CannotDo) as error:  # they name the command's flags
        raise AnalysisError(re.sub(r"(?<!\S)--(?=[a-z])", "", str(error))) from None
    ports = [_port(each) for each in _items(options.get("port", ""))]
    table = options.get("table", "packets").strip().lower()
    return Query(protocol, table, ports, since=since, until=until, split_size=size)


def _zone(name: str | None) -> tzinfo:
    """Spark's zones may be offsets too."""
    if offset := re.fullmatch(r"(?:UTC|GMT)?(Z|[+-][01][0-9]:[0-5][0-9])", name or ""):
        return datetime.strptime(offset[1], "%z").tzinfo or UTC
    return arguments.read_zone(name)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 1 << 16:
        raise AnalysisError(f"port {text!r} is not a number from 1 to 65535")
    return int(text)
