"""Turns what reassembly found into rows of `packets`, `connections` and `violations`."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tbus.spark.common.arrays import coded
from tbus.spark.decode import rows
from tbus.spark.decode.columns import Columns
from tbus.spark.decode.framing import Packets

from .plan import Plan
from .rules.extensions import RESILIENT
from .rules.findings import Finding
from .rules.session import Session

_TOKEN = r"eyJ[\w-]{8,}(\.[\w-]*){0,2}"  # a JWT, or its start


def packet_rows(plan: Plan, packets: Packets[Columns]) -> pa.Table:
    table = rows.packet_rows(plan.wire, packets, plan.paths, plan.hidden_columns)
    indices, reasons = packets.columns.text("reason_string")
    if len(reasons):  # a broker may quote the token that it refuses
        column = coded(indices, pc.replace_substring_regex(reasons, _TOKEN, "(a token)"))
        table = table.set_column(
            table.schema.get_field_index("reason_string"), "reason_string", column
        )
    is_wanted = plan.covers(packets.time)
    return table if is_wanted.all() else table.filter(is_wanted)


def connection_row(plan: Plan, session: Session, violations: int) -> dict[str, Any]:
    connection = session.connection
    extensions = session.extensions.used | ({RESILIENT} if connection.is_carried else set())
    return {
        **rows.connection_columns(connection, plan.paths, "broker"),
        "client_id": session.client_id,
        "neighbour": session.is_neighbour,
        "violations": violations,
        **_ending(session),
        "transport": "retcp" if connection.is_carried else "tcp",
        "extensions": ",".join(sorted(extensions)) or None,
        "retcp_resent": connection.resent_frames if connection.is_carried else None,
    }


def violation_row(plan: Plan, session: Session, finding: Finding) -> dict[str, Any]:
    client_address, broker_address = session.connection.addresses()
    rule, role, offender = finding.rule, "broker", str(broker_address)
    if finding.by_client:
        # Without its CONNECT, a neighbour may have shown itself only after the violation.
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
    """If a packet ended the connection before TCP did."""
    if not session.closing_packet:
        return {}
    packet, by_client, _ = session.closing_packet
    return {
        "ending": "refused" if packet.NAME == "CONNACK" else "disconnect",
        "ended_by": "client" if by_client else "broker",
        "end_reason": packet.reason,
    }
