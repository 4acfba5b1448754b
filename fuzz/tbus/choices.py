"""What the state machine draws its steps from.

Each script has a setting: a few features, and a few values from the dictionary. This is swarm
testing: with most features off, the others are combined far more often than in an even mix.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from random import Random
from typing import Any

from hypothesis import strategies as st

from tbus.conformance.suites.tbus.harness import values
from tbus.spec import Dialect

from .. import strategies
from .oracle.endings import ENDINGS
from .script import GENTLE_LENGTH, PLACEHOLDER, Life, Message

# Topics that a broker might confuse, and filters to go with them.
_TOPIC_SETS = (
    (("a", "b"), ("#",)),
    (("a/b", "a/b/c", "ab", "a"), ("a/#", "a/b/#")),
    (("a/", "a", "a/b", "ab/c"), ("a/#",)),
    (("a/b", "a//b", "a/B", "a/b/"), ("a/#", "a//#")),
    (("a/b", "a/+", "a+b", "a/$b"), ("+/#", "#")),
    (("\xe9", "e\u0301", "\xe9/\U0001f68c", "\xe9 "), ("\xe9/#", "#")),
    (("", "/", "/a", "a"), ("/#", "#")),
)
BAD_FILTERS = ("a/#/b", "a/#/#", "a#b", "a/##", "a#", "#/", "a#/#")
CLIENTS = ("a", "b", "c", "d")
NEIGHBOURS = ("n1", "n2")
NEWEST = 2519  # modulo any number up to 10, this picks the last candidate
PREFIX_BYTES = len(PLACEHOLDER) + 1  # that the run puts before each topic and client id
_ID_STYLES = ("plain", "plain", "prefixes", "separator", "non-ascii", "long")
_TIMERS = ((1, 3), (2, 2, 4), (1, 2, 3), (2, 8), (3, 9))
_LONGEST_NAME = 17_000
_FRAMINGS: tuple[dict[str, Any], ...] = (
    *[{"bulk": True}] * 5,
    *({"reorder": each} for each in (1, 1, 3, 5, 14, 23)),
    *({"cuts": each} for each in ((1,), (2,), (3,), (9,), (1, 2, 3, 4))),
    {"bulk": True, "cuts": (2, 5)},
)


class Feature(Enum):
    STORAGE = auto()
    REQUESTS = auto()
    PRIORITY = auto()
    ENDINGS = auto()
    UNSUBSCRIBING = auto()
    CONTENTS = auto()
    FRAMING = auto()
    RARE_STEPS = auto()
    BAD_TRAFFIC = auto()
    MESH = auto()
    LIMIT = auto()


_CHANCES = {
    Feature.STORAGE: 0.7,
    Feature.REQUESTS: 0.7,
    Feature.BAD_TRAFFIC: 0.2,
    Feature.LIMIT: 0.25,
}


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What the broker and the user allow scripts to do."""

    dialect: Dialect
    disruptive: bool
    has_mesh: bool
    has_timers: bool = False  # these scripts wait for Timeouts, beside others on one broker


class Setting:
    def __init__(self, rng: Random, scope: Scope) -> None:
        self._rng = rng
        self.features = {each for each in Feature if rng.random() < _CHANCES.get(each, 0.5)}
        if not (scope.disruptive and scope.has_mesh):
            self.features.discard(Feature.MESH)
        if not scope.disruptive:
            self.features.discard(Feature.LIMIT)
        if scope.has_timers:
            self.features -= {
                Feature.LIMIT,
                Feature.BAD_TRAFFIC,
                Feature.RARE_STEPS,
                Feature.CONTENTS,
            }
            self.features |= {Feature.STORAGE}
        topics, wildcards = _topic_set(rng)
        self.topics = topics[: rng.choice((1, 2, 4, 4))]
        self.filters = [*topics, *wildcards]
        self.ids = rng.choice(_ID_STYLES)
        self.id_words = _id_words(rng) if rng.random() < 0.3 else ()
        self.packet_ids = (1, 1, 2, *rng.sample(values.PACKET_IDS, 2))
        self.endings = ("disconnect", *rng.sample(list(ENDINGS), 2))
        self._timeouts: tuple[int, ...] = rng.choice(_TIMERS) if scope.has_timers else (0,)
        if scope.disruptive and rng.random() < 0.5:
            self._timeouts += tuple(rng.sample(values.TIMEOUTS, 2 - scope.has_timers))
        payloads = rng.choice(list(values.PAYLOADS.values()))
        self._contents: list[dict[str, Any]] = [
            {"payload": rng.choice(("binary", "empty", "same"))},
            {"data": rng.choice(payloads).hex()},
            {"length": min(GENTLE_LENGTH, rng.choice(values.SIZES))},
            {"length": rng.choice((127, 128, 16383, 16384, 70_000)) - rng.choice((0, 0, 25))},
        ]

    def has(self, feature: Feature, chance: float = 1) -> bool:
        return feature in self.features and self._rng.random() < chance

    def framing(self) -> dict[str, Any]:
        return self._rng.choice(_FRAMINGS) if self.has(Feature.FRAMING, 0.6) else {}

    def content(self) -> dict[str, Any]:
        return self._rng.choice(self._contents) if self.has(Feature.CONTENTS, 0.6) else {}

    def message(self, **fixed: Any) -> Message:
        rng = self._rng
        is_request = fixed.get("request", self.has(Feature.REQUESTS, 0.3))
        is_kept = rng.random() < 0.9 if is_request else self.has(Feature.STORAGE, 0.7)
        life = fixed.get(
            "life", Life.LONG if is_kept else rng.choice((Life.NONE, Life.NONE, Life.ZERO))
        )
        chosen = {
            "topic": rng.choice(self.topics),
            "request": is_request,
            "packet_id": rng.choice(self.packet_ids) if is_request else 1,
            "priority": self.has(Feature.PRIORITY, 0.4),
            "life": life,
            "timeout": rng.choice(self._timeouts) if life is Life.LONG else 0,
        }
        return Message(**chosen | self.content() | fixed)


def _adjacent_words(rng: Random, count: int) -> list[str]:
    family = rng.choice(list(values.WORDS.values()))
    start = rng.randrange(len(family) - count + 1)
    return list(family[start : start + count])


def _long_name(rng: Random) -> int:
    return rng.choice([each for each in values.LENGTHS if each < _LONGEST_NAME]) - PREFIX_BYTES


def _topic_set(rng: Random) -> tuple[tuple[str, ...], tuple[str, ...]]:
    kind = rng.random()
    if kind < 0.55:
        return rng.choice(_TOPIC_SETS)
    if kind < 0.88:
        one, other = rng.sample(_adjacent_words(rng, 2), 2)
        return (one, other, f"{one}/{other}", f"{other}/{one}"), (f"{one}/#", f"{other}/#")
    stem = f"{{{_long_name(rng) - 1}}}" if kind < 0.95 else f"{{{rng.choice(values.DEPTHS[:19])}/}}"
    return (f"{stem}a", f"{stem}b", f"{stem}a/b"), (f"{stem}a/#", "#")


def _id_words(rng: Random) -> tuple[str, ...]:
    if rng.random() < 0.7:
        return tuple(_adjacent_words(rng, len(CLIENTS)))
    size = _long_name(rng) - 2
    return tuple(f"{{{size}}}{each}" for each in CLIENTS)


def confined_fields() -> dict[str, Any]:
    """A lenient broker may act on bad packets, so they keep to our topics and store nothing."""
    text = st.sampled_from([f"{PLACEHOLDER}!/{each}" for each in ("a", "\xe9", "x" * 120)])
    return {
        **dict.fromkeys(("topic", "topic_filter", "client_id", "response_destination"), text),
        "timeout": st.just(0),
        "broker_connect": st.just(False),
    }


@cache
def damage_in(dialect: Dialect, of_connect: bool) -> st.SearchStrategy[strategies.DamagedPacket]:
    confined = confined_fields()
    mostly_publish = strategies.packets(types=["PUBLISH"], **confined)
    source = mostly_publish | strategies.packets(**confined)
    if of_connect:
        source = strategies.packets(types=["CONNECT"], **confined)
    return strategies.damaged_packets(dialect, of=source)
