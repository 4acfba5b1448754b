"""What sort of script a script is, so that one fault is not reported twice.

Its traits are its kinds of packet and of damage, how it is sent, and which fields have unusual
values. Shrinking makes ordinary all that it can, so the traits that are left point to the fault.
"""

import re
from collections.abc import Hashable, Iterator

from tbus.codec.loading import load
from tbus.codec.runtime import MalformedPacket
from tbus.codec.tree import Part, dissect
from tbus.spec.schema import model

from .script import Ending, Script, Step

LARGEST_ORDINARY = 4  # number, length or count


def traits(script: Script) -> frozenset[Hashable]:
    found: set[Hashable] = set()
    for connection in script.connections:
        found |= {connection.ending} - {Ending.HALF_CLOSE}
        for step in connection.steps:
            found.update(_of_step(step), ["split"] * bool(step.piece_size))
    return frozenset(found)


def _of_step(step: Step) -> Iterator[Hashable]:
    assert step.variant
    if step.ending:
        yield step.ending
        return
    try:
        load(step.variant).CODEC.decode(step.data)
        tree = dissect(step.variant.schema, step.data)
    except MalformedPacket as error:
        yield error.kind, re.sub(r"\[\d+\]", "", error.field)
        return
    yield from _shape(tree)
    for part in tree.walk():
        if not 0 < (amount := _amount(part)) <= LARGEST_ORDINARY:
            yield id(part.type), amount < 0, amount > 0


def _shape(part: Part) -> Iterator[int]:
    """Which fields and cases of the schema it has, outside lists."""
    yield id(part.type)
    if not isinstance(part.type, model.List):
        for inner in part.parts:
            yield from _shape(inner)


def _amount(part: Part) -> float:
    match part.type:
        case model.List():
            return len(part.parts)
        case model.Text() | model.Bytes():
            return len(part.value)
        case model.Int(codes=None) | model.VarInt(codes=None) | model.Float():
            return float(part.value)
    return 1
