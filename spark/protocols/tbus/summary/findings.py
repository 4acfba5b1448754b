"""Why requests were slow: a service, the broker or the network."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median_low
from typing import Literal

import numpy as np

from tbus.spark.report.cells import Cells
from tbus.spark.report.histograms import percentiles
from tbus.spark.report.rows import Rows

from .episodes import FEWEST_REQUESTS, Episode, episodes, slower_than, threshold_ms, usual_ms
from .request_tally import RequestTally

_SLOW_BROKER_MS = 100
_SLOW_SERVICE_MS, _PEER_FACTOR = 100, 10  # against the other responders
_SLOW_LONE_SERVICE_MS = 500  # with none to compare it with
_LOSS_FACTOR = 3
_LOSSY_LULLS = 8  # a link that is quiet for this fraction of the capture has recovered

# The time that was long. "transit" is the latency less the service's time.
Measure = Literal["service", "broker", "transit", "latency"]


@dataclass(frozen=True)
class Finding:
    cause: Literal["service", "broker", "network"] | None
    who: str | None
    measure: Measure
    episode: Episode
    clients: list[str] = field(default_factory=list)  # that a broker held up, worst first


def find(tally: RequestTally) -> list[Finding]:
    """The largest first."""
    responders = tally.service.rows.by_name()
    usuals = {name: usual_ms(cells) for name, cells in responders.items()}
    found = [*_services(responders, usuals), *_broker(tally, responders), *_unsplit(tally.unsplit)]
    found += _links(tally, usuals)
    found = [each for each in found if not _is_explained(each, found)]
    return sorted(found, key=lambda each: (-each.episode.slow.sum(), each.episode.start))


def _services(responders: dict[str, Rows], usuals: dict[str, float | None]) -> Iterator[Finding]:
    for name, cells in responders.items():
        usual = usuals[name]
        if usual is not None and usual >= _SLOW_SERVICE_MS and cells.sum() >= FEWEST_REQUESTS:
            others = [ms for other, ms in usuals.items() if other != name and ms is not None]
            peers = median_low(others) if others else None
            if usual >= (_SLOW_LONE_SERVICE_MS if peers is None else peers * _PEER_FACTOR):
                yield Finding("service", name, "service", Episode("throughout", cells, peers))
        for episode in episodes(cells, usual):
            yield Finding("service", name, "service", episode)


def _broker(tally: RequestTally, responders: dict[str, Rows]) -> Iterator[Finding]:
    cells = tally.broker.rows
    if cells.sum() < FEWEST_REQUESTS:
        return
    usual = usual_ms(cells)
    found = list(episodes(cells, usual))
    if usual is not None and usual >= _SLOW_BROKER_MS:
        found.append(Episode("throughout", cells, None))
    for episode in found:
        clients = list(_held(tally.held_from, episode))
        if absent := _absent_responder(_held(tally.held_for, episode), responders, episode):
            yield Finding("service", absent, "broker", episode, clients)
        else:
            yield Finding("broker", "broker", "broker", episode, clients)


def _held(cells: Cells, episode: Episode) -> dict[str, int]:
    """How many of the episode's requests each name has, most first."""
    if not len(rows := episode.during(cells.rows)):
        return {}
    rows = rows.where(slower_than(rows, threshold_ms(episode.usual_ms)))
    counts = {name: each.sum() for name, each in rows.by_name().items()}
    return dict(sorted(counts.items(), key=lambda item: -item[1]))


def _absent_responder(
    held: dict[str, int], responders: dict[str, Rows], episode: Episode
) -> str | None:
    """The one responder whose requests waited while the others' went through.

    A broker rightly keeps requests for a service that is offline or does not read.
    """
    name = next(iter(held), None)
    if name not in responders or held[name] < 0.95 * sum(held.values()):
        return None
    active = {other: episode.during(cells).sum() for other, cells in responders.items()}
    share = held[name] / max(active.pop(name), held[name])
    return name if share * sum(active.values()) >= 2 * FEWEST_REQUESTS else None


def _unsplit(topics: Cells) -> Iterator[Finding]:
    for topic, cells in topics.rows.by_name().items():
        for episode in episodes(cells, usual_ms(cells)):
            yield Finding(None, topic, "latency", episode)


def _links(tally: RequestTally, usuals: dict[str, float | None]) -> Iterator[Finding]:
    if not len(tally.lossy.rows):
        return
    lull = max(int(np.ptp(tally.over_time.rows.times)) // _LOSSY_LULLS, tally.lossy.width)
    responders = tally.responders.rows.by_name()
    in_broker = usual_ms(tally.broker.rows) or 0.0
    overall = tally.overall.rows.by_name()
    is_mostly_split = "service" in overall and overall["service"].sum() > tally.unsplit.rows.sum()
    for name, cells in tally.lossy.rows.by_name().items():
        measure: Measure = "latency"
        if (in_service := usuals.get(name)) is not None:
            usual = in_service + in_broker
        elif is_mostly_split and name not in responders:
            measure, usual = "transit", in_broker
        else:  # there may be no request without losses, so the quicker ones must do
            usual = (percentiles(responders.get(name, overall["latency"]), [25]) or [0.0])[0]
        slow = cells.where(slower_than(cells, threshold_ms(usual, _LOSS_FACTOR)))
        runs = np.cumsum(np.diff(slow.times, prepend=slow.times[:1]) > lull)
        for run in np.unique(runs):
            if (found := slow.where(runs == run)).sum() >= FEWEST_REQUESTS:
                yield Finding("network", name, measure, Episode("period", found, usual))


def _is_explained(finding: Finding, others: list[Finding]) -> bool:
    """Whether it is only a side effect of larger findings at the same time."""
    slow = finding.episode.slow
    is_explained = np.zeros(len(slow), np.bool_)
    for other in others:
        if _may_explain(other, finding) and (episode := other.episode).slow.sum() > slow.sum():
            is_explained |= (slow["last"] >= episode.start) & (slow["first"] <= episode.end)
    return slow.where(~is_explained).sum() < max(FEWEST_REQUESTS, slow.sum() // 5)


def _may_explain(cause: Finding, effect: Finding) -> bool:
    if cause.cause == "network":
        # A segment that is lost before it reaches the capture may leave no trace.
        is_its_service = effect.cause == "service" and effect.who == cause.who
        return is_its_service or (effect.cause == "broker" and effect.clients == [cause.who])
    # A request that is open for long is likely to see a stray retransmission.
    is_on_its_way = cause.cause == "broker" or (
        cause.cause == "service" and cause.who == effect.who
    )
    return effect.cause == "network" and is_on_its_way and cause.episode.pattern != "scattered"
