"""What an extension's model has that the plain one has not."""

from typing import NamedTuple

from tbus.spec.model import Field, Kind, Model, PacketType, Property


class Added(NamedTuple):
    layout: bool  # whether the packet's diagram changes
    rows: list[tuple[str, str, str]]  # name, form, meaning


def type_name(field: Field) -> str:
    return f"u{8 * field.size}" if field.kind is Kind.UINT else str(field.kind)


def additions(plain: Model, extended: Model) -> list[tuple[PacketType, Added]]:
    before = {packet.name: packet for packet in plain.packets}
    found = [(packet, _added(before.get(packet.name), packet)) for packet in extended.packets]
    return [(packet, added) for packet, added in found if added.rows]


def _added(old: PacketType | None, new: PacketType) -> Added:
    known = {value.name: value for value in old.values} if old else {}
    flags = [flag for flag in new.flags if not old or flag not in old.flags]
    rows = [(flag.title, f"flag, bit {flag.bit}", flag.doc) for flag in flags]
    for value in new.values:
        if value.name not in known:
            place = f"property `0x{value.id:02X}`" if isinstance(value, Property) else "field"
            condition = "" if value.when.always else f", if {value.when.spell('{title}')}"
            rows.append((value.title, f"{place}, `{type_name(value)}`{condition}", value.doc))
        table = known[value.name].codes if value.name in known else None
        for code in value.codes.codes if value.codes else ():
            if not table or code not in table.codes:
                rows.append((code.name, f"{value.title} {code.value}", code.doc))
    return Added(bool(flags) or not old or len(new.body) != len(old.body), rows)
