"""Wireshark has one field a name, where the schema may use a name in several packets."""

from collections import defaultdict
from dataclasses import dataclass

from tbus.spec.model import CodeTable, Field, Flag, Kind, Model
from tbus.spec.walker import SchemaError

# The fields and expert infos that the fixed code registers.
_TAKEN = {
    *("length", "continuation", "request_in", "response_in", "response_time"),
    *("malformed", "incomplete", "unlisted"),
}
_TYPES = {Kind.STRING: "string", Kind.BYTES: "bytes", Kind.PROPERTIES: "none", Kind.PACKETS: "none"}


@dataclass(frozen=True)
class FilterField:
    name: str
    title: str
    doc: str
    type: str  # the name of a ProtoField constructor
    coded: bool  # some packet has names for its values
    codes: CodeTable | None  # those names, if all packets agree on them


def filter_fields(model: Model) -> list[FilterField]:
    uses: dict[str, list[Field | Flag]] = defaultdict(list)
    for packet in model.packets:
        blocks = (field for field in packet.body if field.kind is Kind.PROPERTIES)
        named: list[Field | Flag] = [*packet.flags, *packet.values, *blocks]
        for use in named:
            uses[use.name].append(use)
    return [_merged(name, each) for name, each in uses.items()]


def _merged(name: str, uses: list[Field | Flag]) -> FilterField:
    if name in _TAKEN:
        raise SchemaError(f"tbus.{name} is one of the dissector's own fields")
    values = [use for use in uses if isinstance(use, Field)]
    number = f"uint{8 * max((value.size for value in values), default=0)}"
    types = {"bool" if isinstance(use, Flag) else _TYPES.get(use.kind, number) for use in uses}
    if len(types) > 1:
        raise SchemaError(f"tbus.{name} cannot be both {' and '.join(sorted(types))}")
    tables = {value.codes for value in values}
    docs = dict.fromkeys(use.doc for use in uses)
    return FilterField(
        name=name,
        title=uses[0].title,
        doc=" Or: ".join(docs),
        type=types.pop(),
        coded=any(tables),
        codes=tables.pop() if len(tables) == 1 else None,
    )
