"""Values that Construct gives and codecs lack. They steer nothing, and only tables show them."""

import math
import operator
from collections.abc import Mapping
from enum import Enum
from typing import Any

from construct.expr import BinExpr, FuncPath

from . import SchemaError
from .analysis import content
from .expressions import ARITHMETIC, Expr, Path, Value
from .model import Bytes, Float, Formula, List, Text
from .this import Reader

_SIGNS = {ARITHMETIC[op]: op for op in ("+", "-", "*", "//", "%")} | {operator.truediv: "/"}


def formula(node: Any, this: Reader) -> Formula | None:
    """Of a Computed that is no `Expr`, if it is arithmetic on numbers and lengths."""
    operands: list[Expr | Path] = []

    def spell(part: Any) -> tuple[str, bool]:
        """The text, and whether its value is a float."""
        if isinstance(part, float) and math.isfinite(part):
            return repr(float(part)), True
        if isinstance(part, BinExpr) and part.op in _SIGNS:
            (left, right), floats = zip(spell(part.lhs), spell(part.rhs), strict=True)
            return f"({left} {_SIGNS[part.op]} {right})", any(floats) or part.op is operator.truediv
        is_length = isinstance(part, FuncPath) and part._FuncPath__func is len
        found = this.named_by(part._FuncPath__operand if is_length else part)
        if found and isinstance(content(found[1]), (Bytes | Text | List) if is_length else Float):
            operands.append(found[0])
            return "len({})" if is_length else "{}", not is_length
        operands.append(this.number(part))
        return "{}", False

    try:
        text, is_float = spell(node)
    except SchemaError:
        return None
    return Formula(text, tuple(operands), is_float)


def shown_mapping(mapping: Mapping[Any, Any]) -> tuple[tuple[Value, Value | float | None], ...]:
    """With plain values in place of the user's own classes."""

    def plain(value: Any) -> Any:
        kind = next((each for each in (bool, int, float, bytes) if isinstance(value, each)), str)
        return None if value is None else kind(value)

    return tuple(
        (
            plain(raw.value if isinstance(raw, Enum) else raw),
            plain(each.name if isinstance(each, Enum) else each),
        )
        for raw, each in mapping.items()
    )
