"""The small typed model that the walker makes of a schema. Generators read nothing else."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from .protocols.tbus.dialect import Dialect
from .schema.model import Code as Code
from .schema.model import CodeTable as CodeTable
from .schema.names import pascal_case as pascal_case
from .schema.names import snake_case as snake_case

VARINT_BYTES = 4
VARINT_MAX = (1 << 7 * VARINT_BYTES) - 1


@dataclass(frozen=True)
class Flag:
    name: str
    bit: int
    doc: str

    @property
    def mask(self) -> int:
        return 1 << self.bit

    @property
    def title(self) -> str:
        return pascal_case(self.name)


@dataclass(frozen=True)
class Condition:
    """True when, for one of the alternatives, each listed flag has the listed value."""

    alternatives: tuple[tuple[tuple[Flag, bool], ...], ...]

    @property
    def always(self) -> bool:
        return () in self.alternatives

    @property
    def never(self) -> bool:
        return not self.alternatives

    def holds(self, header: int) -> bool:
        return any(
            all(bool(header & flag.mask) == value for flag, value in tests)
            for tests in self.alternatives
        )

    def spell(self, flag: str, not_: str = "not ", and_: str = " and ", or_: str = " or ") -> str:
        """The condition in some language; `flag` formats one flag, as in "packet.{name}"."""
        return or_.join(
            and_.join(
                ("" if value else not_) + flag.format(name=one.name, title=one.title, mask=one.mask)
                for one, value in tests
            )
            for tests in self.alternatives
        )


ALWAYS = Condition(((),))
NEVER = Condition(())


class Kind(StrEnum):
    UINT = "uint"
    STRING = "string"
    PROPERTIES = "properties"
    BYTES = "bytes"  # to the end of the packet
    PACKETS = "packets"  # to the end of the packet


@dataclass(frozen=True, kw_only=True)
class Field:
    name: str
    kind: Kind
    doc: str
    size: int = 0  # of a UINT, in bytes
    codes: CodeTable | None = None
    when: Condition = ALWAYS  # on the wire exactly when this holds
    properties: tuple["Property", ...] = ()  # those that a PROPERTIES block allows, by id
    excluded: tuple[str, ...] = ()  # the packets that PACKETS may not hold

    @property
    def title(self) -> str:
        return pascal_case(self.name)

    @property
    def optional(self) -> bool:
        """Whether a valid packet can be without this value."""
        return not self.when.always


@dataclass(frozen=True, kw_only=True)
class Property(Field):
    id: int
    required: Condition = NEVER

    @property
    def optional(self) -> bool:
        return not self.required.always


@dataclass(frozen=True, kw_only=True)
class PacketType:
    name: str
    type: int
    doc: str
    header: int  # the first byte with no flag set
    flags: tuple[Flag, ...]
    reserved_mask: int
    forbidden: Condition  # flag combinations that are malformed
    body: tuple[Field, ...]

    @property
    def class_name(self) -> str:
        return pascal_case(self.name)

    @property
    def values(self) -> tuple[Field, ...]:
        """The body in wire order, with each block replaced by its properties."""
        return tuple(
            value
            for field in self.body
            for value in (field.properties if field.kind is Kind.PROPERTIES else (field,))
        )


@dataclass(frozen=True, kw_only=True)
class Model:
    dialect: Dialect
    protocol: Any = field(default=None, compare=False)
    type_shift: int  # the type is the first byte, shifted right by this
    packets: tuple[PacketType, ...]
    properties: tuple[Property, ...]
    code_tables: tuple[CodeTable, ...]

    def packet(self, name: str) -> PacketType:
        return next(packet for packet in self.packets if packet.name == name)

    @property
    def reserved_types(self) -> tuple[int, ...]:
        used = {packet.type for packet in self.packets}
        return tuple(each for each in range(0x100 >> self.type_shift) if each not in used)
