"""The type of the column `fields`, and the Python expressions that fill it."""

from collections.abc import Mapping

import pyarrow as pa

from tbus.spec.schema.names import unused

from ..common.tables import FLAG


class Column:
    """Every value that can stand in one place, whichever case, packet or variant it comes from.

    Records merge by the names of their fields. If the values are of several kinds, the column is a
    struct that has `_integer`, `_text` and so on beside those fields. No name that is shown begins
    with `_`, so these clash with none.

    The methods that give an expression also add its kind. Their result is therefore right only
    once all kinds have been added.
    """

    def __init__(self) -> None:
        self._scalars: dict[str, pa.DataType] = {}
        self._item: Column | None = None
        self._members: dict[str, Column] | None = None

    @property
    def item(self) -> "Column":
        self._item = self._item or Column()
        return self._item

    def member(self, label: str) -> "Column":
        self._members = self._members or {}
        return self._members.setdefault(label, Column())

    def of_scalar(self, kind: str, type_: pa.DataType, value: str) -> str:
        self._scalars[kind] = max(self._scalars.get(kind, type_), type_, key=_digits)
        return self._among_kinds(kind, value)

    def of_list(self, items: str) -> str:
        _ = self.item
        return self._among_kinds("list", items)

    def of_record(self, values: Mapping[str, str]) -> str:
        self._members = self._members or {}
        if not (self._members or self._scalars or self._item):
            return "True"  # Parquet cannot store an empty struct
        return self._struct(values, {})

    @property
    def type(self) -> pa.DataType:
        kinds = self._scalars | ({"list": pa.list_(self._item.type)} if self._item else {})
        if not self._is_struct:
            return next(iter(kinds.values()), FLAG)
        members = {name: self.member(label).type for label, name in self._names().items()}
        parts = members | {f"_{kind}": type_ for kind, type_ in kinds.items()}
        return pa.struct(parts) if parts else FLAG

    @property
    def _is_struct(self) -> bool:
        return self._members is not None or len(self._scalars) + bool(self._item) > 1

    def _among_kinds(self, kind: str, value: str) -> str:
        return self._struct({}, {kind: value}) if self._is_struct else value

    def _struct(self, members: Mapping[str, str], kinds: Mapping[str, str]) -> str:
        """Arrow converts a tuple more than twice as fast as a dict."""
        parts = [members.get(label, "None") for label in self._members or ()]
        parts += [
            kinds.get(kind, "None") for kind in (*self._scalars, *["list"] * bool(self._item))
        ]
        return f"({', '.join(parts)},)"

    def _names(self) -> dict[str, str]:
        """Spark takes no notice of case, so `Id` after `id` becomes `Id_2`."""
        labels = list(self._members or ())
        first = {label.lower(): label for label in reversed(labels)}
        taken = set(first)
        return {
            label: label if first[label.lower()] == label else unused(label, taken)
            for label in labels
        }


def _digits(type_: pa.DataType) -> int:
    """A decimal holds every integer that a narrower type holds."""
    return int(type_.precision) if pa.types.is_decimal(type_) else 0
