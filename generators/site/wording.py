"""The model's types and expressions in words. All of it is plain text, which pages escape."""

from collections.abc import Mapping
from dataclasses import replace

from tbus.spec.protocol import Protocol
from tbus.spec.schema import model
from tbus.spec.schema.analysis import content, fixed_size
from tbus.spec.schema.expressions import ITEM, MORE, Expr, Length, Literal, Ref, in_words, spell
from tbus.spec.schema.names import pascal_case


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def field_title(field: model.Field, protocol: Protocol) -> str:
    """The user's own name for it, if the schema is theirs."""
    if field.hidden and not (protocol.source and field.label):
        return "Reserved"
    return " ".join((field.label or field.name).split()) if protocol.source else field.title


def inner_title(outer: str, field: model.Field, protocol: Protocol) -> str:
    """Such as "Body.Name"."""
    return f"{outer}.{field_title(field, protocol)}" if outer else field_title(field, protocol)


def expression_words(expr: Expr, protocol: Protocol) -> str:
    def leaf(part: Literal | Ref | Length) -> str:
        if isinstance(part, Literal):
            return ascii(part.value)
        name = "the item" if part.path[-1] == ITEM else part.path[-1]
        return f"the length of {name}" if isinstance(part, Length) else name

    return spell(expr, leaf, {"int": "{}"}) if protocol.source and expr != MORE else in_words(expr)


def prefix_title(prefix: model.Prefixed, title: str, is_count: bool) -> str:
    if prefix.title or prefix.name:
        return prefix.title or pascal_case(prefix.name)
    return f"{title} {'count' if is_count else 'length'}"


def type_name(type_: model.Type, protocol: Protocol) -> str:
    """One word where there is one, such as `u16`, or the protocol's own name for the type."""
    names: Mapping[model.Type, str] = {each: name for name, each in protocol.named_types.items()}
    if name := names.get(replace(type_, codes=None) if isinstance(type_, model.VarInt) else type_):
        return name
    match type_:
        case model.Int(bits, signed, little):
            return f"{'i' if signed else 'u'}{bits}{'le' * (little and bits > 8)}"
        case model.VarInt():
            return "zigzag" if type_.signed else "varint"
        case model.Float(bits, little):
            return f"f{bits}{'le' * little}"
        case model.Bool():
            return "flag"
        case model.Text(encoding):
            return encoding.upper()
        case model.Sized(_, inner):
            return type_name(inner, protocol)
        case model.List(model.AnyMessage()):
            return "packets"
        case model.List(item):
            return f"list of {type_name(item, protocol)}"
    return _NAMES[type(type_)]


_NAMES: dict[type, str] = {
    model.Bytes: "bytes",
    model.Struct: "record",
    model.Bits: "bits",
    model.Switch: "choice",
    model.Tagged: "properties",
    model.AnyMessage: "packet",
    model.Computed: "computed",
    model.Nothing: "nothing",
}


def size_words(type_: model.Type) -> str:
    """Of a type that has no size around it."""
    if (size := fixed_size(type_)) is not None:
        return plural(size, "byte")
    if isinstance(type_, model.VarInt):
        return f"1-{type_.max_bytes} bytes"
    return "varies" if isinstance(type_, model.AnyMessage | model.Switch) else "the rest"


def extent_words(sized: model.Sized, protocol: Protocol) -> str:
    """Where a field ends that does not begin with its length."""
    match sized.extent:
        case model.Given(Literal(int(size))):
            words = plural(size, "byte")
        case model.Given(amount):
            words = f"as many bytes as {expression_words(amount, protocol)}"
        case model.Terminated(terminator):
            return f"ended by {terminator.hex(' ')}"
        case model.Aligned(modulus):
            return f"padded to a multiple of {modulus} bytes"
        case _:
            return ""
    is_padded = sized.padding is not None and not isinstance(sized.content, model.Nothing)
    is_stripped = isinstance(sized.content, model.Text) and sized.content.strip
    return f"{words}, padded" if is_padded or is_stripped else words


def repeat_words(list_: model.List, protocol: Protocol) -> str:
    match list_.repeat:
        case model.Given(Literal(int(count))):
            return plural(count, "item")
        case model.Given(amount):
            return f"as many items as {expression_words(amount, protocol)}"
        case model.Until(last):
            return f"items until {expression_words(last, protocol)} holds, that item included"
        case model.Prefixed():
            return "that many items"
    return "items up to the end"


def case_words(switch: model.Switch, case: model.Case, protocol: Protocol) -> str:
    on = expression_words(switch.on, protocol)
    if not case.values:
        return "otherwise"
    if switch.on.type == "bool":
        return f"if {on}" if case.values[0] else f"unless {on}"
    *others, last = map(ascii, case.values)
    return f"if {on} is {', '.join(others)}{' or ' * bool(others)}{last}"


def case_title(switch: model.Switch, case: model.Case, protocol: Protocol) -> str:
    """Its name, unless that only repeats a number or says "then"."""
    if switch.on.type == "bool":
        return case_words(switch, replace(case, values=(bool(case.values),)), protocol)
    if case.values and (case.name.startswith("case") or switch.on.type == "bytes"):
        return case_words(switch, case, protocol).removeprefix("if ")
    return case.name


def code_name(value: object, type_: model.Type) -> str:
    inner = content(type_)
    codes = inner.codes.codes if isinstance(inner, model.Int | model.VarInt) and inner.codes else ()
    return next((code.label or code.name for code in codes if code.value == value), "")


def value_words(value: object, type_: model.Type) -> str:
    """A number comes with its name, if it has one."""
    if name := code_name(value, type_):
        return f"{value} ({name})"
    return value.hex(" ") if isinstance(value, bytes) else ascii(value)
