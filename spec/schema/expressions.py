"""Expressions over the fields of a message, such as a length, a count or a condition.

A `Ref` is a variable. It holds the latest value that was read or written at its path, and the zero
of its type before that, so a field that is absent counts as zero. The variables below a list's
item go back to zero at the start of each item.
"""

import operator
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .names import pascal_case

# Field names from the root of a message. The cases of a Switch share the path of their field.
Path = tuple[str, ...]
ITEM = "[]"  # in a path: the current item of a list

Value = bool | int | str | bytes
ValueType = typing.Literal["bool", "int", "str", "bytes"]
ZERO: Mapping[ValueType, Value] = {"bool": False, "int": 0, "str": "", "bytes": b""}

# `//` and `%` round down. They and the shifts have a constant on their right.
ARITHMETIC: Mapping[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}
COMPARISONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
}
LOGIC: Mapping[str, Callable[[Any, Any], Any]] = {"and": operator.and_, "or": operator.or_}
_BINARY = {**ARITHMETIC, **COMPARISONS, **LOGIC}
_UNARY: Mapping[str, Callable[[Any], Any]] = {"not": operator.not_, "-": operator.neg, "int": int}
_PAIRS = {"==": "!=", "<": ">=", ">": "<=", "and": "or"}
_OPPOSITE = _PAIRS | {second: first for first, second in _PAIRS.items()}


@dataclass(frozen=True, eq=False)
class Literal:
    value: Value

    @property
    def type(self) -> ValueType:
        return next(name for name, zero in ZERO.items() if isinstance(self.value, type(zero)))

    def __eq__(self, other: object) -> bool:  # Python takes True for 1
        return isinstance(other, Literal) and (self.type, self.value) == (other.type, other.value)

    def __hash__(self) -> int:
        return hash(self.value)


@dataclass(frozen=True)
class Ref:
    """The value of an earlier field."""

    path: Path
    type: ValueType


@dataclass(frozen=True)
class Length:
    """How many items a list has, or bytes a string; 0 if it is absent. Only in `Field.rebuild`."""

    path: Path
    type: ValueType = "int"


@dataclass(frozen=True)
class More:
    """Whether the container has bytes left. It is only ever the whole of a `Field.when`.

    Only such fields follow that one. A writer writes those that are given, and refuses a gap.
    """

    type: ValueType = "bool"


@dataclass(frozen=True)
class Unary:
    op: typing.Literal["not", "-", "int"]  # "int" makes 0 or 1 of a bool
    operand: "Expr"

    @property
    def type(self) -> ValueType:
        return "bool" if self.op == "not" else "int"


@dataclass(frozen=True)
class Binary:
    """Both sides have one type: int for arithmetic and order, bool for logic."""

    op: str
    left: "Expr"
    right: "Expr"

    @property
    def type(self) -> ValueType:
        return "int" if self.op in ARITHMETIC else "bool"


Expr = Literal | Ref | Length | More | Unary | Binary
TRUE, FALSE = Literal(True), Literal(False)
MORE = More()


def evaluate(expr: Expr, values: Mapping[Any, Any]) -> Any:
    """`values` is keyed by `Ref`, `Length` and `MORE`."""
    match expr:
        case Literal(value):
            return value
        case Unary(op, operand):
            return _UNARY[op](evaluate(operand, values))
        case Binary(op, left, right):
            return _BINARY[op](evaluate(left, values), evaluate(right, values))
    return values.get(expr, ZERO[expr.type])


def leaves(expr: Expr) -> Iterator[Ref | Length]:
    match expr:
        case Unary(_, operand):
            yield from leaves(operand)
        case Binary(_, left, right):
            yield from leaves(left)
            yield from leaves(right)
        case Ref() | Length():
            yield expr


def substituted(expr: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    match expr:
        case Unary(op, operand):
            return Unary(op, substituted(operand, replacements))
        case Binary(op, left, right):
            return binary(op, substituted(left, replacements), substituted(right, replacements))
    return replacements.get(expr, expr)


def binary(op: str, left: Expr, right: Expr) -> Expr:
    """A `Binary`, unless there is a shorter way to say it."""
    if isinstance(left, Literal) and isinstance(right, Literal):
        return Literal(_BINARY[op](left.value, right.value))
    neutral = {"+": Literal(0), "-": Literal(0), "*": Literal(1), "and": TRUE, "or": FALSE}.get(op)
    if right == neutral:
        return left
    return right if left == neutral and op != "-" else Binary(op, left, right)


def negated(expr: Expr) -> Expr:
    match expr:
        case Literal(value):
            return Literal(not value)
        case Unary("not", operand):
            return operand
        case Binary(op, left, right) if op in LOGIC:
            return Binary(_OPPOSITE[op], negated(left), negated(right))
        case Binary(op, left, right):
            return Binary(_OPPOSITE[op], left, right)
    return Unary("not", expr)


def spell(
    expr: Expr,
    leaf: Callable[[Literal | Ref | Length], str],
    operators: Mapping[str, str] | None = None,
) -> str:
    """The expression in some language. `operators` has formats for those that differ from Python's,
    such as `{"and": "{} && {}", "//": "floor_div({}, {})"}`."""
    formats = {"not": "not {}", "neg": "-{}", "int": "int({})", **(operators or {})}

    def inner(part: Expr, outer: str, is_left: bool = False) -> str:
        if isinstance(part, Binary):
            is_chain = is_left and part.op == outer and outer not in COMPARISONS
            bare = is_chain or (outer in LOGIC and part.op in COMPARISONS)
        elif isinstance(part, Unary):
            bare = part.op == "int" or outer in LOGIC
        else:
            bare = not (isinstance(part, Literal) and str(part.value).startswith("-"))
        text = spell(part, leaf, operators)
        return text if bare else f"({text})"

    match expr:
        case Unary(op, operand):
            return formats["neg" if op == "-" else op].format(inner(operand, "unary"))
        case Binary(op, left, right):
            return formats.get(op, f"{{}} {op} {{}}").format(
                inner(left, op, True), inner(right, op)
            )
    assert not isinstance(expr, More), "each back end has its own way to see that bytes are left"
    return leaf(expr)


def in_words(expr: Expr) -> str:
    """For people: "Request and not Response"."""

    def leaf(part: Literal | Ref | Length) -> str:
        if isinstance(part, Literal):
            return ascii(part.value)
        title = "the item" if part.path[-1] == ITEM else pascal_case(part.path[-1])
        return f"the length of {title}" if isinstance(part, Length) else title

    return "bytes are left" if expr == MORE else spell(expr, leaf, {"int": "{}"})
