"""A packet's layout, eight bits wide."""

from itertools import groupby

from tbus.spec.model import VARINT_BYTES, Field, Kind, Model, PacketType

from . import svg

_BIT, _MARGIN, _TOP, _ROW = 56, 84, 22, 30
_WIDTH = _MARGIN + 8 * _BIT + 2


def bit_diagram(packet: PacketType, model: Model, rest: str = "any bytes") -> str:
    parts = [svg.text(_MARGIN + (7.5 - bit) * _BIT, 14, str(bit), "faint") for bit in range(8)]
    parts += _first_byte(packet, model)
    rows = [("Remaining Length", "varint", f"1-{VARINT_BYTES} bytes", "head-part", 1.0)]
    for field in packet.body:
        rows += _rows(field, rest)
    top = _TOP + 2.0 * _ROW
    for name, detail, size, style, height in rows:
        middle = top + height * _ROW / 2 + 4
        parts += [
            svg.box(_MARGIN, top, 8 * _BIT, height * _ROW, style),
            svg.text(_MARGIN - 8, middle, size, "faint", "end"),
            svg.text(_MARGIN + 10, middle, name, "strong", "start"),
            svg.text(_WIDTH - 12, middle, detail, "faint", "end"),
        ]
        top += height * _ROW
    return svg.figure(f"The layout of {packet.name}", _WIDTH, top + 2, parts, shrink=0.6)


def _first_byte(packet: PacketType, model: Model) -> list[str]:
    flags = {flag.bit: flag for flag in packet.flags}

    def owner(bit: int) -> str:
        if bit >= model.type_shift:
            return f"Type = {packet.type}"
        return flags[bit].title if bit in flags else "Reserved"

    parts = [svg.text(_MARGIN - 8, _TOP + _ROW + 4, "1 byte", "faint", "end")]
    for name, group in groupby(range(7, -1, -1), owner):
        bits = list(group)
        left, width = _MARGIN + (7 - bits[0]) * _BIT, len(bits) * _BIT
        is_flag = bits[0] in flags
        parts.append(svg.box(left, _TOP, width, 2 * _ROW, "flag-part" if is_flag else "head-part"))
        words = flags[bits[0]].name.title().split("_") if is_flag else [name]
        for line, word in enumerate(words):
            style = "small" if len(bits) == 1 else "strong"
            parts.append(svg.text(left + width / 2, _TOP + 18 + 12 * line, word, style))
        for bit in bits:
            value = "0 or 1" if is_flag else str(packet.header >> bit & 1)
            parts.append(svg.text(_MARGIN + (7.5 - bit) * _BIT, _TOP + 50, value, "faint"))
    return parts


def _rows(field: Field, rest: str) -> list[tuple[str, str, str, str, float]]:
    style = "part optional" if field.optional else "part"
    condition = f", if {field.when.spell('{title}')}" if field.optional else ""
    length = f"1-{VARINT_BYTES} bytes"
    if field.kind is Kind.UINT:
        size = f"{field.size} byte{'s' * (field.size > 1)}"
        return [(field.title, f"u{8 * field.size}{condition}", size, style, 0.6 + 0.4 * field.size)]
    if field.kind is Kind.STRING:
        return [
            (f"{field.title} length", f"varint{condition}", length, style, 1),
            (field.title, f"UTF-8{condition}", "that many", style, 1.5),
        ]
    if field.kind is Kind.PROPERTIES:
        rows = [("Properties' length", "varint", length, style, 1.0)]
        if field.properties:
            rows.append(("Properties", "u8 id and value, for each", "that many", style, 1.5))
        return rows
    detail = "whole packets" if field.kind is Kind.PACKETS else rest
    return [(field.title, detail + condition, "the rest", style, 1.5)]
