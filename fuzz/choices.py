"""What the state machine draws its steps from."""

from functools import cache
from itertools import product
from typing import Any

from hypothesis import strategies as st

from tbus.spec import Dialect

from . import strategies
from .script import (
    PLACEHOLDER,
    Life,
)

# Topics that are each other's near misses, and filters to go with them.
VOCABULARIES = (
    (("a", "b"), ("#",)),
    (("a/b", "a/b/c", "ab", "a"), ("a/#", "a/b/#")),
    (("a/", "a", "a/b", "ab/c"), ("a/#",)),
    (("a/b", "a//b", "a/B", "a/b/"), ("a/#", "a//#")),
    (("a/b", "a/+", "a+b", "a/$b"), ("+/#", "#")),
    (("\xe9", "e\u0301", "\xe9/\U0001f68c", "\xe9 "), ("\xe9/#", "#")),
    (("a{110}", "a{200}", "a{17000}", "a\0b"), ("#",)),
)
BAD_FILTERS = ("a/#/b", "a/#/#", "a#b", "a/##", "a#")
ID_STYLES = ("plain", "plain", "prefixes", "separator", "non-ascii", "long")
PACKET_IDS = (1, 1, 1, 2, 2, 257, 127, 128, 32768, 65535)
CLIENTS = ("a", "b", "c", "d")
NEIGHBOURS = ("n1", "n2")

# Each pick is one draw, which is what a step costs. The usual choice fills much of each list.
NUMBER = st.integers(0, 2519)  # divisible by every small count
NEWEST = 2519  # the last of any small number of candidates
PACKET_ID = st.sampled_from(PACKET_IDS)
TRAVEL = st.sampled_from(
    [{}] * 24
    + [{"bulk": True}] * 6
    + [{"reorder": each} for each in (1, 1, 3, 5, 14, 23)]
    + [{"cuts": each} for each in ((1,), (2,), (3,), (9,), (1, 2, 3, 4))]
    + [{"bulk": True, "cuts": (2, 5)}]
)
_CONTENTS: list[dict[str, Any]] = (
    [{}] * 18
    + [{"payload": each} for each in ("binary", "binary", "empty", "empty", "same", "same")]
    + [{"length": each} for each in (127, 128, 16383, 16384, 70_000)]
)
CONTENT = st.sampled_from(_CONTENTS)
KIND = st.sampled_from(
    [
        {"priority": priority, "life": life}
        for priority, life in product((False, False, True), (Life.NONE, Life.LONG, Life.LONG))
    ]
    + [{"life": Life.ZERO}]
)


@cache
def damage_in(dialect: Dialect, of_connect: bool) -> st.SearchStrategy[strategies.DamagedPacket]:
    """A lenient broker may act on these, so they stay within the run's topics and store nothing."""
    text = st.sampled_from([f"{PLACEHOLDER}!/{each}" for each in ("a", "\xe9", "x" * 120)])
    confined: dict[str, Any] = {
        **dict.fromkeys(("topic", "topic_filter", "client_id", "response_destination"), text),
        "timeout": st.just(0),
        "broker_connect": st.just(False),
    }
    mostly_publish = strategies.packets(types=["PUBLISH"], **confined)
    source = mostly_publish | strategies.packets(**confined)
    if of_connect:
        source = strategies.packets(types=["CONNECT"], **confined)
    return strategies.damaged_packets(dialect, of=source)
