"""A message that a session keeps for its user, who decides what becomes of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FailedMessage:
    """`topic_filter` is that of the handler which failed, or None if it could not be published.

    `time` is in seconds since 1970. One that `is_replayed` waits for the next connection.
    """

    id: int
    topic: str
    payload: bytes
    topic_filter: str | None
    reason: str
    time: float
    is_request: bool
    is_replayed: bool
