"""Filters that the broker computes: their results come under topics that the filter implies."""

from collections.abc import Callable

from .operator_syntax import delivers, is_operator_filter


def matcher(topic_filter: str) -> Callable[[str], bool] | None:
    if not is_operator_filter(topic_filter):
        return None
    return lambda topic: delivers(topic_filter, topic)
