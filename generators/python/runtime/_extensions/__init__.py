"""The client's side of the extensions, a module each. None does anything until it is used."""

from collections.abc import Callable

from .._topics import is_plain_filter


def matcher(topic_filter: str) -> Callable[[str], bool] | None:
    """Which topics come for a filter to which an extension gives a meaning of its own."""
    if is_plain_filter(topic_filter):
        return None
    from . import operators, shared

    return shared.matcher(topic_filter) or operators.matcher(topic_filter)
