"""A PUBLISH that groups are to work on, and who has it for each of them."""

from dataclasses import dataclass, field

from tbus.codec import wire

from ...core.connection import Connection
from ...core.request_table import Request
from .groups import Location


@dataclass(slots=True, eq=False)
class Job:
    packet: wire.Publish | None  # None if there is no room to keep it
    since: float  # from when its Timeout runs
    request: Request | None = None
    refused: set[Connection] = field(default_factory=set)  # neighbours that have handed it back


@dataclass(slots=True, eq=False)
class Assignment:
    """Who has a job for one group."""

    job: Job
    group: str
    taker: Connection  # a member, or the link to its broker
    location: Location | None = None  # if it was this broker's turn to choose one
    number: int = 0  # on that link


class Queued(bytes):
    """A message in a connection's queue, from where it is taken back if the connection ends."""

    assignments: list[Assignment]
