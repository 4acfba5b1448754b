"""Pairs each request with its ending on the same connection, by PacketId and time."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tbus.spark.common.arrays import Ints, Mask, run_edges, stable_order
from tbus.spark.common.keys import key_order, text_keys
from tbus.spark.common.times import EARLIEST, LATEST, SECOND
from tbus.spark.decode.wire import WireFormat
from tbus.spark.tcp.connection import Connection, Periods
from tbus.spec.protocols.tbus.constants import DEFAULT_REQUEST_TIMEOUT

from ..rules.session import Session
from ..tables import Outcome
from .events import Event, Events, Requesters
from .exchanges import EXCHANGES, LATE_REPLY, NONE, OUTCOMES, Role

_OPEN, _UNKNOWN = OUTCOMES.index(Outcome.OPEN), OUTCOMES.index(Outcome.UNKNOWN)
_FAILED = OUTCOMES.index(Outcome.FAILED)
_OUTCOME_OF = np.full(len(Event), OUTCOMES.index(Outcome.ANSWERED))
_OUTCOME_OF[[Event.CANCEL, Event.ASK]] = OUTCOMES.index(Outcome.CANCELED)
_OUTCOME_OF[Event.EVICT] = OUTCOMES.index(Outcome.EVICTED)


class Pairing:
    """Holds the requests that are still open."""

    def __init__(self, wire: WireFormat) -> None:
        self._requesters = Requesters(wire)
        self._open: Events | None = None

    def feed(self, events: Events, sessions: Mapping[int, Session]) -> Iterator[pa.Table]:
        """What is now complete. Old exchanges come apart, to keep chunks short in time."""
        carried = len(self._open) if self._open else 0
        if self._open:
            events = events.after(self._open)
        order = key_order(events.key)
        is_followed = events.key[order[1:]] == events.key[order[:-1]]
        following = np.full(len(events), NONE)
        following[order[:-1][is_followed]] = order[1:][is_followed]
        begins = events.kind <= Event.DELIVER
        ending = np.where(begins & (following != NONE) & ~begins[following], following, NONE)
        # A requester that takes a number again has given the older request up.
        is_given_up = (events.kind == Event.ASK) & (following != NONE) & begins[following]
        is_unmatched = events.kind == Event.ANSWER
        is_unmatched[ending[ending != NONE]] = False

        timeout = np.where(events.timeout > 0, events.timeout, DEFAULT_REQUEST_TIMEOUT)
        deadline = events.time + timeout * SECOND
        ending = np.where(is_given_up & (events.time[following] < deadline), following, ending)
        waiting = np.flatnonzero(begins & (following == NONE))
        serials, index = np.unique(events.serial[waiting], return_inverse=True)
        connections = [sessions[serial].connection for serial in serials.tolist()]
        is_over = np.array([each.is_over for each in connections], bool)[index]
        heard = np.array([each.last.time for each in connections], np.int64)[index]
        waiting = waiting[~is_over & (heard <= deadline[waiting] + LATE_REPLY)]
        self._open = events.take(waiting)

        is_complete = begins | is_unmatched
        is_complete[waiting] = False
        rows = np.flatnonzero(is_complete)
        for some in (rows[rows < carried], rows[rows >= carried]):
            if len(some):
                yield self._exchanges(events, some, ending[some], deadline[some], sessions)

    def _exchanges(
        self,
        events: Events,
        rows: Ints,
        ending: Ints,
        deadline: Ints,
        all_sessions: Mapping[int, Session],
    ) -> pa.Table:
        own = events.take(rows)
        serials, index = np.unique(own.serial, return_inverse=True)
        sessions = [all_sessions[serial] for serial in serials.tolist()]
        connections = [each.connection for each in sessions]
        has_ended = ending != NONE
        end = np.where(has_ended, events.time[ending], NONE)
        until = np.where(has_ended, end, deadline)
        outcome = np.where(has_ended, _OUTCOME_OF[events.kind[ending]], _OPEN)
        failure = np.where(has_ended, events.failure[ending], own.failure)
        outcome[failure > 0] = _FAILED
        losses = np.zeros(len(rows), np.int64)
        by_connection = stable_order(index)
        spans = pairwise(run_edges(index[by_connection]).tolist())
        for connection, (start, stop) in zip(connections, spans, strict=True):
            some = by_connection[start:stop]
            if connection.loss_times:
                times = np.array(connection.loss_times)
                losses[some] = times.searchsorted(until[some], "right")
                losses[some] -= times.searchsorted(own.time[some])
            if _may_have_missed_packets(connection):
                is_seen = has_ended[some] & (events.kind[ending[some]] != Event.ASK)
                is_unsure = _is_unsure(connection, own.time[some], until[some], is_seen)
                outcome[some[is_unsure]], end[some[is_unsure]] = _UNKNOWN, NONE

        client_ids = [each.client_id for each in sessions]
        bare_ids = [each and self._requesters.bare(each) for each in client_ids]
        brokers = [each.endpoint(1 - each.client_side).hex() for each in connections]
        last_times = np.array([each.last.time for each in connections], np.int64)
        answer_destination = events.destination_key[ending] * has_ended
        columns = {
            "role": np.minimum(own.kind, Role.STORED_ANSWER),
            "connection": pa.array([each.name for each in connections]).take(index),
            "client_id": pa.array(client_ids, pa.string()).take(index),
            "is_relay": np.array([bool(each.is_neighbour) for each in sessions])[index],
            "outcome": outcome,
            "failure": failure,
            "end": end,
            "deadline": deadline,
            "seen_until": np.minimum(last_times[index], deadline),
            "losses": losses,
            "client_key": text_keys(bare_ids)[index],
            "broker_key": text_keys(brokers)[index],
            "destination_key": np.where(
                own.kind == Event.ASK, answer_destination, own.destination_key
            ),
        }
        arrays = [
            columns[name] if name in columns else getattr(own, name) for name in EXCHANGES.names
        ]
        return pa.table(arrays, schema=EXCHANGES)


def _may_have_missed_packets(connection: Connection) -> bool:
    is_one_way = connection.server.last_time == EARLIEST
    return is_one_way or bool(connection.client.holes.ends or connection.server.holes.ends)


def _is_unsure(connection: Connection, start: Ints, until: Ints, has_ended: Mask) -> Mask:
    """Whether a gap may hide the true ending."""
    client, broker = (
        _touch(each.holes, start, until) for each in (connection.client, connection.server)
    )
    is_one_way = connection.server.last_time == EARLIEST
    # A long gap in both directions can hide an ending, and another request with the same number.
    may_be_anothers = client & broker & (until - start > SECOND)
    return np.where(has_ended, may_be_anothers, client | broker | is_one_way)


def _touch(periods: Periods, start: Ints, end: Ints) -> Mask:
    index = np.searchsorted(periods.ends, start)
    touches: Mask = np.array([*periods.starts, LATEST])[index] <= end
    return touches
