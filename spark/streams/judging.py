"""Passive conformance for a batch: control packets one by one, and traffic by columns."""

from itertools import pairwise

import numpy as np

from tbus.spec.constants import WILDCARD

from ..arrays import Ints, Mask, run_edges
from ..plan import EARLIEST
from . import keep_alive
from .findings import Evidence
from .framing import Packets
from .grammar import Grammar
from .session import Session, shown

_TRAFFIC = ("PUBLISH", "BULK", "MSGACK", "REQACK")


def judge(grammar: Grammar, packets: Packets, sessions: list[Session]) -> None:
    """`sessions` go with the slots of the batch."""
    lane_rows = packets.lane.searchsorted(np.arange(2 * len(sessions) + 1))
    _follow_control(grammar, packets, sessions, lane_rows)
    is_neighbour = np.array([bool(each.is_neighbour) for each in sessions], bool)[packets.lane >> 1]
    _check_codes(grammar, packets, sessions, ~packets.from_client | is_neighbour)
    is_publish = packets.columns.types == grammar.model.packet("PUBLISH").type
    is_delivery = is_publish & ~packets.from_client & ~is_neighbour
    if not grammar.has_extensions:  # one may show a request to a client that may not answer it
        _check_destinations(packets, sessions, is_delivery)
    _check_deliveries(packets, sessions, is_delivery)
    edges = lane_rows.tolist()
    for slot, session in enumerate(sessions):
        lane = 2 * slot + session.connection.client_side
        keep_alive.check_batch(session, packets, lane, edges[lane], edges[lane + 1])
        session.subscriptions.forget_before(session.connection.last.time)


def _follow_control(
    grammar: Grammar, packets: Packets, sessions: list[Session], lane_rows: Ints
) -> None:
    pieces = packets.pieces
    is_traffic = np.zeros(0x100, bool)
    is_traffic[[grammar.model.packet(name).type for name in _TRAFFIC]] = True
    is_chosen = ~is_traffic[packets.columns.types]
    firsts = lane_rows[:-1][np.diff(lane_rows) > 0]
    is_chosen[firsts[packets.offset[firsts] == 0]] = True
    rows = np.flatnonzero(is_chosen)
    piece = packets.piece[rows]
    columns = [pieces.row[piece], packets.starts[rows], packets.ends[rows]]
    columns += [packets.lane[rows], piece, packets.in_bulk[rows]]
    events = list(zip(*(column.tolist() for column in columns), strict=True))
    for index, each in enumerate(packets.malformed):
        events.append((pieces.row.item(each.piece), each.at, ~index, each.lane, each.piece, False))
    for _, start, end, lane, at_piece, in_bulk in sorted(events):
        session, stamp = sessions[lane >> 1], pieces.stamp(at_piece)
        from_client = lane & 1 == session.connection.client_side
        if end >= 0:
            packet = grammar.codec.decode(pieces.data[start:end])
            session.on_packet(packet, from_client, stamp, in_bulk)
        else:
            found = packets.malformed[~end]
            session.on_malformed(found.error, from_client, stamp, found.is_first)


def _check_codes(
    grammar: Grammar, packets: Packets, sessions: list[Session], from_broker: Mask
) -> None:
    columns = packets.columns
    for packet in grammar.model.packets:
        for field in packet.values:
            if field.codes and columns.has(field.name):
                rows = np.flatnonzero(from_broker & (columns.types == packet.type))
                values = columns.number(field.name)[rows] if len(rows) else rows
                is_odd = ~np.isin(values, [-1, *(code.value for code in field.codes.codes)])
                for row, value in zip(rows[is_odd].tolist(), values[is_odd].tolist(), strict=True):
                    detail = f"{packet.name} with {field.title} {value}, which is no known code"
                    _accuse(packets, sessions, row, "WIRE-1", detail)


def _check_destinations(packets: Packets, sessions: list[Session], is_delivery: Mask) -> None:
    columns = packets.columns
    is_unaddressed = (columns.number("request") == 1) & (
        columns.text("response_destination")[0] < 0
    )
    for row in np.flatnonzero(is_delivery & is_unaddressed).tolist():
        session = sessions[packets.lane.item(row) >> 1]
        if session.connect and not session.subscriptions.has_listened:
            detail = "a request was delivered without a ResponseDestination"
            subscribed = Evidence(session.connection.client, EARLIEST, packets.time.item(row))
            _accuse(packets, sessions, row, "REQ-1", detail, subscribed)


def _check_deliveries(packets: Packets, sessions: list[Session], is_delivery: Mask) -> None:
    columns = packets.columns
    indices, values = columns.text("topic")
    rows = np.flatnonzero(is_delivery & (indices >= 0))
    if not len(rows):
        return

    # Each topic is matched once a connection, unless a subscription began or ended meanwhile.
    keys = packets.lane[rows] * len(values) + indices[rows]
    order = np.argsort(keys, kind="stable")
    rows, edges = rows[order], run_edges(keys[order])
    firsts, lasts = rows[edges[:-1]], rows[edges[1:] - 1]
    topics = values.to_pylist()
    groups = packets.lane[firsts] >> 1, indices[firsts], packets.time[firsts], packets.time[lasts]
    for (start, stop), slot, index, first, last in zip(
        pairwise(edges.tolist()), *(column.tolist() for column in groups), strict=True
    ):
        session, topic = sessions[slot], topics[index]
        is_valid = WILDCARD not in topic
        if is_valid and session.subscriptions.covers(topic, first, last):
            continue
        client = session.connection.client
        if not session.connect or client.is_doubtful(EARLIEST, first):
            continue
        for row in rows[start:stop].tolist():
            time, rule = packets.time.item(row), "MSG-1" if is_valid else "MSG-4"
            if not session.findings.has_room(rule):
                break
            if not is_valid:
                _accuse(packets, sessions, row, rule, f"delivered a topic with a #: {shown(topic)}")
            elif not (
                session.subscriptions.covers(topic, time, time) or session.may_be_overdue(time)
            ):
                detail = f"delivered {shown(topic)}, which matches no subscription"
                _accuse(packets, sessions, row, rule, detail, Evidence(client, EARLIEST, time))


def _accuse(
    packets: Packets, sessions: list[Session], row: int, rule: str, detail: str, *more: Evidence
) -> None:
    lane, stamp = packets.lane.item(row), packets.pieces.stamp(packets.piece.item(row))
    is_real = Evidence(packets.pieces.stream(lane), stamp.time, stamp.time)
    by_client = packets.from_client.item(row)
    sessions[lane >> 1].findings.add(rule, stamp, detail, is_real, *more, by_client=by_client)
