"""The fields that display filters can name.

Wireshark has one type for a name, while a schema may use a name in many places. The uses that agree
in their kind become one field. The first kind keeps the name, and any other kind is added to it, as
in `id` and `id_uint`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from tbus.spec.schema.model import CodeTable
from tbus.spec.schema.names import unused

from ..codes import names_in
from .lua import EXACT, index

Kind = Literal["uint", "int", "float", "bool", "string", "bytes", "group"]
# A tag shares its field with nothing else, because its values name the messages. A field that the
# schema does not name, such as a length, leaves its name to one that the schema does.
Role = Literal["value", "tag", "unnamed"]


@dataclass(eq=False)
class FilterField:
    name: str
    kind: Kind
    title: str
    role: Role = "value"
    bits: int = 0
    mask: int = 0  # with one, Wireshark reads the value itself and draws its bits
    docs: list[str] = field(default_factory=list)
    tables: list[CodeTable | None] = field(default_factory=list)  # of each use
    code_name: "FilterField | None" = None  # shows a code's name where Wireshark itself cannot

    def __str__(self) -> str:
        return index("FIELDS", self.name)

    @property
    def type(self) -> str:
        """The name of its ProtoField constructor."""
        if self.kind in ("uint", "int"):
            return self.kind + str(next(size for size in (8, 16, 24, 32, 64) if size >= self.bits))
        if self.kind == "float" and self.bits > 32:
            return "double"
        return "none" if self.kind == "group" else self.kind

    @property
    def doc(self) -> str:
        return " Or: ".join(dict.fromkeys(filter(None, self.docs)))

    @property
    def codes(self) -> dict[int, str]:
        """The names of its values, if all uses agree on them and a value string can hold them."""
        pairs = {pair for table in self.tables if table for pair in names_in(table).items()}
        codes = dict(sorted(pairs))
        agree = all(self.tables) and len(pairs) == len(codes) == len(set(codes.values()))
        return codes if agree and all(0 <= value < EXACT.stop for value in codes) else {}


class FilterFields:
    def __init__(self) -> None:
        self._fields: dict[tuple[str, Kind, Role], FilterField] = {}

    def use(self, name: str, kind: Kind, title: str, role: Role = "value") -> FilterField:
        return self._fields.setdefault((name, kind, role), FilterField(name, kind, title, role))

    def find(self, name: str, kind: Kind) -> FilterField | None:
        return self._fields.get((name, kind, "value"))

    def named_apart(self, reserved: Iterable[str]) -> list[FilterField]:
        """All the fields, once the last one is known. No two have the same name."""
        widened = self._widened()
        fields = [each for each in self._fields.values() if each not in widened]
        used = set(reserved)
        taken = {name.lower() for name in (*used, *(each.name for each in fields))}
        for each in sorted(fields, key=lambda each: each.role == "unnamed" or each.kind == "group"):
            if each.name in used:
                each.name = unused(f"{each.name}_{each.kind}", taken)
            used.add(each.name)
        for unsigned, signed in widened.items():
            unsigned.name = signed.name
        for each in fields:
            if any(each.tables) and not each.codes:
                each.code_name = FilterField(unused(f"{each.name}.name", taken), "string", "Name")
        return fields

    def _widened(self) -> dict[FilterField, FilterField]:
        """A signed field takes in the unsigned one of its name, if 64 bits can hold both."""
        widened = {}
        for (name, kind, role), unsigned in self._fields.items():
            signed = self._fields.get((name, "int", role))
            if kind == "uint" and signed and unsigned.bits < 64 and not unsigned.mask:
                signed.bits = max(signed.bits, unsigned.bits + 1)
                signed.docs += unsigned.docs
                signed.tables += unsigned.tables
                widened[unsigned] = signed
        return widened
