"""Valid packets of TBus or a protocol of its shape, as plain data in the shape of the vectors."""

import itertools
from functools import cache

from hypothesis import strategies as st

from tbus.spec.schema.analysis import fields_of, members
from tbus.spec.schema.expressions import Ref, evaluate
from tbus.spec.schema.model import Bool, Int, List, Text

# Lengths on both sides of where a varint grows.
_TEXT = st.text("at/#$ \0é€🚌", max_size=5) | st.sampled_from(["x" * 127, "é" * 64, "x" * 300])
_BYTES = st.binary(max_size=6) | st.sampled_from([124, 125, 16384]).map(bytes)


def flag_names(message):
    return [each.name for each in members(message.struct) if isinstance(each.type, Bool)]


def values_of(message):
    """The members that are not flags."""
    return [each for each in members(message.struct) if not isinstance(each.type, Bool)]


def holds(condition, flags):
    values = {Ref(("header", name), "bool"): value for name, value in flags.items()}
    return condition is None or evaluate(condition, values)


def is_legal(message, flags):
    return all(holds(field.check, flags) for field in fields_of(message.struct.fields[1].type))


def legal_flags(message):
    names = flag_names(message)
    choices = itertools.product([False, True], repeat=len(names))
    everything = (dict(zip(names, reversed(choice), strict=True)) for choice in choices)
    return [flags for flags in everything if is_legal(message, flags)]


def is_required(member, flags):
    return holds(member.entry.required if member.entry else member.field.when, flags)


def _shapes(protocol, excluded):
    for message in protocol.schema.messages:
        for flags in legal_flags(message) if message.name not in excluded else ():
            present = [each for each in values_of(message) if holds(each.field.when, flags)]
            yield {"type": message.name} | flags, present


def examples(protocol, excluded=()):
    """For each packet type and legal choice of flags, one packet with every value it may have."""

    def value(type_):
        if isinstance(type_, List):
            return [*examples(protocol, type_.item.excluded)][1::4]
        if isinstance(type_, Int):
            return 0x01020304 & type_.highest
        return "té" if isinstance(type_, Text) else "00ff"

    for head, present in _shapes(protocol, excluded):
        yield head | {each.name: value(each.type) for each in present}


@cache
def packets(protocol, excluded=()):
    """A Hypothesis strategy for every valid packet."""
    return st.one_of(_packet(protocol, *shape) for shape in _shapes(protocol, excluded))


def _packet(protocol, head, present):
    required, optional = {}, {}
    for each in present:
        (required if is_required(each, head) else optional)[each.name] = _value(protocol, each.type)
    return st.fixed_dictionaries(required, optional=optional).map(lambda values: head | values)


def _value(protocol, type_):
    if isinstance(type_, Int):
        codes = [code.value for code in type_.codes.codes] if type_.codes else [0, 1]
        return st.integers(0, type_.highest) | st.sampled_from([*codes, type_.highest])
    if isinstance(type_, List):
        return st.lists(packets(protocol, type_.item.excluded), max_size=3)
    return _TEXT if isinstance(type_, Text) else _BYTES.map(bytes.hex)
