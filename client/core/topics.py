"""Topics and filters: which are valid, and which filters match a topic."""

import math
from collections.abc import Mapping
from typing import TypeVar

from tbus.codec.wire import LEVEL_SEPARATOR, SYSTEM_TOPIC_PREFIX, WILDCARD

from ..errors import InvalidTopic

T = TypeVar("T")

_TAIL = LEVEL_SEPARATOR + WILDCARD


def check_topic(topic: str) -> None:
    if not (type(topic) is str and topic and topic.isascii()):
        _check_text(topic, "topic")
    if WILDCARD in topic:
        raise InvalidTopic(f"cannot publish to {topic!r}: only a filter may hold {WILDCARD!r}")


def check_filter(topic_filter: str) -> None:
    _check_text(topic_filter, "filter")
    if topic_filter != WILDCARD and WILDCARD in topic_filter.removesuffix(_TAIL):
        raise InvalidTopic(f"in {topic_filter!r}, {WILDCARD!r} must be the whole last level")


def _check_text(text: str, what: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"a {what} must be str, not {type(text).__name__}")
    if not text:
        raise InvalidTopic(f"a {what} cannot be empty")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InvalidTopic(f"the {what} {text!r} cannot be written as UTF-8") from None


def is_plain_filter(topic_filter: str) -> bool:
    """Extensions give a meaning only to filters that start like a system topic."""
    return not topic_filter.startswith(SYSTEM_TOPIC_PREFIX)


def specificity(topic_filter: str) -> float:
    """Of filters that match one topic, the exact one has most, and then the longer prefix."""
    return len(topic_filter) if topic_filter.endswith(WILDCARD) else math.inf


def matches(topic_filter: str, topic: str) -> bool:
    if topic_filter == WILDCARD:
        return not topic.startswith(SYSTEM_TOPIC_PREFIX)
    return bool(matching({topic_filter: None}, topic, len(topic_filter)))


def matching(by_filter: Mapping[str, T], topic: str, longest_filter: int) -> list[T]:
    """The entries whose filter matches, in time that does not grow with their number."""
    names = [topic, topic + _TAIL]
    at = topic.rfind(LEVEL_SEPARATOR, 0, longest_filter)
    while at >= 0:
        names.append(topic[:at] + _TAIL)
        at = topic.rfind(LEVEL_SEPARATOR, 0, at)
    found = [by_filter[name] for name in names if name in by_filter]
    # SUB-9: a system topic that no other filter explains was sent for the bare wildcard.
    if WILDCARD in by_filter and not (found and topic.startswith(SYSTEM_TOPIC_PREFIX)):
        found.append(by_filter[WILDCARD])
    return found
