"""What an extension adds to the packets of plain TBus."""

from collections.abc import Iterator
from typing import NamedTuple

from tbus.generators.site.layout import layout_diagram
from tbus.generators.site.tables import Tables
from tbus.generators.site.wording import type_name
from tbus.spec.protocol import Protocol
from tbus.spec.schema.analysis import members
from tbus.spec.schema.expressions import in_words
from tbus.spec.schema.model import Bool, Int, Message

Row = tuple[str, str, str]  # name, form, meaning


class Added(NamedTuple):
    packet: str
    diagram: str  # empty if the layout is that of the plain packet
    rows: list[Row]


def additions(plain: Protocol, extended: Protocol) -> Iterator[Added]:
    for old in plain.schema.messages:
        message, known = extended.schema.message(old.name), set(_rows(plain, old))
        diagram = layout_diagram(extended, message)
        if rows := [row for row in _rows(extended, message) if row not in known]:
            is_unchanged = layout_diagram(plain, old) == diagram
            yield Added(message.name, "" if is_unchanged else diagram, rows)


def _rows(protocol: Protocol, message: Message) -> Iterator[Row]:
    for bit, flag in Tables(protocol, message).flags:
        yield flag.title, f"flag, bit {bit}", flag.doc
    for member in members(message.struct):
        field, type_ = member.field, member.type
        if not isinstance(type_, Bool):
            place = f"property `0x{member.entry.id:02X}`" if member.entry else "field"
            condition = f", if {in_words(field.when)}" if field.when else ""
            yield field.title, f"{place}, `{type_name(field.type, protocol)}`{condition}", field.doc
        if isinstance(type_, Int) and type_.codes:
            yield from ((c.name, f"{field.title} {c.value}", c.doc) for c in type_.codes.codes)
