"""Renders, on the driver, the functions with which executors read the fields of a protocol."""

from tbus.codec.compiler.messages import DECODE_ARGUMENTS, own_tag, write_tag
from tbus.codec.compiler.source import Source, literal
from tbus.spec.protocol import Protocol

from ..decode.wire import WireFormat
from .decoder import FieldDecoder
from .nesting import Column
from .variants import Format, Variant


def format_of(protocol: Protocol) -> Format:
    column = Column()
    for each in protocol.variants:  # only to find the column's type, which the source depends on
        _source(each, column, is_strict=False)
    variants = tuple(
        Variant(
            each.sender,
            WireFormat.of(each),
            _source(each, column, is_strict=False),
            _source(each, column, is_strict=True),
        )
        for each in protocol.variants
    )
    return Format(protocol.title, variants, column.type, protocol.openings)


def _source(protocol: Protocol, column: Column, is_strict: bool) -> str:
    """Defines `read`, which gives the type, the variant and the fields of a whole packet."""
    source, schema = Source(), protocol.schema
    tables: dict[str, str] = {}
    variant = literal(protocol.variant or None)
    for index, message in enumerate(schema.messages):
        with source.block(f"def _fields_{index}({DECODE_ARGUMENTS})"):
            decoder = FieldDecoder(source, message, own_tag(message, schema), tables, is_strict)
            type_, fields = decoder.read_message(column)
            source.raise_if("at != end", 'left_over("", at)')
            decoder.finish(f"{type_}, {variant}, {fields}")
    source(*(f"{name} = {table}" for table, name in tables.items()))
    if schema.frame.tag is None:
        source("read = _fields_0")
        return source.text()
    by_tag = (f"{each.tag}: _fields_{index}" for index, each in enumerate(schema.messages))
    source(f"_FIELDS = {{{', '.join(by_tag)}}}")
    with source.block(f"def read({DECODE_ARGUMENTS})"):
        # For a tag that no message has, the codec raises its error.
        tag = write_tag(source, schema)
        source(f"return _FIELDS.get({tag}, _decode_packet)(data, start, end)")
    return source.text()
