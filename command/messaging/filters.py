"""Filters that a broker would accept, and that would then never match what the user means."""

from tbus.client.extensions.filters import read_filter
from tbus.common.errors import CannotDo
from tbus.common.text import quote
from tbus.spec.protocols.tbus import constants as tbus
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX

_NEVER_DELIVERED = (tbus.MEMORY_LIMIT_TOPIC, tbus.LABELS_FILTER)
_RESERVED_PREFIXES = (tbus.LISTEN_PREFIX, tbus.LABEL_PREFIX)


def never_matches(topic_filter: str, why: str) -> CannotDo:
    return CannotDo(
        f"the filter {quote(topic_filter)} can never match on this broker: {why} "
        "(--literal takes it as it is)"
    )


def check_spelling(topic_filter: str) -> None:
    """Refuse the wildcards of MQTT, NATS and the shell, and topics that reach no subscriber."""
    if topic_filter in _NEVER_DELIVERED or topic_filter.startswith(_RESERVED_PREFIXES):
        raise never_matches(topic_filter, "the broker keeps such topics to itself")
    has_operators = "operators" in read_filter(topic_filter).extensions
    levels = topic_filter.split(tbus.LEVEL_SEPARATOR)
    start = 2 * topic_filter.startswith(SHARE_PREFIX) + has_operators
    for at, level in enumerate(levels[start:], start):
        if level == "+" and not has_operators:  # OP-1 makes it a wildcard
            sign = "+"
        elif "*" in level:
            sign = "*"
        elif level == ">" or level.endswith(".>"):
            sign = ">"
        else:
            continue
        meant = quote(tbus.LEVEL_SEPARATOR.join([*levels[:at], tbus.WILDCARD]))
        why = f"{sign} is an ordinary character in TBus, whose wildcard is written as in {meant}"
        raise never_matches(topic_filter, why)


def check_watchable(topic_filter: str) -> None:
    if needed := read_filter(topic_filter).extensions:
        raise CannotDo(
            f"only a plain filter can be watched, and {quote(topic_filter)} is one of the "
            f"extension {needed[0]}: watch the topics that it reads, or use sub"
        )
