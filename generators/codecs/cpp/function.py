"""What the functions that read and write a message have in common."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property

from tbus.codec.compiler.function import Place
from tbus.spec.schema.analysis import members, value_type, variables
from tbus.spec.schema.expressions import Expr, Length, Literal, Path, Ref, binary
from tbus.spec.schema.model import (
    Case,
    Computed,
    Field,
    Float,
    Int,
    Record,
    Schema,
    Switch,
    Type,
    VarInt,
)
from tbus.spec.schema.names import unused

from .expressions import Expressions
from .names import camel_case, member_names
from .source import Source
from .spelling import number_format

_ZERO = {"bool": "false", "int": "0", "str": '""', "bytes": "{}"}


@dataclass(frozen=True)
class Header:
    """What the functions of one header file share."""

    schema: Schema
    layer: str = ""  # the namespace of its packets below `wire`, if they add to another header's
    variant: str = ""  # the namespace of its packets in place of `wire`
    formats: dict[str, str] = field(default_factory=dict)  # the aliases that they have used

    @property
    def scope(self) -> str:
        """How the functions, which are in the namespace `detail`, refer to that of the packets."""
        return f"wire::{self.layer}::" if self.layer else f"{self.variant or 'wire'}::"

    @property
    def detail(self) -> str:
        """The namespace of the functions. Those of two variants have the same signatures."""
        return f"detail::for_{self.variant}" if self.variant else "detail"

    def format(self, type_: Int | VarInt | Float) -> str:
        name, meaning = number_format(type_)
        self.formats[name] = meaning
        return name


@dataclass(frozen=True)
class Owner:
    """A struct that is being filled or written."""

    value: str
    record: Record

    @cached_property
    def _names(self) -> dict[str, str]:
        return member_names(self.record)

    def member(self, field: Field) -> str:
        return f"{self.value}.{self._names[field.name]}"

    def is_optional(self, field: Field) -> bool:
        return any(each.optional for each in members(self.record) if each.name == field.name)


class Function:
    def __init__(self, header: Header, root: Type, more: tuple[Ref, ...] = ()) -> None:
        """`more` are variables that the caller wants, beside those that `root` needs."""
        self.header = header
        self.source = Source()
        self.expressions = Expressions(root, self.leaf)
        self.spell = self.expressions.spell
        self._taken = {"peektype", "readpacket", "takeframe"}  # functions that a local could hide
        self._variables = {
            ref: self.local(Place(ref.path), "Value")
            for ref in dict.fromkeys((*variables(root), *more))
        }
        for ref, name in self._variables.items():
            self.source.declare(self.expressions.type_of(ref), name, _ZERO[ref.type])

    def local(self, place: Place, role: str) -> str:
        """No keyword and no macro ends in a role such as "Value"."""
        return unused(camel_case(place.name) + role, self._taken, "")

    def leaf(self, leaf: Ref | Length) -> str:
        assert isinstance(leaf, Ref)
        return self._variables[leaf]

    def variable(self, type_: Type, place: Place) -> str | None:
        """The one that remembers this value, if an expression uses it."""
        kind = value_type(type_)
        return self._variables.get(Ref(place.path, kind)) if kind else None

    def remember(self, type_: Type, place: Place, value: str) -> None:
        if variable := self.variable(type_, place):
            self.source(f"{variable} = {value};")

    def compute(self, expr: Expr, place: Place) -> None:
        wanted, value = self.expressions.type_of(Ref(place.path, expr.type)), self.spell(expr)
        if wanted != self.expressions.type_of(expr):
            value = f"static_cast<{wanted}>({value})"
        self.remember(Computed(expr), place, value)

    def reset(self, below: Path) -> None:
        for ref, name in self._variables.items():
            if ref.path[: len(below)] == below:
                self.source(f"{name} = {_ZERO[ref.type]};")

    def cases(self, switch: Switch) -> Iterator[tuple[Case, AbstractContextManager[None]]]:
        """Each case with the block for its statements."""
        for index, case in enumerate(switch.cases):
            tests = [binary("==", switch.on, Literal(each)) for each in case.values]
            if case.values == (True,) and switch.on.type == "bool":
                tests = [switch.on]
            head = ["else"] if index else []
            if tests:
                head.append(f"if ({' || '.join(map(self.spell, tests))})")
            yield case, self.source.block(" ".join(head))
