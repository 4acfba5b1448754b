"""Turns what reassembly found into rows of `packets`, `connections` and `violations`."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tbus.spark.common.arrays import Ints, coded, optional, slices, timestamps
from tbus.spark.decode.framing import Packets
from tbus.spec.model import Kind

from .plan import Plan
from .rules.extensions import RESILIENT
from .rules.findings import Finding
from .rules.session import Session
from .tables import packets_schema

_TOKEN = r"eyJ[\w-]{8,}(\.[\w-]*){0,2}"  # a JWT, or its start
_AS_BUILT = {pa.string(): pa.dictionary(pa.int32(), pa.string()), pa.binary(): pa.large_binary()}


def packet_rows(plan: Plan, packets: Packets) -> pa.Table:
    """Text columns are dictionary-encoded."""
    pieces, columns, model = packets.pieces, packets.columns, plan.model
    names = [""] * (0x100 >> model.type_shift)
    for packet in model.packets:
        names[packet.type] = packet.name
    file = pieces.file[packets.piece]
    files = np.flatnonzero(np.bincount(pieces.file))
    found: dict[str, Any] = {
        "connection": coded(packets.lane >> 1, [each.name for each in pieces.connections]),
        "time": timestamps(packets.time),
        "time_ns": packets.time,
        "from_client": packets.from_client,
        "in_bulk": packets.in_bulk,
        "type": coded(columns.types, names),
        "size": packets.ends - packets.starts,
        "offset": packets.offset,
        "file": coded(files.searchsorted(file), [plan.paths[each] for each in files.tolist()]),
        "frame": pieces.frame[packets.piece],
    }
    for packet in model.packets:
        for flag in packet.flags:
            if flag.name not in found and columns.has(flag.name):
                values = columns.number(flag.name)
                found[flag.name] = optional(values == 1, values >= 0)
        for field in packet.values:
            if (
                field.name in found
                or field.name in plan.unlisted_fields
                or not columns.has(field.name)
            ):
                continue
            if field.kind is Kind.STRING:
                indices, texts = columns.text(field.name)
                if field.name == "reason_string":  # a broker may quote the token that it refuses
                    texts = pc.replace_substring_regex(texts, _TOKEN, "(a token)")
                found[field.name] = coded(indices, texts)
            elif field.kind is Kind.BYTES:
                starts, ends = columns.span(field.name)
                found[field.name] = _contents(pieces.data, starts, ends)
                found[f"{field.name}_size"] = optional(ends - starts, starts >= 0)
            else:
                values = packets.held if field.kind is Kind.PACKETS else columns.number(field.name)
                found[field.name] = optional(values, values >= 0)
    schema = packets_schema(model, plan.unlisted_fields)
    for column in schema:
        if column.name not in found:
            found[column.name] = pa.nulls(len(columns), _AS_BUILT.get(column.type, column.type))
    table = pa.table([found[name] for name in schema.names], names=schema.names)
    is_wanted = plan.covers(packets.time)
    return table if is_wanted.all() else table.filter(is_wanted)


def connection_row(plan: Plan, session: Session, violations: int) -> dict[str, Any]:
    connection = session.connection
    client, broker = connection.client, connection.broker
    client_address, broker_address = connection.addresses()
    gap_bytes = client.gap_bytes + broker.gap_bytes
    captured = client.position + broker.position - gap_bytes
    extensions = session.extensions.used | ({RESILIENT} if connection.is_retcp else set())
    return {
        "connection": connection.name,
        "client_id": session.client_id,
        "neighbour": session.is_neighbour,
        "client_address": client_address.host,
        "client_port": client_address.port,
        "broker_address": broker_address.host,
        "broker_port": broker_address.port,
        "first_time": connection.first.time // 1000,
        "last_time": connection.last.time // 1000,
        "start_captured": client.has_start,
        "client_bytes": client.position,
        "broker_bytes": broker.position,
        "client_packets": client.packets,
        "broker_packets": broker.packets,
        "gaps": connection.gaps,
        "gap_bytes": gap_bytes,
        "unread_bytes": captured - client.packet_bytes - broker.packet_bytes,
        "retransmissions": connection.retransmissions,
        "out_of_order": connection.out_of_order,
        "zero_windows": connection.zero_windows,
        "violations": violations,
        **_ending(session),
        "file": plan.paths[connection.first.file],
        "frame": connection.first.frame,
        "transport": "retcp" if connection.is_retcp else "tcp",
        "extensions": ",".join(sorted(extensions)) or None,
        "retcp_resent": connection.resent_frames if connection.is_retcp else None,
    }


def violation_row(plan: Plan, session: Session, finding: Finding) -> dict[str, Any]:
    client_address, broker_address = session.connection.addresses()
    rule, role, offender = finding.rule, "broker", str(broker_address)
    if finding.by_client:
        # Without its CONNECT, a neighbour may have shown itself only after the breach.
        is_neighbour = session.is_neighbour if session.connect else session.has_forwarded
        rule, role = ("WIRE-1", "neighbour") if is_neighbour else (rule, "client")
        offender = session.client_id or str(client_address)
    return {
        "rule": rule,
        "time": finding.stamp.time // 1000,
        "connection": session.connection.name,
        "client_id": session.client_id,
        "file": plan.paths[finding.stamp.file],
        "frame": finding.stamp.frame,
        "detail": finding.detail,
        "offender_role": role,
        "offender": offender,
        "rule_text": plan.rule_texts[rule],
    }


def _ending(session: Session) -> dict[str, Any]:
    connection = session.connection
    if session.farewell:
        packet, by_client, _ = session.farewell
        ending = "refused" if packet.NAME == "CONNACK" else "disconnect"
        found = {"ending": ending, "end_reason": packet.reason}
    elif connection.closed_by is not None:
        by_client = connection.closed_by == connection.client_side
        found = {"ending": "reset" if connection.was_reset else "fin"}
    else:
        return {"ending": "open"}
    return found | {"ended_by": "client" if by_client else "broker"}


def _contents(data: bytes, starts: Ints, ends: Ints) -> pa.Array:
    is_present = starts >= 0
    _, offsets, content = slices(data, starts * is_present, ends * is_present).buffers()
    validity = pa.py_buffer(np.packbits(is_present, bitorder="little"))
    return pa.Array.from_buffers(pa.large_binary(), len(starts), [validity, offsets, content])
