"""Times, zones, sizes and settings, as people type them."""

import os
import re
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from tbus.common.textfile import nearest

from .common.errors import AnalysisError

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmg])i?)?b?", re.IGNORECASE)
_EPOCH_SECONDS = re.compile(r"@?(\d{9,10})(?:\.(\d{1,9}))?")
_YEARS = range(1900, 2262)  # nanoseconds in 64 bits reach no further


def read_zone(name: str | None) -> ZoneInfo:
    """The named zone, or else this machine's."""
    if name is None:
        link = os.path.realpath("/etc/localtime").partition("zoneinfo/")[2]
        return _zone(os.environ.get("TZ", link).lstrip(":")) or ZoneInfo("UTC")
    if zone := _zone(name.strip()):
        return zone
    known = {each.lower(): each for each in available_timezones()}
    if match := known.get(name.strip().lower()):
        return ZoneInfo(match)
    example = nearest(name, sorted(known.values())) if name[:1].isalpha() else "Europe/Prague"
    raise AnalysisError(f"--timezone {name!r} is not the name of a time zone, such as {example}")


def read_time(flag: str, text: str | None, zone: tzinfo) -> int | None:
    """Nanoseconds since 1970. A time without an offset is in `zone`."""
    if text is None:
        return None
    if found := _EPOCH_SECONDS.fullmatch(text.strip()):
        return min(int(found[1] + (found[2] or "").ljust(9, "0")), (1 << 63) - 2)
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        moment = None
    if moment is None or moment.year not in _YEARS:
        raise AnalysisError(f"{flag} {text!r} is not a date and time, such as '2026-03-12 22:30'")
    elapsed = moment.replace(tzinfo=moment.tzinfo or zone) - datetime(1970, 1, 1, tzinfo=UTC)
    return elapsed // timedelta(microseconds=1) * 1000


def read_period(
    since: str | None, until: str | None, zone: tzinfo
) -> tuple[int | None, int | None]:
    start, end = read_time("--since", since, zone), read_time("--until", until, zone)
    if start is not None and end is not None and start >= end:
        raise AnalysisError("--since must come before --until")
    return start, end


def read_size(flag: str, text: str) -> int:
    found = _SIZE.fullmatch(text.strip())
    size = int(float(found[1]) * 1024 ** " kmg".index((found[2] or " ").lower())) if found else 0
    if size < 1:
        raise AnalysisError(f"{flag} {text!r} is not a size above 0, such as 500000 or 64M")
    return size


def read_settings(pairs: list[str]) -> dict[str, str]:
    settings = {}
    for pair in pairs:
        key, sign, value = pair.partition("=")
        if not sign or not key.strip():
            raise AnalysisError(f"--conf {pair!r} is not KEY=VALUE")
        settings[key.strip()] = value
    return settings


def _zone(name: str) -> ZoneInfo | None:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None
