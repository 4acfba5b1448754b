"""Values, tables and expressions as source that Lua 5.2 to 5.4 read alike."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tbus.spec.schema.expressions import ZERO, Binary, Expr, Literal, Ref, Unary, Value

from ..nested import Nested, labelled

# fmt: off
_KEYWORDS = {
    "and", "break", "do", "else", "elseif", "end", "false", "for", "function", "goto", "if", "in",
    "local", "nil", "not", "or", "repeat", "return", "then", "true", "until", "while",
}
# fmt: on
EXACT = range(-(1 << 53), 1 << 53)  # runtime/numbers.lua says how the others are kept
_FORMATS = {
    "+": "sum({}, {})",
    "-": "difference({}, {})",
    "*": "product({}, {})",
    "//": "quotient({}, {})",
    "%": "remainder({}, {})",
    "<<": "shift_left({}, {})",
    ">>": "shift_right({}, {})",
    "&": "bit_and({}, {})",
    "|": "bit_or({}, {})",
    "^": "bit_xor({}, {})",
    "==": "({} == {})",
    "!=": "({} ~= {})",
    "<": "is_less({0}, {1})",
    ">": "is_less({1}, {0})",
    ">=": "(not is_less({0}, {1}))",
    "<=": "(not is_less({1}, {0}))",
    "and": "({} and {})",
    "or": "({} or {})",
}


def quoted(text: str | bytes) -> str:
    """A string literal. Decimal escapes are the ones that every version of Lua reads."""
    data = text.encode() if isinstance(text, str) else text
    plain = set(range(0x20, 0x7F)) - set(b'"\\')
    return '"' + "".join(chr(c) if c in plain else f"\\{c:03}" for c in data) + '"'


def literal(value: Value) -> str:
    if isinstance(value, str | bytes):
        return quoted(value)
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if value in EXACT else f"joined({value >> 32}, {value & 0xFFFFFFFF})"


def index(table_name: str, key: str) -> str:
    is_name = re.fullmatch(r"[A-Za-z]\w*", key) and key not in _KEYWORDS
    return f"{table_name}.{key}" if is_name else f"{table_name}[{quoted(key)}]"


@dataclass(frozen=True)
class Source:
    """Lua that goes into a table as it is, where a `str` would be quoted."""

    text: str

    def __str__(self) -> str:
        return self.text


def array(items: Iterable[object]) -> Nested:
    return Nested("{ ", [_value(item) for item in items], " }")


def table(**entries: object) -> Nested:
    """Entries that are None or False are left out: Lua reads them as nil."""
    given = {key: each for key, each in entries.items() if each is not None and each is not False}
    return array(labelled(f"{key} = ", _value(each)) for key, each in given.items())


def mapping(entries: Mapping[Any, object]) -> Nested:
    return array(labelled(f"[{literal(key)}] = ", _value(each)) for key, each in entries.items())


def _value(value: object) -> object:
    if isinstance(value, list):
        return array(value)
    return Source(literal(value)) if isinstance(value, int | str | bytes) else value


@dataclass(frozen=True)
class Expressions:
    """Writes expressions as functions of a packet's `values`."""

    key: Callable[[Ref], str]

    def function(self, expr: Expr, as_number: bool = False) -> Source:
        """`as_number` is for a size or a count, which need not be exact if it is huge."""
        body = self._exact(expr)
        if as_number and not (isinstance(expr, Literal) and expr.value in EXACT):
            body = f"rounded({body})"
        return Source(f"function(values) return {body} end")

    def _exact(self, expr: Expr) -> str:
        """A flag that is not set may come out as nil."""
        match expr:
            case Literal(value):
                return literal(value)
            case Ref(_, kind):
                variable = index("values", self.key(expr))
                return variable if kind == "bool" else f"({variable} or {literal(ZERO[kind])})"
            case Unary("not", operand):
                return f"(not {self._exact(operand)})"
            case Unary("int", operand):
                return f"({self._exact(operand)} and 1 or 0)"
            case Unary(_, operand):
                return f"difference(0, {self._exact(operand)})"
        assert isinstance(expr, Binary)
        operands = [self._exact(expr.left), self._exact(expr.right)]
        if expr.op in ("==", "!=") and expr.left.type == "bool":
            operands = [f"(not {each})" for each in operands]
        return _FORMATS[expr.op].format(*operands)
