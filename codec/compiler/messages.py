"""A module's private functions: two for each message, and those that choose among them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tbus.spec.protocol import Protocol
from tbus.spec.schema.analysis import (
    excluded_from,
    fields_of,
    fixed_size,
    length_field,
    members,
    tag_field,
    walk,
)
from tbus.spec.schema.expressions import leaves
from tbus.spec.schema.model import (
    AnyMessage,
    Field,
    List,
    Message,
    Prefixed,
    Schema,
    Sized,
    Tagged,
    ToEnd,
    Type,
    VarInt,
)

from .decoder import Decoder
from .encoder import Encoder
from .function import Place, varint_name
from .source import Source, class_name, literal

DECODE_ARGUMENTS = "data: bytes, start: int, end: int"


def is_envelope(message: Message) -> bool:
    """Whether it holds nothing but other messages, back to back."""
    match [member.type for member in members(message.struct)]:
        case [List(AnyMessage(), ToEnd())]:
            return True
    return False


def write_functions(source: Source, protocol: Protocol) -> None:
    schema = protocol.schema
    write_tables(source, schema, protocol.named_types.values())
    for message in schema.messages:
        _write_decoder(source, message, schema)
        _write_encoder(source, message)
    source("", "")
    encoders = {class_name(m.struct.name): f"_write_{m.name.lower()}" for m in schema.messages}
    _write_dict(source, "_ENCODERS: Final[dict[type, Callable[[Any], bytes]]]", encoders)
    if schema.frame.tag:
        decoders = {str(each.tag): f"_read_{each.name.lower()}" for each in schema.messages}
        kind = "Callable[[bytes, int, int], tuple[Packet, int]]"
        _write_dict(source, f"_DECODERS: Final[dict[int, {kind}]]", decoders)
    _write_frame_end(source, schema)
    _write_packet_name(source, schema)
    _write_dispatch(source, schema)
    if any(excluded_from(message) is not None for message in schema.messages):
        source(_ENCODE_INNER)


def _types(roots: Iterable[Type]) -> Iterator[Type]:
    for root in roots:
        for _, type_ in walk(root):
            yield type_
            match type_:
                case Sized(Prefixed(prefix)) | List(_, Prefixed(prefix)):
                    yield prefix


def write_tables(source: Source, schema: Schema, other_types: Iterable[Type]) -> None:
    types = list(_types([*(each.struct for each in schema.messages), *other_types]))
    varints = {varint_name(each): each for each in types if isinstance(each, VarInt)}
    if varints or schema.messages:
        source("", "")
    for name, kind in varints.items():
        traits = f"{kind.high_first}, {kind.shortest_only}, {kind.signed}"
        source(f"{name}: Final = VarInt({kind.max_bytes}, {traits})")
    if schema.frame.tag:
        names = {str(each.tag): literal(each.name) for each in schema.messages}
        _write_dict(source, "_NAMES: Final", names)
    if any(isinstance(each, Tagged) for each in types):
        titles = {f"0x{each.id:02X}": literal(each.field.title) for each in schema.entries}
        _write_dict(source, "_PROPERTIES: Final[dict[int, str]]", titles)


def _write_dict(source: Source, declaration: str, items: dict[str, str]) -> None:
    source(f"{declaration} = {{", *(f"    {key}: {value}," for key, value in items.items()), "}")


def own_tag(message: Message, schema: Schema) -> Field | None:
    tag = tag_field(schema)
    fields = (field for _, each in walk(message.struct) for field in fields_of(each))
    return tag and next(
        each for each in fields if (each.name, each.const) == (tag.name, message.tag)
    )


def _write_decoder(source: Source, message: Message, schema: Schema) -> None:
    result = f"tuple[{class_name(message.struct.name)}, int]"
    source("", "")
    with source.block(f"def _read_{message.name.lower()}({DECODE_ARGUMENTS}) -> {result}"):
        decoder = Decoder(source, message.struct, known=own_tag(message, schema))
        decoder.read(message.struct, "packet", Place())
        decoder.finish("packet, at")


def _write_encoder(source: Source, message: Message) -> None:
    argument = f"packet: {class_name(message.struct.name)}"
    source("", "")
    with source.block(f"def _write_{message.name.lower()}({argument}) -> bytes"):
        encoder = Encoder(source, message.struct)
        encoder.write(message.struct, "packet", encoder.out, Place())
        source(f"return {encoder.out}")


def write_tag(source: Source, schema: Schema) -> str:
    """Statements that read the header as far as the tag. Returns the variable that has it."""
    header, tag = schema.frame.header, schema.frame.tag
    assert tag
    count = [field.name for field in header.fields].index(tag.path[0]) + 1
    start = replace(header, fields=header.fields[:count])
    decoder = Decoder(source, start, more=(tag,))
    decoder.read(start, None, Place())
    return decoder.variables[tag]


def _write_frame_end(source: Source, schema: Schema) -> None:
    frame = schema.frame
    if frame.size is None:
        return
    name, offset = length_field(frame)
    source("", "")
    with source.block(f"def _frame({DECODE_ARGUMENTS}) -> tuple[int, int]"):
        source('"""Where the header ends, and where the packet will."""')
        decoder = Decoder(source, frame.header, more=tuple(leaves(frame.size)))  # type: ignore[arg-type]
        decoder.read(frame.header, None, Place())
        size = decoder.python(frame.size)
        source(f"return at, at + not_negative({size}, {literal(name)}, start + {offset})")


def _write_packet_name(source: Source, schema: Schema) -> None:
    source("", "")
    with source.block(f"def _packet_name({DECODE_ARGUMENTS}) -> str | None"):
        if schema.frame.tag is None:
            source(f"return {literal(schema.messages[0].name)}")
            return
        with source.block("try"):
            source(f"return _NAMES.get({write_tag(source, schema)})")
        source("except MalformedPacket:", "    return None")


def _write_dispatch(source: Source, schema: Schema) -> None:
    arguments = f"{DECODE_ARGUMENTS}, excluded: tuple[str, ...] = ()"
    source("", "")
    with source.block(f"def _decode_packet({arguments}) -> tuple[Packet, int]"):
        decoder = f"_read_{schema.messages[0].name.lower()}"
        if field := tag_field(schema):
            tag, label, decoder = write_tag(source, schema), literal(field.name), "decode"
            source(f"decode = _DECODERS.get({tag})")
            why = f'f"reserved {field.name} {{{tag}}}"'
            source.raise_if(
                "decode is None", f"MalformedPacket({why}, {label}, start, Fault.UNKNOWN_TYPE)"
            )
            with source.block(f"if excluded and _NAMES[{tag}] in excluded"):
                source(f'why = f"a {{_NAMES[{tag}]}} is not allowed here"')
                source(f"raise MalformedPacket(why, {label}, start, Fault.MISPLACED_PACKET)")
        source("try:", f"    return {decoder}(data, start, end)")
        with source.block("except MalformedPacket as error"):
            first = "_frame_fault(data, start, end) or error" if schema.frame.size else "error"
            source(f"fault = {first}", "fault.packet = _packet_name(data, start, end)")
            source("raise fault from None")
    if schema.frame.size:
        name, offset = length_field(schema.frame)
        source(_FRAME_FAULT.format(name=literal(name), offset=offset))


def shortest_header(schema: Schema) -> int:
    return sum(fixed_size(field.type) or 1 for field in schema.frame.header.fields)


_FRAME_FAULT = '''

def _frame_fault(data: bytes, start: int, end: int) -> MalformedPacket | None:
    """It comes before any fault inside the frame, as it does for a reader of a stream."""
    try:
        stop = _frame(data, start, end)[1]
    except MalformedPacket as error:
        return error
    return past_end({name}, start + {offset}) if stop > end else None'''

_ENCODE_INNER = """

def _encode_inner(packet: Any, excluded: tuple[str, ...], field: str) -> bytes:
    encode = _ENCODERS.get(type(packet))
    if encode is None or packet.NAME in excluded:
        raise InvalidPacket(f"may not hold a {type(packet).__name__}", field)
    return encode(packet)"""
