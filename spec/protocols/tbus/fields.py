"""Strict Construct field types.

Construct's own VarInt, Prefixed, GreedyRange and If accept what TBus calls malformed. These do
not. They read the dialect from the context: `PUBLISH.parse(data, dialect=Dialect(...))`.
Each has `describe`, which gives its type in the model.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from construct import (
    Construct,
    Container,
    IfThenElse,
    IntegerError,
    ListContainer,
    Pass,
    StringError,
    ValidationError,
    evaluate,
    stream_read,
    stream_read_entire,
)

from tbus.spec.schema import model
from tbus.spec.schema.lowering import lower_fields, lower_type
from tbus.spec.schema.model import CodeTable
from tbus.spec.schema.names import pascal_case, snake_case
from tbus.spec.schema.site import Site

from .dialect import Dialect

VARINT_BYTES = 4
VARINT_MAX = (1 << 7 * VARINT_BYTES) - 1


class StrictField(Construct):  # type: ignore[misc]
    """Construct's hooks, cut down to `read` and `write`."""

    def read(self, stream: BytesIO, context: Any, path: str) -> Any:
        raise NotImplementedError

    def write(self, value: Any, context: Any, path: str) -> bytes:
        raise NotImplementedError

    def _parse(self, stream: BytesIO, context: Any, path: str) -> Any:
        return self.read(stream, context, path)

    def _build(self, value: Any, stream: BytesIO, context: Any, path: str) -> Any:
        stream.write(self.write(value, context, path))
        return value


def _dialect(context: Any) -> Dialect:
    dialect: Dialect = context._params.get("dialect") or Dialect()
    return dialect


def _built(subcon: Any, value: Any, context: Any, path: str) -> bytes:
    stream = BytesIO()
    subcon._build(value, stream, context, path)
    return stream.getvalue()


def _has_more(stream: BytesIO) -> bool:
    return stream.tell() < stream.getbuffer().nbytes


class UInt(StrictField):
    """An unsigned integer in the dialect's byte order, perhaps with named codes."""

    def __init__(self, size: int, codes: CodeTable | None = None) -> None:
        super().__init__()
        self.size = size
        self.codes = codes

    def coded(self, codes: CodeTable) -> "UInt":
        return UInt(self.size, codes)

    def read(self, stream: BytesIO, context: Any, path: str) -> int:
        return int.from_bytes(stream_read(stream, self.size, path), _dialect(context).byte_order)

    def write(self, value: Any, context: Any, path: str) -> bytes:
        if not isinstance(value, int) or not 0 <= value < 256**self.size:
            raise IntegerError(f"{value!r} does not fit {self.size} bytes", path=path)
        return value.to_bytes(self.size, _dialect(context).byte_order)

    def describe(self, site: Site) -> model.Int:
        little = self.size > 1 and site.params["dialect"].byte_order == "little"
        return model.Int(8 * self.size, little=little, codes=self.codes)


class _VarInt(StrictField):
    """Seven bits a byte, in the shortest form only."""

    def read(self, stream: BytesIO, context: Any, path: str) -> int:
        raw = stream_read(stream, 1, path)
        while raw[-1] & 0x80:
            if len(raw) == VARINT_BYTES:
                raise IntegerError("varint has too many bytes", path=path)
            raw += stream_read(stream, 1, path)
        groups = raw if _dialect(context).varint_order == "low-first" else raw[::-1]
        value = sum((group & 0x7F) << 7 * place for place, group in enumerate(groups))
        if self.write(value, context, path) != raw:
            raise IntegerError("varint is not in its shortest form", path=path)
        return value

    def write(self, value: Any, context: Any, path: str) -> bytes:
        if not 0 <= value <= VARINT_MAX:
            raise IntegerError(f"{value} does not fit a varint", path=path)
        groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
        if _dialect(context).varint_order == "high-first":
            groups.reverse()
        return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])

    def describe(self, site: Site) -> model.VarInt:
        high_first = site.params["dialect"].varint_order == "high-first"
        return model.VarInt(VARINT_BYTES, high_first, shortest_only=True)


VarInt = _VarInt()


def _read_block(stream: BytesIO, context: Any, path: str) -> BytesIO:
    return BytesIO(stream_read(stream, VarInt.read(stream, context, path), path))


def _block(data: bytes, context: Any, path: str) -> bytes:
    return VarInt.write(len(data), context, path) + data


class Sized(StrictField):
    """The Remaining Length, then content that uses it up exactly."""

    def __init__(self, subcon: Any) -> None:
        super().__init__()
        self.subcon = subcon
        self.flagbuildnone = subcon.flagbuildnone

    def read(self, stream: BytesIO, context: Any, path: str) -> Any:
        block = _read_block(stream, context, path)
        value = self.subcon._parsereport(block, context, path)
        if _has_more(block):
            raise ValidationError("bytes left over", path=path)
        return value

    def write(self, value: Any, context: Any, path: str) -> bytes:
        return _block(_built(self.subcon, value, context, path), context, path)

    def describe(self, site: Site) -> model.Sized:
        length = model.Prefixed(VarInt.describe(site), name="length", title="Remaining Length")
        return model.Sized(length, lower_type(self.subcon, site))


class _String(StrictField):
    """A varint byte length, then well-formed UTF-8."""

    def read(self, stream: BytesIO, context: Any, path: str) -> str:
        try:
            return _read_block(stream, context, path).read().decode()
        except UnicodeDecodeError:
            raise StringError("bad UTF-8", path=path) from None

    def write(self, value: Any, context: Any, path: str) -> bytes:
        try:
            return _block(value.encode(), context, path)
        except (AttributeError, UnicodeEncodeError):
            raise StringError(f"{value!r} is not Unicode text", path=path) from None

    def describe(self, site: Site) -> model.Sized:
        return model.Sized(model.Prefixed(VarInt.describe(site)), model.Text())


U8, U16, U32 = UInt(1), UInt(2), UInt(4)
String = _String()


@dataclass(frozen=True, eq=False)
class Property:
    """An entry of a properties block. `id` is its id in the default dialect."""

    id: int
    title: str
    value: StrictField
    doc: str
    required: Any = False

    @property
    def name(self) -> str:
        return snake_case(self.title)

    def required_if(self, condition: Any) -> "Property":
        return Property(self.id, self.title, self.value, self.doc, condition)


def Required(entry: Property) -> Property:
    return entry.required_if(True)


class Properties(StrictField):
    """A varint byte length, then (id, value) pairs in any order, each id at most once."""

    def __init__(self, *allowed: Property) -> None:
        super().__init__()
        self.allowed = allowed
        self.flagbuildnone = True

    def read(self, stream: BytesIO, context: Any, path: str) -> Any:
        block = _read_block(stream, context, path)
        by_id = self._by_id(context)
        found = Container()
        while _has_more(block):
            entry = by_id.get(U8.read(block, context, path))
            if entry is None or entry.name in found:
                raise ValidationError("unknown, misplaced or repeated property", path=path)
            found[entry.name] = entry.value._parsereport(block, context, path)
        self._check_required(found, context, path)
        return found

    def write(self, value: Any, context: Any, path: str) -> bytes:
        given = {name: each for name, each in (value or {}).items() if each is not None}
        if unknown := set(given) - {entry.name for entry in self.allowed}:
            raise ValidationError(f"properties not allowed: {sorted(unknown)}", path=path)
        self._check_required(given, context, path)
        pairs = b"".join(
            bytes([id_]) + _built(entry.value, given[entry.name], context, path)
            for id_, entry in sorted(self._by_id(context).items())
            if entry.name in given
        )
        return _block(pairs, context, path)

    def describe(self, site: Site) -> model.Sized:
        required = [site.this.condition(each.required) for each in self.allowed]
        values = (each.name / each.value * each.doc for each in self.allowed)
        entries = []
        for each, field, condition in zip(
            self.allowed, lower_fields(values, site.in_scope()), required, strict=True
        ):
            if field.name != each.name:
                raise site.error(f"the field {each.name} is declared twice")
            if field.title != each.title:  # dialect files spell the title from the name
                raise site.error(f"spell the property {each.title} as {pascal_case(each.name)}")
            id_ = site.params["dialect"].property_id(each.title, each.id)
            entries.append(model.Entry(id_, field, condition))
        block = model.Tagged(model.Int(8), tuple(sorted(entries, key=lambda entry: entry.id)))
        return model.Sized(model.Prefixed(VarInt.describe(site)), block)

    def _by_id(self, context: Any) -> dict[int, Property]:
        dialect = _dialect(context)
        return {dialect.property_id(entry.title, entry.id): entry for entry in self.allowed}

    def _check_required(self, present: Mapping[str, Any], context: Any, path: str) -> None:
        for entry in self.allowed:
            if evaluate(entry.required, context) and entry.name not in present:
                raise ValidationError(f"missing property {entry.title}", path=path)


class If(IfThenElse):  # type: ignore[misc]
    """A field that is there exactly when `condition` holds: a value is never dropped silently."""

    def __init__(self, condition: Any, subcon: Any) -> None:
        super().__init__(condition, subcon, Pass)
        self.flagbuildnone = True

    def _build(self, value: Any, stream: BytesIO, context: Any, path: str) -> Any:
        if (value is not None) != bool(evaluate(self.condfunc, context)):
            raise ValidationError(f"must be given exactly when {self.condfunc}", path=path)
        return super()._build(value, stream, context, path)


class InDialect(StrictField):
    """A field that exists only in dialects that switch `key` on."""

    def __init__(self, key: str, subcon: Any) -> None:
        super().__init__()
        self.key = key
        self.subcon = subcon
        self.flagbuildnone = True

    def read(self, stream: BytesIO, context: Any, path: str) -> Any:
        present = getattr(_dialect(context), self.key)
        return self.subcon._parsereport(stream, context, path) if present else None

    def write(self, value: Any, context: Any, path: str) -> bytes:
        present = getattr(_dialect(context), self.key)
        return _built(self.subcon, value, context, path) if present else b""

    def describe(self, site: Site) -> model.Type | None:
        return lower_type(self.subcon, site) if getattr(site.params["dialect"], self.key) else None


class Packets(StrictField):
    """Whole packets to the end of the block, each as `Container(type=NAME, header, body)`."""

    def __init__(self, schema: Callable[[], Iterable[Any]], excluded: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.schema = schema
        self.excluded = excluded

    def read(self, stream: BytesIO, context: Any, path: str) -> Any:
        block = BytesIO(stream_read_entire(stream, path))
        packets = ListContainer()
        while _has_more(block):
            first = bytes(block.getbuffer()[block.tell() :][:1])
            struct = next((each for each in self._allowed() if _begins(each, first)), None)
            if struct is None:
                raise ValidationError(f"no packet here begins with {first.hex()}", path=path)
            packets.append(Container(struct._parsereport(block, context, path), type=struct.name))
        return packets

    def write(self, value: Any, context: Any, path: str) -> bytes:
        by_name = {struct.name: struct for struct in self._allowed()}
        if unknown := {packet["type"] for packet in value} - set(by_name):
            raise ValidationError(f"packets not allowed here: {sorted(unknown)}", path=path)
        return b"".join(_built(by_name[each["type"]], each, context, path) for each in value)

    def describe(self, site: Site) -> model.List:
        return model.List(model.AnyMessage(self.excluded), model.ToEnd())

    def _allowed(self) -> list[Any]:
        return [struct for struct in self.schema() if struct.name not in self.excluded]


def _begins(packet: Any, first: bytes) -> bool:
    type_field = packet.header.subcon.subcon.type.subcon
    return bool(first[0] >> 8 - type_field.sizeof() == type_field.value)
