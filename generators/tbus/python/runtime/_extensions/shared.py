"""Shared subscriptions: a member gets a message under the message's own topic."""

from collections.abc import Callable

from .._topics import matches
from ..wire import LEVEL_SEPARATOR
from . import operators
from .constants import SHARE_PREFIX


def inner_filter(shared_filter: str) -> str:
    return shared_filter.removeprefix(SHARE_PREFIX).partition(LEVEL_SEPARATOR)[2]


def matcher(topic_filter: str) -> Callable[[str], bool] | None:
    if not topic_filter.startswith(SHARE_PREFIX):
        return None
    inner = inner_filter(topic_filter)
    return operators.matcher(inner) or (lambda topic: matches(inner, topic))
