"""The kinds of PUBLISH that most rules apply to alike."""

from typing import NamedTuple


class Kind(NamedTuple):
    request: bool = False
    priority: bool = False


MESSAGE = Kind()
REQUEST = Kind(request=True)
PRIORITY_MESSAGE = Kind(priority=True)
PRIORITY_REQUEST = Kind(request=True, priority=True)

MESSAGES = {"message": MESSAGE, "priority-message": PRIORITY_MESSAGE}
REQUESTS = {"request": REQUEST, "priority-request": PRIORITY_REQUEST}
PLAIN_KINDS = {"message": MESSAGE, "request": REQUEST}
KINDS = MESSAGES | REQUESTS


class Verbatim(str):
    """A topic or filter that is sent as it is, not below the case's own first level."""
