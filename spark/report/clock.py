"""Times as the summary writes them."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def iso(nanoseconds: int | None, zone: ZoneInfo) -> str | None:
    if nanoseconds is None:
        return None
    time = _EPOCH + timedelta(microseconds=nanoseconds // 1000)
    return time.astimezone(zone).isoformat(timespec="microseconds")
