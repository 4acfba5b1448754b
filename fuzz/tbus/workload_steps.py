"""The workloads of a campaign, one generator for each dimension of the search.

Each generator is endless. It first goes once through all its combinations, and then repeats them
with larger numbers. Each step gets a few options, chosen at random.
"""

from collections.abc import Iterator, Sequence
from itertools import count, cycle, product
from random import Random
from typing import TypeVar

from tbus.codec import codec_for, wire
from tbus.conformance.suites.tbus.harness import values
from tbus.spec import Dialect
from tbus.spec.protocols.tbus.protocol import tbus

from ..packets.damage import DAMAGE, cut_short, damaged, with_bad_utf8
from .choices import PREFIX_BYTES
from .oracle.endings import ENDINGS
from .script import PLACEHOLDER, RUN, Op, Option, Step
from .workloads.client_slots import DEPARTURES
from .workloads.cycles import CYCLES
from .workloads.departures import STATES
from .workloads.keep_alive import PACKET_KINDS
from .workloads.names import POSITIONS
from .workloads.races import RACES
from .workloads.sweeps import MISPLACED, TOPICS, WILDCARDS

T = TypeVar("T")

_SHAPES = ("a", "a/", "/a", "a//b", "a/b", "/", "//", "a/b/", "a/b/c", "//a", "a//", "a/ /b")
_NO_LIMITS = ("", " ", "-1", "1.5", "1e1", "0x10", "3 ", "3a", "null", "\N{ARABIC-INDIC DIGIT ONE}")
_PACKETS: tuple[wire.Packet, ...] = (
    wire.Pingreq(),
    wire.Disconnect(reason=0),
    wire.Publish(topic="a"),
)
_USUAL_ENDINGS = ("disconnect", "close", "reset", "early-close", "late-close", "forbidden-open")
_IDLE_LINK_SECONDS = 23  # two of the usual keep-alives between neighbours, and some
# Those with a number on the wire come first, as a u16 is the likeliest counter to wrap.
_DEEPEST = ("acknowledge", "answer", "store", "subscribe", "message", "cancel", "cancel-stored")


def _past(limit: int) -> int:
    return limit + 70


def _shuffled(rng: Random, choices: Sequence[T]) -> list[T]:
    return rng.sample(choices, len(choices))


def _few(rng: Random, *options: Option, chance: float = 0.35) -> tuple[Option, ...]:
    return tuple(each for each in options if rng.random() < chance)


def _word(rng: Random) -> str:
    return rng.choice(values.ALL_WORDS) if rng.random() < 0.3 else "a"


def _long_names() -> list[tuple[str, ...]]:
    """Pairs that differ only at the end, a few lengths at a time."""
    stems = [f"{{{each - PREFIX_BYTES - 1}}}" for each in values.LENGTHS]
    stems += [f"{{{each - 2}/}}" for each in values.DEPTHS]
    pairs = [(f"{stem}a", f"{stem}b") for stem in stems]
    return [sum(pairs[start : start + 6], ()) for start in range(0, len(pairs), 6)]


def sweeps(rng: Random) -> Iterator[Step]:
    def sweep(how: str, words: Sequence[str] = (), *options: Option, size: int = 0) -> Step:
        number = rng.randrange(len(values.PACKET_IDS)) if how == "roads" else 1
        return Step(
            op=Op.SWEEP, how=how, words=tuple(words), number=number, size=size, options=options
        )

    sides = ((), (Option.NEIGHBOUR,))
    longest = tuple(f"{{{size - PREFIX_BYTES}}}" for size in (128, 256, 16384, 65536))
    for turn in count():
        bulk = (Option.BULK,) * (turn % 2)
        payloads = ("", "00", rng.choice(values.PAYLOADS["formats"]).hex())
        yield from (sweep("roads", payloads, *side, *bulk) for side in sides)
        yield sweep("behind-connect")
        yield sweep("misplaced", MISPLACED)
        yield sweep("identities", ("c", "c1", "c11", "c2", "c:1", "c/1"))
        yield sweep("segments", size=(200, 0, 17_000)[turn % 3])
        yield from (sweep("lengths", size=1 << power) for power in (7, 14, 16, 21))
        yield Step(op=Op.NAMES, how="topics", words=longest, options=(Option.STORED,))
        for filters, side in product((WILDCARDS, TOPICS), sides):
            for how in ("stored-filters", "live-filters")[:: 1 if side else -1]:
                yield sweep(how, _shuffled(rng, filters), *side, *bulk)
        yield from (sweep("lengths", size=1 << power) for power in range(8, 21))


def names(rng: Random) -> Iterator[Step]:
    families = [*values.WORDS.values(), _SHAPES]
    packets = tuple(map(wire.CODEC.encode, _PACKETS))
    payloads = [(b"", *packets), *values.PAYLOADS.values()]
    wide = tuple(
        letter + f"{{{size}}}" for letter in ("\xe9", "\U0001f68c") for size in range(96, 112)
    )
    for turn in count():
        steps = []
        for words, is_wild in product([*families, *_long_names(), wide], (False, True)):
            is_long = "{" in words[0]
            options = (Option.STORED, *[Option.WILDCARD] * is_wild)
            options += _few(rng, Option.REQUESTS, Option.BULK, Option.PRIORITY, chance=0.2)
            # As a first level, a word is a key of the broker's top table.
            variants = [(0, ()), (turn % 2 + 1, ()), (turn % 2 * 2, (Option.BARE,))]
            for place, more in variants[:1] if is_long else variants:
                steps.append(
                    Step(
                        op=Op.NAMES,
                        how="topics",
                        words=words[:: -1 if (turn + place) % 2 else 1],
                        number=place % len(POSITIONS),
                        options=options + more,
                    )
                )
        for words in [*families, *_long_names()[:7]]:
            bare = _few(rng, Option.BARE, chance=0.8 * ("{" not in words[0]))
            for more in ((Option.STORED,), (Option.NEIGHBOUR,)):
                steps.append(Step(op=Op.NAMES, how="clients", words=words, options=bare + more))
            options = bare + _few(rng, Option.NEIGHBOUR)
            steps.append(Step(op=Op.NAMES, how="strays", words=("", *words), options=options))
        for family in payloads:
            options = (Option.STORED, *_few(rng, Option.BULK, Option.PRIORITY))
            words = tuple(each.hex() for each in family)
            steps.append(Step(op=Op.NAMES, how="payloads", words=words, options=options))
        yield from sorted(_shuffled(rng, steps), key=_is_variant)


def _is_variant(step: Step) -> bool:
    """Variants come last, so that each word is first tried once in each role."""
    is_plain = Option.WILDCARD not in step.options and Option.NEIGHBOUR not in step.options
    return not is_plain or step.number > 0 or bool(RUN.search(step.words[0]))


def damages(rng: Random, dialect: Dialect) -> Iterator[Step]:
    """Each kind of damage to each packet. A broker that accepts one has nothing to store."""
    schema, codec, name = tbus(dialect).schema, codec_for(dialect), f"{PLACEHOLDER}!/a"
    message = wire.Publish(topic=name, payload=b"abcd")
    packets: list[wire.Packet] = [
        wire.Connect(keep_alive=60, client_id=name),
        message,
        wire.Publish(topic=name, packet_id=1, timeout=0),  # needs none of its properties
        wire.Publish(topic=name, request=True, packet_id=1, timeout=0, payload=b"abcd"),
        wire.Publish(response=True, packet_id=1, response_destination=name, payload=b"abcd"),
        wire.Bulk(packets=[message, message]),
        wire.Subscribe(packet_id=1, topic_filter=name),
        wire.Unsubscribe(packet_id=1, topic_filter=name),
        wire.Reqack(packet_id=1, request_state=6, response_destination=name, topic=name),
        wire.Msgack(message_id=1, topic=name),
        wire.Pingreq(),
    ]
    # A packet has many lengths, and each can be wrong in two directions.
    kinds = [*DAMAGE, *["length-off-by-one"] * 5, "cut-property"]
    while True:
        steps = [Step(op=Op.TOO_EARLY, how=each) for each in ("ping", "subscribe", "publish")]
        steps += [Step(op=Op.WILD_TOPIC, name=each) for each in ("a/#", "a/#/b", "a#")]
        for packet in packets:
            found = [(it, damaged(packet, it, schema, codec, rng.choice)) for it in kinds]
            found += [("cut-body", each) for each in cut_short(packet, schema, codec)]
            found += [("bad-utf8", each) for each in with_bad_utf8(packet, schema, codec)]
            how = "instead-of-connect" * isinstance(packet, wire.Connect)
            steps += [
                Step(op=Op.DAMAGE, name=kind, data=data.hex(), how=how)
                for kind, data in dict.fromkeys(found)
                if data
            ]
        yield from _shuffled(rng, steps)


def _cycle(rng: Random, how: str, repeat: int, *options: Option, size: int = 0) -> Step:
    options += _few(rng, *CYCLES[how].options, chance=0.35 if repeat < 10_000 else 0.15)
    options += (Option.NEIGHBOUR,) * CYCLES[how].is_mesh
    name = _word(rng) if repeat < 10_000 else "a"
    options = tuple(dict.fromkeys(options))
    return Step(op=Op.CYCLE, how=how, repeat=repeat, name=name, size=size, options=options)


def cycles(rng: Random) -> Iterator[Step]:
    for limit, is_new in cycle(((1024, False), (1024, True), (4096, False), (2048, True))):
        for how in _shuffled(rng, list(CYCLES)):
            options = _few(rng, Option.OLD_ITEMS, chance=0.7) + (Option.NEW_NAMES,) * is_new
            yield _cycle(rng, how, _past(limit), *options)


def long_cycles(rng: Random) -> Iterator[Step]:
    for turn in count():
        for how in [*_DEEPEST, *_shuffled(rng, [it for it in CYCLES if it not in _DEEPEST])]:
            is_new = how in ("answer", "subscribe") if not turn else rng.random() < 0.5
            step = _cycle(rng, how, _past(values.COUNTS[-1]), Option.OLD_ITEMS)
            kept = (it for it in step.options if turn or it in (Option.OLD_ITEMS, Option.NEIGHBOUR))
            options = tuple(dict.fromkeys((*kept, *[Option.NEW_NAMES] * is_new)))
            yield Step(op=Op.CYCLE, how=how, repeat=step.repeat, options=options)


def sizes(rng: Random) -> Iterator[Step]:
    """Every size near each boundary, and enough bytes in all to show a leak."""
    kinds = [how for how, each in CYCLES.items() if each.has_payloads and not each.should]
    while True:
        steps = []
        for how in kinds:
            steps.append(_cycle(rng, how, 600, Option.GROWING))
            steps.append(_cycle(rng, how, 150, size=rng.choice((5000, 40_000, 66_000, 120_000))))
        for edge in values.SIZES[1::3]:
            if 600 < edge <= 1 << 16:
                how = rng.choice(("message", "answer", "store", rng.choice(kinds)))
                steps.append(_cycle(rng, how, 130, Option.GROWING, size=edge - 120))
        steps.append(_cycle(rng, "message", 300, Option.OVERLAP, size=60_000))
        for how in ("message", "answer", "store"):
            steps.append(_cycle(rng, how, 6, size=rng.choice(values.LARGE_SIZES)))
        yield from _shuffled(rng, steps)


def visits(rng: Random) -> Iterator[Step]:
    def visit(state: str, ending: str, repeat: int, number: int) -> Step:
        options = _few(rng, Option.NEW_NAMES, Option.PRIORITY, Option.BULK, chance=0.25)
        options += (Option.NEIGHBOUR,) * (state == "neighbour")
        return Step(
            op=Op.VISIT, how=state, ending=ending, repeat=repeat, number=number, options=options
        )

    while True:
        # Each ending and each state once, before all their pairs.
        yield from (visit("subscribed", each, 1, 3) for each in _shuffled(rng, list(ENDINGS)))
        yield from (visit(each, "disconnect", 2, 3) for each in _shuffled(rng, list(STATES)))
        for endings in (_USUAL_ENDINGS, [each for each in ENDINGS if each not in _USUAL_ENDINGS]):
            steps = []
            for state, ending in product(STATES, endings):
                numbers = (3, 700, 1900, 1900) if state == "publishing" else (1, 2, 3, 8, 200)
                steps.append(visit(state, ending, 2, rng.choice(numbers)))
            steps += [
                visit(each, "disconnect", 4, 190) for each in ("requesting", "starting-clean")
            ]
            yield from _shuffled(rng, steps)


def long_visits(rng: Random) -> Iterator[Step]:
    """Enough connections to fill a broker's table, or use up its file descriptors."""
    for limit in cycle((256, 1024)):
        pairs = [("connected", each) for each in ("reset", "disconnect", "close", "broken")]
        pairs += [("silent", "reset"), ("refused", "close"), ("subscribed", "reset")]
        pairs += [(state, rng.choice(list(ENDINGS))) for state in STATES if state != "fetching"]
        for state, ending in pairs:
            is_cheap = state in ("connected", "silent")
            options = _few(rng, Option.NEW_NAMES, chance=0.5)
            options += (Option.NEIGHBOUR,) * (state == "neighbour")
            repeat, number = _past(limit) if is_cheap else limit // 7, 1 if is_cheap else 8
            yield Step(
                op=Op.VISIT, how=state, ending=ending, repeat=repeat, number=number, options=options
            )


def crowds(rng: Random) -> Iterator[Step]:
    """Many connections or subscriptions at once, and many that act at once."""
    for limit in cycle((256, 1024)):
        steps = [
            Step(op=Op.NAMES, how="clients", repeat=_past(limit), options=(Option.STORED,)),
            Step(op=Op.NAMES, how="topics", repeat=_past(16 * limit)),
            Step(op=Op.NAMES, how="topics", repeat=_past(4 * limit), options=(Option.WILDCARD,)),
        ]
        for how in RACES:
            options = _few(rng, Option.WILDCARD, Option.BULK, Option.MIXED)
            ending = rng.choice(("reset", "abrupt", "early-close"))
            steps.append(Step(op=Op.RACE, how=how, repeat=25, ending=ending, options=options))
        yield from _shuffled(rng, steps)


def _flood(rng: Random, how: str, *options: Option, ending: str = "", seconds: int = 0) -> Step:
    size = rng.choice((3000, 20_000, 60_000, 66_000, 300_000))
    extras = (Option.SECOND_PUBLISHER, Option.SECOND_READER, Option.MIXED, Option.BULK)
    options += _few(rng, *extras, chance=0.25) + _few(rng, Option.CHATTER, chance=0.6)
    return Step(
        op=Op.FLOOD,
        how=how,
        size=size,
        repeat=wire.STALLED_READER_BYTES // (size + 60),
        ending=ending or "disconnect",
        seconds=seconds,
        options=options,
    )


def floods(rng: Random) -> Iterator[Step]:
    while True:
        first = [_flood(rng, "leaves", ending=each) for each in ("reset", "late-close", "broken")]
        first += [_flood(rng, "late", Option.CHATTER), _flood(rng, "prompt")]
        first.append(_flood(rng, "abandoned", ending="reset"))
        first.append(_flood(rng, "leaves", Option.NEIGHBOUR, ending="reset"))
        for how, options in (("prompt", (Option.BULK,)), ("late", (Option.CHATTER, Option.MIXED))):
            first.append(Step(op=Op.FLOOD, how=how, repeat=_past(16384), options=options))
        rest = [_flood(rng, "leaves", ending=each) for each in ENDINGS]
        rest += [_flood(rng, "late", Option.NEIGHBOUR), _flood(rng, "late")]
        yield from _shuffled(rng, first) + _shuffled(rng, rest)


def fillings(rng: Random) -> Iterator[Step]:
    def fill(how: str, number: int, repeat: int, *options: Option, size: int = 0) -> Step:
        options += _few(rng, Option.NEW_NAMES, Option.BULK)
        return Step(op=Op.FILL, how=how, number=number, repeat=repeat, size=size, options=options)

    while True:
        # One of each sort comes first, as a slow broker gets no further.
        yield Step(op=Op.FILL, how="limits", words=("0", "1", "3"))
        yield fill("overflow", rng.randint(8, 40), 30, Option.MIXED)
        yield fill("volume", 1, 200, size=60_000)  # nothing else is due to wake the writer
        yield fill("volume", 1, _past(1024))
        kinds = ((), (Option.REQUESTS,), (Option.PRIORITY,), (Option.MIXED,))
        steps = [fill("overflow", 0, 100, *each) for each in kinds]
        steps += [fill("overflow", rng.randint(3, 40), 30, Option.MIXED) for _ in range(6)]
        steps += [fill("overflow", rng.randint(3, 40), _past(1024), *each) for each in kinds]
        steps += [fill("overflow", each, 5, Option.MIXED, Option.LOWERED) for each in (0, 9, 1030)]
        steps += [
            fill("volume", 1, 200, *_few(rng, Option.MIXED), Option.CHATTER, size=60_000),
            fill("volume", 1, 8, size=rng.choice(values.LARGE_SIZES[:9])),
            fill("volume", 1, _past(4096), *_few(rng, Option.MIXED)),
            fill("volume", 1, 300, Option.NEIGHBOUR, Option.MIXED, size=rng.choice((0, 30_000))),
            Step(op=Op.FILL, how="limits", words=("010", "09", *map(str, values.MEMORY_LIMITS))),
            Step(op=Op.FILL, how="limits", words=_NO_LIMITS),
        ]
        yield from _shuffled(rng, steps)


def extensions(rng: Random, offered: Sequence[str]) -> Iterator[Step]:
    for how in cycle(offered):
        yield Step(
            op=Op.EXTENSION,
            how=how,
            name=_word(rng),
            number=rng.randrange(10_000),
            repeat=rng.choice((5, 5, 20, 150)),
            ending=rng.choice(list(ENDINGS)),
            options=_few(rng, Option.WILDCARD, Option.BULK),
        )


def timers(rng: Random) -> Iterator[Step]:
    def idle(how: str, seconds: int, tenths: int, *options: Option) -> Step:
        options += _few(rng, Option.OLD_ITEMS, Option.CHATTER, Option.STORED)
        ending = rng.choice(("disconnect", "reset", "late-close", "mid-packet"))
        return Step(
            op=Op.IDLE, how=how, seconds=seconds, number=tenths, ending=ending, options=options
        )

    while True:
        # Long enough for a timer that these packets fail to restart to have fired.
        steps = [idle(how, 2, rng.randint(41, 50)) for how in PACKET_KINDS]
        # Varied, to meet each phase of a broker that checks its timers only now and then.
        steps += [idle("ping", seconds, rng.randint(0, 12)) for seconds in (1, 1, 2, 2, 3, 4, 5)]
        steps += [
            Step(op=Op.IDLE, how="ping", seconds=2, ending="mid-packet"),
            Step(op=Op.IDLE, how="ping", seconds=2, options=(Option.CHATTER,)),
            # Longer than the usual defaults, after which a broker might forget the client.
            Step(op=Op.VISIT, how="requesting", seconds=rng.choice((5, 9)), number=2),
            Step(op=Op.IDLE, how="ping", seconds=1, ending="late-close"),
            Step(op=Op.IDLE, how="hesitant"),
            Step(op=Op.IDLE, how="no-limit", seconds=wire.CONNECT_SECONDS + 1),
            Step(op=Op.IDLE, how="no-connect", options=_few(rng, Option.CHATTER, chance=0.5)),
        ]
        yield from _shuffled(rng, steps)


def meshes(rng: Random) -> Iterator[Step]:
    """Brokers that join others. Idle links come early, as a failure must be played twice."""
    for repeat in cycle((3, 100)):
        options = _few(rng, Option.NEW_NAMES, Option.BULK, Option.MIXED)
        yield Step(op=Op.DIAL, repeat=repeat, options=options)
        yield Step(op=Op.DIAL, options=(Option.SILENT_MEMBERS,))
        yield Step(op=Op.JOIN, repeat=repeat, seconds=_IDLE_LINK_SECONDS, options=options)
        yield Step(op=Op.JOIN, repeat=100, options=_few(rng, Option.NEW_NAMES, Option.BULK))


def with_own_brokers(rng: Random) -> Iterator[Step]:
    """These mostly wait, and need a broker to themselves."""
    while True:
        yield Step(op=Op.FILL, how="overflow", number=40, options=(Option.EXPIRED,))
        words = tuple(_shuffled(rng, DEPARTURES))
        yield Step(op=Op.CLIENT_SLOTS, words=words, options=(Option.NEIGHBOUR,))
        yield _flood(rng, "late", Option.CHATTER, seconds=rng.choice((1, 2)))
        expired = (Option.EXPIRED, Option.MIXED)
        yield Step(op=Op.FILL, how="overflow", number=rng.choice((0, 40)), options=expired)
        yield _flood(rng, "silent")
        yield _flood(rng, "late", Option.KEEP_ALIVE, seconds=7)
        yield _flood(rng, "leaves", Option.SECOND_READER, ending="reset", seconds=11)
        how = rng.choice(("late", "leaves"))
        yield Step(op=Op.FLOOD, how=how, ending="reset", size=1 << 20, repeat=72, seconds=1)
