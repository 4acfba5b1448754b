"""Hypothesis strategies for valid and damaged packets, made from the model alone."""

from collections.abc import Iterable
from typing import Any, NamedTuple, get_args

from hypothesis import assume
from hypothesis import strategies as st

from tbus.codec import codec_for, wire
from tbus.spec import Dialect
from tbus.spec.model import Field, Kind, Model, PacketType, Property
from tbus.spec.walker import model_for

from .packets.damage import DAMAGE, damaged

__all__ = ["DAMAGE_KINDS", "DamagedPacket", "damaged_packets", "packets"]

DAMAGE_KINDS: tuple[str, ...] = tuple(DAMAGE)

_CLASSES = {each.NAME: each for each in get_args(wire.Packet)}
_AROUND_A_LONGER_LENGTH = st.sampled_from([126, 127, 128, 129])
_TEXT = st.text(max_size=12) | _AROUND_A_LONGER_LENGTH.map("t".__mul__)
_BYTES = st.binary(max_size=12) | _AROUND_A_LONGER_LENGTH.map(bytes)


class DamagedPacket(NamedTuple):
    """Bytes that are not one well-formed packet, and which of DAMAGE_KINDS made them so."""

    data: bytes
    kind: str


def packets(
    *, types: Iterable[str] | None = None, **fields: st.SearchStrategy[Any]
) -> st.SearchStrategy[wire.Packet]:
    """Valid packets, of the named `types` or of all. They are the same in every dialect.

    A keyword replaces the strategy of the flag or field with that name, as in
    `packets(types=["PUBLISH"], topic=st.just("t"))`.
    """
    model = model_for(Dialect())
    names = [each.name for each in model.packets]
    chosen = names if types is None else list(types)
    known = {each.name for layout in model.packets for each in layout.flags}
    known |= {each.name for layout in model.packets for each in layout.values}
    if unknown := sorted({*chosen} - {*names}) + sorted({*fields} - known):
        raise ValueError(f"the schema has no packet or field named {', '.join(unknown)}")
    return st.one_of([_packet(model, model.packet(name), fields) for name in chosen])


@st.composite
def _packet(
    draw: st.DrawFn, model: Model, layout: PacketType, given: dict[str, st.SearchStrategy[Any]]
) -> wire.Packet:
    values = {flag.name: draw(given.get(flag.name, st.booleans())) for flag in layout.flags}
    for flag in layout.flags:
        header = sum(each.mask for each in layout.flags if values[each.name])
        if layout.forbidden.holds(header) and flag.name not in given:
            values[flag.name] = False
    header = sum(each.mask for each in layout.flags if values[each.name])
    assume(not layout.forbidden.holds(header))
    for field in layout.values:
        is_wanted = field.when.holds(header)
        if isinstance(field, Property) and not field.required.holds(header):
            is_wanted = draw(st.booleans())
        if is_wanted:
            strategy = given[field.name] if field.name in given else _value(model, field, given)
            values[field.name] = draw(strategy)
    packet: wire.Packet = _CLASSES[layout.name](**values)
    return packet


def _value(
    model: Model, field: Field, given: dict[str, st.SearchStrategy[Any]]
) -> st.SearchStrategy[Any]:
    if field.kind is Kind.UINT:
        numbers = st.integers(0, 256**field.size - 1)
        codes = [code.value for code in field.codes.codes] if field.codes else []
        return st.sampled_from(codes) | numbers if codes else numbers
    if field.kind is Kind.PACKETS:
        inner = [each for each in model.packets if each.name not in field.excluded]
        return st.lists(st.one_of([_packet(model, each, given) for each in inner]), max_size=4)
    return _TEXT if field.kind is Kind.STRING else _BYTES


@st.composite
def damaged_packets(
    draw: st.DrawFn,
    dialect: Dialect | None = None,
    *,
    of: st.SearchStrategy[wire.Packet] | None = None,
    kinds: Iterable[str] = DAMAGE_KINDS,
) -> DamagedPacket:
    """A packet from `of`, with one damage that makes it malformed in `dialect`."""
    model, codec = model_for(dialect or Dialect()), codec_for(dialect)
    if unknown := sorted(set(kinds := list(kinds)) - set(DAMAGE)):
        raise ValueError(f"there is no damage named {', '.join(unknown)}")
    packet = draw(packets() if of is None else of)
    # Not every damage applies to every packet, or leaves it malformed: take the first that does.
    first = draw(st.integers(0, len(kinds) - 1))
    for kind in kinds[first:] + kinds[:first]:
        data = damaged(packet, kind, model, codec, lambda choices: draw(st.sampled_from(choices)))
        if data is not None:
            return DamagedPacket(data, kind)
    assume(False)
    raise AssertionError("unreachable")
