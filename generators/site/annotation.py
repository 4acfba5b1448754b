"""Explains a packet's bytes, a few at a time, from the tree decoder's parts."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tbus.codec.tree import Part, dissect
from tbus.spec.protocol import Protocol
from tbus.spec.schema import model
from tbus.spec.schema.analysis import is_member, tag_field

from .wording import code_name, field_title, inner_title, plural, prefix_title


class Line(NamedTuple):
    content: bytes
    name: str
    meaning: str
    depth: int


def annotated(protocol: Protocol, data: bytes, depth: int = 0) -> Iterator[Line]:
    """The lines of each packet in `data`. Between them they have every byte once, in order."""
    start = 0
    while start < len(data):
        tree = dissect(protocol.schema, data, start)
        yield from _Annotator(protocol, tree.name).inside(tree, "", depth)
        start = tree.end


class _Annotator:
    def __init__(self, protocol: Protocol, message: str) -> None:
        self._protocol, self._message = protocol, message
        self._tag = tag_field(protocol.schema)

    def inside(self, part: Part, title: str, depth: int) -> Iterator[Line]:
        """The lines of the parts that this one consists of."""
        for index, inner in enumerate(part.parts):
            if isinstance(part.type, model.Tagged):  # a property's id joins its value
                first, *rest = [*self.inside(inner, "", depth + 1)] or [
                    Line(b"", inner.name, "", depth + 1)
                ]
                yield from (first._replace(content=inner.data + first.content), *rest)
            elif isinstance(part.type, model.List):
                yield from self._lines(inner, f"{title}[{index}]", depth + 1)
            elif inner.field:
                name = inner_title(title, inner.field, self._protocol)
                yield from self._lines(inner, name, depth, title if inner.field.inline else None)
            else:
                yield from self._lines(inner, title, depth)

    def _lines(
        self, part: Part, title: str, depth: int, outer: str | None = None
    ) -> Iterator[Line]:
        """Its prefix, its content and its trailer. Text shares one line with its length.

        The fields of an inline part are named as those of the `outer` one are.
        """
        carried = self._protocol.carries.get((self._message, part.name))
        is_value = isinstance(part.type, model.Scalar | model.Bits) and not (part.parts or carried)
        if part.prefix and not (is_value and isinstance(part.type, model.Text)):
            amount = len(part.parts if part.counts_parts else part.content() + part.trailer)
            amount -= part.prefix.leaves_out
            name = prefix_title(part.prefix, title, part.counts_parts)
            meaning = plural(amount, "item" if part.counts_parts else "byte")
            itself = ", plus its own size" * part.prefix.counts_itself
            itself += f", after the next {part.prefix.leaves_out}" * bool(part.prefix.leaves_out)
            yield Line(part.length(), name, meaning + itself, depth)
        if any(part.type is each.struct for each in self._protocol.schema.messages):
            yield from annotated(self._protocol, part.content(), depth)
        elif carried and part.data:
            yield from annotated(carried, part.data, depth + 1)
        elif not is_value:
            yield from self.inside(part, title if outer is None else outer, depth)
        elif content := part.length() * isinstance(part.type, model.Text) + part.data:
            yield Line(content, *self._explained(part, title), depth)
        if part.trailer:
            is_padding = part.field and part.field.hidden
            name, meaning = (
                (title, "padding") if is_padding else (f"{title} end", "terminator or padding")
            )
            yield Line(part.trailer, name, meaning, depth)

    def _explained(self, part: Part, title: str) -> tuple[str, str]:
        if not isinstance(part.type, model.Bits):
            return title, self._meaning(part.field, part.type, part.value)
        words: list[str] = []
        for field in part.type.fields if part.type.name else reversed(part.type.fields):
            value, name = part.value[field.name], field_title(field, self._protocol)
            if self._is_tag(field):
                title = f"{name} and flags"
                words.insert(0, self._message)
            elif isinstance(value, bool):
                words += [name] * (value and is_member(field))
            elif is_member(field) or field.rebuild:
                words.append(f"{name} {self._meaning(field, field.type, value)}")
        return title, ", ".join(words) or "no flag set"

    def _is_tag(self, field: model.Field | None) -> bool:
        return bool(
            field and self._tag and field.name == self._tag.name and field.const is not None
        )

    def _meaning(self, field: model.Field | None, type_: model.Type | None, value: Any) -> str:
        if self._is_tag(field):
            return f"{value} {self._message}"
        if isinstance(type_, model.Int | model.VarInt) and type_.codes:
            return f"{value} {code_name(value, type_)}".rstrip()
        if isinstance(value, bytes):
            return f"the bytes {ascii(value)[1:]}"
        return json.dumps(value, ensure_ascii=False)
