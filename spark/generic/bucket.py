"""One bucket of flows, from its segments to rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tbus.codec.runtime import MalformedPacket

from ..capture.inputs import Input
from ..capture.stats import CaptureStats
from ..common.arrays import whole
from ..common.garbage import collected_rarely
from ..decode import other_protocols
from ..decode.framing import Packets, read_streams
from ..decode.rows import connection_columns, place_columns
from ..job import plan
from ..job.survey import survey_heads
from ..tcp.pieces import Pieces
from ..tcp.reassembly import Reassembler
from .detection import OpeningDetector
from .fields import Fields, decode_fields
from .parser import SideParser
from .tables import CONNECTIONS, MALFORMED, packets_schema
from .variants import Format, Variant, sent_by

_SHOWN_BYTES = 32


@dataclass(frozen=True, kw_only=True)
class Plan(plan.Plan):
    format: Format
    are_ports_given: bool = False

    @property
    def detector(self) -> OpeningDetector | None:
        is_wanted = self.format.openings and not self.are_ports_given
        return OpeningDetector(self.format) if is_wanted else None

    def after_first_look(self, inputs: Sequence[Input]) -> Self:
        return self.with_ports(survey_heads(inputs, self.detector)) if self.detector else self

    def with_ports(self, stats: CaptureStats) -> Self:
        """A run that has found more ports than it read is repeated with this plan."""
        return replace(self, ports=self.ports | stats.server_ports(self.ports)[0])

    @property
    def packets_schema(self) -> pa.Schema:
        return packets_schema(self.format.fields)

    @property
    def schemas(self) -> dict[str, pa.Schema]:
        return {"packets": self.packets_schema, "connections": CONNECTIONS}


class BatchRows(NamedTuple):
    """The rows that one batch of segments completed."""

    packets: pa.Table
    connections: pa.Table
    malformed: pa.Table
    other_protocols: list[tuple[str, int]]  # with the size of each such connection


class Bucket:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._reassembler = plan, Reassembler(plan.ports)
        server, client = (SideParser(sent_by(plan.format.variants, each)) for each in (False, True))
        self._parsers = server, client
        # By the serial number of an open connection.
        self._possible: dict[int, list[Variant]] = {}
        self._malformed: Counter[int] = Counter()

    @collected_rarely()
    def feed(self, segments: pa.Table, is_last: bool) -> BatchRows:
        plan, pieces = self._plan, self._reassembler.feed(segments, is_last)
        self._classify(pieces)
        serials, every = [each.serial for each in pieces.connections], list(plan.format.variants)
        possible = [self._possible.get(serial, every) for serial in serials]
        decode = partial(decode_fields, plan.format, pieces, possible)
        packets = read_streams(self._parsers, pieces, decode)
        self._possible.update(zip(serials, packets.columns.possible, strict=True))
        malformed = list(self._malformed_rows(packets))

        connections, others = [], []
        for connection in (each for each in pieces.connections if each.is_over):
            del self._possible[connection.serial]
            count = self._malformed.pop(connection.serial, 0)
            if not plan.overlaps(connection):
                continue
            if connection.is_recognised:
                row = connection_columns(connection, plan.paths, "server")
                connections.append(row | {"malformed_packets": count})
            elif other := other_protocols.counted_as(connection):
                others.append(other)
        return BatchRows(
            self._packet_rows(packets),
            pa.Table.from_pylist(connections, CONNECTIONS),
            pa.Table.from_pylist(malformed, MALFORMED),
            others,
        )

    def _classify(self, pieces: Pieces) -> None:
        """A connection is ours, unless it begins like a well-known protocol and not like ours."""
        bounds = pieces.edges[pieces.stream_edges].tolist()
        for slot, connection in enumerate(pieces.connections):
            streams = [each for each in (2 * slot, 2 * slot + 1) if bounds[each] < bounds[each + 1]]
            if connection.is_recognised or connection.other_protocol or not streams:
                continue
            for stream_id in streams:
                first = pieces.data, bounds[stream_id], bounds[stream_id + 1]
                name = other_protocols.protocol_of(*first)
                is_other = name not in (other_protocols.OTHER, self._plan.format.title.upper())
                if is_other and not self._has_packet(pieces.is_client(stream_id), *first):
                    connection.other_protocol = name
            connection.is_recognised = not connection.other_protocol

    def _has_packet(self, from_client: bool, data: bytes, at: int, stop: int) -> bool:
        with suppress(MalformedPacket):
            return self._parsers[from_client].read(data, at, stop)[0] is not None
        return False

    def _packet_rows(self, packets: Packets[Fields]) -> pa.Table:
        order, rows = packets.columns.order, packets.columns.rows
        table = pa.table(place_columns(packets, self._plan.paths) | {"resynced": packets.resynced})
        table = table.take(order)
        for name, column in zip(rows.type.names, rows.flatten(), strict=True):
            is_name = name != "fields"
            table = table.append_column(
                name, pc.dictionary_encode(whole(column)) if is_name else column
            )
        is_wanted = (self._plan.covers(packets.time) & ~packets.is_malformed)[order]
        return table if is_wanted.all() else table.filter(is_wanted)

    def _malformed_rows(self, packets: Packets[Fields]) -> Iterator[dict[str, Any]]:
        plan, pieces = self._plan, packets.pieces
        found: list[tuple[int, int, int, MalformedPacket | None]] = [
            each[:4] for each in packets.malformed
        ]
        # Only a variant that their connection has ruled out could read these.
        rows = np.flatnonzero(packets.is_malformed)
        places = (
            each[rows].tolist() for each in (packets.stream_id, packets.starts, packets.piece)
        )
        found += [
            (stream_id, at, piece, None) for stream_id, at, piece in zip(*places, strict=True)
        ]
        for stream_id, at, piece, first_error in found:
            connection, stamp = pieces.connections[stream_id >> 1], pieces.stamp(piece)
            self._malformed[connection.serial] += 1
            if not plan.since <= stamp.time < plan.until:
                continue
            stop = pieces.edges.item(piece + 1)
            error = self._error_in_variant(pieces, stream_id, at, stop) or first_error
            assert error
            with suppress(MalformedPacket):
                end = self._parsers[pieces.is_client(stream_id)].end_of(pieces.data, at, stop)
                stop = end if at < end < stop else stop
            is_named = error.packet and len(self._parsers[0].wire.schema.messages) > 1
            yield {
                "connection": connection.name,
                "from_client": pieces.is_client(stream_id),
                "time_ns": stamp.time,
                "file": plan.paths[stamp.file],
                "frame": stamp.frame,
                "offset": at + packets.shift.item(piece),
                "field": f"{error.packet}.{error.field}" if is_named else error.field,
                "byte": error.offset,
                "why": error.why,
                "hex": pieces.data[at : min(at + _SHOWN_BYTES, stop)].hex(),
            }

    def _error_in_variant(
        self, pieces: Pieces, stream_id: int, at: int, stop: int
    ) -> MalformedPacket | None:
        """The fault as the connection's own variant sees it, if others have been ruled out."""
        possible = self._possible[pieces.connections[stream_id >> 1].serial]
        if len(possible) < len(self._plan.format.variants):
            try:
                SideParser(sent_by(possible, pieces.is_client(stream_id))).read(
                    pieces.data, at, stop
                )
            except MalformedPacket as error:
                return error
        return None
