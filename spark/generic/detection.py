"""Finds the other ports of a protocol that has `openings`."""

from dataclasses import dataclass

import numpy as np

from tbus.codec.runtime import MalformedPacket

from ..capture.ports import PortScores
from ..capture.tcp import Segments
from ..common.arrays import Mask
from .parser import SideParser
from .variants import Format

_DECISIVE = 1 << 32  # so that one opening outweighs any number of segments that show nothing
_TRIES = 4  # for each direction of a connection, in one batch of segments


@dataclass(frozen=True)
class OpeningDetector:
    format: Format
    carrier_ports: frozenset[int] = frozenset()

    def look(self, segments: Segments, is_ours: Mask, scores: PortScores) -> None:
        data, start, stop, _ = segments.payload_spans()
        parser = SideParser(self.format.variants)
        for opening in self.format.openings:
            rows = np.flatnonzero(is_ours[segments.direction] & (stop - start >= len(opening)))
            for at, values in enumerate(opening):
                rows = rows[np.isin(data[start[rows] + at], list(values))]
            directions, firsts = np.unique(segments.direction[rows], return_index=True)
            for direction, row in zip(directions.tolist(), rows[firsts].tolist(), strict=True):
                payload = data[start[row] : stop[row]].tobytes()
                try:
                    parser.read(payload, 0, len(payload))
                except MalformedPacket:
                    continue
                source = segments.directions.source_port.item(direction)
                target = segments.directions.destination_port.item(direction)
                pair = min(source, target) << 16 | max(source, target)
                scores.direct[pair] += _DECISIVE
                scores.roles[pair] += 1 if target < source else -1
