"""How the model's types and values are written in C++."""

from tbus.codec.compiler.source import one_line
from tbus.spec.schema.analysis import Member, content
from tbus.spec.schema.expressions import Value
from tbus.spec.schema.model import (
    AnyMessage,
    Bool,
    Bytes,
    CodeTable,
    Float,
    Int,
    List,
    Record,
    Switch,
    Text,
    Type,
    VarInt,
)
from tbus.spec.schema.names import pascal_case

from .names import type_name

NO_VALUE = "std::monostate"


def value_type(type_: Type, scope: str = "") -> str:
    """`scope` goes before the names of packets and records."""
    match inner := content(type_):
        case Int() | VarInt():
            width = max(8, 1 << (inner.bits - 1).bit_length())
            return f"std::{'' if inner.signed else 'u'}int{width}_t"
        case Float(bits):
            return "double" if bits == 64 else "float"
        case List(item):
            each = item_type(item, scope)
            return "Bytes" if each == "std::uint8_t" else f"std::vector<{each}>"
        case Switch():
            options = alternatives(inner, scope)
            return f"std::variant<{', '.join(options)}>" if len(options) > 1 else options[0]
        case AnyMessage():  # a struct cannot hold a Packet itself, which may hold that struct
            return f"std::shared_ptr<const {scope}Packet>"
    if isinstance(inner, Record):
        return scope + type_name(inner.name)
    return {Bool: "bool", Bytes: "Bytes", Text: "std::string"}.get(type(inner), NO_VALUE)


def item_type(item: Type, scope: str = "") -> str:
    return f"{scope}Packet" if isinstance(content(item), AnyMessage) else value_type(item, scope)


def parameter_type(type_: Type, scope: str = "") -> str:
    if isinstance(content(type_), Text):
        return "std::string_view"
    is_small = isinstance(content(type_), Int | VarInt | Float | Bool)
    return value_type(type_) if is_small else f"const {value_type(type_, scope)}&"


def alternatives(switch: Switch, scope: str = "") -> list[str]:
    return list(dict.fromkeys(value_type(case.type, scope) for case in switch.cases))


def declaration(member: Member, name: str) -> str:
    declared = value_type(member.type)
    if member.optional:
        return f"std::optional<{declared}> {name}"
    if (default := member.field.default) is not None and _holds(member.type, default):
        return f"{declared} {name}{{{literal(default)}}}"
    zero = " = false" if declared == "bool" else " = 0"
    is_number = declared.startswith(("std::int", "std::uint", "bool", "float", "double"))
    return f"{declared} {name}{zero * is_number}"


def _holds(type_: Type, value: Value) -> bool:
    """Construct takes a default that does not fit, and fails only when it has to build with it."""
    return not isinstance(type_, Int | VarInt) or type_.lowest <= int(value) <= type_.highest


def code_type(table: CodeTable) -> str:
    values = [0, *(code.value for code in table.codes)]
    if min(values) < 0:
        return "std::int64_t"
    return "std::uint64_t" if max(values) >> 32 else "std::uint32_t"


def number_format(type_: Int | VarInt | Float) -> tuple[str, str]:
    """A short name for it, and the type from numbers.hpp that the name stands for."""
    value = value_type(type_)
    if isinstance(type_, VarInt):
        order = "HighFirst" if type_.high_first else "LowFirst"
        forms = "ShortestOnly" if type_.shortest_only else "Any"
        name = f"{'Zigzag' if type_.signed else 'Varint'}{type_.max_bytes}"
        name += "HighFirst" * type_.high_first + "Strict" * type_.shortest_only
        return name, f"Varint<{value}, {type_.max_bytes}, Order::{order}, Forms::{forms}>"
    is_little = type_.little and type_.bits > 8
    order, suffix = ("Order::LowFirst", "Le") if is_little else ("Order::HighFirst", "")
    if isinstance(type_, Float):
        meaning = f"HalfFloating<{order}>" if type_.bits == 16 else f"Floating<{value}, {order}>"
        return f"Float{type_.bits}{suffix}", meaning
    name = f"{'Int' if type_.signed else 'Uint'}{type_.bits}{suffix}"
    return name, f"Integer<{value}, {type_.bits // 8}, {order}>"


def encoding_argument(text: Text) -> str:
    """For the functions that take UTF-8 unless they are told otherwise."""
    name = pascal_case(text.encoding.replace("-", "_"))
    return "" if text.encoding == "utf-8" else f"Encoding::{name}, "


def literal(value: Value) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int() if value == -(1 << 63):  # its digits alone would be too large
            return f"({value + 1} - 1)"
        case int():
            return f"{value}{'u' * (value >= 1 << 63)}"
        case bytes():
            return f"Bytes{{{', '.join(f'0x{byte:02X}' for byte in value)}}}"
    return string(value.encode("utf-8", "surrogatepass"))


def string(data: bytes) -> str:
    plain = (0x20 <= byte < 0x7F and chr(byte) not in '"\\?' for byte in data)
    text = "".join(chr(b) if ok else f"\\{b:03o}" for b, ok in zip(data, plain, strict=True))
    return f'std::string_view("{text}", {len(data)})' if 0 in data else f'"{text}"'


def comment(text: str) -> str:
    """One line, with no backslash or trigraph at its end to swallow the next."""
    return one_line(text).rstrip("\\ ").replace("??/", "?? /")
