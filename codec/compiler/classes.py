"""The classes of a rendered module: codes, records and messages."""

from tbus.spec.protocol import Protocol
from tbus.spec.schema.analysis import Member, content, excluded_from, members
from tbus.spec.schema.model import (
    AnyMessage,
    Bool,
    Bytes,
    Float,
    Int,
    List,
    Message,
    Record,
    Schema,
    Switch,
    Text,
    Type,
    VarInt,
)
from tbus.spec.schema.names import snake_case

from .source import Source, attribute, class_name, docstring, literal, one_line

_SIMPLE = {
    Int: "int",
    VarInt: "int",
    Bool: "bool",
    Float: "float",
    Bytes: "bytes",
    Text: "str",
    AnyMessage: "Packet",
}
_DATACLASS = "@dataclass(slots=True, kw_only=True)"


def annotation(type_: Type, optional: bool = False, scope: str = "") -> str:
    """`scope` goes before the names of records."""
    options = dict.fromkeys([*_options(type_, scope), *(["None"] if optional else [])])
    return " | ".join(sorted(options, key="None".__eq__))


def _options(type_: Type, scope: str) -> list[str]:
    inner = content(type_)
    if isinstance(inner, Switch):
        return [option for case in inner.cases for option in _options(case.type, scope)]
    if isinstance(inner, List):
        return [f"list[{annotation(inner.item, scope=scope)}]"]
    if isinstance(inner, Record):
        return [scope + class_name(inner.name)]
    return [_SIMPLE.get(type(inner), "None")]


def write_codes_and_records(source: Source, schema: Schema) -> None:
    for table in schema.code_tables:
        source("", "")
        with source.block(f"class {class_name(table.name)}(IntEnum)"):
            if table.doc:
                source(docstring(table.doc), "")
            for code in table.codes:
                comment = f"  # {one_line(code.doc)}" if code.doc else ""
                source(f"{snake_case(code.name).upper()} = {code.value}{comment}")
    for record in schema.records:
        source("", "", _DATACLASS)
        with source.block(f"class {class_name(record.name)}"):
            _write_members(source, record)


def write_classes(source: Source, protocol: Protocol) -> None:
    schema = protocol.schema
    write_codes_and_records(source, schema)
    inherited = {each.name for each in protocol.base.schema.messages} if protocol.base else set()
    for message in schema.messages:
        _write_message(source, message, message.name in inherited)
    source("", "", "Packet: TypeAlias = (")
    for index, message in enumerate(schema.messages):
        source(f"    {'| ' if index else ''}{class_name(message.struct.name)}")
    source(")")


def _write_message(source: Source, message: Message, is_inherited: bool) -> None:
    name = class_name(message.struct.name)
    source("", "", _DATACLASS)
    with source.block(f"class {name}(plain.{name})" if is_inherited else f"class {name}"):
        if message.doc:
            source(docstring(message.doc), "")
        source(f"NAME: ClassVar[str] = {literal(message.name)}")
        if message.tag is not None:
            source(f"TYPE: ClassVar[int] = {message.tag}")
        if (excluded := excluded_from(message)) is not None:
            source("# The packets that it may not hold.")
            source(f"EXCLUDED: ClassVar[tuple[str, ...]] = {literal(excluded)}")
        if members(message.struct):
            source("")
            _write_members(source, message.struct)


def _write_members(source: Source, record: Record) -> None:
    for member in members(record):
        if member.field.doc:
            source(f"# {one_line(member.field.doc)}")
        declared = annotation(member.type, member.optional)
        source(f"{attribute(member.name)}: {declared}{_default(member, declared)}")


def _default(member: Member, declared: str) -> str:
    if declared.endswith("None"):
        return " = None"
    if member.field.default is not None:
        return f" = {literal(member.field.default)}"
    if isinstance(member.type, Bool):
        return " = False"
    return ' = b""' if isinstance(member.field.type, Bytes) else ""
