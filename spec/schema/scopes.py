"""Which field a name in a `this` expression means."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from construct import expr as construct_expr

from . import SchemaError
from .analysis import content
from .expressions import MORE, TRUE, Expr, Path
from .model import Struct, Type

# What Construct keeps in a context beside the fields, and what to write instead.
_NOT_FIELDS = {
    "_params": "write the parameter's value into the schema",
    "_index": "the items of a list must all have one layout",
    "_parsing": "use one construct for reading and for writing",
    "_building": "use one construct for reading and for writing",
}


@dataclass(eq=False)
class Scope:
    """One of Construct's contexts: the fields that `this.name` can mean, by their labels."""

    path: Path
    parent: "Scope | None"
    number: int  # among those of its message
    fields: dict[str, tuple[Path, Type]] = field(default_factory=dict)
    conditions: dict[Path, Expr] = field(default_factory=dict)
    # Of the fields that are mappings: what Construct makes of each value on the wire.
    mappings: dict[Path, Mapping[Any, Any] | None] = field(default_factory=dict)
    unknown: set[Path] = field(default_factory=set)  # computed in a way that the model cannot say
    is_context: bool = True  # not so for the record around a message that is no Struct


@dataclass(frozen=True)
class Lookup:
    """Finds fields from one place in a schema."""

    where: str
    scope: Scope
    scopes: list[Scope]  # all of the message so far
    params: Mapping[str, Any]
    item: tuple[Path, Type] | None = None  # in a RepeatUntil, which passes it in place of `this`

    def error(self, why: str) -> SchemaError:
        return SchemaError(f"{self.where}: {why}")

    def named_by(self, node: Any) -> tuple[Path, Type] | None:
        """The field, if the expression is no more than the name of one."""
        if isinstance(node, construct_expr.Path) and not _NOT_FIELDS.keys() & labels_of(node):
            return self._find(node)
        return None

    def _owner(self, path: Path) -> Scope:
        """The latest scope that has such a field. The cases of a Switch share their paths."""
        return next((each for each in self.scopes[::-1] if path in each.conditions), self.scope)

    def _mapping(self, node: Any) -> Mapping[Any, Any] | None:
        found = self.named_by(node)
        return self._owner(found[0]).mappings.get(found[0]) if found else None

    def _presence(self, node: Any, optional: Expr | None = None) -> Expr:
        """`optional` is the answer for an Optional, which is otherwise refused."""
        if not (named := self.named_by(node)):
            return TRUE
        if (condition := self._owner(named[0]).conditions.get(named[0], TRUE)) == MORE:
            if optional:
                return optional
            raise self.error(f"whether {node} is there cannot be asked of an Optional; use If")
        return condition

    def _find(self, node: Any, plain_route: bool = False) -> tuple[Path, Type]:
        scope, found = self.scope, self.item
        labels = list(labels_of(node))
        while labels:
            label = labels.pop(0)
            if found is None and label in ("_", "_root"):
                while scope.parent:
                    scope = scope.parent
                    if label == "_":
                        break
                continue
            if plain_route and found and not isinstance(content(found[1]), Struct):
                raise self.error(f"{node} is inside a Switch; move the Rebuild into the same case")
            inside = [each for each in self.scopes if each.path == found[0]] if found else [scope]
            while labels and not any(label in each.fields for each in inside):
                label += f".{labels.pop(0)}"  # the records in a BitStruct are flattened
            found = next((s.fields[label] for s in reversed(inside) if label in s.fields), None)
            if found is None:
                break
        if found is None:
            remedy = "check its name, and that there is one `_` for each Struct to leave"
            if isinstance(node._Path__field, int):
                remedy = "an item cannot be picked out, so give it a field of its own"
            remedy = next(filter(None, map(_NOT_FIELDS.get, labels_of(node))), remedy)
            raise self.error(f"{node} is not a field that comes before this one; {remedy}")
        return found


def labels_of(node: Any) -> tuple[str, ...]:
    parent = node._Path__parent
    return () if parent is None else (*labels_of(parent), str(node._Path__field))
