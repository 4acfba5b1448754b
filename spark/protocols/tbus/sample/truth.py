"""What a sample holds, known from making it and not from reading it."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from pathlib import Path


class Cause(StrEnum):
    SLOW_SERVICE = "slow service"
    BROKER_STALL = "broker stall"
    LOSSY_LINK = "lossy link"


@dataclass(frozen=True)
class Incident:
    """A time in which requests were slow."""

    cause: Cause
    client_id: str | None  # None for the broker
    start: datetime
    end: datetime


@dataclass(frozen=True)
class Breach:
    rule: str
    client_id: str  # of the connection that shows it
    what: str


@dataclass(frozen=True)
class Truth:
    files: dict[Path, int]  # the frames of each, in order of time
    start: datetime
    end: datetime
    tcp_connections: int  # on any port
    connections: int  # those that speak TBus
    foreign_connections: int  # those on the TBus port that do not
    packets: dict[str, int]  # well-formed ones by type: a BULK counts, and so does all it holds
    packets_in_bulk: int
    requests: dict[str, int]  # by outcome
    incidents: tuple[Incident, ...]
    breaches: tuple[Breach, ...]

    @property
    def frames(self) -> int:
        return sum(self.files.values())

    @property
    def violations(self) -> dict[str, int]:
        """The breaches, counted by rule."""
        return dict(Counter(breach.rule for breach in self.breaches))
