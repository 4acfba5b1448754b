"""What decides or limits a field's value: constants, defaults, rebuilds and checks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import construct

from . import SchemaError
from .analysis import content, value_type
from .expressions import FALSE, TRUE, Expr, Literal, Ref, Value, binary, in_words, leaves, negated
from .model import Complaint, Field, Int, Type, VarInt
from .site import Site
from .this import has_function
from .unwrapping import is_mapping, mapped_values, validator

_MAX_VALUES = 1024
_SETTERS = (construct.Const, construct.Rebuild, construct.Default)


def is_rule(node: Any) -> bool:
    """Whether it says something of the value of the construct that it wraps."""
    return type(node) in _SETTERS or validator(node) is not None


def ruled(field: Field, node: Any, site: Site) -> Field:
    """The field, with what such a construct says of it."""
    if found := validator(node):
        return checked(field, _valid(*found, field, site, is_raw=is_mapping(node)))
    if isinstance(node, construct.Default):
        return replace(field, default=_constant(_on_the_wire(node), field.type))
    if isinstance(node, construct.Rebuild):
        return replace(field, rebuild=_rebuilt(node, field, site))
    if (value := _constant(_on_the_wire(node), field.type)) is None:
        why = "a Const must be a whole number of up to 64 bits, a flag or a string"
        raise site.error(f'{why}; give its bytes instead, as in Const(b"ab")')
    is_spare = site.in_bits and not field.label
    why = "reserved flag bit" if is_spare else f"must be {value!a}"
    complaint = Complaint("flags" if is_spare else field.name, why)
    return replace(field, const=value, complaint=complaint)


def _on_the_wire(node: Any) -> Any:
    """The value of a Const or a Default."""
    if (mapping := mapped_values(node.subcon)) is None:
        return node.value
    return next((raw for raw, value in mapping.items() if value == node.value), None)


def _rebuilt(node: Any, field: Field, site: Site) -> Expr | None:
    """None if the model cannot say it. Reading is the same then, and a writer gives the value."""
    if has_function(node.func):
        why = "a function cannot be translated; write it with `this`, as in len_(this.data)"
        raise site.error(f"{why}, or leave the Rebuild out and keep the field inside it")
    kind, this = value_type(field.type), site.this_in_rebuild
    if this is None or kind not in ("int", "bool") or mapped_values(node.subcon):
        return None
    try:
        return this.number(node.func) if kind == "int" else this.condition(node.func)
    except SchemaError:
        return None


def checked(field: Field, rule: Expr) -> Field:
    rule = binary("and", field.check or TRUE, rule)
    used = list(leaves(rule))
    if len(used) > 1 and all(each.type == "bool" for each in used):
        breach = in_words(negated(rule))
        complaint = Complaint("flags", f"flags that conflict: {breach}", f"conflict: {breach}")
    else:
        why = "is not allowed here" if rule == FALSE else f"breaks the rule: {in_words(rule)}"
        complaint = Complaint(used[0].path[-1] if used else field.name, why, why)
    return replace(field, check=rule, complaint=complaint)


def _valid(how: str, what: Any, field: Field, site: Site, is_raw: bool) -> Expr:
    if how == "is":
        return replace(site.this, item=(site.path, field.type)).condition(what)
    if (kind := value_type(field.type)) is None:
        raise site.error("only a whole number, a flag or a string can be validated")
    own = Ref(site.path, kind)
    if isinstance(what, range) and what.step == 1 and kind == "int":
        lowest, limit = binary(">=", own, Literal(what.start)), binary("<", own, Literal(what.stop))
        member = binary("and", lowest, limit)
    else:
        if not hasattr(what, "__len__") or len(what) > _MAX_VALUES or isinstance(what, str):
            raise site.error(f"give up to {_MAX_VALUES} values in a list, or a range")
        values = sorted({_constant(each, field.type, is_raw) for each in what} - {None}, key=repr)
        member = _any_of([binary("==", own, Literal(each)) for each in values if each is not None])
    return member if how == "in" else negated(member)


def _any_of(tests: Sequence[Expr]) -> Expr:
    """In halves, so that a long list makes no deep expression."""
    if len(tests) < 2:
        return tests[0] if tests else FALSE
    middle = len(tests) - 1 if len(tests) <= 8 else len(tests) // 2
    return binary("or", _any_of(tests[:middle]), _any_of(tests[middle:]))


def _constant(value: Any, type_: Type, is_raw: bool = True) -> Value | None:
    inner = content(type_)
    if isinstance(inner, Int | VarInt) and inner.codes:
        named = {code.label: code.value for code in inner.codes.codes if code.label}
        if isinstance(value, str):
            return named.get(value)
        if not is_raw and value in named.values():
            return None  # Construct has the name by then, which equals no number
    kinds = {"bool": bool, "int": int, "str": str, "bytes": bytes}
    kind = kinds.get(value_type(inner) or "")
    fits = kind and isinstance(value, int if kind is bool else kind)
    return kind(value) if kind and fits else None
