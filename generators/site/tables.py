"""The tables of a packet's page: its flags, fields, properties and codes."""

from collections.abc import Iterator
from typing import NamedTuple

from tbus.spec.protocol import Protocol
from tbus.spec.schema import model
from tbus.spec.schema.analysis import bit_fields, content, tag_field
from tbus.spec.schema.expressions import FALSE, MORE, TRUE, Expr, binary, negated

from .wording import (
    case_words,
    expression_words,
    extent_words,
    inner_title,
    repeat_words,
    type_name,
    value_words,
)


class Row(NamedTuple):
    title: str  # with those of the records around it, as in "Body.Name"
    type: str
    sentences: list[str]  # the schema's documentation, then what the model adds


class Tables:
    def __init__(self, protocol: Protocol, message: model.Message) -> None:
        self._protocol = protocol
        self.flags: list[tuple[int, model.Field]] = []  # those of the header, with their bits
        self.properties: list[tuple[model.Entry, str]] = []  # with when they are required
        self.codes: dict[model.CodeTable, str] = {}  # with the title of the first field that has it
        self.forbidden: list[str] = []  # conditions that make the packet malformed
        self.fields = list(self._below(message.struct, ""))
        self.flags.sort(key=lambda flag: flag[0])

    def _words(self, expr: Expr) -> str:
        return expression_words(expr, self._protocol)

    def _field(self, field: model.Field, parent: str) -> Iterator[Row]:
        inner, title = content(field.type), inner_title(parent, field, self._protocol)
        if field.check and isinstance(inner, model.Nothing):
            breach = negated(field.check)
            if field.when not in (None, MORE):
                breach = binary("and", field.when or TRUE, breach)
            if parent or breach == TRUE:
                condition = "" if breach == TRUE else f" if {self._words(breach)}"
                yield Row(title, "nothing", [f"The packet is malformed{condition}."])
            else:
                self.forbidden.append(self._words(breach))
        if field.hidden or isinstance(field.type, model.Nothing):
            return
        if not (field.inline and isinstance(inner, model.Record)):
            sentences = [field.doc, *self._about_type(field.type), *self._about_field(field)]
            yield Row(title, type_name(field.type, self._protocol), [*filter(None, sentences)])
        if field.const is None:
            yield from self._below(inner, parent if field.inline else title)

    def _below(self, type_: model.Type, title: str) -> Iterator[Row]:
        match content(type_):
            case model.Struct(_, fields):
                for field in fields:
                    yield from self._field(field, title)
            case model.Bits() as bits:
                tag = tag_field(self._protocol.schema)
                is_header = tag and not bits.name and any(f.name == tag.name for f in bits.fields)
                for field, shift, _ in bit_fields(bits):
                    if is_header and isinstance(field.type, model.Bool):
                        self.flags.append((shift, field))
                    elif field.const is None or (field.label and not is_header):
                        yield from self._field(field, title)  # the diagram shows the others
            case model.List(item):
                yield from self._below(item, f"{title}[]")
            case model.Switch(_, cases) as switch:
                for case in cases:
                    name, when = f"{title} ({case.name})", case_words(switch, case, self._protocol)
                    sentences = [f"Chosen {when}.", *self._about_type(case.type)]
                    yield Row(name, type_name(case.type, self._protocol), sentences)
                    yield from self._below(case.type, name)
            case model.Tagged(_, entries):
                for entry in entries:
                    required = {TRUE: "yes", FALSE: "no"}.get(entry.required)  # type: ignore[arg-type]
                    self.properties.append((entry, required or f"if {self._words(entry.required)}"))
                    yield from self._below(entry.field.type, entry.field.title)
            case model.Int(codes=codes) | model.VarInt(codes=codes) if codes:
                self.codes.setdefault(codes, title)

    def _about_type(self, type_: model.Type) -> Iterator[str]:
        if type_ in self._protocol.named_types.values():
            return
        match type_:
            case model.Sized(model.Prefixed(prefix, counts_itself), inner):
                if not isinstance(inner, model.Tagged):
                    itself = " that counts itself too" * counts_itself
                    name = type_name(prefix, self._protocol)
                    yield f"It begins with its length in bytes, a `{name}`{itself}."
                yield from self._about_type(inner)
            case model.Sized(extent, inner):
                verb = "has" if isinstance(extent, model.Given) else "is"
                yield f"It {verb} {extent_words(type_, self._protocol)}."
                yield from self._about_type(inner)
            case model.List(item, model.Prefixed(prefix)):
                name = type_name(prefix, self._protocol)
                yield f"It begins with the number of its items, a `{name}`."
                yield from self._about_item(item)
            case model.List(item, repeat):
                if not (isinstance(repeat, model.ToEnd) and isinstance(item, model.AnyMessage)):
                    yield f"It has {repeat_words(type_, self._protocol)}."
                yield from self._about_item(item)
            case model.AnyMessage(excluded) if excluded:
                yield f"Not {' or '.join(excluded)}."
            case model.Switch(on, ()):
                yield f"What it holds depends on {self._words(on)}."
            case model.Computed(value):
                yield f"It takes no bytes, and is {self._words(value)}."

    def _about_item(self, item: model.Type) -> Iterator[str]:
        sentences = list(self._about_type(item))
        if sentences and not isinstance(item, model.AnyMessage):
            yield "Each item:"
        yield from sentences

    def _about_field(self, field: model.Field) -> Iterator[str]:
        if field.const is not None:
            yield f"Always {value_words(field.const, field.type)}."
        elif field.default is not None:
            yield f"The default is {value_words(field.default, field.type)}."
        if field.check:
            yield f"It is valid only if {self._words(field.check)}."
        if field.rebuild:
            yield f"A sender writes {self._words(field.rebuild)}."
        if field.when:
            yield f"It is there only if {self._words(field.when)}."
        if field.label not in ("", field.name) and not self._protocol.source:
            yield f'The schema calls it "{field.label}".'
