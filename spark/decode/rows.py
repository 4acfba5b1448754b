"""Turns decoded packets into rows of the `packets` table."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..common.arrays import coded, optional, timestamps
from .framing import Packets
from .table import packet_table
from .wire import WireFormat


def packet_rows(
    wire: WireFormat, packets: Packets, paths: Sequence[str], hidden: Container[str] = ()
) -> pa.Table:
    """Text columns are dictionary-encoded. `paths` are those of the input files."""
    pieces, columns, table = packets.pieces, packets.columns, packet_table(wire)
    file = pieces.file[packets.piece]
    files = np.flatnonzero(np.bincount(pieces.file))
    found: dict[str, Any] = {
        "connection": coded(packets.stream_id >> 1, [each.name for each in pieces.connections]),
        "time": timestamps(packets.time),
        "time_ns": packets.time,
        "from_client": packets.from_client,
        "type": coded(columns.types, [each.name for each in wire.schema.messages]),
        "size": packets.ends - packets.starts,
        "offset": packets.offset,
        "file": coded(files.searchsorted(file), [paths[each] for each in files.tolist()]),
        "frame": pieces.frame[packets.piece],
    }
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
