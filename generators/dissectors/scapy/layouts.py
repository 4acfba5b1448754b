"""A schema as the nested calls that make a `LAYOUT` out of the parts in runtime/."""

from dataclasses import dataclass, field, replace

from tbus.codec.compiler.source import literal
from tbus.spec.protocol import Protocol
from tbus.spec.schema import SchemaError, analysis, model
from tbus.spec.schema.expressions import (
    FALSE,
    ITEM,
    MORE,
    TRUE,
    ZERO,
    Expr,
    Length,
    Literal,
    Path,
    Ref,
    leaves,
    spell,
)
from tbus.spec.schema.model import Field
from tbus.spec.schema.names import unused

from ..codes import names_in, type_names
from ..nested import Nested, labelled
from ..paths import carried_by
from .names import ModuleNames, field_name

_LONGEST_RANDOM = 600  # bytes; fuzz() makes no longer string, in any encoding


def _call(function: str, *arguments: object, **keywords: object) -> Nested:
    """Keywords that are None or False are left out."""
    given = {key: each for key, each in keywords.items() if each is not None and each is not False}
    named = (labelled(f"{key}=", each) for key, each in given.items())
    return Nested(f"{function}(", [*arguments, *named], ")")


@dataclass(frozen=True)
class Layer:
    name: str
    layout: Nested
    title: str = ""
    message: model.Message | None = None
    carried: dict[str, Protocol] = field(default_factory=dict)  # by the name of a field


class Layouts:
    """What the template needs. A record's layer comes before the layers that hold it."""

    def __init__(self, protocol: Protocol, names: ModuleNames) -> None:
        self.layers: dict[str, Layer] = {}
        self.code_tables: dict[str, dict[int, str]] = {}
        self.variants = [self._variant(each, names) for each in protocol.variants]
        entries = (entry for each in protocol.variants for entry in each.schema.entries)
        self.property_titles = {entry.id: entry.field.title for entry in entries}

    def _variant(self, variant: Protocol, names: ModuleNames) -> Nested:
        schema, by_tag = variant.schema, []
        self.code_tables[names.of_types(variant)] = names_in(type_names(schema))
        self.code_tables |= {names.of_codes(each): names_in(each) for each in schema.code_tables}
        for message in schema.messages:
            name = names.of_record(variant, message.struct)
            layout = _Parts(names, variant, self.layers, message).layout(message.struct, ())
            carried = carried_by(variant, message)
            by_field = {field_name(path[-1]): other for path, other in carried.items()}
            self.layers[name] = Layer(name, layout, _title(variant, message), message, by_field)
            by_tag.append(f"{message.tag or 0}: {name}")
        return _call(
            "Variant",
            _FrameParts(names, variant).frame(),
            Nested("{", by_tag, "}"),
            names.of_types(variant),
            sender=variant.sender and literal(variant.sender),
        )


def _title(variant: Protocol, message: model.Message) -> str:
    """Such as "MQTT v5 CONNECT". A schema with one message tends to repeat a word."""
    words = {word.lower(): word for word in (variant.title, variant.variant, message.name) if word}
    return " ".join(words.values())


@dataclass
class _Scope:
    """The layer whose fields are being listed."""

    record: model.Record
    path: Path
    taken: set[str]
    numbers: set[Path] = field(default_factory=set)  # its fields that always hold a number


class _Parts:
    def __init__(
        self,
        names: ModuleNames,
        variant: Protocol,
        layers: dict[str, Layer],
        message: model.Message | None,
    ) -> None:
        self._names, self._variant, self._layers = names, variant, layers
        self._message_name = message.name if message else ""
        self._tag = analysis.tag_path(variant.schema) if message else None
        self._variables = set(analysis.variables(message.struct) if message else ())
        self._scopes: list[_Scope] = []

    def layout(self, record: model.Record, path: Path) -> Nested:
        types = (each for _, each in analysis.walk(record))
        taken = {each.name.lower() for type_ in types for each in analysis.fields_of(type_)}
        self._scopes.append(_Scope(record, path, taken))
        parts = self._inline(record, path)
        self._scopes.pop()
        return _call("Sequence", *parts)

    @staticmethod
    def _key(ref: Ref) -> str:
        """It ends in the name of the Scapy field, which a condition on a layer relies on."""
        key = ".".join(map(field_name, ref.path))
        return f"{ref.type}:{key}" if ref.type in ("str", "bytes") else key

    def _function(self, expr: Expr) -> str:
        return f"lambda v: {spell(expr, self._leaf)}"

    def _leaf(self, leaf: Literal | Ref | Length) -> str:
        if isinstance(leaf, Literal):
            return literal(leaf.value)
        if isinstance(leaf, Ref):
            variable = f"v[{literal(self._key(leaf))}]"
            is_number = leaf.type in ("int", "bool")
            return variable if is_number else f"({variable} or {literal(ZERO[leaf.type])})"
        outward = enumerate(reversed(self._scopes))
        up, scope = next(each for each in outward if leaf.path[: len(each[1].path)] == each[1].path)
        fields = analysis.route(scope.record, leaf.path[len(scope.path) :])
        route = tuple(field_name(each.name) for each in fields if not each.inline)
        encoding = getattr(analysis.content(fields[-1].type), "encoding", "utf-8")
        return f"v.length_of({up}, {literal(route)}, {literal(encoding)})"

    def _inline(self, type_: model.Type, path: Path) -> list[Nested]:
        """The parts of a type whose fields are those of the current layer."""
        if isinstance(type_, model.Bits):
            parts = [
                self._bit_field(each, (1 << width) - 1 << shift, (*path, each.name))
                for each, shift, width in analysis.bit_fields(type_)
                if not each.hidden or Ref((*path, each.name), "int") in self._variables
            ]
            bits = _call("Bits", analysis.bit_size(type_) // 8, *parts, little=type_.little)
            return [bits, *(check for each in type_.fields for check in self._check(each))]
        if isinstance(type_, model.Tagged):
            entries = [self._property(each, (*path, each.field.name)) for each in type_.entries]
            return [_call("Properties", self._type(type_.key, ()), *entries)]
        assert isinstance(type_, model.Struct)
        parts, deciding = [], None
        for each in type_.fields:
            own = self._field(each, (*path, each.name))
            if each.when == MORE:
                is_member = analysis.is_member(each)
                deciding = literal(field_name(each.name)) if is_member else deciding
                own = [_call("Optional", *own, given=deciding)]
            parts += own
        return parts

    def _check(self, field: Field) -> list[Nested]:
        if not (field.check and field.complaint):
            return []
        return [_call("Check", self._function(field.check), literal(field.complaint.why))]

    def _bit_field(self, field: Field, mask: int, path: Path) -> Nested:
        type_, text = field.type, f"0x{mask:02X}"
        part = _call("Flag", text)
        if isinstance(type_, model.Int):
            part = _call("BitField", text, signed=type_.signed, codes=self._codes(type_, path))
        return self._member(field, part, path, type_)

    def _property(self, entry: model.Entry, path: Path) -> Nested:
        required = "always" if entry.required == TRUE else self._function(entry.required)
        parts = self._field(entry.field, path)
        self._scopes[-1].numbers.discard(path)
        id_ = f"0x{entry.id:02X}"
        return _call("Property", id_, *parts, required=entry.required != FALSE and required)

    def _field(self, field: Field, path: Path) -> list[Nested]:
        numbers = self._scopes[-1].numbers
        parts = self._sized_field(field, field.type, path) + self._check(field)
        if not field.when:
            return parts
        numbers.discard(path)
        if field.when == MORE:
            return parts
        is_local = all(leaf.path in numbers for leaf in leaves(field.when))
        return [_call("When" if is_local else "WhenOuter", self._function(field.when), *parts)]

    def _sized_field(
        self, field: Field, type_: model.Type, path: Path, most: int | None = None
    ) -> list[Nested]:
        """Sizes stand around the Scapy field, so that a length is a field of its own."""
        if isinstance(type_, model.Sized):
            extent = self._extent(type_.extent, field, "length")
            parts = self._sized_field(field, type_.content, path, _room(type_))
            checks = []
            while field.inline and parts and parts[0].opening == "Check(":
                checks.append(parts.pop(0))  # it is about earlier bytes than the length
            return [*checks, _sized(type_, extent, parts)]
        if field.inline:
            return self._inline(type_, path)
        if isinstance(type_, model.Computed):
            key = literal(self._key(Ref(path, type_.value.type)))
            return [_call("Computed", key, self._function(type_.value))]
        if isinstance(type_, model.Nothing):
            return []
        if isinstance(type_, model.List):
            has_layers = isinstance(type_.item, model.Record | model.AnyMessage)
            name, items = literal(field_name(field.name)), self._list(type_, path, field)
            return [_call("Layers" if has_layers else "Value", name, items)]
        if analysis.value_type(type_) is None:
            return [_call("Value", literal(field_name(field.name)), self._type(type_, path))]
        return [self._member(field, self._plain(type_, path, most), path, type_)]

    def _member(self, field: Field, plain: Nested, path: Path, type_: model.Type) -> Nested:
        """The Scapy field for a number, a flag or a string."""
        plain = self._kept(plain, type_, path)
        if field.hidden:
            return plain
        if analysis.value_type(type_) in ("int", "bool") and not field.rebuild:
            self._scopes[-1].numbers.add(path)
        name = literal(field_name(field.name))
        if field.const is not None and field.complaint:
            why = f"not a {self._message_name}" if path == self._tag else field.complaint.why
            return _call("Constant", name, plain, literal(field.const), literal(why))
        if field.rebuild:
            return _call("Rebuilt", name, plain, self._function(field.rebuild))
        default = None if field.default is None else literal(field.default)
        return _call("Value", name, plain, default=default)

    def _kept(self, part: Nested, type_: model.Type, path: Path) -> Nested:
        kind = analysis.value_type(type_)
        if kind is None or Ref(path, kind) not in self._variables:
            return part
        return _call("Variable", literal(self._key(Ref(path, kind))), part)

    def _codes(self, type_: model.Int | model.VarInt, path: Path) -> str | None:
        if path == self._tag:
            return self._names.of_types(self._variant)
        return self._names.of_codes(type_.codes) if type_.codes else None

    def _plain(self, type_: model.Type, path: Path, most: int | None = None) -> Nested:
        match type_:
            case model.Int(bits, signed, little):
                codes = self._codes(type_, path)
                return _call("Int", bits // 8, signed=signed, little=little, codes=codes)
            case model.VarInt(size, high_first, shortest_only, signed):
                traits = {"high_first": high_first, "shortest_only": shortest_only}
                return _call(
                    "VarInt", size, **traits, signed=signed, codes=self._codes(type_, path)
                )
            case model.Bool(bits):
                return _call("Bool", bits // 8)
            case model.Float():
                return _call("Float", literal(analysis.float_format(type_)))
            case model.Text(encoding, strip):
                return _call("Text", literal(encoding), strip=strip, most=most)
        return _call("Bytes", most=most)

    def _type(self, type_: model.Type, path: Path) -> Nested:
        """A part that gives one value."""
        match type_:
            case model.Nothing():
                return _call("Sequence")
            case model.Computed(value):
                key = literal(self._key(Ref(path, value.type)))
                return _call("Computed", key, self._function(value))
            case model.Struct() | model.Bits():
                name = self._names.of_record(self._variant, type_)
                layout = self.layout(type_, path)
                first = self._layers.setdefault(name, Layer(name, layout))
                return _call("Record", name, layout=None if layout == first.layout else layout)
            case model.Sized():
                extent = self._extent(type_.extent, None, "length")
                return _sized(type_, extent, [self._type(type_.content, path)])
            case model.List():
                return self._list(type_, path, None)
            case model.Switch(on, cases):
                choices = [
                    _call("Case", literal(each.values), self._type(each.type, path))
                    for each in cases
                ]
                return _call("Switch", self._function(on), *choices)
            case model.AnyMessage(excluded):
                return _call("AnyPacket", excluded=literal(excluded))
            case model.Tagged():
                raise SchemaError(f"{'.'.join(path)}: properties must be a field of a Struct")
        return self._kept(self._plain(type_, path), type_, path)

    def _list(self, list_: model.List, path: Path, field: Field | None) -> Nested:
        inside, repeat = (*path, ITEM), list_.repeat
        item = self._type(list_.item, inside)
        below = sorted(
            self._key(ref) for ref in self._variables if ref.path[: len(inside)] == inside
        )
        is_counted = isinstance(repeat, model.Given | model.Prefixed)
        return _call(
            "List",
            item,
            count=self._extent(repeat, field, "count") if is_counted else None,
            until=self._function(repeat.last) if isinstance(repeat, model.Until) else None,
            keys=literal(tuple(below)) if below else None,
        )

    def _extent(self, extent: object, field: Field | None, suffix: str) -> object:
        """A prefix is a Scapy field if what it measures is one."""
        match extent:
            case model.Given(Literal(int(amount))):
                return _call("Given", amount)
            case model.Given(amount):
                return _call("Given", self._function(amount))
            case model.Prefixed(type_, name=name):
                wanted = field and (name or f"{field.name}_{suffix}")
                own = [literal(unused(wanted, self._scopes[-1].taken))] if wanted else []
                return _call(
                    "Prefixed",
                    self._plain(replace(type_, codes=None), ()),
                    *own,
                    surplus=extent.surplus or None,
                )
            case model.Terminated(terminator):
                return _call("Terminated", literal(terminator))
        assert isinstance(extent, model.Aligned)
        return extent.modulus


class _FrameParts(_Parts):
    """The header that all messages share. Its values are kept, and make no Scapy fields."""

    def __init__(self, names: ModuleNames, variant: Protocol) -> None:
        super().__init__(names, variant, {}, None)
        self._frame = frame = variant.schema.frame
        used = (*leaves(frame.size or FALSE), frame.tag)
        self._variables = {each for each in used if isinstance(each, Ref)}
        self._scopes = [_Scope(frame.header, (), set())]

    def _member(self, field: Field, plain: Nested, path: Path, type_: model.Type) -> Nested:
        return self._kept(plain, type_, path)

    def frame(self) -> Nested:
        header, size, tag = self._frame.header, self._frame.size, self._frame.tag
        count = [each.name for each in header.fields].index(tag.path[0]) + 1 if tag else 0
        up_to_tag, rest = (
            _call("Sequence", *self._inline(replace(header, fields=fields), ()))
            for fields in (header.fields[:count], header.fields[count:])
        )
        return _call(
            "Frame",
            up_to_tag,
            rest,
            tag=tag and literal(self._key(tag)),
            size=size and self._function(size),
        )


def _sized(sized: model.Sized, extent: object, parts: list[Nested]) -> Nested:
    kind = "Aligned" if isinstance(sized.extent, model.Aligned) else "Sized"
    padding = None if sized.padding is None else literal(bytes([sized.padding]))
    return _call(kind, extent, *parts, padding=padding)


def _room(sized: model.Sized) -> int | None:
    """How many bytes fit, if that limits what fuzz() may put there."""
    match sized.extent:
        case model.Given(Literal(int(most))):
            return most
        case model.Prefixed(number) as prefix if number.highest < _LONGEST_RANDOM:
            return number.highest - prefix.surplus
    return None
