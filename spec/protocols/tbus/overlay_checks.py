"""What is wrong with an overlay: it takes what is taken, or it changes a plain packet."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from construct import Construct, Flag, IfThenElse, Renamed, Struct

from tbus.common.textfile import nearest
from tbus.spec.schema.analysis import bit_fields, members, reserved_tags, walk
from tbus.spec.schema.build import build_schema
from tbus.spec.schema.model import Bits, Code, Int, Message, Schema, Tagged
from tbus.spec.schema.names import snake_case
from tbus.spec.schema.unwrapping import bare

from .dialect import Dialect
from .fields import Properties, Property, Sized
from .overlay import Overlay, extended
from .packets import INLINE

# The word that the line at fault holds, and a sentence. Only the first is to be taken: each check
# relies on those before it.
Faults = Iterator[tuple[str, str]]
_FLAG_BITS = range(4)


def faults(packets: Sequence[Any], overlay: Overlay) -> Faults:
    """Raises SchemaError for a construct that the back ends cannot reproduce."""
    yield from _shape(overlay)
    schema = _schema(packets)
    yield from _packets(schema, overlay.packets)
    known = [each.name for each in schema.messages]
    for name in (*overlay.flags, *overlay.fields, *overlay.properties):
        if name not in known:
            yield name, f"there is no packet {name!r}; the nearest is {nearest(name, known)!r}"
    for message in schema.messages:
        yield from _flags(message, overlay.flags.get(message.name, {}))
        yield from _fields(message, overlay)
        yield from _names(message, overlay)
    yield from _properties(schema, overlay)
    yield from _codes(schema, overlay.codes)
    _schema(extended(packets, [overlay]))


def _schema(packets: Sequence[Any]) -> Schema:
    return build_schema(packets, {"dialect": Dialect()}, INLINE)


def _shape(overlay: Overlay) -> Faults:
    for key, container, kind, example in (
        ("flags", Mapping, Renamed, '{"PUBLISH": {3: "name" / Flag}}'),
        ("fields", Sequence, Renamed, '{"CONNECT": ["name" / If(flags.has_name, String)]}'),
        ("properties", Sequence, Property, '{"PUBLISH": [Property(0x40, "Name", U32, "Text.")]}'),
        ("codes", Sequence, Code, '{"ConnackReason": [Code(200, "Name", "Text.")]}'),
    ):
        table = getattr(overlay, key)
        for name, group in table.items() if isinstance(table, Mapping) else [(None, ())]:
            items = group.values() if isinstance(group, Mapping) else group
            is_fine = isinstance(name, str) and isinstance(group, container)
            if not (is_fine and all(_is_named(each, kind) for each in items)):
                yield key, f"{key} must have the form {example}"
    if not (isinstance(overlay.packets, Sequence) and all(map(_is_packet, overlay.packets))):
        yield "packets", 'packets must have the form ["NAME" / Struct(Header(7), Body(...))]'


def _is_named(item: Any, kind: type) -> bool:
    name = getattr(item, "title" if kind is Property else "name", None)
    return isinstance(item, kind) and isinstance(name, str) and name.isidentifier()


def _is_packet(node: Any) -> bool:
    if not (_is_named(node, Renamed) and isinstance(bare(node), Struct)):
        return False
    parts = bare(node).subcons
    return tuple(each.name for each in parts) == INLINE and isinstance(bare(parts[1]), Sized)


def _packets(schema: Schema, added: Sequence[Any]) -> Faults:
    types = {each.tag: each.name for each in schema.messages}
    free = ", ".join(map(str, reserved_tags(schema))) or "none"
    classes = {*map(_plain, types.values()), *(_plain(each.name) for each in schema.code_tables)}
    for packet in added:
        name, tag = packet.name, bare(packet).header.subcon.subcon.type.subcon.value
        if tag in types:
            yield name, f"the type {tag} of {name} is taken by {types[tag]}; free are: {free}"
        if tag not in reserved_tags(schema):
            yield name, f"the type of {name} must be one of the free ones: {free}"
        if _plain(name) in classes:
            yield name, f"the name {name} is taken"
        types[tag] = name
        classes.add(_plain(name))


def _flags(message: Message, added: Mapping[int, Any]) -> Faults:
    header = message.struct.fields[0].type
    assert isinstance(header, Bits)
    taken = {bit: field.name for field, bit, _ in bit_fields(header) if field.const is None}
    for bit, flag in added.items():
        if bit not in _FLAG_BITS or bare(flag) is not Flag:
            yield flag.name, f"{flag.name} must be a Flag, at one of the bits 0 to 3"
        if message.name == "BULK":
            yield flag.name, "BULK can have no flags, since a broker passes on only what it holds"
        if bit in taken:
            yield flag.name, f"bit {bit} of {message.name} is taken by {taken[bit]}"


def _fields(message: Message, overlay: Overlay) -> Faults:
    flags = [each.name for each in overlay.flags.get(message.name, {}).values()]
    for field in overlay.fields.get(message.name, ()):
        if message.name in ("PUBLISH", "BULK"):
            yield field.name, f"no field can follow the content of a {message.name}"
        node = bare(field)
        words = re.findall(r"\w+", repr(node.condfunc)) if isinstance(node, IfThenElse) else []
        if not set(words) & set(flags):
            form = "If(flags.NAME, ...) with a new flag"
            yield field.name, f"{field.name} must be {form}, or a plain {message.name} would change"


def _names(message: Message, overlay: Overlay) -> Faults:
    taken = {_plain(each.name) for each in members(message.struct)} | {"type"}
    for name in (
        *(each.name for each in overlay.flags.get(message.name, {}).values()),
        *(each.name for each in overlay.fields.get(message.name, ())),
        *(each.title for each in overlay.properties.get(message.name, ())),
    ):
        if _plain(name) in taken:
            yield name, f"{message.name} has a member {snake_case(name)} already"
        taken.add(_plain(name))


def _properties(schema: Schema, overlay: Overlay) -> Faults:
    added = [each for group in overlay.properties.values() for each in group]
    for name, group in overlay.properties.items():
        has_block = any(isinstance(each, Tagged) for _, each in walk(schema.message(name).struct))
        for each in group:
            if not has_block:
                yield name, f"{name} has no properties; give it a flag, and a field behind that"
            if each.required is not False:
                yield each.title, f"{each.title} cannot be required: a plain {name} lacks it"
    for packet in overlay.packets:
        blocks = map(bare, bare(bare(packet).body).subcon.subcons)
        added += [each for it in blocks if isinstance(it, Properties) for each in it.allowed]
    titles = {entry.id: entry.field.title for entry in schema.entries}
    for each in added:
        title = each.title
        if not (isinstance(each.value, Construct) and isinstance(each.doc, str)):
            yield title, f"{title} needs a type, such as U32 or String, and then a text"
        if each.id not in range(256):
            yield title, f"the id of {title} must be a number from 0 to 255"
        if titles.setdefault(each.id, title) != title:
            yield title, f"the id 0x{each.id:02X} of {title} is taken by {titles[each.id]}"
        if list(titles.values()).count(title) > 1:
            yield title, f"the name {title} is taken by a property with another id"


def _codes(schema: Schema, added: Mapping[str, Sequence[Code]]) -> Faults:
    types = (it for each in schema.messages for _, it in walk(each.struct))
    numbers = {each.codes.name: each for each in types if isinstance(each, Int) and each.codes}
    for table, codes in added.items():
        if table not in numbers:
            yield table, f"there is no table of codes {table!r}, only {', '.join(numbers)}"
        taken = {code.value: code.name for code in schema.code_table(table).codes}
        for code in codes:
            if code.value not in range(end := 1 << numbers[table].bits):
                yield code.name, f"the value of {code.name} must be a number from 0 to {end - 1}"
            if code.value in taken:
                yield code.name, f"{table} {code.value} is taken by {taken[code.value]}"
            if _plain(code.name) in map(_plain, taken.values()):
                yield code.name, f"{table} has a code {code.name} already"
            taken[code.value] = code.name


def _plain(name: str) -> str:
    """Names that differ only in these ways are one name in some target."""
    return name.lower().replace("_", "")
