"""Passive conformance for a batch: control packets one by one, and traffic by columns."""

from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from tbus.spark.common.arrays import Ints, Mask, run_edges
from tbus.spark.common.times import EARLIEST
from tbus.spark.decode.columns import Columns
from tbus.spark.decode.framing import Packets
from tbus.spark.decode.table import packet_table
from tbus.spark.decode.wire import WireFormat
from tbus.spec.protocols.retcp.constants import REFUSED_TOPIC
from tbus.spec.protocols.tbus.constants import WILDCARD
from tbus.spec.protocols.tbus.extensions import CAPABILITIES_TOPIC
from tbus.spec.protocols.tbus.extensions.errors import ERRORS_TOPIC
from tbus.spec.protocols.tbus.extensions.local import LOCAL_TOPIC
from tbus.spec.schema.analysis import members
from tbus.spec.schema.model import CodeTable, Int

from ..plan import Plan
from . import keep_alive
from .extensions import AUTH, ERRORS
from .findings import Evidence
from .session import CONTROL_PACKETS, Session, shown


def check_rules(plan: Plan, packets: Packets[Columns], sessions: list[Session]) -> None:
    """`sessions` go with the slots of the batch."""
    stream_rows = packets.stream_id.searchsorted(np.arange(2 * len(sessions) + 1))
    _follow_control(plan, packets, sessions, stream_rows)
    is_neighbour = np.array([bool(each.is_neighbour) for each in sessions], bool)[
        packets.stream_id >> 1
    ]
    _check_codes(plan, packets, sessions, ~packets.from_client | is_neighbour)
    _check_failures(plan, packets, sessions, is_neighbour)
    is_publish = packets.columns.is_a("PUBLISH")
    is_delivery = is_publish & ~packets.from_client & ~is_neighbour
    _check_destinations(packets, sessions, is_delivery)
    _check_deliveries(packets, sessions, is_delivery)
    edges = stream_rows.tolist()
    for slot, session in enumerate(sessions):
        stream_id = 2 * slot + session.connection.client_side
        keep_alive.check_batch(session, packets, stream_id, edges[stream_id], edges[stream_id + 1])
        session.subscriptions.forget_before(session.connection.last.time)


def _follow_control(
    plan: Plan, packets: Packets[Columns], sessions: list[Session], stream_rows: Ints
) -> None:
    pieces, codec = packets.pieces, plan.wire.codec
    is_chosen = packets.columns.is_a(*CONTROL_PACKETS) | _may_show_extensions(packets, sessions)
    firsts = stream_rows[:-1][np.diff(stream_rows) > 0]
    is_chosen[firsts[packets.offset[firsts] == 0]] = True
    rows = np.flatnonzero(is_chosen)
    piece = packets.piece[rows]
    columns = [pieces.row[piece], packets.starts[rows], packets.ends[rows]]
    columns += [packets.stream_id[rows], piece, packets.is_inner[rows]]
    events = list(zip(*(column.tolist() for column in columns), strict=True))
    for index, each in enumerate(packets.malformed):
        events.append(
            (pieces.row.item(each.piece), each.at, ~index, each.stream_id, each.piece, False)
        )
    for _, start, end, stream_id, at_piece, in_bulk in sorted(events):
        session, stamp = sessions[stream_id >> 1], pieces.stamp(at_piece)
        from_client = stream_id & 1 == session.connection.client_side
        if end >= 0:
            packet = codec.decode(pieces.data[start:end])
            session.on_packet(packet, from_client, stamp, in_bulk)
        else:
            found = packets.malformed[~end]
            session.on_malformed(found.error, from_client, stamp, found.is_first)


def _may_show_extensions(packets: Packets[Columns], sessions: list[Session]) -> Mask:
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
        keys = packets.stream_id >> 1 << 16 | columns.number("packet_id")
        is_awaited = np.isin(keys, np.append(keys[is_chosen], asked))
        is_chosen |= is_awaited & (columns.number("response") == 1)
    return is_chosen


def _check_codes(
    plan: Plan, packets: Packets[Columns], sessions: list[Session], from_broker: Mask
) -> None:
    columns = packets.columns
    for name, column, title, table in _coded_fields(plan.wire):
        if not columns.has(column):
            continue
        rows = np.flatnonzero(from_broker & columns.is_a(name))
        values = columns.number(column)[rows] if len(rows) else rows
        added = plan.codes_added_to(table)
        usual = [code.value for code in table.codes if added.get(code.value) != AUTH]
        is_odd = ~np.isin(values, [-1, *usual])
        for row, value in zip(rows[is_odd].tolist(), values[is_odd].tolist(), strict=True):
            extensions = sessions[packets.stream_id.item(row) >> 1].extensions
            detail, time = f"{name} with {title} {value}", packets.time.item(row)
            if value not in added:
                _report(packets, sessions, row, "WIRE-1", f"{detail}, which is no known code")
            elif not extensions.allow(AUTH, time, time):
                detail += ", a code of auth, from a broker that takes clients without a token"
                _report(packets, sessions, row, "WIRE-1", detail)


@cache
def _coded_fields(wire: WireFormat) -> list[tuple[str, str, str, CodeTable]]:
    """The message, the column, the title and the codes of each field that has codes."""
    return [
        (own.message.name, own.names[member.name], member.field.title, member.type.codes)
        for own in packet_table(wire).messages
        for member in members(own.message.struct)
        if isinstance(member.type, Int) and member.type.codes
    ]


def _check_failures(
    plan: Plan, packets: Packets[Columns], sessions: list[Session], is_neighbour: Mask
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
        session, time = sessions[packets.stream_id.item(row) >> 1], packets.time.item(row)
        is_clients = packets.from_client.item(row) and not is_neighbour.item(row)
        asker_is_client = is_clients or not packets.from_client.item(row)
        asker = session.connection.client if asker_is_client else session.connection.server
        may_have_asked = session.wants_errors[asker_is_client] or time < session.accepted_at
        may_have_asked |= asker.is_uncertain(EARLIEST, time)
        if not may_have_asked and not session.extensions.is_named(ERRORS):
            why = "error replies were not asked for on this connection"
            evidence = [Evidence(asker, EARLIEST, time)]
        elif not session.extensions.allow(ERRORS, time, time):
            why, evidence = "the broker has no error replies", []
        else:
            continue
        what = f"RequestState {states[row]}" if has_code[row] else "a ReasonString"
        rule = "CLI-1" if is_clients else "WIRE-1"
        _report(packets, sessions, row, rule, f"REQACK with {what}, though {why}", *evidence)


def _check_destinations(
    packets: Packets[Columns], sessions: list[Session], is_delivery: Mask
) -> None:
    columns = packets.columns
    indices, topics = columns.text("topic")
    is_unaddressed = (columns.number("request") == 1) & (
        columns.text("response_destination")[0] < 0
    )
    for row in np.flatnonzero(is_delivery & is_unaddressed).tolist():
        session = sessions[packets.stream_id.item(row) >> 1]
        # A reader who may not answer is shown requests too (AUTH-13).
        if not session.connect or session.connect.has_token or session.extensions.is_named(AUTH):
            continue
        if not session.subscriptions.only_listens(
            topics[indices[row]].as_py(), packets.time.item(row)
        ):
            detail = "a request was delivered without a ResponseDestination"
            subscribed = Evidence(session.connection.client, EARLIEST, packets.time.item(row))
            _report(packets, sessions, row, "REQ-1", detail, subscribed)


def _check_deliveries(
    packets: Packets[Columns], sessions: list[Session], is_delivery: Mask
) -> None:
    columns = packets.columns
    indices, values = columns.text("topic")
    rows = np.flatnonzero(is_delivery & (indices >= 0))
    if not len(rows):
        return

    # Each topic is matched once a connection, unless a subscription began or ended meanwhile.
    keys = packets.stream_id[rows] * len(values) + indices[rows]
    order = np.argsort(keys, kind="stable")
    rows, edges = rows[order], run_edges(keys[order])
    firsts, lasts = rows[edges[:-1]], rows[edges[1:] - 1]
    topics = values.to_pylist()
    groups = (
        packets.stream_id[firsts] >> 1,
        indices[firsts],
        packets.time[firsts],
        packets.time[lasts],
    )
    for (start, stop), slot, index, first, last in zip(
        pairwise(edges.tolist()), *(column.tolist() for column in groups), strict=True
    ):
        session, topic = sessions[slot], topics[index]
        is_valid = WILDCARD not in topic
        if is_valid and session.subscriptions.covers(topic, first, last):
            continue
        if topic == REFUSED_TOPIC and session.connection.is_carried:  # RETCP-19
            continue
        if topic == LOCAL_TOPIC and session.was_offered_memory:  # LOCAL-2, LOCAL-4
            continue
        client = session.connection.client
        if not session.connect or client.is_uncertain(EARLIEST, first):
            continue
        for row in rows[start:stop].tolist():
            time, rule = packets.time.item(row), "MSG-1" if is_valid else "MSG-4"
            if not session.findings.has_room(rule):
                break
            if not is_valid:
                _report(packets, sessions, row, rule, f"delivered a topic with a #: {shown(topic)}")
            elif not (
                session.subscriptions.covers(topic, time, time) or session.may_be_overdue(time)
            ):
                detail = f"delivered {shown(topic)}, which matches no subscription"
                _report(packets, sessions, row, rule, detail, Evidence(client, EARLIEST, time))


def _report(
    packets: Packets[Columns],
    sessions: list[Session],
    row: int,
    rule: str,
    detail: str,
    *more: Evidence,
) -> None:
    stream_id, stamp = packets.stream_id.item(row), packets.pieces.stamp(packets.piece.item(row))
    is_real = Evidence(packets.pieces.stream(stream_id), stamp.time, stamp.time)
    by_client = packets.from_client.item(row)
    sessions[stream_id >> 1].findings.add(rule, stamp, detail, is_real, *more, by_client=by_client)
