"""Construct's `this` expressions as expressions of the model."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from construct import expr as construct_expr

from . import SchemaError
from .analysis import content, value_type
from .expressions import (
    ARITHMETIC,
    COMPARISONS,
    MORE,
    TRUE,
    ZERO,
    Expr,
    Length,
    Literal,
    Path,
    Ref,
    Unary,
    binary,
    negated,
)
from .model import Bytes, CodeTable, Given, Int, List, Sized, Struct, Text, Type, VarInt

_OPERATORS = {function: op for op, function in {**ARITHMETIC, **COMPARISONS}.items()}
_BY_CONSTANT = {"//": range(1, 1 << 63), "%": range(1, 1 << 63), "<<": range(64), ">>": range(64)}


@dataclass(eq=False)
class Scope:
    """One of Construct's contexts: the fields that `this.name` can mean, by their labels."""

    path: Path
    parent: "Scope | None"
    number: int  # among those of its message
    fields: dict[str, tuple[Path, Type]] = field(default_factory=dict)
    conditions: dict[Path, Expr] = field(default_factory=dict)  # of the fields that have one
    is_context: bool = True  # not so for the record around a message that is no Struct


@dataclass(frozen=True)
class Reader:
    """Reads the expressions at one place in a schema."""

    where: str
    scope: Scope
    scopes: list[Scope]  # all of the message so far
    params: Mapping[str, Any]
    item: tuple[Path, Type] | None = None  # in a RepeatUntil, which passes it in place of `this`
    # In a Rebuild: a reader that knows the later fields too, for `len_`.
    ahead: "Reader | None" = None

    def error(self, why: str) -> SchemaError:
        return SchemaError(f"{self.where}: {why}")

    def number(self, node: Any) -> Expr:
        return self._as_int(self.value(node))

    def condition(self, node: Any) -> Expr:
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
        raise self.error(f"{node!r} cannot be used in an expression")

    def compared_with(self, subject: Any, node: Any) -> Expr:
        """The value of `node` in the type of `subject`: an Enum's name becomes its number."""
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

    def _as_int(self, expr: Expr) -> Expr:
        if expr.type == "bool":
            return Literal(int(expr.value)) if isinstance(expr, Literal) else Unary("int", expr)
        if expr.type != "int":
            raise self.error(f"a number is needed here, not {expr.type}")
        return expr

    def _binary(self, node: Any) -> Expr:
        op = _OPERATORS.get(node.op)
        if op is None:
            raise self.error(f"{node} needs whole numbers; use // for /, and * for **")
        if op in ("==", "!="):
            equal = self._equal(node.lhs, node.rhs)
            return equal if op == "==" else negated(equal)
        left, right = self.value(node.lhs), self.value(node.rhs)
        if op in ("&", "|") and left.type == right.type == "bool":
            return binary("and" if op == "&" else "or", left, right)
        if op in _BY_CONSTANT and not (
            isinstance(right, Literal) and right.type == "int" and right.value in _BY_CONSTANT[op]
        ):
            raise self.error(f"in {node}, the right side of {op} must be a positive constant")
        return binary(op, self._as_int(left), self._as_int(right))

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

    def _presence(self, node: Any) -> Expr:
        if not isinstance(node, construct_expr.Path):
            return TRUE
        path = self._find(node)[0]
        found = (each.conditions[path] for each in reversed(self.scopes) if path in each.conditions)
        if (condition := next(found, TRUE)) == MORE:
            raise self.error(f"whether {node} is there cannot be asked of an Optional; use If")
        return condition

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
        labels = _labels(node)
        if len(labels) == 2 and labels[0] == "_params" and labels[1] in self.params:
            return self.value(self.params[labels[1]])
        path, type_ = self._find(node)
        kind = value_type(type_)
        if kind is None:
            raise self.error(f"{node} is not a whole number, a flag or a string")
        return Ref(path, kind)

    def _enum(self, node: Any) -> CodeTable | None:
        if not isinstance(node, construct_expr.Path) or isinstance(self.value(node), Literal):
            return None
        type_ = content(self._find(node)[1])
        codes = type_.codes if isinstance(type_, Int | VarInt) else None
        return codes if codes and any(code.label for code in codes.codes) else None

    def _find(self, node: Any, plain_route: bool = False) -> tuple[Path, Type]:
        scope, found = self.scope, self.item
        labels = list(_labels(node))
        while labels:
            label = labels.pop(0)
            if found is None and label in ("_", "_root"):
                while scope.parent:
                    scope = scope.parent
                    if label == "_":
                        break
                continue
            if plain_route and found and not isinstance(content(found[1]), Struct):
                raise self.error(f"{node} is inside a Switch; move the Rebuild into the same case")
            inside = [each for each in self.scopes if each.path == found[0]] if found else [scope]
            while labels and not any(label in each.fields for each in inside):
                label += f".{labels.pop(0)}"  # the records in a BitStruct are flattened
            found = next((s.fields[label] for s in reversed(inside) if label in s.fields), None)
            if found is None:
                break
        if found is None:
            raise self.error(f"{node} is not a field that comes before this one")
        return found


def is_fraction(node: Any) -> bool:
    """Whether a value is computed with `/` or a float, and so cannot steer what is read."""
    if isinstance(node, construct_expr.BinExpr):
        return node.op is operator.truediv or is_fraction(node.lhs) or is_fraction(node.rhs)
    return isinstance(node, float)


def _labels(node: Any) -> tuple[str, ...]:
    parent = node._Path__parent
    return () if parent is None else (*_labels(parent), str(node._Path__field))
