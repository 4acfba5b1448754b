"""Passive conformance for a batch: control packets one by one, and traffic by columns."""

from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from tbus.spark.common.arrays import Ints, Mask, run_edges
from tbus.spark.decode.framing import Packets
from tbus.spec.protocols.retcp.constants import REFUSED_TOPIC
from tbus.spec.protocols.tbus.constants import WILDCARD
from tbus.spec.protocols.tbus.extensions import CAPABILITIES_TOPIC
from tbus.spec.protocols.tbus.extensions.errors import ERRORS_TOPIC

from ..plan import EARLIEST, Plan
from . import keep_alive
from .extensions import AUTH, ERRORS
from .findings import Evidence
from .session import Session, shown

_TRAFFIC = ("PUBLISH", "BULK", "MSGACK", "REQACK")


def judge(plan: Plan, packets: Packets, sessions: list[Session]) -> None:
    """`sessions` go with the slots of the batch."""
    lane_rows = packets.lane.searchsorted(np.arange(2 * len(sessions) + 1))
    _follow_control(plan, packets, sessions, lane_rows)
    is_neighbour = np.array([bool(each.is_neighbour) for each in sessions], bool)[packets.lane >> 1]
    _check_codes(plan, packets, sessions, ~packets.from_client | is_neighbour)
    _check_failures(plan, packets, sessions, is_neighbour)
    is_publish = packets.columns.types == plan.model.packet("PUBLISH").type
    is_delivery = is_publish & ~packets.from_client & ~is_neighbour
    _check_destinations(packets, sessions, is_delivery)
    _check_deliveries(packets, sessions, is_delivery)
    edges = lane_rows.tolist()
    for slot, session in enumerate(sessions):
        lane = 2 * slot + session.connection.client_side
        keep_alive.check_batch(session, packets, lane, edges[lane], edges[lane + 1])
        session.subscriptions.forget_before(session.connection.last.time)


def _follow_control(plan: Plan, packets: Packets, sessions: list[Session], lane_rows: Ints) -> None:
    pieces, codec = packets.pieces, plan.tbus.codec
    is_traffic = np.zeros(0x100, bool)
    is_traffic[[plan.model.packet(name).type for name in _TRAFFIC]] = True
    is_chosen = ~is_traffic[packets.columns.types] | _may_show_extensions(packets, sessions)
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
            packet = codec.decode(pieces.data[start:end])
            session.on_packet(packet, from_client, stamp, in_bulk)
        else:
            found = packets.malformed[~end]
            session.on_malformed(found.error, from_client, stamp, found.is_first)


def _may_show_extensions(packets: Packets, sessions: list[Session]) -> Mask:
    """The greeting of `errors`, requests for the capabilities, and what may be their responses."""
    columns = packets.columns
    indices, topics = columns.text("topic")
    greeting, question = (
        pc.index(topics, each).as_py() for each in (ERRORS_TOPIC, CAPABILITIES_TOPIC)
    )
    is_chosen: Mask = np.isin(indices, [each for each in (greeting, question) if each >= 0])
    asked = [
        slot << 16 | number
        for slot, session in enumerate(sessions)
        for number in session.capability_requests
    ]
    if asked or question >= 0:
        keys = packets.lane >> 1 << 16 | columns.number("packet_id")
        is_awaited = np.isin(keys, np.append(keys[is_chosen], asked))
        is_chosen |= is_awaited & (columns.number("response") == 1)
    return is_chosen


def _check_codes(plan: Plan, packets: Packets, sessions: list[Session], from_broker: Mask) -> None:
    columns = packets.columns
    for packet in plan.model.packets:
        for field in packet.values:
            if field.codes and columns.has(field.name):
                rows = np.flatnonzero(from_broker & (columns.types == packet.type))
                values = columns.number(field.name)[rows] if len(rows) else rows
                added = plan.codes_added_to(field.codes)
                usual = [code.value for code in field.codes.codes if added.get(code.value) != AUTH]
                is_odd = ~np.isin(values, [-1, *usual])
                for row, value in zip(rows[is_odd].tolist(), values[is_odd].tolist(), strict=True):
                    extensions = sessions[packets.lane.item(row) >> 1].extensions
                    detail, time = (
                        f"{packet.name} with {field.title} {value}",
                        packets.time.item(row),
                    )
                    if value not in added:
                        _accuse(
                            packets, sessions, row, "WIRE-1", f"{detail}, which is no known code"
                        )
                    elif not extensions.allow(AUTH, time, time):
                        detail += (
                            ", a code of auth, from a broker that takes clients without a token"
                        )
                        _accuse(packets, sessions, row, "WIRE-1", detail)


def _check_failures(
    plan: Plan, packets: Packets, sessions: list[Session], is_neighbour: Mask
) -> None:
    """What `errors` adds to REQACK is only for those who have asked for it (ERR-3, ERR-10)."""
    columns = packets.columns
    if not columns.has("request_state"):
        return
    states = columns.number("request_state")
    has_reason = (states >= 0) & (columns.text("reason_string")[0] >= 0)
    # No rule limits a client's codes.
    has_code = np.isin(states, list(plan.failures)) & (~packets.from_client | is_neighbour)
    for row in np.flatnonzero(has_reason | has_code).tolist():
        session, time = sessions[packets.lane.item(row) >> 1], packets.time.item(row)
        is_clients = packets.from_client.item(row) and not is_neighbour.item(row)
        asker_is_client = is_clients or not packets.from_client.item(row)
        asker = session.connection.client if asker_is_client else session.connection.broker
        may_have_asked = session.wants_errors[asker_is_client] or time < session.accepted_at
        may_have_asked |= asker.is_doubtful(EARLIEST, time)
        if not may_have_asked and not session.extensions.is_named(ERRORS):
            why = "error replies were not asked for on this connection"
            evidence = [Evidence(asker, EARLIEST, time)]
        elif not session.extensions.allow(ERRORS, time, time):
            why, evidence = "the broker has no error replies", []
        else:
            continue
        what = f"RequestState {states[row]}" if has_code[row] else "a ReasonString"
        rule = "CLI-1" if is_clients else "WIRE-1"
        _accuse(packets, sessions, row, rule, f"REQACK with {what}, though {why}", *evidence)


def _check_destinations(packets: Packets, sessions: list[Session], is_delivery: Mask) -> None:
    columns = packets.columns
    indices, topics = columns.text("topic")
    is_unaddressed = (columns.number("request") == 1) & (
        columns.text("response_destination")[0] < 0
    )
    for row in np.flatnonzero(is_delivery & is_unaddressed).tolist():
        session = sessions[packets.lane.item(row) >> 1]
        # A reader who may not answer is shown requests too (AUTH-13).
        if not session.connect or session.connect.has_token or session.extensions.is_named(AUTH):
            continue
        if not session.subscriptions.only_listens(
            topics[indices[row]].as_py(), packets.time.item(row)
        ):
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
        if topic == REFUSED_TOPIC and session.connection.is_retcp:  # RETCP-19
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
