"""One bucket of flows, from its segments to rows."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from tbus.spark.common.segments import SEGMENTS
from tbus.spark.common.shuffle import batches
from tbus.spark.decode import other_protocols as foreign
from tbus.spark.decode.framing import frame_packets
from tbus.spark.decode.parser import Grammar
from tbus.spark.tcp.connection import Connection
from tbus.spark.tcp.reassembly import Reassembler

from .plan import Plan
from .requests.events import events_of
from .requests.pairing import Pairing
from .retcp import Links
from .rows import connection_row, packet_rows, violation_row
from .rules import keep_alive
from .rules.checks import judge
from .rules.extensions import Extensions, Observations
from .rules.session import Session
from .tables import CONNECTIONS, VIOLATIONS


class Harvest(NamedTuple):
    """What one batch brought to an end."""

    packets: pa.Table
    connections: pa.Table
    violations: pa.Table
    exchanges: list[pa.Table]
    foreign: list[tuple[str, int]]  # the protocol and the bytes of each connection that is not TBus


def harvests(
    plan: Plan, segments: Iterable[pa.Table], observations: Observations
) -> Iterator[Harvest]:
    """`segments` are in time order. What they show of extensions is added to `observations`."""
    bucket = _Bucket(plan, observations)
    held = SEGMENTS.empty_table()
    for batch in batches(segments, plan.batch_rows, plan.batch_bytes, "length"):
        if len(held):
            yield bucket.feed(held, is_last=False)
        held = batch
    if len(held):
        yield bucket.feed(held, is_last=True)


class _Bucket:
    def __init__(self, plan: Plan, observations: Observations) -> None:
        self._plan = plan
        self._grammar = Grammar(plan.tbus)
        self._links = Links(plan, self._grammar)
        self._observations = observations
        self._reassembler = Reassembler(plan.ports)
        self._pairing = Pairing(plan.model)
        self._sessions: dict[int, Session] = {}

    def feed(self, segments: pa.Table, is_last: bool) -> Harvest:
        plan = self._plan
        pieces = self._reassembler.feed(segments, is_last)
        sessions = [self._session(connection) for connection in pieces.connections]
        packets = frame_packets(self._grammar, self._links, pieces)
        self._links.forget(pieces.connections)
        judge(plan, packets, sessions)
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
            if connection.last.time < plan.since or connection.first.time >= plan.until:
                continue
            size = connection.client.position + connection.broker.position
            if connection.is_tbus:
                found = self._violations(session)
                violations += found
                connections.append(connection_row(plan, session, len(found)))
            elif size or connection.client.has_start:
                protocol = connection.foreign or (foreign.OTHER if size else foreign.EMPTY)
                others.append((protocol, size))
        return Harvest(
            packet_rows(plan, packets),
            pa.Table.from_pylist(connections, CONNECTIONS),
            pa.Table.from_pylist(violations, VIOLATIONS),
            exchanges,
            others,
        )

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
