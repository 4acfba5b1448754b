"""Construct's `this` expressions as expressions of the model."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from construct import expr as construct_expr

from . import SchemaError
from .analysis import content, value_type
from .expressions import (
    ARITHMETIC,
    COMPARISONS,
    FALSE,
    TRUE,
    ZERO,
    Binary,
    Expr,
    Length,
    Literal,
    Ref,
    Unary,
    ValueType,
    binary,
    negated,
)
from .model import (
    Bytes,
    CodeTable,
    Given,
    Int,
    List,
    Nothing,
    Record,
    Sized,
    Switch,
    Text,
    Type,
    VarInt,
)
from .scopes import Lookup, labels_of

_OPERATORS = {function: op for op, function in {**ARITHMETIC, **COMPARISONS}.items()}
_BY_CONSTANT = {"//": range(1, 1 << 63), "%": range(1, 1 << 63), "<<": range(64), ">>": range(64)}
_LARGEST_EXPONENT = 15  # a power is written out as a sum or a product


@dataclass(frozen=True)
class Reader(Lookup):
    """Reads the expressions at one place in a schema."""

    # In a Rebuild: a reader that knows the later fields too, for `len_`.
    ahead: "Reader | None" = None

    def number(self, node: Any) -> Expr:
        if (mapping := self._mapping(node)) is None:
            return self._as_int(self.value(node))
        if not all(isinstance(each, int) for each in mapping.values()):
            raise self.error(f"a number is needed here, and {node} is mapped to something else")
        return _total(
            binary("*", Unary("int", self._is_raw(node, raw)), Literal(int(value)))
            for raw, value in mapping.items()
        )

    def condition(self, node: Any) -> Expr:
        if (mapping := self._mapping(node)) is not None:
            true = (self._is_raw(node, raw) for raw, value in mapping.items() if value)
            return _chained("or", FALSE, true)
        found = self.named_by(node)
        if found and isinstance(found[1], Record) and self._presence(node) != TRUE:
            return self._presence(node)
        if (codes := self._enum(node)) and codes.name_of(0):  # a name is true, whatever its number
            return self._presence(node)
        expr = self.value(node)
        return expr if expr.type == "bool" else binary("!=", expr, Literal(ZERO[expr.type]))

    def value(self, node: Any) -> Expr:
        if isinstance(node, construct_expr.Path):
            return self._reference(node)
        if isinstance(node, construct_expr.FuncPath):
            return self._length(node)
        if isinstance(node, construct_expr.UniExpr):
            if node.op is operator.not_:
                return Unary("not", self.condition(node.operand))
            number = self.number(node.operand)
            return Unary("-", number) if node.op is operator.neg else number
        if isinstance(node, construct_expr.BinExpr):
            return self._binary(node)
        if isinstance(node, bool | bytes):
            return Literal(node)
        if isinstance(node, int | str):  # perhaps a member of some enum
            return Literal(int(node) if isinstance(node, int) else str(node))
        if callable(node):
            raise self.error("a function cannot be translated; write it with `this`, as in this.n")
        why = "cannot be used in an expression; use one whole number, flag or string"
        raise self.error(f"{node!r} {why}")

    def shown(self, node: Any) -> Expr | None:
        """That of a Computed. None for one that steers nothing, such as a fraction."""
        if has_function(node):
            return self.value(node)  # refuses it
        self._check_names(node)
        try:
            return self.value(node) if self._mapping(node) is None else None
        except SchemaError:
            return None

    def key(self, node: Any, keys: Iterable[Any]) -> Expr:
        """That of a Switch. A field that is absent must not take the case for 0."""
        on, there = self.value(node), self._presence(node, optional=TRUE)
        if there == TRUE or on.type != "int":
            return on
        values = [getattr(self.compared_with(node, each), "value", None) for each in keys]
        if 0 not in values:
            return on
        unused = min(each for each in values if isinstance(each, int)) - 1
        return binary("+", on, binary("*", Unary("int", negated(there)), Literal(unused)))

    def compared_with(self, subject: Any, node: Any) -> Expr:
        """The value of `node` in the type of `subject`: an Enum's name becomes its number."""
        if (mapping := self._mapping(subject)) is not None and not callable(node):
            for raw, mapped in mapping.items():
                if mapped == node:
                    return self.value(raw)
            raise self.error(f"{subject} is never {node!r}; use one of {[*mapping.values()]}")
        wanted, value = self.value(subject).type, self.value(node)
        if isinstance(value, Literal) and (codes := self._enum(subject)):
            named = {code.label: code.value for code in codes.codes}
            if isinstance(value.value, str) and value.value in named:
                return Literal(named[value.value])
            if isinstance(value.value, str) or value.value in named.values():
                raise self.error(f"{subject} is never {node!r}; use one of {', '.join(named)}")
        if isinstance(value, Literal) and wanted == "bool" and value.value in (0, 1):
            return Literal(bool(value.value))
        return self._as_int(value) if (wanted, value.type) == ("int", "bool") else value

    def _check_names(self, node: Any) -> None:
        if isinstance(node, construct_expr.Path):
            while isinstance(node._Path__field, int | slice):  # an item of a list
                node = node._Path__parent
            self.named_by(node)
        for operand in _operands(node):
            self._check_names(operand)

    def _is_raw(self, node: Any, raw: Any) -> Expr:
        is_equal = binary("==", self.value(node), self.value(raw))
        return binary("and", self._presence(node, optional=TRUE), is_equal)

    def _as_int(self, expr: Expr) -> Expr:
        if expr.type == "bool":
            return Literal(int(expr.value)) if isinstance(expr, Literal) else Unary("int", expr)
        if expr.type != "int":
            raise self.error(f"a number is needed here, not {expr.type}")
        return expr

    def _binary(self, node: Any) -> Expr:
        if node.op is operator.pow:
            return self._power(self.number(node.lhs), node.rhs, node)
        if node.op is operator.lshift and callable(node.rhs):
            return binary("*", self.number(node.lhs), self._power(Literal(2), node.rhs, node))
        op = _OPERATORS.get(node.op)
        if op is None:
            raise self.error(f"{node} needs whole numbers; use // for /")
        if op in ("==", "!=", ">") and _is_empty_test(node.lhs, node.rhs) and not self.ahead:
            found = self.named_by(string := node.lhs._FuncPath__operand)
            if found and isinstance(content(found[1]), Bytes | Text):
                return negated(self.condition(string)) if op == "==" else self.condition(string)
        if op in ("==", "!="):
            equal = self._equal(node.lhs, node.rhs)
            return equal if op == "==" else negated(equal)
        left, right = self._operand(node.lhs), self._operand(node.rhs)
        if op in ("&", "|") and left.type == right.type == "bool":
            return binary("and" if op == "&" else "or", left, right)
        if op in _BY_CONSTANT and not (
            isinstance(right, Literal) and right.type == "int" and right.value in _BY_CONSTANT[op]
        ):
            raise self.error(f"in {node}, the right side of {op} must be a positive constant")
        return binary(op, self._as_int(left), self._as_int(right))

    def _operand(self, node: Any) -> Expr:
        if (mapping := self._mapping(node)) is None:
            return self.value(node)
        is_flag = all(isinstance(each, bool) for each in mapping.values())
        return self.condition(node) if is_flag else self.number(node)

    def _power(self, base: Expr, exponent: Any, whole: Any) -> Expr:
        count, found = self.number(exponent), self.named_by(exponent)
        match count, found and content(found[1]):
            case Literal(int(times)), _ if 0 <= times <= _LARGEST_EXPONENT:
                return _chained("*", Literal(1), [base] * times)
            case (Ref(), Int(signed=False, highest=most)) | (Binary("&", _, Literal(int(most))), _):
                if isinstance(base, Literal) and 0 <= most <= _LARGEST_EXPONENT:
                    tests = (Unary("int", binary("==", count, Literal(n))) for n in range(most + 1))
                    powers = (Literal(int(base.value) ** n) for n in range(most + 1))
                    return _total(map(partial(binary, "*"), tests, powers))
        why = f"in {whole}, the right side must be a constant or a field of up to 4 bits"
        raise self.error(f"{why}; mask it, as in 1 << (this.n & {_LARGEST_EXPONENT})")

    def _equal(self, subject: Any, other: Any) -> Expr:
        """A field that is absent is None to Construct, and equals nothing else."""
        if other is None:
            return negated(self._presence(subject))
        left, right = self.value(subject), self.compared_with(subject, other)
        if left.type != right.type:
            left, right = self._as_int(left), self._as_int(right)
        if right == Literal(ZERO[left.type]) and isinstance(left, Ref):
            return binary("and", self._presence(subject), binary("==", left, right))
        return binary("==", left, right)

    def _length(self, node: Any) -> Expr:
        operand = node._FuncPath__operand
        if node._FuncPath__func is not len or not isinstance(operand, construct_expr.Path):
            raise self.error(f"{node} cannot be translated; only len_(this.name) can")
        if self.ahead is None:
            match self._find(operand)[1]:
                case Sized(Given(amount), Bytes()) | List(_, Given(amount)):
                    return amount
            raise self.error(f"{node} is not known here; give the length a field of its own")
        path, type_ = self.ahead._find(operand, plain_route=True)
        if not isinstance(content(type_), Bytes | Text | List):
            raise self.error(f"{operand} is not a string or a list, so it has no length")
        return Length(path)

    def _reference(self, node: Any) -> Expr:
        labels = labels_of(node)
        if len(labels) == 2 and labels[0] == "_params" and labels[1] in self.params:
            return self.value(self.params[labels[1]])
        path, type_ = self._find(node)
        kind = _value_type(type_)
        if kind is None or path in self._owner(path).unknown:
            why = "is not a whole number, a flag or a string, and only those can steer reading"
            raise self.error(f"{node} {why}; name such a field, or test it in your own code")
        return Ref(path, kind)

    def _enum(self, node: Any) -> CodeTable | None:
        if not isinstance(node, construct_expr.Path) or isinstance(self.value(node), Literal):
            return None
        type_ = content(self._find(node)[1])
        codes = type_.codes if isinstance(type_, Int | VarInt) else None
        return codes if codes and any(code.label for code in codes.codes) else None


def has_function(node: Any) -> bool:
    """Whether it is or holds a function of the user's own, such as a lambda."""
    if isinstance(node, construct_expr.ExprMixin):
        return any(map(has_function, _operands(node)))
    return callable(node)


def _operands(node: Any) -> tuple[Any, ...]:
    if isinstance(node, construct_expr.BinExpr):
        return node.lhs, node.rhs
    if isinstance(node, construct_expr.UniExpr):
        return (node.operand,)
    return (node._FuncPath__operand,) if isinstance(node, construct_expr.FuncPath) else ()


def _total(terms: Iterable[Expr]) -> Expr:
    return _chained("+", Literal(0), terms)


def _chained(op: str, first: Expr, others: Iterable[Expr]) -> Expr:
    return reduce(partial(binary, op), others, first)


def _is_empty_test(subject: Any, other: Any) -> bool:
    """Whether they are `len_(...)` and 0."""
    is_length = isinstance(subject, construct_expr.FuncPath) and subject._FuncPath__func is len
    return is_length and type(other) is int and other == 0


def _value_type(type_: Type) -> ValueType | None:
    """The cases of a Switch share their variable, if they are all of one type or empty."""
    if not isinstance(inner := content(type_), Switch):
        return value_type(inner)
    if any(getattr(content(case.type), "codes", None) for case in inner.cases):
        return None  # Construct has a name there, and no number
    kinds = {_value_type(case.type) for case in inner.cases if not isinstance(case.type, Nothing)}
    return kinds.pop() if len(kinds) == 1 else None
