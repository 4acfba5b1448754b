"""The scripts of a campaign, from several sources that share its time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from random import Random

from tbus.spec.protocol import Protocol

from ..engine.budget import Budget
from . import packets
from .boundaries import SWEPT
from .goals import Goal, at_boundaries, parts_of, swept
from .script import Ending, Script, Step

MOST_PACKETS = 16  # in one script, apart from those that open it
_LARGEST = (1 << 16) + 1  # string or list
_LARGEST_GENTLE = (1 << 10) + 1
_MOST_PIECES = 12
_ODDNESS = (0, 0.3, 0.8)


class Plan(Budget[Script]):
    def __init__(self, protocol: Protocol, seed: int, *, disruptive: bool) -> None:
        super().__init__()
        self._seed = seed
        self._largest = _LARGEST if disruptive else _LARGEST_GENTLE
        variants = [each for each in protocol.variants if each.sender != "server"]
        self._parts = [part for variant in variants for part in parts_of(variant)]
        self._kinds = [part for part in self._parts if part.is_kind]
        sources: dict[str, Callable[[Random], Iterable[Script]]] = {
            "boundaries": self._boundaries,
            "damage": self._damage,
            "sequences": self._sequences,
            "sweep": partial(self._sweep, 1),
            "sweep in batches": partial(self._sweep, MOST_PACKETS),
        }
        for name, source in sources.items():
            self.add(name, _endless(source, Random(f"{seed}/{name}")), share=1)

    def possible_probes(self) -> Iterator[Script]:
        """Each handshake alone, and then with an ordinary packet of each kind."""
        for variant in dict.fromkeys(each.variant for each in self._kinds):
            if variant.handshake:
                yield Script(steps=_handshake(variant))
        random = Random(self._seed)
        for kind in self._kinds:
            if step := packets.valid(kind, random):
                yield Script(steps=(*_handshake(kind.variant), step))

    def _boundaries(self, random: Random) -> Iterator[Script]:
        goals = [goal for part in self._parts for goal in at_boundaries(part, self._largest)]
        for goal in random.sample(goals, len(goals)):
            if step := packets.valid(goal, random, random.choice(_ODDNESS[:2])):
                yield self._around([step], random)

    def _sweep(self, batch: int, random: Random) -> Iterator[Script]:
        """A batch is quicker, but the server may close the connection at its first packet."""
        parts = [part for part in self._parts if swept(part, SWEPT[:1])]
        batches = [(part, at) for part in parts for at in SWEPT[::batch]]
        for part, start in random.sample(batches, len(batches)):
            goals = swept(part, SWEPT[start : start + batch])
            drawn = filter(None, (packets.valid(goal, random) for goal in goals))
            if steps := [replace(step, is_pipelined=at > 0) for at, step in enumerate(drawn)]:
                variant = part.variant
                first = self._some(variant, int(batch > 1 and random.random() < 0.5), 0, random)
                yield Script(steps=(*_handshake(variant), *first, *steps))

    def _damage(self, random: Random) -> Iterator[Script]:
        for part in random.sample(self._parts, len(self._parts)):
            if step := packets.valid(part, random, random.choice((0, 0, 0.3))):
                after = self._some(part.variant, int(random.random() < 0.2), 0, random)
                yield self._around([packets.damaged(step, random), *after], random)

    def _sequences(self, random: Random) -> Iterator[Script]:
        for kind in self._kinds:
            count, oddness = random.choice((1, 2, 2, 3, 4, 8)), random.choice(_ODDNESS)
            if steps := self._some(kind.variant, count, oddness, random):
                if random.random() < 0.25:
                    steps += [random.choice(steps)] * random.choice((1, 2, MOST_PACKETS - count))
                yield self._around(steps, random)

    def _some(self, variant: Protocol, count: int, oddness: float, random: Random) -> list[Step]:
        kinds: list[Goal] = [each for each in self._kinds if each.variant is variant]
        drawn = (packets.valid(kind, random, oddness) for kind in random.choices(kinds, k=count))
        return list(filter(None, drawn))

    def _around(self, steps: list[Step], random: Random) -> Script:
        """Choose what comes before the steps, how they are sent, and how the connection ends."""
        variant = steps[0].variant
        assert variant
        handshake = _handshake(variant) if random.random() < 0.85 else ()
        steps = [*handshake, *self._some(variant, random.choice((0, 0, 0, 1)), 0, random), *steps]
        if (way := random.random()) < 0.1:
            at = random.randrange(len(steps))
            size = len(steps[at].data)
            piece_size = random.choice((1, random.randint(1, max(1, size - 1))))
            steps[at] = replace(steps[at], piece_size=max(piece_size, size // _MOST_PIECES))
        elif way < 0.5:
            steps[1:] = [replace(each, is_pipelined=True) for each in steps[1:]]
        [ending] = random.choices(list(Ending), weights=(18, 1, 1))
        return Script(steps=tuple(steps), ending=ending)


def _handshake(variant: Protocol) -> tuple[Step, ...]:
    return tuple(Step(data, variant) for data in variant.handshake)


def _endless(source: Callable[[Random], Iterable[Script]], random: Random) -> Iterator[Script]:
    """A round that gives nothing gives an empty connection, so that the campaign keeps its time."""
    while True:
        scripts = iter(source(random))
        yield next(scripts, Script())
        yield from scripts
