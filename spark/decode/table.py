"""The columns of the `packets` table, worked out from a schema."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import pyarrow as pa

from tbus.spec.schema.analysis import Member, members
from tbus.spec.schema.model import Message
from tbus.spec.schema.names import snake_case, unused

from ..common.tables import FLAG, INTEGER, TEXT, TIME
from .conversion import Conversion, conversion
from .layout import held_messages, is_flat
from .wire import WireFormat

_FIRST = {"connection": TEXT, "time": TIME, "time_ns": INTEGER, "from_client": FLAG}
_LAST = {"size": INTEGER, "offset": INTEGER, "file": TEXT, "frame": INTEGER}


@dataclass(frozen=True)
class MessageColumns:
    message: Message
    is_flat: bool
    names: dict[str, str]  # the column of each member
    conversions: dict[str, Conversion]  # by column, in the order of the members
    held: Member | None  # if it is a container, its list of messages. That column counts them.


class PacketTable:
    """Members of one name and one Arrow type share a column, in whichever messages they are.

    A member whose name is taken gets its message's name in front. Messages are named in their
    order, so one that is added to the end of a schema changes no column.
    """

    def __init__(self, wire: WireFormat) -> None:
        self._wire = wire
        self._taken = {*_FIRST, "type", *_LAST}
        self._shared: dict[tuple[str, pa.DataType], str] = {}
        self.fields: dict[str, pa.DataType] = {}
        self.sizes: dict[str, str] = {}  # by binary column, the column with its size
        # By the index of a container, the column that marks the packets inside one.
        self.inside = {
            index: unused(f"in_{snake_case(message.name)}", self._taken)
            for index, message in enumerate(wire.schema.messages)
            if held_messages(message)
        }
        self.messages = tuple(map(self._add, wire.schema.messages))

    def schema(self, hidden: Container[str] = ()) -> pa.Schema:
        """`hidden` columns of fields are left out."""
        fields = {name: type_ for name, type_ in self.fields.items() if name not in hidden}
        sizes = {size: INTEGER for name, size in self.sizes.items() if name in fields}
        inside = dict.fromkeys(self.inside.values(), FLAG)
        return pa.schema(_FIRST | inside | {"type": TEXT} | fields | sizes | _LAST)

    def _add(self, message: Message) -> MessageColumns:
        held, own = held_messages(message), members(message.struct)
        by_member = {
            each.name: Conversion(INTEGER) if each == held else conversion(self._wire, each.type)
            for each in own
        }
        names = {name: self._column(message, name, by_member[name].type) for name in _ordered(own)}
        conversions = {names[name]: each for name, each in by_member.items()}
        return MessageColumns(message, is_flat(message), names, conversions, held)

    def _column(self, message: Message, name: str, type_: pa.DataType) -> str:
        if (name, type_) not in self._shared:
            is_free = name.lower() not in self._taken
            column = unused(name if is_free else f"{snake_case(message.name)}_{name}", self._taken)
            self._shared[name, type_], self.fields[column] = column, type_
            if type_ == pa.binary():
                self.sizes[column] = unused(f"{column}_size", self._taken)
        return self._shared[name, type_]


@cache
def packet_table(wire: WireFormat) -> PacketTable:
    return PacketTable(wire)


def _ordered(own: tuple[Member, ...]) -> Iterator[str]:
    """Their names, with properties in the order of their ids, as on the wire."""
    for _, run in groupby(own, lambda member: member.path[:-1]):
        ordered = sorted(run, key=lambda member: member.entry.id if member.entry else 0)
        yield from (member.name for member in ordered)
