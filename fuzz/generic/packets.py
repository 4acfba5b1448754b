"""Valid and damaged packets from a seeded random generator, which is quicker than Hypothesis."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any

from tbus.codec.loading import load
from tbus.codec.runtime import InvalidPacket, MalformedPacket
from tbus.spec.schema import model
from tbus.spec.schema.analysis import content
from tbus.spec.schema.expressions import Path

from ..packets import scalars
from ..packets.damage import DAMAGE
from ..packets.drawing import Chooser, draw_packet
from ..packets.editing import Editor
from .boundaries import boundaries, extremes
from .goals import Goal
from .script import Step

# Ordinary values are few, so that the packets of a script often name the same thing.
_NUMBERS = (1, 2, 3)
_WORDS = ("a", "b", "abc")


def valid(goal: Goal, random: Random, oddness: float = 0) -> Step | None:
    """`oddness` is the chance that any other field has a boundary value or a random one."""
    chooser = partial(_RandomChooser, goal, random, oddness)
    codec = load(goal.variant).CODEC
    found = draw_packet(goal.variant.schema, codec, goal.message.name, chooser, {})
    return Step(found[1], goal.variant) if found else None


@dataclass
class _RandomChooser(Chooser):
    goal: Goal
    random: Random
    oddness: float
    longest: int
    _offered: set[Path] = field(default_factory=set)
    distinct_items = 4
    _is_reached = False  # in a list, only the first item gets the goal's value

    def below(self, limit: int) -> int:
        return self.random.randrange(limit)

    def value(self, type_: model.Scalar) -> Any:
        pick = self.random.choice
        if self.random.random() < self.oddness:
            return pick((pick(extremes(type_)), pick(boundaries(type_)), self._any(type_)))
        match type_:
            case model.Int() | model.VarInt():
                codes = [code.value for code in type_.codes.codes] if type_.codes else _NUMBERS
                return max(type_.lowest, min(pick(codes), type_.highest))
            case model.Bool():
                return pick((False, True))
            case model.Float():
                return pick(_NUMBERS) / 2
        word = pick(_WORDS)[: self.longest]
        return word if isinstance(type_, model.Text) else word.encode()

    def _any(self, type_: model.Scalar) -> Any:
        match type_:
            case model.Int() | model.VarInt():
                return self.random.randint(type_.lowest, type_.highest) >> self.below(type_.bits)
            case model.Bytes():
                return self.random.randbytes(self.below(self.longest + 1))
            case model.Text():
                codes = self.random.choices(range(0x20, 0x7F), k=self.below(self.longest + 1))
                return "".join(map(chr, codes))
        return self.random.choice(extremes(type_))

    def is_present(self, path: Path) -> bool:
        is_needed = self._leads_to_goal(path) and path not in self._offered
        self._offered.add(path)  # in a later item, it may have to be absent for the list to end
        return is_needed or self.random.random() < 0.5

    def count(self, path: Path, least: int, most: int) -> int:
        if self.goal.size is not None and self._reaches_goal(path, model.List):
            return max(least, self.goal.size)
        if self.random.random() < self.oddness / 2 and not self._leads_to_goal(path):
            return least
        return self.random.randint(1, max(1, most)) if most or self._leads_to_goal(path) else 0

    def first_case(self, switch: model.Switch) -> int:
        for index, case in enumerate(switch.cases):
            if any(case is each for each in self.goal.cases):
                return index
        return super().first_case(switch)

    def exact_value(self, type_: model.Scalar, path: Path) -> Any:
        if not self._reaches_goal(path, type(type_)):
            return None
        if self.goal.size is None:
            return self.goal.value
        return ("a" if isinstance(type_, model.Text) else b"a") * self.goal.size

    def _leads_to_goal(self, path: Path) -> bool:
        return self.goal.path[: len(path)] == path

    def _reaches_goal(self, path: Path, kind: type) -> bool:
        is_here = path == self.goal.path and isinstance(content(self.goal.type), kind)
        is_first, self._is_reached = not self._is_reached, self._is_reached or is_here
        return is_here and is_first


def _odd_length(editor: Editor) -> bool:
    if lengths := editor.lengths():
        length = editor.pick(lengths)
        half = length.type.highest // 2  # above it, a signed variable is negative
        likely = (*extremes(length.type), half, half + 1, length.type.highest - 1)
        values = [each for each in likely if scalars.fits(length.type, each)]
        length.set(editor.pick(editor.pick((values, boundaries(length.type)))))
    return bool(lengths)


def _changed_byte(editor: Editor) -> bool:
    data = bytearray(editor.tree.encode())
    data[editor.pick(range(len(data)))] ^= editor.pick(range(1, 0x100))
    editor.tree.data, editor.tree.parts = bytes(data), []
    return True


_DAMAGE: dict[str, Callable[[Editor], bool]] = {
    **DAMAGE,
    "odd-length": _odd_length,
    "changed-byte": _changed_byte,
}


def damaged(step: Step, random: Random) -> Step:
    """The result may still be well-formed, such as with bytes that the schema skips."""
    assert step.variant
    codec = load(step.variant).CODEC
    for kind in random.sample(list(_DAMAGE), len(_DAMAGE)):
        with suppress(InvalidPacket, MalformedPacket):  # as when a prefix has no room
            editor = Editor(codec.decode(step.data), step.variant.schema, codec, random.choice)
            if _DAMAGE[kind](editor) and (data := editor.tree.encode()) != step.data:
                return Step(data, step.variant, damage=kind, original=step.data)
    return step
