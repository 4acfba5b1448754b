"""Turns a Construct schema into the model. It knows kinds of constructs, and no packet."""

import keyword
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import construct
from construct.expr import BinExpr, Path, UniExpr

from .model import (
    ALWAYS,
    NEVER,
    Condition,
    Field,
    Flag,
    Kind,
    Model,
    PacketType,
    Property,
    pascal_case,
)
from .protocols.tbus import fields
from .protocols.tbus.dialect import Dialect, DialectError
from .protocols.tbus.extensions import load
from .protocols.tbus.overlay import extended
from .protocols.tbus.packets import PACKETS
from .protocols.tbus.protocol import tbus


class SchemaError(TypeError):
    """The schema holds something that generators could not reproduce."""


@cache
def model_for(dialect: Dialect, extensions: tuple[str, ...] = ()) -> Model:
    """The model of TBus in one dialect, with the additions of some extensions."""
    overlays = filter(None, (load(name).overlay for name in extensions))
    return replace(walk(extended(PACKETS, overlays), dialect), protocol=tbus(dialect, extensions))


def walk(schema: Iterable[Any], dialect: Dialect) -> Model:
    walked = [_packet(struct, dialect) for struct in schema]
    packets = tuple(packet for packet, _ in walked)
    shifts = {shift for _, shift in walked}
    if len(shifts) != 1:
        raise SchemaError("all packets must give their type the same number of bits")
    _refuse_repeats("packet type", (packet.type for packet in packets))
    _refuse_repeats("packet name", (packet.name for packet in packets))
    values = [value for packet in packets for value in packet.values]
    return Model(
        dialect=dialect,
        type_shift=shifts.pop(),
        packets=packets,
        properties=_distinct_properties(values),
        code_tables=tuple(dict.fromkeys(value.codes for value in values if value.codes)),
    )


def _distinct_properties(values: list[Field]) -> tuple[Property, ...]:
    uses = (replace(value, required=NEVER) for value in values if isinstance(value, Property))
    properties = tuple(sorted(dict.fromkeys(uses), key=lambda each: each.id))
    _refuse_repeats("property", (each.title for each in properties))
    for one, other in pairwise(properties):
        if one.id == other.id:
            raise DialectError(f"{one.title} and {other.title} both have the id 0x{one.id:02X}")
    return properties


def _refuse_repeats(what: str, items: Iterable[object]) -> None:
    for item, count in Counter(items).items():
        if count > 1:
            raise SchemaError(f"the {what} {item} is declared twice")


def _unknown(where: str, node: Any) -> SchemaError:
    return SchemaError(f"{where}: the walker does not understand {type(node).__name__} here")


def _unwrap(node: Any) -> tuple[str, str, Any]:
    """The name, the documentation and the construct in `"name" / construct * "doc"`."""
    name, doc = node.name or "", node.docs
    while isinstance(node, construct.Renamed):
        node = node.subcon
    return name, doc, node


def _packet(node: Any, dialect: Dialect) -> tuple[PacketType, int]:
    name, doc, struct = _unwrap(node)
    if not isinstance(struct, construct.Struct):
        raise _unknown(name, struct)
    if [part.name for part in struct.subcons] != ["header", "body"]:
        raise SchemaError(f"{name}: a packet is a Struct of a header and a body")
    header, body = (_unwrap(part)[2] for part in struct.subcons)
    if not isinstance(body, fields.Sized) or not isinstance(body.subcon, construct.Struct):
        raise _unknown(f"{name}.body", body)

    type_, shift, flags = _header(name, header)
    by_name = {flag.name: flag for flag in flags}
    checks = [part for part in body.subcon.subcons if isinstance(part, construct.Check)]
    breaches = [_condition(name, check.func, by_name, negated=True) for check in checks]
    packet = PacketType(
        name=name,
        type=type_,
        doc=doc,
        header=type_ << shift,
        flags=flags,
        reserved_mask=(1 << shift) - 1 - sum(flag.mask for flag in flags),
        forbidden=Condition(tuple(tests for each in breaches for tests in each.alternatives)),
        body=tuple(
            field
            for part in body.subcon.subcons
            if not isinstance(part, construct.Check)
            for field in _field(f"{name}.{part.name}", *_unwrap(part), by_name, dialect)
        ),
    )
    _check_packet(packet)
    return packet, shift


def _check_packet(packet: PacketType) -> None:
    named: list[Flag | Field] = [*packet.flags, *packet.values]
    _refuse_repeats(f"{packet.name} field", (each.name for each in named))
    for each in named:
        if not each.name.isidentifier() or keyword.iskeyword(each.name) or each.name == "type":
            raise SchemaError(f"{packet.name}: {each.name!r} cannot be the name of a field")
    for field in packet.body[:-1]:
        if field.kind in (Kind.BYTES, Kind.PACKETS):
            raise SchemaError(f"{packet.name}.{field.name} takes the rest, so it must come last")


def _header(packet: str, node: Any) -> tuple[int, int, tuple[Flag, ...]]:
    """The type, its shift and the flags of a one-byte BitStruct."""
    if not isinstance(node, construct.Transformed) or node.sizeof() != 1:
        raise _unknown(f"{packet}.header", node)
    (name, _, first), *rest = map(_unwrap, node.subcon.subcons)
    if name != "type" or not isinstance(first, construct.Const):
        raise SchemaError(f"{packet}.header must begin with a constant named type")
    bit = shift = 8 - first.sizeof()
    flags = []
    for name, doc, part in rest:
        bit -= part.sizeof()
        if part is construct.Flag:
            flags.append(Flag(name, bit, doc))
        elif not (isinstance(part, construct.Const) and part.value == 0):
            raise _unknown(f"{packet}.header.{name}", part)
    return first.value, shift, tuple(reversed(flags))


def _field(
    where: str, name: str, doc: str, node: Any, flags: Mapping[str, Flag], dialect: Dialect
) -> Iterator[Field]:
    """The field that a construct stands for, if this dialect has it."""
    if isinstance(node, fields.InDialect):
        if getattr(dialect, node.key):
            yield from _field(where, name, doc, node.subcon, flags, dialect)
    elif isinstance(node, construct.IfThenElse) and node.elsesubcon is construct.Pass:
        when = _condition(where, node.condfunc, flags)
        yield Field(name=name, doc=doc, when=when, **_scalar(where, node.thensubcon))
    elif isinstance(node, fields.Properties):
        entries = (_property(where, entry, flags, dialect) for entry in node.allowed)
        by_id = tuple(sorted(entries, key=lambda entry: entry.id))
        yield Field(name=name, doc=doc, kind=Kind.PROPERTIES, properties=by_id)
    elif isinstance(node, fields.Packets):
        yield Field(name=name, doc=doc, kind=Kind.PACKETS, excluded=node.excluded)
    elif node is construct.GreedyBytes:
        yield Field(name=name, doc=doc, kind=Kind.BYTES)
    else:
        yield Field(name=name, doc=doc, **_scalar(where, node))


def _scalar(where: str, node: Any) -> dict[str, Any]:
    if isinstance(node, fields.UInt):
        return {"kind": Kind.UINT, "size": node.size, "codes": node.codes}
    if node is fields.String:
        return {"kind": Kind.STRING}
    raise _unknown(where, node)


def _property(
    where: str, entry: fields.Property, flags: Mapping[str, Flag], dialect: Dialect
) -> Property:
    # Dialect files and generators spell the title from the name.
    if entry.title != pascal_case(entry.name):
        raise SchemaError(f"{where}: spell the property {entry.title} as {pascal_case(entry.name)}")
    return Property(
        id=dialect.property_id(entry.title, entry.id),
        name=entry.name,
        doc=entry.doc,
        required=_condition(where, entry.required, flags),
        **_scalar(f"{where}.{entry.title}", entry.value),
    )


def _condition(
    where: str, node: Any, flags: Mapping[str, Flag], negated: bool = False
) -> Condition:
    """A `this` expression over header flags, as alternatives of conjunctions."""
    if isinstance(node, bool):
        return ALWAYS if node != negated else NEVER
    if isinstance(node, Path):
        for name, flag in flags.items():
            if repr(node) == repr(construct.this._.header[name]):
                return Condition((((flag, not negated),),))
        raise SchemaError(f"{where}: {node!r} is not a flag of this packet")
    if isinstance(node, UniExpr) and node.op is operator.not_:
        return _condition(where, node.operand, flags, not negated)
    if isinstance(node, BinExpr) and node.op in (operator.and_, operator.or_):
        left = _condition(where, node.lhs, flags, negated).alternatives
        right = _condition(where, node.rhs, flags, negated).alternatives
        if (node.op is operator.or_) != negated:
            return Condition(left + right)
        return Condition(tuple(one + other for one in left for other in right))
    raise _unknown(where, node)
