"""The constants of shared subscriptions."""

from enum import StrEnum
from typing import NamedTuple

SHARE_PREFIX = "$share/"  # then the group's name, a level separator and a filter
NOT_IN_GROUP_NAMES = "#+"
# Begins the filter of a SUBSCRIBE that is a note between brokers. Such a filter is invalid, so no
# client can have it forwarded, and to a plain neighbour it matches nothing.
NOTE_PREFIX = "$share/#/"
_NUMBER_DIGITS = 18


class Verb(StrEnum):
    HELLO = "hello"
    MEMBERS = "members"
    AWAY = "away"
    SKIP = "skip"
    TAKE = "take"
    ONLY = "only"
    AGAIN = "again"
    TOOK = "took"
    BACK = "back"


class Note(NamedTuple):
    """SHARE-12: `$share/#/VERB/NUMBER/GROUP`, where GROUP is a whole shared filter, or empty."""

    verb: str
    number: int = 0
    group: str = ""

    def as_filter(self) -> str:
        return f"{NOTE_PREFIX}{self.verb}/{self.number}/{self.group}"

    @classmethod
    def from_filter(cls, topic_filter: str) -> "Note | None":
        parts = topic_filter.removeprefix(NOTE_PREFIX).split("/", 2)
        if not topic_filter.startswith(NOTE_PREFIX) or len(parts) < 3:
            return None
        verb, digits, group = parts
        is_number = digits.isascii() and digits.isdigit() and len(digits) <= _NUMBER_DIGITS
        return cls(verb, int(digits), group) if is_number else None
