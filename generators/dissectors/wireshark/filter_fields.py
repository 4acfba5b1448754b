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

from .lua import index

Kind = Literal["uint", "int", "float", "bool", "string", "bytes", "group"]


@dataclass(eq=False)
class FilterField:
    name: str
    kind: Kind
    title: str
    bits: int = 0
    mask: int = 0  # with one, Wireshark reads the value itself and draws its bits
    docs: list[str] = field(default_factory=list)
    tables: set[CodeTable | None] = field(default_factory=set)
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
    def codes(self) -> CodeTable | None:
        """The names of its values, if all uses agree on them and a value string can hold them."""
        fits = len(self.tables) == 1 and self.kind == "uint" and self.bits <= 32
        return next(iter(self.tables)) if fits else None


class FilterFields:
    def __init__(self) -> None:
        self._fields: dict[tuple[str, str], FilterField] = {}

    def use(self, name: str, kind: Kind, title: str, is_tag: bool = False) -> FilterField:
        """A tag shares its field with nothing else, because its values name the messages."""
        key = name, "tag" if is_tag else kind
        return self._fields.setdefault(key, FilterField(name, kind, title))

    def find(self, name: str, kind: Kind) -> FilterField | None:
        return self._fields.get((name, kind))

    def named_apart(self, reserved: Iterable[str]) -> list[FilterField]:
        """All the fields, once the last one is known. No two have the same name."""
        fields, used = list(self._fields.values()), set(reserved)
        taken = {name.lower() for name in (*used, *(each.name for each in fields))}
        for each in fields:
            if each.name in used:
                each.name = unused(f"{each.name}_{each.kind}", taken)
            used.add(each.name)
        for each in fields:
            if any(each.tables) and not each.codes:
                each.code_name = FilterField(unused(f"{each.name}.name", taken), "string", "Name")
        return fields
