"""A schema's expressions in C++.

The model's integers have no limit, and those of C++ overflow. So each calculation is done in the
first of three types that holds every value that it can reach, whatever the bytes on the wire are.
"""

from collections.abc import Callable, Iterator
from itertools import product

from tbus.spec.schema import SchemaError
from tbus.spec.schema.analysis import walk
from tbus.spec.schema.expressions import (
    ARITHMETIC,
    COMPARISONS,
    Binary,
    Expr,
    Length,
    Literal,
    Ref,
    Unary,
    in_words,
)
from tbus.spec.schema.model import Computed, Int, Type, VarInt

from .spelling import literal

Bounds = tuple[int, int]  # the lowest and the highest value
SIGNED, UNSIGNED, WIDE = "std::int64_t", "std::uint64_t", "Wide"
_LIMITS = {SIGNED: (-(2**63), 2**63 - 1), UNSIGNED: (0, 2**64 - 1), WIDE: (-(2**510), 2**510)}
_LONGEST = 2**56  # no memory holds a longer string or list
_OTHER_TYPES = {"bool": "bool", "str": "std::string", "bytes": "Bytes"}
_LOGIC = {"and": "&&", "or": "||"}


class Expressions:
    """Those below `root`. `leaf` spells a variable, or a length as an int64_t."""

    def __init__(self, root: Type, leaf: Callable[[Ref | Length], str]) -> None:
        self._leaf = leaf
        self._bounds: dict[Ref, Bounds] = {}
        for path, type_ in walk(root):
            if isinstance(type_, Int | VarInt):
                self._widen(Ref(path, "int"), (type_.lowest, type_.highest))
            elif isinstance(type_, Computed) and type_.value.type == "int":
                self._widen(Ref(path, "int"), self.bounds(type_.value))

    def _widen(self, ref: Ref, bounds: Bounds) -> None:
        values = (*self.bounds(ref), *bounds)
        self._bounds[ref] = min(values), max(values)

    def bounds(self, expr: Expr) -> Bounds:
        match expr:
            case Literal(int(value)):
                return value, value
            case Ref():
                return self._bounds.get(expr, (0, 0))
            case Length():
                return 0, _LONGEST
            case Unary("-", operand):
                low, high = self.bounds(operand)
                return -high, -low
            case Binary(op, left, right):
                return _result(op, self.bounds(left), self.bounds(right))
        return 0, 1

    def type_of(self, expr: Expr) -> str:
        """The type of what `spell` gives, and of a variable."""
        return _OTHER_TYPES.get(expr.type) or self._common_type(expr)

    def _common_type(self, *exprs: Expr) -> str:
        values = [value for expr in exprs for part in _parts(expr) for value in self.bounds(part)]
        for name, (low, high) in _LIMITS.items():
            if low <= min(values) and max(values) <= high:
                return name
        raise SchemaError(f"{in_words(exprs[0])} can need over 510 bits; use narrower fields")

    def spell(self, expr: Expr) -> str:
        match expr:
            case Literal(value) if self.type_of(expr) != WIDE:
                return literal(value)
            case _ if expr.type == "int":
                return self._number(expr, self.type_of(expr))
            case Unary(_, operand):
                return f"!{self.operand(operand)}"
            case Binary(op, left, right) if op in _LOGIC:
                sides = (self._in_logic(side, op) for side in (left, right))
                return f" {_LOGIC[op]} ".join(sides)
            case Binary(op, left, right) if left == right:  # compilers warn of that
                return literal(COMPARISONS[op](0, 0))
            case Binary(op, left, right) if left.type == "int":
                type_ = self._common_type(left, right)
                if type_ == UNSIGNED and _asks_for_sign(expr):  # and of that
                    type_ = WIDE
                return f"{self._term(left, type_)} {op} {self._term(right, type_)}"
            case Binary(op, left, right):
                return f"{self.operand(left)} {op} {self.operand(right)}"
        assert isinstance(expr, Ref)
        return self._leaf(expr)

    def operand(self, expr: Expr) -> str:
        return f"({self.spell(expr)})" if isinstance(expr, Binary | Unary) else self.spell(expr)

    def _in_logic(self, side: Expr, op: str) -> str:
        is_mixed = isinstance(side, Binary) and side.op in _LOGIC and side.op != op
        return self.operand(side) if is_mixed else self.spell(side)

    def _term(self, expr: Expr, type_: str) -> str:
        text = self._number(expr, type_)
        return f"({text})" if isinstance(expr, Binary) or text.startswith("-") else text

    def _number(self, expr: Expr, type_: str) -> str:
        match expr:
            case Literal(int(value)):
                return _constant(value, type_)
            case Unary("int", operand):
                return f"static_cast<{type_}>({self.spell(operand)})"
            case Unary(_, operand):
                return f"-{self._term(operand, type_)}"
            case Binary(op, left, right):
                return self._arithmetic(op, left, right, type_)
        assert isinstance(expr, Ref | Length)
        text = self._leaf(expr)
        return text if self.type_of(expr) == type_ else f"static_cast<{type_}>({text})"

    def _arithmetic(self, op: str, left: Expr, right: Expr, type_: str) -> str:
        # C++17 divides and shifts as the model does only where the left side is not negative.
        if op in ("//", "%", "<<", ">>") and (type_ == WIDE or self.bounds(left)[0] < 0):
            amount = self.bounds(right)[0]
            amount = 1 << amount if op in ("<<", ">>") else amount
            if op == "<<":
                return f"{self._term(left, type_)} * {_constant(amount, type_)}"
            function = "floorRemainder" if op == "%" else "floorDivide"
            return f"{function}({self._number(left, type_)}, {literal(amount)})"
        is_chain = isinstance(left, Binary) and {op, left.op} <= {"+", "-"}
        first = self._number(left, type_) if is_chain else self._term(left, type_)
        return f"{first} {op.replace('//', '/')} {self._term(right, type_)}"


def _parts(expr: Expr) -> Iterator[Expr]:
    """The numbers that one calculation goes through."""
    yield expr
    match expr:
        case Unary("-", operand):
            yield from _parts(operand)
        case Binary(op, left, right):
            yield from (*_parts(left), *_parts(right))
            if op in ("<<", ">>") and isinstance(right, Literal):
                yield Literal(1 << int(right.value))


def _result(op: str, left: Bounds, right: Bounds) -> Bounds:
    if op == "%":
        return 0, right[1] - 1
    if op in ("&", "|", "^"):
        if op == "&" and (masks := [high for low, high in (left, right) if low >= 0]):
            return 0, min(masks)
        size = 1 << max((~each if each < 0 else each).bit_length() for each in (*left, *right))
        return (-size if min(*left, *right) < 0 else 0), size - 1
    corners = [ARITHMETIC[op](*pair) for pair in product(left, right)]
    return min(corners), max(corners)


def _asks_for_sign(test: Binary) -> bool:
    sides = {"<": test.right, ">=": test.right, ">": test.left, "<=": test.left}
    return sides.get(test.op) == Literal(0)


def _constant(value: int, type_: str) -> str:
    if type_ == UNSIGNED:
        return f"{value}u"
    if -(2**63) <= value < 2**64:
        return literal(value)
    high, low = divmod(value, 2**32)
    return f"(Wide({_constant(high, type_)}) * {2**32} + {low})"
