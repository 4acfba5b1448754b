"""A place in a schema while it is lowered, and the names that are given out on the way."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import construct
from construct.lib import bytes2bits

from . import SchemaError
from .expressions import ITEM, TRUE, Expr, Path
from .model import Code, CodeTable, Type
from .names import identifier, pascal_case, snake_case, unused
from .scopes import Scope
from .this import Reader
from .unwrapping import bare, mapped_values, transformed

MAX_DEPTH = 32
MAX_PARTS = 20_000  # with a struct counted each time that it is used
_NONE_OR_RECORD = (type(None), construct.Struct, construct.Sequence)


@dataclass
class Shared:
    """What the messages of one schema have in common."""

    params: Mapping[str, Any]
    inline: tuple[str, ...]
    class_names: set[str] = field(default_factory=set)
    # By construct.
    given_names: Mapping[Any, str] = field(default_factory=dict)  # for its class or its codes
    enums: dict[Any, CodeTable] = field(default_factory=dict)
    records: dict[Any, str] = field(default_factory=dict)
    parts: int = 0

    def copy(self) -> "Shared":
        names, enums, records = set(self.class_names), dict(self.enums), dict(self.records)
        return replace(self, class_names=names, enums=enums, records=records)


@dataclass(frozen=True)
class Site:
    shared: Shared
    where: str  # for errors, in the schema's own names
    class_name: str  # for a record that stands here
    path: Path = ()
    scope: Scope | None = None
    reads: Scope | None = None  # what `this` means, if not `scope`
    depth: int = 0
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
        return Reader(self.where, self.reads or self.scope, self.scopes, self.params)

    @property
    def this_in_rebuild(self) -> Reader | None:
        """None in the first pass."""
        if self.all_scopes is None:
            return None
        scope = self.all_scopes[self.this.scope.number]
        return replace(self.this, ahead=replace(self.this, scope=scope, scopes=self.all_scopes))

    def error(self, why: str) -> SchemaError:
        return SchemaError(f"{self.where}: {why}")

    def count_part(self) -> None:
        self.shared.parts += 1
        if self.shared.parts > MAX_PARTS:
            raise self.error(f"a schema can have {MAX_PARTS:,} fields in all")
        if self.depth > MAX_DEPTH:
            raise self.error(f"fields, lists and cases can be nested {MAX_DEPTH} deep")

    def declare(self, label: str, path: Path, type_: Type, when: Expr, node: Any) -> None:
        """From now on, `this` can name the field."""
        assert self.scope
        # Construct keeps the last of one name. Where records share a class, it is a mistake.
        if label and label in self.scope.fields and self.shared.inline:
            raise self.error(f"the field {label} is declared twice")
        self.scope.fields[label] = (path, type_)
        self.scope.conditions[path] = when
        self.scope.mappings[path] = mapped_values(node)
        if when == TRUE and isinstance(node, construct.Computed):
            self.scope.fields[label] = self.this.named_by(node.func) or (path, type_)
        is_bare_bits = not isinstance(bare(transformed(node, bytes2bits)), _NONE_OR_RECORD)
        if is_bare_bits or isinstance(node, construct.FocusedSeq):  # its value is that of a field
            inner = next(each for each in reversed(self.scopes) if each.path == path)
            focus = "value" if is_bare_bits else node.parsebuildfrom
            self.scope.fields[label] = inner.fields.get(focus, (path, type_))

    def in_field(self, name: str, label: str) -> "Site":
        assert self.scope
        inline = label in self.shared.inline or not self.scope.is_context
        return replace(
            self,
            depth=self.depth + 1,
            where=f"{self.where}.{label or name}" if self.scope.is_context else self.where,
            class_name=self.class_name + ("" if inline else pascal_case(name)),
            path=(*self.path, name),
            inline=inline,
        )

    def in_item(self, node: Any) -> "Site":
        own = node.name and pascal_case(identifier(node.name))
        path, name = (*self.path, ITEM), own or self.class_name + "Item"
        return replace(self._deeper(ITEM), class_name=name, path=path)

    def in_case(self, name: str) -> "Site":
        return replace(self._deeper(f"[{name}]"), class_name=self.class_name + pascal_case(name))

    def _deeper(self, step: str) -> "Site":
        return replace(self, where=self.where + step, depth=self.depth + 1, inline=False)

    def in_scope(self) -> "Site":
        parent = self.reads or self.scope
        parent = parent if parent and parent.is_context else None
        self.scopes.append(Scope(self.path, parent, len(self.scopes)))
        return replace(self, scope=self.scopes[-1], reads=None)

    def in_record(self, node: Any = None) -> tuple[str, "Site"]:
        """The name of the record's class, and the place of its fields. Wherever one construct
        stands, it has the same class."""
        if self.inline:
            return "", self.in_scope()
        is_shared = node is not None and self.scope is not None  # a message has its own
        name = self.shared.records.get(node) if is_shared else None
        name = name or unused(self.class_name, self.shared.class_names, "")
        if is_shared:
            self.shared.records[node] = name
        return name, replace(self.in_scope(), class_name=name, member_names=set())

    def code_table(self, enum: Any, labels: Mapping[int, str]) -> CodeTable:
        if enum not in self.shared.enums:
            taken: set[str] = set()
            codes = tuple(
                Code(int(value), unused(snake_case(identifier(label, "code")), taken), label=label)
                for value, label in labels.items()
            )
            name = unused(self.class_name, self.shared.class_names, "")
            self.shared.enums[enum] = CodeTable(name, "", codes)
        return self.shared.enums[enum]
