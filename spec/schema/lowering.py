"""Turns constructs into the types of the model.

A construct of one's own takes part through a method `describe(site)`. It returns a type, or None
if it is not on the wire with these `site.params`, and can call `lower_type` on what it holds.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import construct
from construct.lib import bytes2bits, swapbytes

from .analysis import bit_size, content, is_member, value_type
from .expressions import (
    FALSE,
    TRUE,
    Expr,
    Literal,
    Value,
    binary,
    in_words,
    leaves,
    negated,
)
from .leaves import as_text, leaf
from .model import (
    Aligned,
    Bits,
    Bool,
    Case,
    Complaint,
    Computed,
    Field,
    Given,
    Int,
    List,
    Nothing,
    Prefixed,
    Record,
    Sized,
    Struct,
    Switch,
    Tagged,
    Terminated,
    ToEnd,
    Type,
    Until,
    VarInt,
)
from .names import identifier, unused
from .site import Site

_UNSUPPORTED = "{} cannot be reproduced in generated code; {}"
_REMEDIES = (
    ((construct.Adapter,), "keep the construct inside it, and convert the value afterwards"),
    ((construct.Select, construct.Union), "choose with Switch or If, on an earlier field"),
    ((construct.Pointer, construct.Peek, construct.Seek), "list the fields in wire order"),
    ((construct.Const, construct.Rebuild, construct.Default), "make it a field of a Struct"),
)


def bare(node: Any) -> Any:
    """The construct in `"name" / construct * "doc"`."""
    while isinstance(node, construct.Renamed | construct.Hex | construct.HexDump):
        node = node.subcon
    return node


def lower_type(node: Any, site: Site) -> Type:
    node = bare(node)
    if hasattr(type(node), "describe"):
        return node.describe(site) or Nothing()
    if found := leaf(node, site):
        return found
    if isinstance(node, construct.Enum):
        number = lower_type(node.subcon, site)
        if isinstance(number, Int | VarInt):
            return replace(number, codes=site.code_table(node))
    if site.in_bits:
        raise site.error(f"a BitStruct can hold numbers and flags, not {type(node).__name__}")
    if (
        found := _record(node, site)
        or _sized(node, site)
        or _list(node, site)
        or _choice(node, site)
    ):
        return found
    if node is construct.Pass or node is construct.Terminated:
        return Nothing()
    if isinstance(node, construct.Computed):
        return Computed(site.this.value(node.func))
    remedies = (remedy for kinds, remedy in _REMEDIES if isinstance(node, kinds))
    remedy = next(remedies, "read those bytes with Bytes or GreedyBytes")
    raise site.error(_UNSUPPORTED.format(type(node).__name__, remedy))


def _record(node: Any, site: Site) -> Record | None:
    if isinstance(node, construct.Struct | construct.Sequence):
        name, inside = site.in_record()
        return Struct(name, lower_fields(node.subcons, inside))
    if isinstance(node, construct.FlagsEnum):
        return _flags(node, site)
    if isinstance(node, construct.Restreamed) and node.decoder is bytes2bits:
        raise site.error("the fields of a BitStruct must have fixed widths, and no conditions")
    if not isinstance(node, construct.Transformed):
        return None
    if node.decodefunc is bytes2bits and isinstance(bare(node.subcon), construct.Struct):
        return _bits(bare(node.subcon).subcons, site)
    if node.decodefunc is swapbytes and isinstance(bits := lower_type(node.subcon, site), Bits):
        return replace(bits, little=not bits.little)
    return None


def _bits(parts: Iterable[Any], site: Site) -> Bits:
    name, inside = site.in_record()
    bits = Bits(name, lower_fields(parts, replace(inside, in_bits=True)))
    if not all(isinstance(field.type, Int | Bool) and not field.when for field in bits.fields):
        raise site.error("a BitStruct can hold only numbers and flags; put the rest after it")
    if bit_size(bits) not in range(8, 65, 8):
        raise site.error(f"it has {bit_size(bits)} bits; a BitStruct needs 1 to 8 whole bytes")
    return bits


def _flags(node: Any, site: Site) -> Bits:
    number = lower_type(node.subcon, site)
    if not isinstance(number, Int) or any(
        mask.bit_count() != 1 or mask >> number.bits for mask in node.flags.values()
    ):
        raise site.error("each flag of a FlagsEnum must be one bit of an integer; use a BitStruct")
    labels = [node.reverseflags.get(1 << bit) for bit in reversed(range(number.bits))]
    parts = [label / construct.Flag if label else construct.Padding(1) for label in labels]
    return replace(_bits(parts, site), little=number.little)


def _sized(node: Any, site: Site) -> Type | None:
    match node:
        case construct.Prefixed():
            prefix = _prefix(node.lengthfield, site, node.includelength)
            return Sized(prefix, lower_type(node.subcon, site))
        case construct.FixedSized() | construct.Padded():
            size = Given(site.this.number(node.length))
            return Sized(size, lower_type(node.subcon, site), getattr(node, "pattern", b"\0")[0])
        case construct.NullTerminated(include=False, consume=True, require=True):
            return Sized(Terminated(node.term), lower_type(node.subcon, site))
        case construct.Aligned(modulus=int(modulus)) if modulus > 1:
            return Sized(Aligned(modulus), lower_type(node.subcon, site), node.pattern[0])
        case construct.StringEncoded(subcon=raw):
            inner = getattr(raw, "subcon", None)
            strip = isinstance(inner, construct.NullStripped) and not any(inner.pad)
            if inner and strip and isinstance(raw, construct.FixedSized):
                raw = construct.FixedSized(raw.length, inner.subcon)
            return as_text(lower_type(raw, site), node.encoding, strip, site)
    return None


def _prefix(node: Any, site: Site, counts_itself: bool = False) -> Prefixed:
    number = lower_type(node, site)
    if not isinstance(number, Int | VarInt) or (counts_itself and isinstance(number, VarInt)):
        raise site.error("a length must be an integer, of a fixed width if it counts itself")
    return Prefixed(number, counts_itself)


def _list(node: Any, site: Site) -> List | None:
    inside = site.in_item()
    match node:
        case construct.Array(discard=False):
            count = Given(site.this.number(node.count))
            return List(lower_type(node.subcon, inside), count)
        case construct.GreedyRange(discard=False):
            return List(lower_type(node.subcon, inside), ToEnd())
        case construct.RepeatUntil(discard=False):
            item = lower_type(node.subcon, inside)
            this = replace(site.this, item=(inside.path, item))
            return List(item, Until(this.condition(node.predicate)))
        case construct.FocusedSeq(parsebuildfrom="items", subcons=[count, items]) if isinstance(
            bare(count), construct.Rebuild
        ) and isinstance(
            bare(items), construct.Array
        ):  # what PrefixedArray stands for; it adds a context
            prefix = _prefix(bare(count).subcon, site)
            return List(lower_type(bare(items).subcon, site.in_scope().in_item()), prefix)
    return None


def _choice(node: Any, site: Site) -> Switch | None:
    taken: set[str] = set()

    def case(values: tuple[Value, ...], label: str, part: Any) -> Iterator[Case]:
        if bare(part) is not construct.Error:
            name = unused(identifier(label, "case"), taken)
            yield Case(values, name, lower_type(part, site.in_case(name)))

    if isinstance(node, construct.IfThenElse):
        on = site.this.condition(node.condfunc)
        return Switch(
            on, (*case((True,), "then", node.thensubcon), *case((), "otherwise", node.elsesubcon))
        )
    if not isinstance(node, construct.Switch):
        return None
    on = site.this.value(node.keyfunc)
    cases: list[Case] = []
    for part in {id(part): part for part in node.cases.values()}.values():
        keys = [key for key, other in node.cases.items() if other is part]
        if bare(part) is construct.Error and bare(node.default) is not construct.Error:
            raise site.error(f"the case {keys[0]!r} is Error; put a Check before the Switch")
        values = tuple(_key(node.keyfunc, key, on, site) for key in keys)
        cases += case(values, part.name or getattr(keys[0], "name", str(keys[0])), part)
    return Switch(on, (*cases, *case((), "other", node.default)))


def _key(subject: Any, key: Any, on: Expr, site: Site) -> Value:
    value = site.this.compared_with(subject, key)
    if not isinstance(value, Literal) or value.type != on.type:
        raise site.error(f"{subject} is never {key!r}")
    return value.value


def lower_fields(nodes: Iterable[Any], site: Site) -> tuple[Field, ...]:
    parts = list(nodes)
    labels = [part.name or "" for part in parts]
    for label in filter(None, labels):
        if labels.count(label) > 1:
            raise site.error(f"the field {label} is declared twice")
    # A name that can stay as it is comes first, so that no made-up one takes it.
    order = sorted(range(len(parts)), key=lambda at: identifier(labels[at]) != labels[at])
    names = {at: unused(_wanted_name(parts[at]), site.member_names) for at in order}
    fields = (_field(part, names[at], site) for at, part in enumerate(parts))
    return tuple(filter(None, fields))


def _wanted_name(node: Any) -> str:
    if isinstance(bare(node), construct.Check):
        return identifier(node.name or "check")
    is_filler = isinstance(bare(node), construct.Const | construct.Padded)
    return identifier(node.name or ("reserved" if is_filler else "unnamed"))


def _field(node: Any, name: str, outer: Site) -> Field | None:
    field = Field(name, Nothing(), node.docs, node.name or "")
    site = outer.in_field(name, field.label)
    node = bare(node)
    when: Expr = TRUE
    while isinstance(node, construct.IfThenElse) and node.elsesubcon is construct.Pass:
        when = binary("and", when, site.this.condition(node.condfunc))
        node = bare(node.thensubcon)
    field = _filled(field, node, site)
    is_absent = hasattr(type(node), "describe") and isinstance(field.type, Nothing)
    if when == FALSE or is_absent:
        return None
    inner = content(field.type)
    inline = isinstance(inner, Tagged) or (isinstance(inner, Record) and not inner.name)
    if inline and when != TRUE:
        raise site.error("it has no class of its own, so it cannot have a condition")
    site.this.scope.fields[field.label] = (site.path, field.type)
    return replace(field, when=None if when == TRUE else when, inline=inline)


def _filled(field: Field, node: Any, site: Site) -> Field:
    """The field with its type, and with what decides its value."""
    if isinstance(node, construct.Check):
        rule = site.this.condition(node.func)
        return replace(field, check=rule, complaint=_check_complaint(rule))
    if isinstance(node, construct.Padded) and node.subcon is construct.Pass:
        padding = Int(node.length) if site.in_bits else lower_type(node, site)
        return replace(field, type=padding, hidden=True)
    if not isinstance(node, construct.Const | construct.Rebuild | construct.Default):
        field = replace(field, type=lower_type(node, site))
        is_empty = isinstance(content(field.type), Nothing) and is_member(field)
        return replace(field, hidden=is_empty)
    field = replace(field, type=lower_type(node.subcon, site))
    kind = value_type(field.type)
    if isinstance(node, construct.Rebuild):
        if kind not in ("int", "bool"):
            raise site.error("only a number or a flag can be rebuilt")
        this = site.this_in_rebuild
        read = this and (this.number if kind == "int" else this.condition)
        return replace(field, rebuild=read(node.func) if read else TRUE)
    value = _constant(node.value, field.type)
    if isinstance(node, construct.Default):
        return replace(field, default=value)
    if value is None:
        raise site.error("a Const must be a whole number, a flag or a string")
    is_spare = site.in_bits and not field.label
    why = "reserved flag bit" if is_spare else f"must be {value!a}"
    return replace(
        field, const=value, complaint=Complaint("flags" if is_spare else field.name, why)
    )


def _constant(value: Any, type_: Type) -> Value | None:
    inner = content(type_)
    if isinstance(inner, Int | VarInt) and inner.codes and isinstance(value, str):
        return next((code.value for code in inner.codes.codes if code.label == value), None)
    kinds = {"bool": bool, "int": int, "str": str, "bytes": bytes}
    kind = kinds.get(value_type(inner) or "")
    fits = kind and isinstance(value, int if kind is bool else kind)
    return kind(value) if kind and fits else None


def _check_complaint(rule: Expr) -> Complaint:
    used = list(leaves(rule))
    if len(used) > 1 and all(each.type == "bool" for each in used):
        breach = in_words(negated(rule))
        return Complaint("flags", f"flags that conflict: {breach}", f"conflict: {breach}")
    name = used[0].path[-1] if used else "check"
    why = f"breaks the rule: {in_words(rule)}"
    return Complaint(name, why, why)
