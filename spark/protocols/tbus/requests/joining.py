"""Joins what a requester saw to what its responder saw, giving the rows of `requests`."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tbus.spark.common.arrays import Ints, Mask, coded, numbers, optional, timestamps, whole
from tbus.spark.common.keys import combined, latest_before
from tbus.spark.common.shuffle import batches
from tbus.spark.common.times import LATEST, SECOND

from ..plan import Plan
from ..tables import REQUESTS, Outcome
from .exchanges import EXCHANGES, LATE_REPLY, NONE, OUTCOMES, Role

_ANSWERED, _TIMED_OUT, _OPEN, _UNKNOWN = map(
    OUTCOMES.index, (Outcome.ANSWERED, Outcome.TIMED_OUT, Outcome.OPEN, Outcome.UNKNOWN)
)
_FAILED = OUTCOMES.index(Outcome.FAILED)
_LONGEST_ROTATION = 60 * SECOND  # between two files of one capture


def recorded_periods(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """When a capture was running, from the first and last time of each file."""
    periods: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if periods and first <= periods[-1][1] + _LONGEST_ROTATION:
            first, last = periods[-1][0], max(last, periods.pop()[1])
        periods.append((first, last))
    return periods


def request_rows(
    plan: Plan, exchanges: Iterable[pa.Table], recorded: list[tuple[int, int]]
) -> Iterator[pa.Table]:
    """`exchanges` are in time order, and are all those of their PacketIds."""
    held = EXCHANGES.empty_table()
    for batch in batches(exchanges, plan.batch_rows, plan.batch_bytes):
        window = _Window(pa.concat_tables([held, batch]), batch["time"][-1].as_py())
        yield window.rows(plan, recorded)
        held = window.unsettled()
    yield _Window(held, LATEST).rows(plan, recorded)


class _Window:
    def __init__(self, exchanges: pa.Table, now: int) -> None:
        self._table = exchanges
        self._time, self._packet_id = self._column("time"), self._column("packet_id")
        self._outcome, self._end = self._column("outcome").copy(), self._column("end").copy()
        self._failure = self._column("failure").copy()
        role = self._column("role")
        self._is_ask, self._is_delivery = role == Role.ASKED, role == Role.DELIVERED
        self._horizon = np.where(
            self._end != NONE, self._end, self._column("deadline") + LATE_REPLY
        )
        self._ask = np.full(len(exchanges), NONE)  # the request that each other row belongs to
        self._take_stored_answers(role == Role.STORED_ANSWER)
        self._match_deliveries()
        self._is_settled = self._is_ask & ((self._horizon < now) | (now == LATEST))

    def unsettled(self) -> pa.Table:
        is_open = self._is_ask & ~self._is_settled
        return self._table.filter(is_open | (self._ask != NONE) & is_open[self._ask])

    def rows(self, plan: Plan, recorded: list[tuple[int, int]]) -> pa.Table:
        asks = np.flatnonzero(self._is_settled & plan.covers(self._time))
        delivery, reply = (each[asks] for each in self._best_deliveries())
        time, end, outcome = self._time[asks], self._end[asks], self._outcome[asks]
        starts, stops = np.array(recorded or [(0, 0)], np.int64).T
        watched_until = np.maximum(
            stops[starts.searchsorted(time, "right") - 1], self._column("seen_until")[asks]
        )
        is_overdue = self._column("deadline")[asks] <= watched_until
        outcome = np.where((outcome == _OPEN) & is_overdue, _TIMED_OUT, outcome)
        is_answered, was_delivered, has_reply = (
            outcome == _ANSWERED,
            delivery != NONE,
            reply != NONE,
        )
        delivered, losses = self._time[delivery], self._column("losses")
        responders = optional(delivery, was_delivered)
        timeout = self._column("timeout")[asks]
        failures = plan.failures
        failure = np.searchsorted(list(failures), self._failure[asks])
        files, file = np.unique(self._column("file")[asks], return_inverse=True)
        columns = {
            "time": timestamps(time),
            "time_ns": time,
            "connection": self._text("connection", asks),
            "client_id": self._text("client_id", asks),
            "packet_id": self._packet_id[asks].astype(np.int64),
            "topic": self._text("topic", asks),
            "priority": self._column("priority")[asks],
            "timeout": optional(timeout, timeout >= 0),
            "responder": self._text("client_id", responders),
            "responder_connection": self._text("connection", responders),
            "outcome": coded(outcome, list(OUTCOMES)),
            "latency_ms": _milliseconds(end - time, is_answered),
            "broker_in_ms": _milliseconds(delivered - time, was_delivered),
            "service_ms": _milliseconds(reply - delivered, has_reply),
            "broker_out_ms": _milliseconds(end - reply, is_answered & has_reply),
            "requester_losses": losses[asks].astype(np.int64),
            "responder_losses": optional(losses[delivery].astype(np.int64), was_delivered),
            "file": coded(file, [plan.paths[each] for each in files.tolist()]),
            "frame": self._column("frame")[asks],
            "failure": coded(np.where(outcome == _FAILED, failure, NONE), [*failures.values()]),
        }
        return pa.table([columns[name] for name in REQUESTS.names], names=REQUESTS.names)

    def _take_stored_answers(self, is_stored: Mask) -> None:
        client = self._column("client_key")
        if not is_stored.any():
            return
        keys = combined(self._packet_id, client, self._column("broker_key"))
        self._match(keys, self._is_ask & (client != 0), is_stored)
        for row in np.flatnonzero(is_stored & (self._ask != NONE)).tolist():
            ask = self._ask[row]
            if self._outcome[ask] in (_OPEN, _UNKNOWN):
                self._failure[ask] = self._failure[row]
                self._outcome[ask] = _FAILED if self._failure[row] else _ANSWERED
                self._end[ask] = self._horizon[ask] = self._time[row]

    def _match_deliveries(self) -> None:
        """ResponseDestination is the broker's own text (REQ-10), so it is tried three ways."""
        is_ask, is_delivery = self._is_ask, self._is_delivery
        subject = combined(self._packet_id, self._column("topic_key"))
        client, destination = self._column("client_key"), self._column("destination_key")
        # It names the client, or else it is what came back in the response.
        for names in (np.where(is_ask, client, destination), destination):
            if (is_unmatched := is_delivery & (self._ask == NONE)).any():
                self._match(combined(subject, names), is_ask & (names != 0), is_unmatched)
        # Failing both, the payload must leave only one request that it could be.
        if (is_unmatched := is_delivery & (self._ask == NONE)).any():
            is_free = is_ask.copy()
            is_free[self._ask[is_delivery & ~is_unmatched]] = False
            keys = combined(subject, self._column("payload_key"))
            rival = latest_before(keys, is_free)
            self._match(keys, is_free, is_unmatched)
            rival = np.where(is_unmatched & (self._ask != NONE), rival[self._ask], NONE)
            rival_end = np.where(self._end != NONE, self._end, self._column("deadline"))[rival]
            self._ask[(rival != NONE) & (rival_end > self._time)] = NONE

    def _match(self, keys: Ints, is_candidate: Mask, is_seeking: Mask) -> None:
        rows = np.flatnonzero(is_candidate | is_seeking)
        found = latest_before(keys[rows], is_candidate[rows])
        is_match = is_seeking[rows] & (found != NONE)
        rows, asks = rows[is_match], rows[found[is_match]]
        in_time = self._time[rows] <= self._horizon[asks]
        self._ask[rows[in_time]] = asks[in_time]

    def _best_deliveries(self) -> tuple[Ints, Ints]:
        """Each request's delivery with the first reply, or else its first; and that reply."""
        rows = np.flatnonzero(self._is_delivery & (self._ask != NONE))
        asks, replies = self._ask[rows], self._end[rows]
        is_too_late = (self._outcome[asks] == _ANSWERED) & (replies > self._end[asks])
        # One recipient's failure is no reply to a request that another has answered.
        is_superseded = (self._outcome[asks] == _ANSWERED) & (self._outcome[rows] == _FAILED)
        replies = np.where(is_too_late | is_superseded, NONE, replies)
        if np.bincount(asks).max(initial=0) > 1:
            first_reply = np.where(replies == NONE, LATEST, replies)
            order = np.lexsort((self._column("is_relay")[rows], first_reply, asks))
            order = order[np.diff(asks[order], prepend=NONE) != 0]
            rows, asks, replies = rows[order], asks[order], replies[order]
        delivery, reply = np.full(len(self._time), NONE), np.full(len(self._time), NONE)
        delivery[asks], reply[asks] = rows, replies
        return delivery, reply

    def _column(self, name: str) -> Ints:
        return numbers(self._table[name])

    def _text(self, name: str, rows: Ints | pa.Array) -> pa.Array:
        return pc.dictionary_encode(whole(self._table[name].take(rows)))


def _milliseconds(nanoseconds: Ints, is_known: Mask) -> pa.Array:
    return optional(nanoseconds / 1e6, is_known)
