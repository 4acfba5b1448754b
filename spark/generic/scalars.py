"""How a number, a flag or a string becomes a value of the column `fields`."""

import pyarrow as pa

from tbus.spec.schema.analysis import content
from tbus.spec.schema.expressions import Binary, Expr, Literal, Path, Ref, Unary, Value
from tbus.spec.schema.model import (
    AnyMessage,
    Bool,
    Bytes,
    CodeTable,
    Computed,
    Float,
    Int,
    Nothing,
    Scalar,
    Text,
    Type,
    VarInt,
)

from ..common.tables import FLAG, FLOAT, INTEGER, TEXT, UNSIGNED_64
from .nesting import Column

_Mapping = tuple[tuple[Value, Value | float | None], ...]
_BINARY = ("binary", pa.binary())
_KINDS = {
    **dict.fromkeys((Bool, "bool"), ("flag", FLAG)),
    **dict.fromkeys((Float, "float"), ("float", FLOAT)),
    **dict.fromkeys((Text, "str"), ("text", TEXT)),
    **dict.fromkeys((Bytes, AnyMessage, "bytes"), _BINARY),
}
_INTEGERS = ((63, INTEGER), (66, UNSIGNED_64), (126, pa.decimal128(38, 0)))  # by their bits


def _integer(value: str, width: int, column: Column) -> str:
    for bits, type_ in _INTEGERS:
        if width <= bits:
            return column.of_scalar("integer", type_, value)
    return column.of_scalar("text", TEXT, f"str({value})")


def _constant(value: Value | float | None, column: Column) -> str:
    if type(value) is int:
        return _integer(str(value), value.bit_length(), column)
    source = f"float('{value}')" if isinstance(value, float) else ascii(value)  # it may be inf
    return source if value is None else column.of_scalar(*_KINDS[type(value).__name__], source)


def is_scalar(type_: Type) -> bool:
    return isinstance(content(type_), Scalar | Computed | Nothing | AnyMessage)


class Scalars:
    """Those of one message. It must `note` each in wire order, for the computed ones."""

    def __init__(self, tables: dict[str, str]) -> None:
        """`tables` gets the source of each dict that is needed, and the name of its variable."""
        self._tables = tables
        self._bits: dict[Path, int] = {}
        self._codes: dict[Path, CodeTable | None] = {}

    def note(self, type_: Type, path: Path) -> None:
        self._bits[path] = max(self._bits.get(path, 0), self._width(content(type_)))
        self._codes[path] = self._enum(content(type_))

    def name_of(self, type_: Type, value: str, mapping: _Mapping = ()) -> str | None:
        """For an enum: its name, or else its digits."""
        if mapping:
            is_names = all(isinstance(each, str) for _, each in mapping)
            return f"{self._variable(ascii(dict(mapping)))}[{value}]" if is_names else None
        if (codes := self._enum(content(type_))) is None:
            return None
        names = self._variable(ascii({code.value: code.label for code in codes.codes}))
        return f"({names}.get({value}) or str({value}))"

    def shown(self, type_: Type, value: str, column: Column, mapping: _Mapping = ()) -> str:
        if mapping:
            cases = (f"{raw!a}: {_constant(each, column)}" for raw, each in mapping)
            return f"{self._variable('{' + ', '.join(cases) + '}')}[{value}]"
        inner = content(type_)
        if isinstance(inner, Nothing) and not inner.formula:
            return "None"
        if isinstance(inner, Nothing) and inner.formula and inner.formula.is_float:
            return column.of_scalar("float", FLOAT, value)
        if name := self.name_of(inner, value):
            return column.of_scalar("text", TEXT, name)
        if kind := _KINDS.get(inner.value.type if isinstance(inner, Computed) else type(inner)):
            return column.of_scalar(*kind, value)
        return _integer(value, self._width(inner), column)

    def _variable(self, source: str) -> str:
        return self._tables.setdefault(source, f"_TABLE_{len(self._tables)}")

    def _enum(self, type_: Type) -> CodeTable | None:
        match type_:
            case Int(codes=CodeTable() as table) | VarInt(codes=CodeTable() as table):
                return table if any(code.label for code in table.codes) else None
            case Computed(Ref(path)):
                return self._codes.get(path)
        return None

    def _width(self, type_: Type) -> int:
        """A number lies from -2**width up to 2**width - 1."""
        if isinstance(type_, Int | VarInt):
            return type_.highest.bit_length()
        if isinstance(type_, Nothing) and type_.formula:
            operands = type_.formula.operands
            return sum(
                32 if isinstance(each, tuple) else self._width_of(each) + 1 for each in operands
            )
        return self._width_of(type_.value) if isinstance(type_, Computed) else 1

    def _width_of(self, expr: Expr) -> int:
        match expr:
            case Literal(int(value)):
                return value.bit_length()
            case Ref(path, "int"):
                return self._bits.get(path, 64)
            case Unary("-", operand):
                return self._width_of(operand) + 1
            case Binary("<<", left, Literal(int(places))):
                return self._width_of(left) + places
            case Binary(">>" | "//", left, _):
                return self._width_of(left)
            case Binary("*", left, right):
                return self._width_of(left) + self._width_of(right) + 1
            case Binary(op, left, right) if expr.type == "int":
                return max(self._width_of(left), self._width_of(right)) + (op in "+-")
        return 1
