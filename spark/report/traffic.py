"""Packets and bytes over time, as the summary holds them."""

from zoneinfo import ZoneInfo

import numpy as np

from .cells import MILLISECOND, Cells
from .clock import iso
from .wording import Json


def over_time(cells: Cells, zone: ZoneInfo, role: str) -> Json | None:
    """Bucket 1 is from the clients. `role` is what the protocol calls its server."""
    if not len(rows := cells.rows):
        return None
    start = int(rows.times.min())
    bins = (rows.times - start) // cells.width
    traffic: Json = {"start": iso(start, zone), "bin_ms": cells.width // MILLISECOND}
    for side, bucket in (("from_clients", 1), (f"from_{role}", 0)):
        traffic[side] = {
            key: np.bincount(bins, rows[column] * (rows.buckets == bucket)).astype(int).tolist()
            for key, column in (("packets", "count"), ("bytes", "bytes"))
        }
    return traffic
