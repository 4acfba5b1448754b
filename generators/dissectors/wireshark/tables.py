"""A schema as the Lua tables that runtime/reader.lua interprets.

Each type becomes a list of nodes. A node with a `field` is shown in the packet details, one with a
`name` in the Info column too, and one with a `key` leaves its value in the packet's `values`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from tbus.spec.protocol import Protocol
from tbus.spec.schema import analysis, model
from tbus.spec.schema.expressions import FALSE, ITEM, MORE, Literal, Path, Ref
from tbus.spec.schema.model import CodeTable, Field
from tbus.spec.schema.names import unused

from ..codes import names_in, type_names
from ..nested import Nested
from ..paths import carried_by
from .filter_fields import FilterField, FilterFields, Kind, Role
from .lua import Expressions, Source, array, mapping, table

_LEVELS_PER_STATEMENT = 4  # of structs; Lua refuses an expression that nests too deeply


class Tables:
    """What the template needs. Names in `reserved` are given to no field of the schema."""

    def __init__(
        self, protocol: Protocol, reserved: Iterable[str], payloads: Mapping[str, model.Type]
    ) -> None:
        self.filters = FilterFields()
        self._code_tables: dict[CodeTable, str] = {}
        self.deep_parts: list[Nested] = []  # each before those that hold it
        self.variants = [_Variant(self, each) for each in protocol.variants]
        self.payloads = {
            name: _Payload(self.variants[0], type_).table(name) for name, type_ in payloads.items()
        }
        self.variant_field = None
        if protocol.other_variants:
            self.variant_field = self.filters.use("variant", "string", "Variant", "unnamed")
            self.variant_field.docs.append("The side or the version that the packet was read as.")
        self.fields = self.filters.named_apart(reserved)
        entries = (entry for each in protocol.variants for entry in each.schema.entries)
        self.property_titles = mapping({entry.id: entry.field.title for entry in entries})

    def codes(self, codes: CodeTable) -> Source:
        """Where the Lua file has that table."""
        if codes not in self._code_tables:
            taken = {name.lower() for name in self._code_tables.values()}
            self._code_tables[codes] = unused(codes.name, taken)
        return Source(f'CODES["{self._code_tables[codes]}"]')

    def value_string(self, field: FilterField) -> object:
        """The names that Wireshark itself looks up for a field."""
        if not (codes := field.codes):
            return "nil"
        same = (each for each in field.tables if each and names_in(each) == codes)
        return next(map(self.codes, same), None) or mapping(codes)

    @property
    def code_tables(self) -> Nested:
        return mapping({name: mapping(names_in(each)) for each, name in self._code_tables.items()})


class _Variant:
    def __init__(self, tables: Tables, protocol: Protocol) -> None:
        self.tables, self.protocol, self.schema = tables, protocol, protocol.schema
        self.tag_path, self.type_names = analysis.tag_path(self.schema), type_names(self.schema)
        self.tag: FilterField | None = None
        self.layouts = {
            each: table(
                name=each.name,
                content=_Message(self, each.struct, carried_by(protocol, each)).nodes(
                    each.struct, _ROOT
                ),
            )
            for each in self.schema.messages
        }
        self.table = table(
            name=protocol.variant or None,
            sender=protocol.sender,
            frame=_Frame(self).table(),
            layouts=[],
        )


@dataclass(frozen=True)
class _Place:
    path: Path
    names: Path  # the path as a user sees it, without inline fields
    field: Field

    def of(self, field: Field) -> "_Place":
        names = self.names[:-1] if self.field.inline else self.names
        return _Place((*self.path, field.name), (*names, field.name), field)

    @property
    def item(self) -> "_Place":
        return replace(self, path=(*self.path, ITEM), names=(*self.names, ITEM))

    @property
    def filter_name(self) -> str:
        return ".".join(name for name in self.names if name != ITEM)


_ROOT = _Place((), (), Field("", model.Nothing()))
# By the type of a computed value.
_SHOWN_LIKE: dict[str, model.Type] = {
    "int": model.Int(64, signed=True),
    "bool": model.Bool(8),
    "str": model.Text(),
}


def _kind(type_: model.Type) -> Kind:
    match type_:
        case model.Int(signed=signed) | model.VarInt(signed=signed):
            return "int" if signed else "uint"
        case model.Float():
            return "float"
        case model.Bool():
            return "bool"
        case model.Text():
            return "string"
    return "bytes" if isinstance(type_, model.Bytes) else "group"


def _encoding(type_: model.Type) -> dict[str, object]:
    """How a single value is written on the wire."""
    match type_:
        case model.Int(bits, signed, little):
            return {"kind": "int", "size": bits // 8, "signed": signed, "little": little}
        case model.VarInt(size, high_first, shortest_only, signed):
            traits = {"high_first": high_first, "shortest_only": shortest_only, "signed": signed}
            return {"kind": "varint", "size": size, **traits}
        case model.Float(bits, little):
            return {"kind": "float", "size": bits // 8, "little": little}
        case model.Bool(bits):
            return {"kind": "bool", "size": bits // 8}
        case model.Text(encoding, strip):
            return {"kind": "text", "encoding": encoding, "strip": strip}
    return {"kind": "bytes"}


def _bit_range(type_: model.Type, shift: int, width: int) -> dict[str, object]:
    kind = "bool" if isinstance(type_, model.Bool) else "int"
    return {"kind": kind, "shift": shift, "width": width, "signed": _kind(type_) == "int"}


class _Nodes:
    """The walk over the types. A subclass says what is shown and kept of each value."""

    def __init__(self, variant: _Variant) -> None:
        self.variant, self.tables = variant, variant.tables
        self.tag_path = variant.tag_path
        self._keys: dict[Ref, str] = {}
        self._taken: set[str] = set()
        self.expressions = Expressions(self._keys.__getitem__)

    def meaning(self, type_: model.Type, place: _Place) -> dict[str, object]:
        raise NotImplementedError

    def key(self, type_: model.Type, place: _Place) -> str | None:
        kind = analysis.value_type(type_)
        if kind and Ref(place.path, kind) not in self._keys:
            self._keys[Ref(place.path, kind)] = unused(".".join(place.names), self._taken)
        return self._keys[Ref(place.path, kind)] if kind else None

    def shown(self, type_: model.Type, place: _Place, role: Role = "value") -> FilterField:
        if is_tag := place.path == self.tag_path:
            role = "tag"
        shown = self.tables.filters.use(place.filter_name, _kind(type_), place.field.title, role)
        shown.bits = max(shown.bits, getattr(type_, "bits", 0))
        shown.docs.append(place.field.doc)
        shown.tables.append(self.variant.type_names if is_tag else getattr(type_, "codes", None))
        if is_tag:
            self.variant.tag = shown
        return shown

    def nodes(self, type_: model.Type, place: _Place) -> list[Nested]:
        match type_:
            case model.Nothing():
                return []
            case model.Computed(value):
                function, key = self.expressions.function(value), self.key(type_, place)
                like = _SHOWN_LIKE.get(value.type)
                shown = self.shown(like, place) if like and place.field.label else None
                traits = {"field": shown, "is_number": value.type == "int"}
                return [table(kind="computed", key=key, value=function, **traits)]
            case model.Struct(name, fields):
                inner = [node for each in fields for node in self._field(each, place.of(each))]
                return self._group(type_, place, inner) if name and place.path else inner
            case model.Bits(name):
                inner = [self._bits(type_, place)]
                return self._group(type_, place, inner) if name and place.path else inner
            case model.Sized():
                return [self._sized(type_, place)]
            case model.List():
                return [self._list(type_, place)]
            case model.Switch():
                return [self._switch(type_, place)]
            case model.Tagged():
                return self._group(type_, place, [self._properties(type_, place)])
            case model.AnyMessage(excluded):
                return [table(kind="message", excluded=mapping(dict.fromkeys(excluded, True)))]
        return [table(**_encoding(type_), **self.meaning(type_, place))]

    def _field(self, field: Field, place: _Place) -> list[Nested]:
        nodes = self.nodes(field.type, place)
        if check := self._check(field):
            nodes = [table(kind="check", **check, content=nodes or None)]
        if field.when == MORE:
            return [table(kind="optional", content=nodes)]
        test = field.when and self.expressions.function(field.when)
        return [table(kind="when", test=test, content=nodes)] if test else nodes

    def _check(self, field: Field) -> dict[str, object]:
        if not (field.check and field.complaint):
            return {}
        return {"test": self.expressions.function(field.check), "why": field.complaint.why}

    def _group(self, type_: model.Type, place: _Place, content: list[Nested]) -> list[Nested]:
        shown, depth = self.shown(type_, place), len(place.path) - place.path.count(ITEM)
        if depth % _LEVELS_PER_STATEMENT:
            return [table(kind="group", field=shown, content=content)]
        self.tables.deep_parts.append(array(content))
        part = Source(f"DEEP_PARTS[{len(self.tables.deep_parts)}]")
        return [table(kind="group", field=shown, content=part)]

    def _bits(self, bits: model.Bits, place: _Place) -> Nested:
        size, parts = analysis.bit_size(bits) // 8, []
        for field, shift, width in analysis.bit_fields(bits):
            meaning = self.meaning(field.type, place.of(field))
            if not any(meaning.values()):
                continue
            tag = self.variant.tag
            if tag and meaning.get("field") is tag and tag.kind == "uint" and size <= 4:
                tag.bits, tag.mask = 8 * size, (1 << width) - 1 << shift
                meaning["add"] = "add_le" if bits.little else "add"
            parts.append((field, table(**_bit_range(field.type, shift, width), **meaning)))
        # The constants, then the flags from bit 0 up, as `members` lists them. The runs of a
        # BitStruct that is longer than one number have no label, and stay in wire order.
        if not bits.name and place.field.label:
            constants = [part for part in parts if part[0].const is not None]
            parts = constants + [part for part in reversed(parts) if part[0].const is None]
        return table(
            kind="bits",
            size=size,
            little=bits.little,
            parts=[node for _, node in parts],
            checks=[table(**self._check(each)) for each in bits.fields if each.check] or None,
        )

    def _prefix(self, prefix: model.Prefixed, place: _Place, suffix: str | None) -> Nested:
        """It is shown if it has a name, or under that of its field with a `suffix`."""
        shown = None
        if prefix.name or (suffix and place.path[-1:] != (ITEM,)):
            field = Field(prefix.name or f"{place.field.name}_{suffix}", prefix.type)
            beside = _Place((), (*place.names[:-1], field.name), field)
            shown = self.shown(prefix.type, beside, "value" if prefix.name else "unnamed")
            shown.title = prefix.title or shown.title
        return table(**_encoding(prefix.type), surplus=prefix.surplus or None, field=shown)

    def _sized(self, sized: model.Sized, place: _Place) -> Nested:
        inner = sized.content
        extent: dict[str, object]
        match sized.extent:
            case model.Given(amount):
                extent = {"size": self.expressions.function(amount, as_number=True)}
            case model.Prefixed() as prefix:
                is_plain = isinstance(inner, model.Text | model.Bytes | model.Tagged)
                extent = {"prefix": self._prefix(prefix, place, None if is_plain else "length")}
            case model.Terminated(terminator):
                extent = {"terminator": terminator}
            case model.Aligned(modulus):
                return table(kind="aligned", modulus=modulus, content=self.nodes(inner, place))
        if isinstance(inner, model.Tagged):  # its subtree covers the length too
            extent |= {"field": self.shown(inner, place)}
            content = [self._properties(inner, place)]
        else:
            content = self.nodes(inner, place)
        return table(kind="sized", **extent, padded=sized.padding is not None, content=content)

    def _list(self, list_: model.List, place: _Place) -> Nested:
        repeat: dict[str, object] = {}
        if isinstance(list_.repeat, model.Prefixed):
            repeat["prefix"] = self._prefix(list_.repeat, place, "count")
        elif isinstance(list_.repeat, model.Given):
            repeat["count"] = self.expressions.function(list_.repeat.amount, as_number=True)
        content, inside = self.nodes(list_.item, place.item), place.item.path
        if isinstance(list_.repeat, model.Until):
            repeat["is_last"] = self.expressions.function(list_.repeat.last)
        # Other items take the list's name in filters, so the list itself is only a label.
        has_messages = isinstance(analysis.content(list_.item), model.AnyMessage)
        return table(
            kind="list",
            name=place.field.name,
            title=place.field.title,
            field=self.shown(list_, place) if has_messages else None,
            **repeat,
            keys=[key for ref, key in self._keys.items() if ref.path[: len(inside)] == inside],
            content=content,
        )

    def _switch(self, switch: model.Switch, place: _Place) -> Nested:
        on, cases = self.expressions.function(switch.on), switch.cases
        numbers = {value: at for at, case in enumerate(cases, 1) for value in case.values}
        return table(
            kind="switch",
            on=on,
            is_number=switch.on.type == "int",
            case_of=mapping(numbers),
            default=None if cases[-1].values else len(cases),
            cases=[self.nodes(case.type, place) for case in cases],
        )

    def _properties(self, block: model.Tagged, place: _Place) -> Nested:
        contents = [self.nodes(each.field.type, place.of(each.field)) for each in block.entries]
        allowed = [
            table(
                id=each.id,
                required=each.required != FALSE and self.expressions.function(each.required),
                content=content,
            )
            for each, content in zip(block.entries, contents, strict=True)
        ]
        return table(kind="properties", id=table(**_encoding(block.key)), allowed=allowed)


class _Message(_Nodes):
    def __init__(
        self, variant: _Variant, root: model.Type, carried: Mapping[Path, Protocol]
    ) -> None:
        super().__init__(variant)
        self._carried = carried
        self._variables = {ref.path for ref in analysis.variables(root)}

    def meaning(self, type_: model.Type, place: _Place) -> dict[str, object]:
        field, is_tag = place.field, place.path == self.tag_path
        is_filler = field.hidden or (field.const is not None and not field.label and not is_tag)
        # Bytes, which would have to be copied, and fillers are kept only for an expression.
        is_kept = place.path in self._variables or not (is_filler or _kind(type_) == "bytes")
        codes = self.variant.type_names if is_tag else getattr(type_, "codes", None)
        found: dict[str, object] = {
            "name": field.name if analysis.is_member(field) else None,
            "title": field.title if isinstance(type_, model.Bool) else None,
            "key": self.key(type_, place) if is_kept else None,
            "field": None if is_filler else self.shown(type_, place),
            "codes": codes and self.tables.codes(codes),
            "carries": self._carried[place.path].name if place.path in self._carried else None,
        }
        if field.const is not None and field.complaint and not is_tag:
            found |= {"only": [field.const], "why": field.complaint.why}
        return found


class _Payload(_Message):
    def __init__(self, variant: _Variant, type_: model.Type) -> None:
        super().__init__(variant, type_, {})
        self._type, self.tag_path = type_, None

    def table(self, filter_name: str) -> Nested:
        names = tuple(filter_name.split("."))
        whole = _Place((), names, Field("_".join(names[1:]), self._type))
        is_record = isinstance(analysis.content(self._type), model.Record)
        inside = whole if is_record else _Place((), (*names, "value"), Field("value", self._type))
        shown = self.shown(model.Nothing(), whole)
        return table(kind="payload", field=shown, content=self.nodes(self._type, inside))


class _Frame(_Nodes):
    """The header that all messages share. It is shown only as far as a message could not be."""

    def meaning(self, type_: model.Type, place: _Place) -> dict[str, object]:
        tables, tag = self.tables, self.variant.schema.frame.tag
        if place.field.hidden:
            return {}
        if tag and place.path == tag.path:
            codes = tables.codes(self.variant.type_names)
            return {"key": self.key(type_, place), "field": self.variant.tag, "codes": codes}
        shown = tables.filters.find(place.filter_name, _kind(type_))
        fits = shown and shown.bits >= getattr(type_, "bits", 0)
        return {"key": self.key(type_, place), "field": shown if fits else None}

    def table(self) -> Nested:
        frame = self.variant.schema.frame
        header = self.nodes(frame.header, _ROOT)
        size = frame.size and self.expressions.function(frame.size, as_number=True)
        return table(
            header=header,
            size=size,
            size_at=analysis.length_field(frame)[1],
            **(self._tag(frame.header, frame.tag.path) if frame.tag else {}),
        )

    def _tag(self, header: model.Struct, path: Path) -> dict[str, object]:
        """How to find the tag alone, without recording anything."""
        field, *below = analysis.route(header, path)
        before = [
            replace(each, type=_skipped(each.type), hidden=True)
            for each in header.fields[: header.fields.index(field)]
        ]
        word, bits = field.type, None
        if isinstance(word, model.Bits):
            _, shift, width = next(each for each in analysis.bit_fields(word) if each[0] in below)
            bits = table(**_bit_range(below[0].type, shift, width))
            word = model.Int(analysis.bit_size(word), little=word.little)
        return {
            "before_tag": self.nodes(model.Struct("", tuple(before)), _ROOT),
            "tag": table(**_encoding(word), bits=bits),
            "unknown": f"reserved {path[-1]} ",
        }


def _skipped(type_: model.Type) -> model.Type:
    size = analysis.fixed_size(type_)
    return type_ if size is None else model.Sized(model.Given(Literal(size)), model.Nothing(), 0)
