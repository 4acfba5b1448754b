"""Where quarter hours, hours and days end (OP-9)."""

import time
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from ...errors import CannotStart

_QUARTER = 15 * 60  # every zone's offset is a multiple of this


class Calendar:
    def __init__(self, zone_name: str) -> None:
        self.now = time.time  # tests put their own clock here
        try:
            self.zone: tzinfo = UTC if zone_name.upper() == "UTC" else ZoneInfo(zone_name)
        except (KeyError, ValueError, OSError):
            raise CannotStart(
                f"--period-zone must be a time zone such as Europe/Rome, not {zone_name!r}"
            ) from None

    def end_of(self, period: str, now: float) -> float:
        end = (now // _QUARTER + 1) * _QUARTER
        while not self._ends(period, end):
            end += _QUARTER
        return end

    def _ends(self, period: str, moment: float) -> bool:
        local = datetime.fromtimestamp(moment, self.zone)
        if period == "DAILY":  # not by the hour: summer time can skip midnight
            return local.date() > datetime.fromtimestamp(moment - 1, self.zone).date()
        return period == "QUARTERHOURLY" or local.minute == 0
