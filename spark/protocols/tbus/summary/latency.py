"""The parts of the summary that describe latency."""

from zoneinfo import ZoneInfo

from tbus.spark.report.cells import MILLISECOND, Cells
from tbus.spark.report.clock import iso
from tbus.spark.report.histograms import percentiles, percentiles_by, timed
from tbus.spark.report.rows import Rows
from tbus.spark.report.wording import Json

from .request_tally import OUTCOMES, RequestTally

PERCENTS = (50, 95, 99)
_RANKED = 10
_BINS_OF_A_NAME = 60
_FEWEST_TO_RANK = 5  # answers, so that one slow request does not make the slowest topic


def outcomes(cells: Rows | None) -> dict[str, int]:
    counts = dict.fromkeys((outcome.value for outcome in OUTCOMES), 0)
    if cells is not None:
        for place, outcome in enumerate(counts):
            counts[outcome] = (
                cells.where(cells.buckets == -place) if place else timed(cells)
            ).sum()
    return counts


def latency(tally: RequestTally, zone: ZoneInfo) -> Json:
    overall = tally.overall.rows.by_name()
    parts = {"total": "latency"} | {part: part for part in ("broker_in", "service", "broker_out")}
    return {
        **{key: _spread(overall.get(part)) for key, part in parts.items()},
        "over_time": _over_time(tally.over_time, zone),
        "by_topic": _ranking(tally.topics, tally.topics_over_time, zone),
        "by_responder": _ranking(tally.responders, tally.responders_over_time, zone),
    }


def _percentiles(cells: Rows | None) -> dict[str, float | None]:
    found = None if cells is None else percentiles(cells, PERCENTS)
    return {
        f"p{percent}_ms": round(found[place], 3) if found else None
        for place, percent in enumerate(PERCENTS)
    }


def _spread(cells: Rows | None) -> Json | None:
    if cells is None or not len(answered := timed(cells)):
        return None
    mean = round(answered.sum("micros") / answered.sum() / 1000, 3)
    return {"requests": answered.sum(), "mean_ms": mean, **_percentiles(answered)}


def _series(cells: Rows | None, starts: range) -> Json:
    bins = {} if cells is None else percentiles_by(cells, cells.times // starts.step, PERCENTS)
    points = [bins.get(start // starts.step) for start in starts]
    return {
        f"p{percent}_ms": [round(point[place], 3) if point else None for point in points]
        for place, percent in enumerate(PERCENTS)
    }


def _starts(cells: Rows, width: int) -> range:
    return range(int(cells.times.min()) // width * width, int(cells.times.max()) + 1, width)


def _over_time(cells: Cells, zone: ZoneInfo) -> Json | None:
    if not len(cells.rows):
        return None
    parts, starts = cells.rows.by_name(), _starts(cells.rows, cells.width)
    bins = parts["latency"].by_time()
    counts = [outcomes(bins.get(start)) for start in starts]
    return {
        "start": iso(starts.start, zone),
        "bin_ms": starts.step // MILLISECOND,
        "outcomes": {outcome: [each[outcome] for each in counts] for outcome in counts[0]},
        "total": _series(parts["latency"], starts),
        "broker": _series(parts.get("broker"), starts),
        "service": _series(parts.get("service"), starts),
    }


def _ranking(whole_time: Cells, over_time: Cells, zone: ZoneInfo) -> Json:
    names, histories = whole_time.rows.by_name(), over_time.rows.by_name()

    def history(name: str) -> Json | None:
        if name not in histories:
            return None
        bins = len(_starts(over_time.rows, over_time.width))
        starts = _starts(over_time.rows, over_time.width * -(-bins // _BINS_OF_A_NAME))
        axis = {"start": iso(starts.start, zone), "bin_ms": starts.step // MILLISECOND}
        return axis | _series(histories[name], starts)

    def entry(name: str) -> Json:
        cells = names[name]
        counts = {"name": name, "requests": cells.sum(), "outcomes": outcomes(cells)}
        return {**counts, **_percentiles(cells), "over_time": history(name)}

    tails = {
        name: (timed(cells).sum() >= _FEWEST_TO_RANK, tail[0])
        for name, cells in names.items()
        if (tail := percentiles(cells, PERCENTS[-1:]))
    }
    busiest = sorted(names, key=lambda name: -names[name].sum())
    slowest = sorted(tails, key=tails.__getitem__, reverse=True)
    return {
        "approximate": whole_time.is_pruned,
        "over_time_approximate": over_time.is_pruned,
        "busiest": [entry(name) for name in busiest[:_RANKED]],
        "slowest": [entry(name) for name in slowest[:_RANKED]],
    }
