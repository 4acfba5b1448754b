"""The bodies of a codec's functions, for the template to put in their places."""

from dataclasses import replace

from tbus.codec.compiler.function import Place
from tbus.spec.schema.analysis import fixed_size, length_field
from tbus.spec.schema.expressions import Ref, leaves
from tbus.spec.schema.model import Type, VarInt

from .decoder import Decoder
from .encoder import Encoder
from .function import Header
from .spelling import literal


def _root(label: str) -> Place:
    return Place(label=label, prefix=f"{label}.", end="in")


def reading(header: Header, type_: Type, target: str | None, label: str, visitor: str = "") -> str:
    decoder = Decoder(header, type_, visitor=visitor)
    decoder.read(type_, target, _root(label))
    decoder.finish()
    return decoder.source.text()


def writing(header: Header, type_: Type, value: str, label: str, encoded_items: str = "") -> str:
    encoder = Encoder(header, type_, encoded_items)
    encoder.write(type_, value, _root(label))
    return encoder.source.text()


def type_peeking(header: Header) -> str:
    """Reads the frame's header as far as the tag, and returns that."""
    frame = header.schema.frame
    assert frame.tag
    count = [field.name for field in frame.header.fields].index(frame.tag.path[0]) + 1
    start = replace(frame.header, fields=frame.header.fields[:count])
    decoder = Decoder(header, start, more=(frame.tag,))
    decoder.read(start, None, Place(end="in"))
    decoder.source(f"return {decoder.spell(frame.tag)};")
    return decoder.source.text()


def measuring(header: Header) -> str:
    """Returns the size of the packet. A header that is cut off is everyday input for a reader of
    a stream, so it gives 0, and costs no exception."""
    frame = header.schema.frame
    assert frame.size
    needed = tuple(each for each in leaves(frame.size) if isinstance(each, Ref))
    decoder = Decoder(header, frame.header, more=needed)
    source = decoder.source
    source("const std::size_t start = in.offset();")
    for field in frame.header.fields:
        if isinstance(field.type, VarInt):
            source.when(f"!in.holdsVarint<{header.format(field.type)}>()", "return 0;")
        else:
            source.when(f"in.remaining() < {fixed_size(field.type)}", "return 0;")
        decoder.field(field, None, Place(end="in"))
    rest = f"in.length({decoder.spell(frame.size)}, {literal(length_field(frame)[0])})"
    source(f"return addSizes(in.offset() - start, {rest});")
    return source.text()


def tag_type(header: Header) -> str:
    frame = header.schema.frame
    assert frame.tag
    return Decoder(header, frame.header).expressions.type_of(frame.tag)


def longest_header(header: Header) -> int:
    types = (field.type for field in header.schema.frame.header.fields)
    return sum(
        each.max_bytes if isinstance(each, VarInt) else fixed_size(each) or 0 for each in types
    )
