"""Turns decoded packets and finished connections into rows."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..common.arrays import coded, optional, timestamps
from ..tcp.connection import Connection
from .columns import Columns
from .framing import Packets
from .table import packet_table
from .wire import WireFormat


def packet_rows(
    wire: WireFormat, packets: Packets[Columns], paths: Sequence[str], hidden: Container[str] = ()
) -> pa.Table:
    """Text columns are dictionary-encoded. `paths` are those of the input files."""
    columns, table = packets.columns, packet_table(wire)
    found = place_columns(packets, paths)
    found["type"] = coded(columns.types, [each.name for each in wire.schema.messages])
    found |= {
        name: columns.array(name, kind) for name, kind in table.fields.items() if name not in hidden
    }
    found |= {
        size: pc.binary_length(found[name]) for name, size in table.sizes.items() if name in found
    }
    for index, name in table.inside.items():
        own = table.messages[index]
        assert own.held
        found[name] = packets.is_inner & (columns.types[packets.outer] == index)
        count, is_container = own.names[own.held.name], columns.types == index
        found[count] = pc.coalesce(optional(packets.held, is_container), found[count])
    names = table.schema(hidden).names
    return pa.table([found[name] for name in names], names=names)


def place_columns(packets: Packets[Any], paths: Sequence[str]) -> dict[str, Any]:
    """Where and when each packet was seen."""
    pieces = packets.pieces
    file, files = pieces.file[packets.piece], np.flatnonzero(np.bincount(pieces.file))
    return {
        "connection": coded(packets.stream_id >> 1, [each.name for each in pieces.connections]),
        "time": timestamps(packets.time),
        "time_ns": packets.time,
        "from_client": packets.from_client,
        "size": packets.ends - packets.starts,
        "offset": packets.offset,
        "file": coded(files.searchsorted(file), [paths[each] for each in files.tolist()]),
        "frame": pieces.frame[packets.piece],
    }


def connection_columns(connection: Connection, paths: Sequence[str], role: str) -> dict[str, Any]:
    """What TCP shows of a connection. `role` is what the protocol calls its server."""
    client, server = connection.client, connection.server
    client_address, server_address = connection.addresses()
    gap_bytes = client.gap_bytes + server.gap_bytes
    captured = client.position + server.position - gap_bytes
    is_closed = connection.closed_by is not None
    closer = "client" if connection.closed_by == connection.client_side else role
    return {
        "connection": connection.name,
        "client_address": client_address.host,
        "client_port": client_address.port,
        f"{role}_address": server_address.host,
        f"{role}_port": server_address.port,
        "first_time": connection.first.time // 1000,
        "last_time": connection.last.time // 1000,
        "start_captured": client.has_start,
        "client_bytes": client.position,
        f"{role}_bytes": server.position,
        "client_packets": client.packets,
        f"{role}_packets": server.packets,
        "gaps": connection.gaps,
        "gap_bytes": gap_bytes,
        "unread_bytes": captured - client.packet_bytes - server.packet_bytes,
        "retransmissions": connection.retransmissions,
        "out_of_order": connection.out_of_order,
        "zero_windows": connection.zero_windows,
        "ending": ("reset" if connection.was_reset else "fin") if is_closed else "open",
        "ended_by": closer if is_closed else None,
        "file": paths[connection.first.file],
        "frame": connection.first.frame,
    }
