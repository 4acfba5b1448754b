"""Shared subscriptions: a member gets a message under the message's own topic."""

from collections.abc import Callable

from .._topics import matches
from ..wire import LEVEL_SEPARATOR
from . import operators
from .constants import SHARE_PREFIX


def matcher(topic_filter: str) -> Callable[[str], bool] | None:
    if not topic_filter.startswith(SHARE_PREFIX):
        return None
    _, _, inner = topic_filter.removeprefix(SHARE_PREFIX).partition(LEVEL_SEPARATOR)
    return operators.matcher(inner) or (lambda topic: matches(inner, topic))
