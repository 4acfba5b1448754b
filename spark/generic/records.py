"""Where Construct puts each field of a record: under its name, in a list, or nowhere."""

from typing import Any, NamedTuple

from tbus.spec.schema.model import Bits, Field, Record

from .nesting import Column


class Slot(NamedTuple):
    key: tuple[str | int, ...]  # names and indices, from the record down
    column: Column


class Values:
    """Collects an expression for each field, and joins them into one for the record."""

    def __init__(self, record: Record, column: Column | None) -> None:
        self._record, self._column = record, column
        self._has_bits = isinstance(record, Bits) or any(
            each.inline and isinstance(each.type, Bits) for each in record.fields
        )
        self._labels = {each.label for each in record.fields}
        self._tree: dict[Any, Any] = {}
        self._count = 0

    def takes_fields_of(self, field: Field) -> bool:
        return field.inline and not (field.label and field.label == self._record.value_of)

    def slot(self, field: Field) -> Slot | None:
        """None if the field is not shown."""
        key, column = self._key(field), self._column
        if key is None or column is None or any(str(step).startswith("_") for step in key):
            return None
        for step in key:
            column = column.item if isinstance(step, int) else column.member(step)
        return Slot(key, column)

    def put(self, slot: Slot, value: str) -> None:
        *above, last = None, *slot.key
        branch = self._tree
        for step in above:
            branch = branch.setdefault(step, {})
        branch[last] = value

    def joined(self) -> str:
        if self._column is None or (self._record.value_of and not self._tree):
            return "None"
        if self._record.is_sequence and not self._tree:
            return self._column.of_list("[]")
        return _joined(self._tree.get(None, {}), self._column)

    def _key(self, field: Field) -> tuple[str | int, ...] | None:
        if self._record.is_sequence:
            self._count += 1
            return (self._count,)
        # The records and arrays inside a BitStruct have become labels such as `outer.0.inner`.
        first, *others = field.label.split(".")
        if not self._has_bits or first in self._labels:
            first, others = field.label, []
        below = (int(step) if step.isdecimal() else step for step in others)
        if self._record.value_of:
            return tuple(below) if first == self._record.value_of else None
        return (first, *below) if first else None


def _joined(branch: str | dict[Any, Any], column: Column) -> str:
    if isinstance(branch, str):
        return branch
    if branch and all(isinstance(step, int) for step in branch):
        items = (_joined(each, column.item) for each in branch.values())
        return column.of_list(f"[{', '.join(items)}]")
    parts = {str(step): _joined(each, column.member(str(step))) for step, each in branch.items()}
    return column.of_record(parts)
