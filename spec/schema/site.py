"""A place in a schema while it is lowered, and the names that are given out on the way."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from . import SchemaError
from .expressions import ITEM, Path
from .model import Code, CodeTable
from .names import identifier, pascal_case, snake_case, unused
from .this import Reader, Scope


@dataclass
class Shared:
    """What the messages of one schema have in common."""

    params: Mapping[str, Any]
    inline: tuple[str, ...]
    class_names: set[str] = field(default_factory=set)
    enums: dict[int, CodeTable] = field(default_factory=dict)  # by the id of the construct

    def copy(self) -> "Shared":
        return replace(self, class_names=set(self.class_names), enums=dict(self.enums))


@dataclass(frozen=True)
class Site:
    shared: Shared
    where: str  # for errors, in the schema's own names
    class_name: str  # for a record that stands here
    path: Path = ()
    scope: Scope | None = None
    scopes: list[Scope] = field(default_factory=list)
    # The scopes of a first pass over the message, in which a Rebuild finds later fields.
    all_scopes: list[Scope] | None = None
    member_names: set[str] = field(default_factory=set)  # of the class around this place
    inline: bool = False
    in_bits: bool = False  # inside a BitStruct, where Construct counts bits as bytes

    @property
    def params(self) -> Mapping[str, Any]:
        return self.shared.params

    @property
    def this(self) -> Reader:
        assert self.scope
        return Reader(self.where, self.scope, self.scopes, self.params)

    @property
    def this_in_rebuild(self) -> Reader | None:
        """None in the first pass."""
        if self.all_scopes is None:
            return None
        scope = self.all_scopes[self.scopes.index(self.this.scope)]
        return replace(self.this, ahead=replace(self.this, scope=scope, scopes=self.all_scopes))

    def error(self, why: str) -> SchemaError:
        return SchemaError(f"{self.where}: {why}")

    def in_field(self, name: str, label: str) -> "Site":
        inline = label in self.shared.inline
        return replace(
            self,
            where=f"{self.where}.{label or name}",
            class_name=self.class_name + ("" if inline else pascal_case(name)),
            path=(*self.path, name),
            inline=inline,
        )

    def in_item(self) -> "Site":
        path, name = (*self.path, ITEM), self.class_name + "Item"
        return replace(self, where=self.where + ITEM, class_name=name, path=path, inline=False)

    def in_case(self, name: str) -> "Site":
        where, class_name = f"{self.where}[{name}]", self.class_name + pascal_case(name)
        return replace(self, where=where, class_name=class_name, inline=False)

    def in_scope(self) -> "Site":
        self.scopes.append(Scope(self.path, self.scope))
        return replace(self, scope=self.scopes[-1])

    def in_record(self) -> tuple[str, "Site"]:
        """The name of the record's class, and the place of its fields."""
        if self.inline:
            return "", self.in_scope()
        name = unused(self.class_name, self.shared.class_names, "")
        return name, replace(self.in_scope(), class_name=name, member_names=set())

    def code_table(self, enum: Any) -> CodeTable:
        if id(enum) not in self.shared.enums:
            taken: set[str] = set()
            codes = tuple(
                Code(value, unused(snake_case(identifier(label, "code")), taken), label=label)
                for value, label in enum.ksymapping.items()
            )
            name = unused(self.class_name, self.shared.class_names, "")
            self.shared.enums[id(enum)] = CodeTable(name, "", codes)
        return self.shared.enums[id(enum)]
