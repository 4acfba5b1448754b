"""Values that Construct gives and codecs lack. They steer nothing, and only tables show them."""

import math
import operator
from collections.abc import Mapping
from enum import Enum
from typing import Any

from construct.expr import BinExpr

from . import SchemaError
from .expressions import Expr, Value
from .model import Formula
from .this import Reader

_SIGNS = {operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/"}


def formula(node: Any, this: Reader) -> Formula | None:
    """Of a Computed with `/` or a float in it, if it has only `+-*/`, integers and constants."""
    operands: list[Expr] = []

    def spell(part: Any) -> str:
        if isinstance(part, float) and math.isfinite(part):
            return repr(float(part))
        if isinstance(part, BinExpr) and part.op in _SIGNS:
            return f"({spell(part.lhs)} {_SIGNS[part.op]} {spell(part.rhs)})"
        operands.append(this.number(part))
        return "{}"

    try:
        return Formula(spell(node), tuple(operands))
    except SchemaError:
        return None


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
