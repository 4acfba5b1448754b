"""One bucket of flows, from its segments to rows."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tbus.spark.common.garbage import collected_rarely
from tbus.spark.decode import other_protocols
from tbus.spark.decode.framing import frame_packets
from tbus.spark.tcp.connection import Connection
from tbus.spark.tcp.pieces import Pieces
from tbus.spark.tcp.reassembly import Reassembler

from .lookalikes import protocol_in
from .parser import TBusParser
from .plan import Plan
from .requests.events import events_of
from .requests.pairing import Pairing
from .retcp import Links
from .rows import connection_row, packet_rows, violation_row
from .rules import keep_alive
from .rules.checks import check_rules
from .rules.extensions import Extensions, Observations
from .rules.session import Session
from .tables import CONNECTIONS, VIOLATIONS


class BatchRows(NamedTuple):
    """The rows that one batch of segments completed."""

    packets: pa.Table
    connections: pa.Table
    violations: pa.Table
    exchanges: list[pa.Table]
    # The protocol and the size of each connection that is not TBus.
    other_protocols: list[tuple[str, int]]


def follow_flows(
    plan: Plan, segments: Iterable[pa.Table], observations: Observations
) -> Iterator[BatchRows]:
    """`segments` are in time order. What they show of extensions is added to `observations`."""
    bucket = _Bucket(plan, observations)
    for batch, is_last in plan.batches(segments):
        yield bucket.feed(batch, is_last)


class _Bucket:
    def __init__(self, plan: Plan, observations: Observations) -> None:
        self._plan = plan
        self._parser = TBusParser(plan.wire)
        self._links = Links(plan, self._parser)
        self._observations = observations
        self._reassembler = Reassembler(plan.ports)
        self._pairing = Pairing(plan.wire)
        self._sessions: dict[int, Session] = {}

    @collected_rarely()
    def feed(self, segments: pa.Table, is_last: bool) -> BatchRows:
        plan = self._plan
        pieces = self._reassembler.feed(segments, is_last)
        sessions = [self._session(connection) for connection in pieces.connections]
        self._classify(pieces)
        packets = frame_packets(self._parser, pieces, self._links)
        self._links.forget(pieces.connections)
        check_rules(plan, packets, sessions)
        events = events_of(plan, packets, sessions)
        exchanges = list(self._pairing.feed(events, self._sessions))

        connections: list[dict[str, Any]] = []
        violations: list[dict[str, Any]] = []
        others: list[tuple[str, int]] = []
        for connection in pieces.connections:
            if not connection.is_over:
                continue
            session = self._sessions.pop(connection.serial)
            session.close()
            if not plan.overlaps(connection):
                continue
            if connection.is_recognised:
                found = self._violations(session)
                violations += found
                connections.append(connection_row(plan, session, len(found)))
            elif other := other_protocols.counted_as(connection):
                others.append(other)
        return BatchRows(
            packet_rows(plan, packets),
            pa.Table.from_pylist(connections, CONNECTIONS),
            pa.Table.from_pylist(violations, VIOLATIONS),
            exchanges,
            others,
        )

    def _classify(self, pieces: Pieces) -> None:
        """Finds which of the new connections carry ReTCP, and which are not TBus at all."""
        for slot in np.flatnonzero(np.diff(pieces.stream_edges[::2])).tolist():
            connection = pieces.connections[slot]
            if not connection.is_recognised and not connection.other_protocol:
                connection.other_protocol = protocol_in(self._parser, pieces, slot)
                connection.is_carried = self._links.is_link(pieces, slot)

    def _session(self, connection: Connection) -> Session:
        session = self._sessions.get(connection.serial)
        if session is None:
            extensions = Extensions(self._plan, connection, self._observations)
            session = self._sessions[connection.serial] = Session(connection, extensions)
        return session

    def _violations(self, session: Session) -> list[dict[str, Any]]:
        plan = self._plan
        keep_alive.check_end(session)
        return [
            violation_row(plan, session, finding)
            for finding in session.findings.proven()
            if plan.since <= finding.stamp.time < plan.until
        ]
