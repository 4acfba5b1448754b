"""Turns constructs into the types of the model.

A construct of one's own takes part through a method `describe(site)`. It returns a type, or None
if it is not on the wire with these `site.params`, and can call `lower_type` on what it holds.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import construct
from construct.lib import bytes2bits, swapbitsinbytes, swapbytes

from .analysis import bit_size, content, fields_of, is_member, uses_all
from .bit_runs import flag_parts, runs
from .expressions import FALSE, MORE, TRUE, Expr, Literal, Value, binary, negated
from .leaves import as_text, leaf
from .model import (
    Aligned,
    Bits,
    Case,
    Computed,
    Field,
    Float,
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
from .shown import formula, shown_mapping
from .site import Site
from .unwrapping import bare, is_mapping, is_stock, optional, prefixed_array, transformed
from .values import checked, is_rule, ruled

_REMEDIES = (
    (construct.Checksum, "declare the field that holds it, and compute it in your own code"),
    (construct.LazyBound, "a schema cannot hold itself, so read the inner part as bytes"),
    (construct.Select | construct.Union, "choose with Switch or If, on an earlier field"),
    (
        construct.Pointer | construct.Peek | construct.Seek | type(construct.Tell),
        "list the fields in wire order, and give lengths with Prefixed or FixedSized",
    ),
    (construct.NullTerminated, "leave out `include`, `consume` and `require`"),
    (construct.NullStripped, "use PaddedString, or read the bytes with their padding"),
    (
        construct.Transformed | construct.Restreamed,
        "ByteSwapped works on numbers and BitStructs, and BitsSwapped on flags; "
        "read anything else as Bytes, and turn it around in your own code",
    ),
    (construct.LazyStruct | construct.LazyArray, "use Struct or Array"),
    (
        construct.Subconstruct,
        "keep the construct inside it, and convert the value in your own code",
    ),
)


def lower_type(node: Any, site: Site) -> Type:
    node = bare(node)
    site.count_part()
    if not isinstance(node, construct.Construct):
        raise site.error(f"{node!r} is not a construct; for no bytes, write Pass")
    if name := site.shared.given_names.get(node):
        site = replace(site, class_name=name)
    if hasattr(type(node), "describe"):
        return node.describe(site) or Nothing()
    if is_stock(node):
        for lower in leaf, _coded, _record, _sized, _list, _choice, _other:
            if found := lower(node, site):
                return found
    remedies = (remedy for kinds, remedy in _REMEDIES if isinstance(node, kinds))
    remedy = next(remedies, "read those bytes with Bytes or GreedyBytes")
    raise site.error(f"{type(node).__name__} cannot be reproduced in generated code; {remedy}")


def _coded(node: Any, site: Site) -> Type | None:
    if not isinstance(node, construct.Enum) or is_mapping(node):
        return None
    number = lower_type(node.subcon, site)
    if not isinstance(number, Int | VarInt):
        raise site.error("an Enum must name strings, or whole numbers of up to 64 bits; use Bytes")
    return replace(number, codes=site.code_table(node, node.ksymapping))


def _other(node: Any, site: Site) -> Type | None:
    if node in (construct.Pass, construct.Terminated, construct.Index) or isinstance(
        node, construct.Probe
    ):
        return Nothing()
    if isinstance(node, construct.Computed):
        if value := site.this.shown(node.func):
            return Computed(value)
        site.this.scope.unknown.add(site.path)
        return Nothing(formula(node.func, site.this))
    if isinstance(node, construct.Default):
        return lower_type(node.subcon, site)
    is_rule_alone = is_rule(node) or isinstance(node, construct.Check) or node is construct.Error
    if is_rule_alone or optional(node) is not None:
        return replace(_holder(node, "value" / node, site), value_of="value")
    is_copy = isinstance(node, construct.RawCopy)
    return _holder(node, "value" / node.subcon, site) if is_copy else None


def _holder(node: Any, part: Any, site: Site) -> Struct:
    """A record for one field, where Construct has no context of its own."""
    name, inside = site.in_record(node)
    return Struct(name, lower_fields([part], replace(inside, reads=site.this.scope)))


def _record(node: Any, site: Site) -> Type | None:
    if isinstance(node, construct.Struct | construct.Sequence | construct.FocusedSeq):
        if prefixed_array(node):
            return None
        stops = any(isinstance(bare(each), construct.StopIf) for each in node.subcons)
        if stops and isinstance(node, construct.FocusedSeq):
            raise site.error("a StopIf here ends what is around it; end a list with RepeatUntil")
        name, inside = site.in_record(node)
        return _as_parsed(Struct(name, lower_fields(node.subcons, inside)), node)
    if isinstance(node, construct.FlagsEnum):
        if not isinstance(number := lower_type(node.subcon, site), Int):
            raise site.error("a FlagsEnum must name the bits of an integer of a fixed width")
        flags = _bit_struct(flag_parts(node, number.bits, site), node, site)
        return _swapped(flags) if number.little else flags
    if (inner := transformed(node, bytes2bits)) is not None:
        is_struct = isinstance(bare(inner), construct.Struct | construct.Sequence)
        if is_struct:
            return _as_parsed(_bit_struct(bare(inner).subcons, node, site), bare(inner))
        return replace(_bit_struct(["value" / inner], node, site), value_of="value")
    if (inner := transformed(node, swapbytes)) is not None:
        return _swapped(lower_type(inner, site))
    if (inner := transformed(node, swapbitsinbytes)) is not None:
        bits = lower_type(inner, site)
        flags_only = all(each.hidden or bit_size(each.type) == 1 for each in fields_of(bits))
        if isinstance(bits, Bits) and flags_only:
            return _swapped(replace(bits, fields=bits.fields[::-1]))
    return None


def _as_parsed(record: Record, node: Any) -> Record:
    focus = vars(node).get("parsebuildfrom")  # of a FocusedSeq
    return replace(
        record,
        is_sequence=isinstance(node, construct.Sequence),
        value_of=focus if isinstance(focus, str) else "",
    )


def _swapped(type_: Type | None) -> Type | None:
    if isinstance(type_, Int | Float | Bits):
        return replace(type_, little=not type_.little and bit_size(type_) > 8)
    return None


def _bit_struct(parts: Iterable[Any], node: Any, site: Site) -> Record:
    name, inside = site.in_record(node)
    found = runs(parts, site)
    if len(found) == 1 and isinstance(found[0], list):
        return Bits(name, lower_fields(found[0], replace(inside, in_bits=True)))
    fields: list[Field] = []
    for run in found:
        if isinstance(run, list):
            run_name = unused("bits", inside.member_names)
            below = replace(inside, path=(*inside.path, run_name), in_bits=True)
            fields.append(Field(run_name, Bits("", lower_fields(run, below)), inline=True))
        else:
            fields += lower_fields([run], inside)
    return Struct(name, tuple(fields))


def _sized(node: Any, site: Site) -> Type | None:
    match node:
        case construct.Prefixed():
            prefix = _prefix(node.lengthfield, site, node.includelength)
            inner = lower_type(node.subcon, site)
            return Sized(prefix, inner, None if _is_exact(node.subcon, inner) else 0)
        case construct.FixedSized() | construct.Padded():
            size, inner = Given(site.this.number(node.length)), lower_type(node.subcon, site)
            padding = getattr(node, "pattern", b"\0")[0]
            return Sized(size, inner, None if _ends_in_terminated(node.subcon) else padding)
        case construct.NullTerminated(include=False, consume=True, require=True):
            return Sized(Terminated(node.term), lower_type(node.subcon, site))
        case construct.Aligned(modulus=int(modulus)) if modulus > 1:
            return Sized(Aligned(modulus), lower_type(node.subcon, site), node.pattern[0])
        case construct.NullStripped(subcon=construct.StringEncoded(subcon=construct.GreedyBytes)):
            stripped = construct.NullStripped(construct.GreedyBytes, node.pad)
            return lower_type(construct.StringEncoded(stripped, node.subcon.encoding), site)
        case construct.StringEncoded(subcon=raw):
            is_padded = isinstance(raw, construct.FixedSized)
            text = raw.subcon if is_padded else raw
            if strip := isinstance(text, construct.NullStripped) and not any(text.pad):
                raw = construct.FixedSized(raw.length, text.subcon) if is_padded else text.subcon
            return as_text(lower_type(raw, site), node.encoding, strip, site)
    return None


def _is_exact(node: Any, type_: Type) -> bool:
    return uses_all(type_) or _ends_in_terminated(node)


def _ends_in_terminated(node: Any) -> bool:
    parts = getattr(bare(node), "subcons", None)
    return bool(parts) and bare(parts[-1]) is construct.Terminated  # type: ignore[index]


def _prefix(node: Any, site: Site, counts_itself: bool = False) -> Prefixed:
    number = lower_type(node, site)
    if not isinstance(number, Int | VarInt) or (counts_itself and isinstance(number, VarInt)):
        raise site.error("a length must be an integer, of a fixed width if it counts itself")
    return Prefixed(number, counts_itself)


def _list(node: Any, site: Site) -> List | None:
    match node:
        case construct.Array(discard=False):
            count = Given(site.this.number(node.count))
            return List(lower_type(node.subcon, site.in_item(node.subcon)), count)
        case construct.GreedyRange(discard=False):
            return List(lower_type(node.subcon, site.in_item(node.subcon)), ToEnd())
        case construct.RepeatUntil(discard=False):
            item = lower_type(node.subcon, inside := site.in_item(node.subcon))
            this = replace(site.this, item=(inside.path, item))
            return List(item, Until(this.condition(node.predicate)))
    if parts := prefixed_array(node):  # it adds a context
        return List(
            lower_type(parts[1], site.in_scope().in_item(parts[1])), _prefix(parts[0], site)
        )
    return None


def _choice(node: Any, site: Site) -> Switch | None:
    taken: set[str] = set()

    def case(values: tuple[Value, ...], label: str, part: Any) -> Iterator[Case]:
        if values or bare(part) is not construct.Error:
            name = unused(identifier(label, "case"), taken)
            yield Case(values, name, lower_type(part, site.in_case(name)))

    if isinstance(node, construct.IfThenElse):
        on = site.this.condition(node.condfunc)
        return Switch(
            on, (*case((True,), "then", node.thensubcon), *case((), "otherwise", node.elsesubcon))
        )
    if not isinstance(node, construct.Switch):
        return None
    on = site.this.key(node.keyfunc, node.cases)
    cases: list[Case] = []
    for part in {id(part): part for part in node.cases.values()}.values():
        keys = [key for key, other in node.cases.items() if other is part]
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
    last = {label: at for at, label in enumerate(labels)}
    # Construct's result has only the last field of one name, as if the others began with `_`.
    labels = ["_" * (bool(label) and last[label] != at) + label for at, label in enumerate(labels)]
    # A name that can stay as it is comes first, so that no made-up one takes it.
    order = sorted(range(len(parts)), key=lambda at: identifier(labels[at]) != labels[at])
    names = {at: unused(_wanted_name(parts[at]), site.member_names) for at in order}
    fields: list[Field] = []
    going_on: Expr = TRUE
    for at, part in enumerate(parts):
        if isinstance(bare(part), construct.StopIf):
            going_on = binary("and", going_on, negated(site.this.condition(bare(part).condfunc)))
        elif field := _field(part, names[at], going_on, site):
            fields.append(replace(field, label=labels[at]))
    return tuple(fields)


def _wanted_name(node: Any) -> str:
    if isinstance(bare(node), construct.Check):
        return identifier(node.name or "check")
    is_filler = isinstance(bare(node), construct.Const | construct.Padded)
    return identifier(node.name or ("reserved" if is_filler else "item"))


def _field(node: Any, name: str, when: Expr, outer: Site) -> Field | None:
    field = Field(name, Nothing(), node.docs, node.name or "")
    site = outer.in_field(name, field.label)
    node = bare(node)
    while (
        isinstance(node, construct.IfThenElse)
        and is_stock(node)
        and node.elsesubcon is construct.Pass
    ):
        when = binary("and", when, site.this.condition(node.condfunc))
        node = bare(node.thensubcon)
    if when == FALSE:
        return None
    if when == TRUE and (inner := optional(node)) is not None:
        field = _filled(field, bare(inner), site)
        when = TRUE if uses_all(field.type) and not isinstance(field.type, Struct) else MORE
    else:
        field = _filled(field, node, site)
    if hasattr(type(node), "describe") and isinstance(field.type, Nothing):
        return None
    inner = content(field.type)
    inline = isinstance(inner, Tagged) or (isinstance(inner, Record) and not inner.name)
    if inline and when != TRUE:
        raise site.error("it has no class of its own, so it cannot have a condition")
    outer.declare(field.label, site.path, field.type, when, node)
    return replace(field, when=None if when == TRUE else when, inline=inline)


def _filled(field: Field, node: Any, site: Site) -> Field:
    """The field with its type, and with what decides its value."""
    if isinstance(node, construct.Check) or node is construct.Error:
        return checked(field, FALSE if node is construct.Error else site.this.condition(node.func))
    if is_rule(node):
        field = _filled(field, bare(node.subcon), site)
        if is_mapping(node) and isinstance(field.type, Int | VarInt):
            labels = {
                value: getattr(key, "name", str(key)) for value, key in node.decmapping.items()
            }
            field = replace(field, type=replace(field.type, codes=site.code_table(node, labels)))
        if is_mapping(node):
            field = replace(field, mapping=shown_mapping(node.decmapping))
        return ruled(field, node, site)
    if site.in_bits and isinstance(node, construct.Padded):
        return replace(field, type=Int(node.length), hidden=True)
    field = replace(field, type=lower_type(node, site))
    return replace(field, hidden=isinstance(content(field.type), Nothing) and is_member(field))
