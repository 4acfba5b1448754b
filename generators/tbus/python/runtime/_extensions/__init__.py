"""The client's side of the extensions, a module each. None does anything until it is used."""

from collections.abc import Callable

from .._topics import is_plain_filter, specificity
from .constants import SHARE_PREFIX


def matcher(topic_filter: str) -> Callable[[str], bool] | None:
    """Which topics come for a filter to which an extension gives a meaning of its own."""
    if is_plain_filter(topic_filter):
        return None
    from . import operators, shared

    return shared.matcher(topic_filter) or operators.matcher(topic_filter)


def rank(topic_filter: str) -> tuple[float, bool, str]:
    """Of the handlers that answer a request, the one with the highest rank counts."""
    if not topic_filter.startswith(SHARE_PREFIX):
        return specificity(topic_filter), True, topic_filter
    from . import shared

    return specificity(shared.inner_filter(topic_filter)), False, topic_filter
