"""`Codec.scan`, which groups packets without decoding them, for a broker's hot path.

Only a frame of one byte and a varint length has it, as MQTT and its relatives do.
"""

from tbus.spec.schema.analysis import bit_fields, fixed_size, tag_field
from tbus.spec.schema.expressions import MORE, Expr, Length, Literal, Ref, leaves, spell
from tbus.spec.schema.model import (
    Bits,
    Bytes,
    Field,
    Message,
    Prefixed,
    Schema,
    Sized,
    Struct,
    VarInt,
)

from .decoder import bit_value
from .function import varint_name
from .source import Source, literal

SIGNATURE = (
    "def scan(\n    self, data: bytes, start: int, max_packet: int\n"
    ") -> tuple[list[tuple[bytes, int, int]], int]"
)
DOC = '''"""Runs of whole packets with equal heads, as (head, start, end), and where they stop.

A head is all of a packet but its length and its payload, and is empty if the packet has
no payload field. Nothing is validated, but if one packet with a non-empty head decodes,
so does every other, to the same fields. The scan stops at a packet that is incomplete,
has a malformed length, or is longer than `max_packet`.
"""'''


def short_frame(schema: Schema) -> tuple[Bits, VarInt] | None:
    """The first byte and the length, if that is all that the frame has."""
    match schema.frame.header.fields:
        case [Field(type=Bits() as first), Field(name, VarInt(signed=False) as length)] if (
            fixed_size(first) == 1 and schema.frame.size == Ref((name,), "int")
        ):
            return first, length
    return None


def tag_of(schema: Schema, first: Bits, byte: str) -> str:
    tag = tag_field(schema)
    field, shift, width = next(each for each in bit_fields(first) if each[0] is tag)
    return bit_value(field.type, byte, shift, width, 8)


def write_scan(source: Source, schema: Schema, first: Bits, length: VarInt) -> None:
    source("runs = []", "stop = len(data)", 'run_head, run_start = b"", start')
    with source.block("while start + 1 < stop"):
        two_bytes = _TWO_BYTES_HIGH_FIRST if length.high_first else _TWO_BYTES_LOW_FIRST
        source(_LENGTH.format(two_bytes=two_bytes, varint=varint_name(length)))
        with source.block("try"):
            heads = [(each, head) for each in schema.messages if (head := _head(each, length))]
            for index, (message, lines) in enumerate(heads):
                test = f"{tag_of(schema, first, 'header')} == {message.tag}"
                source(f"{'elif' if index else 'if'} {test}:  # {message.name}")
                source(*(f"    {line}" for line in lines))
        source(_RUN)
    source("if start > run_start:", "    runs.append((run_head, run_start, start))")
    source("return runs, start")


def _head(message: Message, length: VarInt) -> list[str] | None:
    """Statements that leave `at` on the payload, if the message ends in one that nothing checks."""
    match message.struct.fields:
        case [
            Field(name, Bits() as first),
            Field(type=Sized(content=Struct(_, [*fields, Field(type=Bytes(), when=None) as last]))),
        ] if last.const is None:
            pass
        case _:
            return None
    flags = {
        (name, field.name): f"({bit_value(field.type, 'header', shift, width, 8)})"
        for field, shift, width in bit_fields(first)
    }

    def leaf(part: Literal | Ref | Length) -> str:
        return literal(part.value) if isinstance(part, Literal) else flags[part.path]  # type: ignore[index]

    def by_flags(expr: Expr) -> bool:
        return expr != MORE and all(each.path in flags for each in leaves(expr))

    lines = ["at = body"]
    for field in fields:
        if (size := fixed_size(field.type)) == 0:
            continue
        is_block = isinstance(field.type, Sized) and field.type.extent == Prefixed(length)
        if not (size or is_block) or (field.when and not by_flags(field.when)):
            return None
        skip = f"at += {size}" if size else _SKIP_BLOCK.format(varint=varint_name(length))
        lines += [f"if {spell(field.when, leaf)}:", f"    {skip}"] if field.when else [skip]
    return lines


_SKIP_BLOCK = (
    'at = at + 1 + data[at] if data[at] < 0x80 else {varint}.read_block(data, at, end, "")[1]'
)
_TWO_BYTES_LOW_FIRST = """\
elif start + 2 < stop and 0 < data[start + 2] < 0x80:
    size, body = size & 0x7F | data[start + 2] << 7, start + 3"""
_TWO_BYTES_HIGH_FIRST = """\
elif start + 2 < stop and data[start + 2] < 0x80 < size:
    size, body = (size & 0x7F) << 7 | data[start + 2], start + 3"""
_LENGTH = """\
header = data[start]
size = data[start + 1]
if size < 0x80:
    body = start + 2
{two_bytes}
else:
    try:
        size, body = {varint}.read(data, start + 1, stop, "length")
    except MalformedPacket:
        break
end = body + size
if end > stop or end - start > max_packet:
    break
at = -1  # where the payload starts"""
_RUN = """\
except (IndexError, MalformedPacket):
    at = -1
head = BYTE[header] + data[body:at] if body <= at <= end else b""
if head != run_head:
    if start > run_start:
        runs.append((run_head, run_start, start))
    run_head, run_start = head, start
elif head:
    # Packets of the same size too need only one comparison each.
    prefix, step = data[start:at], end - start
    last = stop - step
    while end <= last and data.startswith(prefix, end):
        end += step
start = end"""
