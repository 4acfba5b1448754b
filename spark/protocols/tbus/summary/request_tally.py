"""What is kept of the requests: their latency, and the evidence of who caused it."""

import numpy as np
import pyarrow as pa

from tbus.spark.common.arrays import Ints, Mask, numbers
from tbus.spark.report.cells import Cells
from tbus.spark.report.columns import Names, integers, parties
from tbus.spark.report.histograms import COARSE, MEDIUM, UNANSWERED, Durations
from tbus.spark.report.leaders import Leaders

from ..tables import Outcome

# An unanswered request is counted in the bucket that is minus its place here.
OUTCOMES = [Outcome.ANSWERED, *(each for each in Outcome if each is not Outcome.ANSWERED)]
LEAST_DELAY_MS = 20  # a shorter delay is never a finding
_TIMEOUT_MICROS = 10_000_000  # its weight when a full counter picks the names to keep
_ASSUMED_TIMEOUT = 5  # seconds, for a request that names none
_SLOWEST = 20


class RequestTally:
    def __init__(self) -> None:
        self.overall = Cells(20_000)  # by part: latency, broker_in, service or broker_out
        self.over_time = Cells(50_000)  # by part: latency, broker or service
        self.topics, self.topics_over_time = Cells(50_000, halvings=3), Cells(25_000)
        self.responders, self.responders_over_time = Cells(50_000, halvings=3), Cells(25_000)
        self.slowest = Leaders(_SLOWEST)
        # The evidence. A duration that losses may have stretched counts only for `lossy`.
        self.service = Cells(30_000)  # by responder
        self.broker = Cells(20_000)
        self.held_from = Cells(5_000)  # long broker times, by requester
        self.held_for = Cells(5_000)  # the same, by responder
        self.lossy = Cells(10_000)  # by the client whose link lost segments
        self.unsplit = Cells(10_000)  # by topic, where no responder was seen

    def merge(self, other: "RequestTally") -> None:
        for name, counter in vars(self).items():
            counter.merge(getattr(other, name))

    def add(self, table: pa.Table) -> None:
        batch = _Batch(table)
        self._add_latency(batch)
        self._add_evidence(batch)
        answered = np.flatnonzero(batch.is_answered)
        self.slowest.add(table.drop_columns("time"), answered, -batch.latency_ms, batch.times)

    def _add_latency(self, batch: "_Batch") -> None:
        latency, times = batch.latency, batch.times
        fine = np.where(batch.is_answered, latency.fine_buckets, -batch.outcomes)
        micros = np.where(batch.is_answered, latency.micros, batch.is_timed_out * _TIMEOUT_MICROS)
        coarse = np.where(batch.is_answered, latency.buckets(COARSE), UNANSWERED)
        self.overall.add(Names.same("latency", len(fine)), None, fine, micros=micros)
        for names, rows, whole_time, over_time in (
            (batch.topics, slice(None), self.topics, self.topics_over_time),
            (
                batch.responders,
                _rows(batch.has_responder),
                self.responders,
                self.responders_over_time,
            ),
        ):
            whole_time.add(names[rows], None, fine[rows], micros=micros[rows])
            over_time.add(names[rows], times[rows], coarse[rows], micros=micros[rows])

        medium = np.where(batch.is_answered, latency.buckets(MEDIUM), -batch.outcomes)
        self.over_time.add(Names.same("latency", len(times)), times, medium, micros=micros)
        rows = _rows(batch.is_split)
        times = times[rows]
        for name, part in (("broker", batch.broker), ("service", batch.service)):
            names = Names.same(name, len(times))
            self.over_time.add(names, times, part.buckets(MEDIUM)[rows], micros=part.micros[rows])
        for name, part in batch.parts.items():
            names = Names.same(name, len(times))
            self.overall.add(names, None, part.fine_buckets[rows], micros=part.micros[rows])

    def _add_evidence(self, batch: "_Batch") -> None:
        def note(cells: Cells, names: Names, durations: Durations, where: Mask) -> None:
            rows = _rows(where)
            times, is_timed_out = batch.times[rows], batch.is_timed_out[rows]
            buckets = np.where(is_timed_out, UNANSWERED, durations.buckets(COARSE)[rows])
            micros = durations.micros[rows]
            if is_timed_out.any():
                micros = np.where(is_timed_out, _TIMEOUT_MICROS, micros)
            cells.add(names[rows], times, buckets, micros=micros, first=times, last=times)

        has_ended = batch.is_answered | batch.is_timed_out
        at_requester, at_responder = batch.requester_losses > 0, batch.responder_losses > 0
        is_clean = ~at_requester & ~at_responder
        # A timeout is the broker's if the broker had used up half of the time before delivery.
        is_late = batch.is_timed_out & (batch.broker_in_ms >= batch.timeout_ms / 2)
        is_ignored = batch.is_timed_out & batch.has_responder & ~is_late & is_clean
        # The service's time is taken on the responder's link, so only that link can stretch it.
        is_served = batch.is_split & ~at_responder
        note(self.service, batch.responders, batch.service, is_served | is_ignored)

        is_brokered = (batch.is_split | is_late) & is_clean
        note(self.broker, Names.same("", len(is_clean)), batch.broker, is_brokered)
        is_held = is_brokered & (is_late | (batch.broker.micros >= LEAST_DELAY_MS * 1000))
        note(self.held_from, batch.requesters, batch.broker, is_held)
        note(self.held_for, batch.responders, batch.broker, is_held)

        is_unsplit = batch.is_answered & ~batch.is_split
        is_undelivered = batch.is_timed_out & ~batch.has_responder
        note(self.unsplit, batch.topics, batch.latency, (is_unsplit | is_undelivered) & is_clean)

        if not is_clean.all():
            is_mostly_service = 2 * batch.service.micros > batch.latency.micros
            has_more = batch.responder_losses >= batch.requester_losses
            blames_responder = at_responder & (is_mostly_service | has_more)
            links = batch.requesters.replaced(blames_responder, batch.responders)
            exposed = batch.latency.micros - np.where(blames_responder, 0, batch.service.micros)
            note(self.lossy, links, Durations.of(exposed / 1000), has_ended & ~is_clean)


class _Batch:
    def __init__(self, table: pa.Table) -> None:
        self.times = integers(table, "time_ns")
        self.topics = Names.of(table["topic"])
        self.requesters = parties(table, "client_id", "connection")
        self.responders = parties(table, "responder", "responder_connection")
        self.has_responder = ~self.responders.are("")
        self.requester_losses = integers(table, "requester_losses")
        self.responder_losses = integers(table, "responder_losses")
        timeouts = integers(table, "timeout")
        self.timeout_ms = np.where(timeouts > 0, timeouts, _ASSUMED_TIMEOUT) * 1000

        self.latency_ms, self.broker_in_ms, service_ms, broker_out_ms = (
            numbers(table[f"{part}_ms"])  # null reads as NaN
            for part in ("latency", "broker_in", "service", "broker_out")
        )
        broker_ms = self.broker_in_ms + broker_out_ms
        self.latency, self.broker = Durations.of(self.latency_ms), Durations.of(broker_ms)
        self.service = Durations.of(service_ms)
        self.parts = {
            "broker_in": Durations.of(self.broker_in_ms),
            "service": self.service,
            "broker_out": Durations.of(broker_out_ms),
        }

        places = Names.of(table["outcome"]).places([each.value for each in OUTCOMES])
        self.outcomes = places.astype(np.int16)
        self.is_answered = self.outcomes == OUTCOMES.index(Outcome.ANSWERED)
        self.is_timed_out = self.outcomes == OUTCOMES.index(Outcome.TIMED_OUT)
        self.is_split = self.is_answered & ~np.isnan(broker_ms + service_ms)


def _rows(where: Mask) -> Ints | slice:
    return slice(None) if where.all() else np.flatnonzero(where)
