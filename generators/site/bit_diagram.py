"""A packet's layout, eight bits wide. It is HTML, so that its text keeps its size on a phone."""

from html import escape
from itertools import groupby
from typing import NamedTuple

from tbus.spec.model import VARINT_BYTES, Field, Kind, Model, PacketType

_VARINT_SIZE = f"1-{VARINT_BYTES} bytes"


class _Row(NamedTuple):
    name: str
    detail: str
    size: str
    style: str


def bit_diagram(packet: PacketType, model: Model, rest: str = "any bytes") -> str:
    first = [*(f"<u>{bit}</u>" for bit in range(7, -1, -1)), *_first_byte(packet, model)]
    cells = [f"<small>1 byte</small><header>{''.join(first)}</header>"]
    rows = [_Row("Remaining Length", "varint", _VARINT_SIZE, "head-part")]
    for field in packet.body:
        rows += _rows(field, rest)
    for name, detail, size, style in rows:
        content = f"<b>{escape(name)}</b> <span>{escape(detail)}</span>"
        cells.append(f'<small>{size}</small><p class="field {style}">{content}</p>')
    return (
        f'<div class="diagram layout" role="group" aria-label="The layout of {packet.name}"'
        f" data-search-exclude>{''.join(cells)}</div>"
    )


def _first_byte(packet: PacketType, model: Model) -> list[str]:
    flags = {flag.bit: flag for flag in packet.flags}

    def owner(bit: int) -> str:
        if bit >= model.type_shift:
            return f"Type = {packet.type}"
        return flags[bit].name.title().replace("_", "<wbr>") if bit in flags else "Reserved"

    cells = []
    for name, group in groupby(range(7, -1, -1), owner):
        bits = list(group)
        values = "".join(
            f"<span>{'0 or 1' if bit in flags else packet.header >> bit & 1}</span>" for bit in bits
        )
        style = "flag-part" if bits[0] in flags else "head-part"
        cells.append(
            f'<p class="bits {style}" style="--bits:{len(bits)}"><b>{name}</b>{values}</p>'
        )
    return cells


def _rows(field: Field, rest: str) -> list[_Row]:
    style = "optional" if field.optional else ""
    condition = f", if {field.when.spell('{title}')}" if field.optional else ""
    if field.kind is Kind.UINT:
        size = f"{field.size} byte{'s' * (field.size > 1)}"
        return [_Row(field.title, f"u{8 * field.size}{condition}", size, style)]
    if field.kind is Kind.STRING:
        return [
            _Row(f"{field.title} length", f"varint{condition}", _VARINT_SIZE, style),
            _Row(field.title, f"UTF-8{condition}", "that many", f"{style} long"),
        ]
    if field.kind is Kind.PROPERTIES:
        rows = [_Row("Properties' length", "varint", _VARINT_SIZE, style)]
        if field.properties:
            rows.append(
                _Row("Properties", "u8 id and value, for each", "that many", f"{style} long")
            )
        return rows
    detail = "whole packets" if field.kind is Kind.PACKETS else rest
    return [_Row(field.title, detail + condition, "the rest", f"{style} long")]
