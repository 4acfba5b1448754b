"""A packet's layout, eight bits wide. It is HTML, so that its text keeps its size on a phone."""

import re
from collections.abc import Iterator
from html import escape
from itertools import groupby
from typing import NamedTuple

from tbus.spec.protocol import Protocol
from tbus.spec.schema import model
from tbus.spec.schema.analysis import bit_fields, bit_size, content, fixed_size

from .wording import (
    case_words,
    expression_words,
    extent_words,
    field_title,
    prefix_title,
    repeat_words,
    size_words,
    type_name,
    value_words,
)

_PHONE_LETTERS = 40  # that fit side by side in the cells of one byte


def layout_diagram(protocol: Protocol, message: model.Message) -> str:
    rows = _Layout(protocol, message).fields(message.struct.fields, 0)
    return (
        f'<div class="diagram layout" role="group" aria-label="The layout of {message.name}"'
        f" data-search-exclude>{''.join(rows)}</div>"
    )


class _Slot(NamedTuple):
    """What is known of a value from the field and the sizes around it."""

    title: str
    depth: int
    field: model.Field | None = None
    size: str = ""
    notes: tuple[str, ...] = ()
    is_optional: bool = False


class _Layout:
    def __init__(self, protocol: Protocol, message: model.Message) -> None:
        self._protocol, self._message = protocol, message

    def fields(self, fields: tuple[model.Field, ...], depth: int) -> Iterator[str]:
        for field in fields:
            if not isinstance(field.type, model.Nothing | model.Computed):
                when = field.when and expression_words(field.when, self._protocol)
                notes = (f"if {when}",) if when else ()
                title = field_title(field, self._protocol)
                yield from self._rows(
                    field.type, _Slot(title, depth, field, "", notes, bool(notes))
                )

    def _rows(self, type_: model.Type, slot: _Slot) -> Iterator[str]:
        inside = slot.depth + 1
        match type_:
            case model.Sized(model.Prefixed() as prefix, inner):
                yield self._prefix(prefix, slot, is_count=False)
                yield from self._rows(inner, slot._replace(size="that many"))
            case model.Sized(_, inner):
                is_fixed = fixed_size(type_) is not None
                size = size_words(type_) if is_fixed else "varies"
                words = extent_words(type_, self._protocol)
                notes = slot.notes if words == size else (words, *slot.notes)
                yield from self._rows(inner, slot._replace(size=size, notes=notes))
            case model.Struct() | model.Bits():
                is_inline = bool(slot.field and slot.field.inline and not slot.notes)
                if not is_inline:
                    yield _caption(slot)
                if isinstance(type_, model.Bits):
                    yield from _bytes_of_bits(type_, self._protocol)
                else:
                    yield from self.fields(type_.fields, slot.depth if is_inline else inside)
            case model.List(model.AnyMessage(), model.ToEnd()):
                yield _row(slot, "whole packets", "the rest", "long")
            case model.List(item, repeat):
                if isinstance(repeat, model.Prefixed):
                    yield self._prefix(repeat, slot, is_count=True)
                yield _caption(slot, repeat_words(type_, self._protocol))
                yield from self._rows(
                    item, _Slot("item" if self._protocol.source else "Item", inside)
                )
            case model.Switch(on, ()):
                detail = f"depends on {expression_words(on, self._protocol)}"
                yield _row(slot, detail, size_words(type_), "long")
            case model.Switch(_, cases):
                yield _caption(slot, "one of these")
                for case in cases:
                    notes = (case_words(type_, case, self._protocol),)
                    yield from self._rows(
                        case.type,
                        _Slot(f"{slot.title} ({case.name})", inside, None, "", notes, True),
                    )
            case model.Tagged(key, entries):
                if entries:
                    detail = f"{type_name(key, self._protocol)} id and value, for each"
                    yield _row(slot, detail, "the rest", "long")
            case _:
                is_long = isinstance(type_, model.Bytes | model.Text | model.AnyMessage)
                yield _row(slot, self._detail(type_, slot), size_words(type_), "long" * is_long)

    def _prefix(self, prefix: model.Prefixed, slot: _Slot, is_count: bool) -> str:
        detail = type_name(prefix.type, self._protocol) + ", counts itself" * prefix.counts_itself
        detail += f", without the next {prefix.leaves_out} bytes" * bool(prefix.leaves_out)
        named = slot._replace(title=prefix_title(prefix, slot.title, is_count), size="")
        is_header = slot.field in self._message.struct.fields and bool(prefix.title)
        return _row(named, detail, size_words(prefix.type), "head-part" * is_header)

    def _detail(self, type_: model.Type, slot: _Slot) -> str:
        field = slot.field
        if field and field.const is not None:
            return f"{type_name(type_, self._protocol)}, always {value_words(field.const, type_)}"
        if field and field.hidden:
            return "padding"
        if not isinstance(content(type_), model.Bytes):
            return type_name(type_, self._protocol)
        carried = self._protocol.carries.get((self._message.name, field.name if field else ""))
        return f"whole {carried.title} packets" if carried else "any bytes"


def _row(slot: _Slot, detail: str, size: str, style: str) -> str:
    classes = " ".join(filter(None, ("field", style, "optional" * slot.is_optional)))
    return (
        f'<small>{slot.size or size}</small><p class="{classes}" style="--depth:{slot.depth}">'
        f"<b>{escape(slot.title)}</b> <span>{escape(', '.join([detail, *slot.notes]))}</span></p>"
    )


def _caption(slot: _Slot, *details: str) -> str:
    """It stands above the rows of a record, a list or a choice, which are indented."""
    return (
        f'<small>{slot.size}</small><p class="caption" style="--depth:{slot.depth}">'
        f"<b>{escape(slot.title)}</b> <span>{escape(', '.join([*details, *slot.notes]))}</span></p>"
    )


def _bytes_of_bits(bits: model.Bits, protocol: Protocol) -> Iterator[str]:
    """A row for each byte, in wire order. A field that crosses bytes is shown in each."""
    owners = {
        shift + bit: (field, bit)
        for field, shift, width in bit_fields(bits)
        for bit in range(width)
    }
    starts = range(0, bit_size(bits), 8)
    for start in starts if bits.little else reversed(starts):
        numbers = range(start + 7, start - 1, -1)
        cells = [f"<u>{number}</u>" for number in numbers]
        owned = map(owners.__getitem__, numbers)
        for label, group in groupby(owned, lambda at: _label(at[0], protocol)):
            run = list(group)
            values = "".join(f"<span>{_bit_value(*each)}</span>" for each in run)
            style = "flag-part" if run[0][0].const is None and label != "Reserved" else "head-part"
            cells.append(
                f'<p class="bits {style}" style="--bits:{len(run)}"><b>{label}</b>{values}</p>'
            )
        labels = {_label(owners[number][0], protocol) for number in numbers}
        letters = sum(max(map(len, label.split("<wbr>"))) for label in labels)
        style = ' class="crowded"' * (letters > _PHONE_LETTERS)  # then words may break anywhere
        yield f"<small>1 byte</small><header{style}>{''.join(cells)}</header>"


def _label(field: model.Field, protocol: Protocol) -> str:
    if field.hidden or (field.const == 0 and not field.label):
        return "Reserved"
    if protocol.source:
        title = re.sub("[_.]", r"\g<0><wbr>", escape(field_title(field, protocol)))
    else:
        title = "<wbr>".join(word.capitalize() for word in field.name.split("_"))
    return f"{title} = {field.const:d}" if isinstance(field.const, int) else title


def _bit_value(field: model.Field, bit: int) -> str:
    if isinstance(field.const, int):
        return str(field.const >> bit & 1)
    return "0 or 1" if isinstance(field.type, model.Bool) and not field.hidden else ""
