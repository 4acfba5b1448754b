"""Times as the summary writes them."""

from datetime import UTC, datetime, timedelta
from math import isnan
from typing import Any
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def iso(nanoseconds: int | None, zone: ZoneInfo) -> str | None:
    if nanoseconds is None:
        return None
    time = _EPOCH + timedelta(microseconds=nanoseconds // 1000)
    return time.astimezone(zone).isoformat(timespec="microseconds")


def with_iso_times(row: dict[str, Any], zone: ZoneInfo) -> dict[str, Any]:
    """A row as JSON can hold it."""
    shown = {}
    for key, value in row.items():
        if key.removesuffix("_ns").endswith("time"):
            key, value = key.removesuffix("_ns"), iso(value, zone)
        shown[key] = None if isinstance(value, float) and isnan(value) else value
    return shown
