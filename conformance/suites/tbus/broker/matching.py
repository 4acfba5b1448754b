"""SUB-2 to SUB-4, and SUB-9: which topics a filter matches.

A broker may match in different code for live messages, for requests, for its store and for a
neighbour's SUBSCRIBE, so the same tables are tried on each route.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import judging

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.traffic import MESSAGE, REQUEST, Kind, Verbatim
from ..registry import Feature, case
from .steps import NON_ASCII, deliver, expect_absent

_EVERYTHING = Verbatim(wire.WILDCARD)
_BARE_WILDCARD = "subscribes to a bare '#'"


class Row(NamedTuple):
    topic_filter: str
    matches: Sequence[str]
    misses: Sequence[str]


def _exact(topic: str, *misses: str) -> Row:
    return Row(topic, [topic], misses)


_DEEP = "/".join("abcdefghij" * 4)
_EXACT = {
    "levels": _exact("a/b", "a", "a/b/c", "a/bc", "a/c", "x/a/b", "b", "a/"),
    "case": _exact("Ab/c", "ab/c", "AB/C", "Ab/C"),
    "spaces": _exact("a b", "ab", "a b ", " a b", "a  b", "a b\n"),
    "outer-spaces": _exact(" a ", "a", "a ", " a"),
    "empty-level": _exact("a//b", "a/b", "a///b", "a/x/b"),
    "no-empty-level": _exact("a/b", "a//b", "/a/b", "a/./b", "a\\b"),
    "trailing-slash": _exact("a/", "a", "a//", "a/b"),
    "no-trailing-slash": _exact("a", "a/", "a//"),
    "non-ascii": _exact(NON_ASCII, NON_ASCII.upper(), NON_ASCII[:-1] + "🚍", "zlutoucky/??/?"),
    "composed-accent": _exact("caf\xe9", "cafe\N{COMBINING ACUTE ACCENT}", "cafe", "caf\xe8"),
    "nul": _exact("a\0b", "a", "a\0c", "ab"),
    "pattern-characters": _exact("a.*[b]?", "ax[b]?", "a.xb1", "axb", "a.x[b]?"),
    "deep": _exact(_DEEP, _DEEP[:-1] + "x", _DEEP[:-2]),
}
_WILDCARD = {
    "level-boundary": Row("a/#", ["a/b"], ["ab/c", "ab", "b/a/c"]),
    "any-depth": Row("a/#", ["a/b/c", f"a/{_DEEP}"], ["b/c"]),
    "empty-level": Row("a/#", ["a/", "a//", "a/b/"], ["/a/b"]),
    "longer-prefix": Row("a/b/#", ["a/b/", "a/b/c/d"], ["a/bc/d", "a/c/b", "a/"]),
    "empty-level-in-prefix": Row("a//#", ["a//b"], ["a/b", "a/b/c"]),
    "case": Row("Ab/#", ["Ab/c"], ["ab/c", "AB/c"]),
    "non-ascii": Row("žluť/#", [f"žluť/{NON_ASCII}"], ["žluťo/x", "zlut/x"]),
    "pattern-characters": Row("a.[b]*/#", ["a.[b]*/c"], ["axb/c", "a.bb/c", "a.[b]x/c"]),
    "odd-rest": Row("a/#", ["a/$x", "a/x\ny", "a/ ", "a/+"], []),
}
_PLUS = {
    "last-level": _exact("a/+", "a/b", "a/", "a/+/c"),
    "middle-level": _exact("a/+/c", "a/b/c", "a//c"),
    "inside-a-level": _exact("a+b", "aab", "ab", "a b"),
    "before-a-wildcard": Row("+/#", ["+/x"], ["a/x", "/x"]),
    "in-the-topic-only": _exact("a/b", "a/+", "+/b"),
}


def _some(table: dict[str, Row], *names: str) -> dict[str, Row]:
    return {name: table[name] for name in names}


async def _live(bus: Bus, row: Row, kind: Kind, publisher: Client | None = None) -> None:
    subscriber = await bus.client("subscriber")
    publisher = publisher or await bus.client()
    with judging():
        await subscriber.subscribe(row.topic_filter)
    misses = [publisher.message(topic, kind=kind) for topic in row.misses]
    matches = [publisher.message(topic, kind=kind) for topic in row.matches]
    await publisher.send(*misses, *matches)
    await subscriber.receive_all(matches)
    await subscriber.expect_nothing(after=publisher, because="no other topic matches")


@case("SUB-3", clients=2, proves=Feature.WILDCARD)
async def wildcard_matches_one_level(bus: Bus) -> None:
    """`a/#` matches `a/b`."""
    with judging():
        subscriber = await bus.subscriber("a/#")
    await deliver(await bus.client(), subscriber, "a/b")


@case("SUB-2", each=_EXACT, clients=2)
@case("SUB-3", each=_WILDCARD, clients=2)
@case("SUB-4", each=_PLUS, clients=2)
async def messages(bus: Bus, row: Row) -> None:
    """The filter gets the messages that it matches, and none of their near misses."""
    await _live(bus, row, MESSAGE)


@case("SUB-2", each=_some(_EXACT, "levels", "case", "trailing-slash"), clients=2)
@case("SUB-3", each=_some(_WILDCARD, "level-boundary", "any-depth", "empty-level"), clients=2)
@case("SUB-4", each=_some(_PLUS, "last-level"), clients=2)
async def requests(bus: Bus, row: Row) -> None:
    """The filter gets the requests that it matches, and none of their near misses."""
    await _live(bus, row, REQUEST)


@case("SUB-2", each=_some(_EXACT, "levels", "case"), clients=2, stage=Stage.MESH)
@case("SUB-3", each=_some(_WILDCARD, "level-boundary", "empty-level"), clients=2, stage=Stage.MESH)
@case("SUB-4", each=_some(_PLUS, "last-level"), clients=2, stage=Stage.MESH)
async def messages_from_a_neighbour(bus: Bus, row: Row) -> None:
    """The filter gets a neighbour's messages that it matches, and none of their near misses."""
    await _live(bus, row, MESSAGE, await bus.neighbour())


_STORED_EXACT = _some(_EXACT, "case", "trailing-slash", "no-trailing-slash", "empty-level")
_STORED_WILDCARD = _some(_WILDCARD, "level-boundary", "any-depth", "empty-level")


@case(
    "SUB-2",
    each=_STORED_EXACT | {"levels": _exact("a/b", "a", "a/b/c", "a/bc")},
    clients=2,
    stored=4,
)
@case("SUB-3", each=_STORED_WILDCARD, clients=2, stored=4)
@case("SUB-4", each=_some(_PLUS, "last-level"), clients=2, stored=4)
async def stored_messages(bus: Bus, row: Row) -> None:
    """The filter gets the stored messages that it matches, and none of their near misses."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    misses = [publisher.message(topic, timeout=bus.item_timeout) for topic in row.misses]
    matches = [publisher.message(topic, timeout=bus.item_timeout) for topic in row.matches]
    await bus.store_all(publisher, misses + matches)
    with judging():
        await subscriber.subscribe(row.topic_filter)
    await subscriber.receive_all(matches)
    await subscriber.expect_nothing(after=publisher, because="no other topic matches")


@case("SUB-2", clients=2)
async def start_of_the_topic(bus: Bus) -> None:
    """A leading `/`, space or byte-order mark counts."""
    plain = f"{bus.namespace}/t"
    for topic, *misses in (
        [plain, f"/{plain}", f" {plain}", f"\ufeff{plain}"],
        [f"/{plain}", plain],
    ):
        row = Row(Verbatim(topic), [Verbatim(topic)], [Verbatim(miss) for miss in misses])
        await _live(bus, row, MESSAGE)
        bus.close()


@case("SUB-2", each={"exact": "t"}, clients=2)
@case("SUB-3", each={"wildcard": "#"}, clients=2)
async def dollar_topics(bus: Bus, last_level: str) -> None:
    """A filter that begins with `$` matches like any other."""
    topic_filter, topic, miss = (
        Verbatim(f"${bus.namespace}/{last_level}"),
        f"${bus.namespace}/t",
        f"{bus.namespace}/t",
    )
    await _live(bus, Row(topic_filter, [Verbatim(topic)], [Verbatim(miss)]), MESSAGE)


@case("SUB-4", clients=2)
async def plus_as_the_first_level(bus: Bus) -> None:
    """`+/a` matches only the topic `+/a`."""
    topic = Verbatim(f"+/{bus.namespace}")
    await _live(bus, _exact(topic, Verbatim(f"{bus.namespace}/{bus.namespace}")), MESSAGE)


@case(
    "SUB-3",
    each={"message": MESSAGE, "request": REQUEST},
    clients=2,
    stage=Stage.STORE,
    disruptive=_BARE_WILDCARD,
)
async def bare_wildcard(bus: Bus, kind: Kind) -> None:
    """`#` matches every topic that does not start with `$`."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    subscriber.link.gets_all_traffic = True
    with judging():
        await subscriber.subscribe(_EVERYTHING)
    forms = ("{}", "{}/a/b", "/{}", "{}/", "{}/$a", "ž/{}", "a${}")
    topics = [Verbatim(form.format(bus.namespace)) for form in forms]
    await subscriber.receive_all([await publisher.publish(topic, kind=kind) for topic in topics])
    await subscriber.unsubscribe(_EVERYTHING)


@case("SUB-3", clients=2, stage=Stage.STORE, stored=2, disruptive=_BARE_WILDCARD)
async def bare_wildcard_takes_stored_items(bus: Bus) -> None:
    """`#` matches stored messages."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    subscriber.link.gets_all_traffic = True
    items = [await bus.store(publisher, topic) for topic in (Verbatim(bus.namespace), "a/b")]
    await subscriber.subscribe(_EVERYTHING)
    await subscriber.receive_all(items)
    await subscriber.unsubscribe(_EVERYTHING)


@case(
    "MESH-6",
    each={"levels": _EXACT["levels"], "case": _EXACT["case"], "plus": _PLUS["last-level"]}
    | _STORED_WILDCARD,
    stage=Stage.MESH,
    stored=8,
)
async def neighbours_filter(bus: Bus, row: Row) -> None:
    """A neighbour's SUBSCRIBE gets the stored messages that it matches, and no near miss."""
    publisher = await bus.client()
    misses = [publisher.message(topic, timeout=bus.item_timeout) for topic in row.misses]
    matches = [publisher.message(topic, timeout=bus.item_timeout) for topic in row.matches]
    await bus.store_all(publisher, misses + matches)
    neighbour = await bus.neighbour()
    await neighbour.send(neighbour.subscription(row.topic_filter))
    await neighbour.receive_all(matches)
    await expect_absent(neighbour, misses, after=publisher, because="its filter does not match")


async def _is_delivered(bus: Bus, topic_filter: str, topic: str) -> bool:
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    subscriber.link.gets_all_traffic = topic_filter == _EVERYTHING
    await subscriber.subscribe(topic_filter)
    sent = await publisher.publish(topic)
    await subscriber.catch_up(publisher)
    await subscriber.unsubscribe(topic_filter)
    return subscriber.has(sent)


@case("SUB-9", clients=2)
async def wildcard_and_its_parent(bus: Bus) -> str:
    """Whether `a/#` matches `a`."""
    return f"a/# {'matches' if await _is_delivered(bus, 'a/#', 'a') else 'does not match'} a"


@case("SUB-9", clients=2, stage=Stage.STORE, disruptive=_BARE_WILDCARD)
async def bare_wildcard_and_dollar_topics(bus: Bus) -> str:
    """Whether `#` matches topics that start with `$`."""
    matches = await _is_delivered(bus, _EVERYTHING, Verbatim(f"${bus.namespace}"))
    return f"# {'matches' if matches else 'does not match'} topics that start with $"
