"""Small changes to valid packets. Some make a packet malformed, and some leave it valid.

Each edit changes the tree of a packet's parts, so the lengths around it stay true.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from tbus.codec.runtime import InvalidPacket
from tbus.codec.tree import Part, dissect, encode_number, over_long_varint
from tbus.spec.protocol import Protocol
from tbus.spec.schema import model
from tbus.spec.schema.analysis import bit_fields, bit_size, excluded_from, tag_field

from .examples import examples

Named = tuple[str, bytes]
# An edit does nothing if the packet has no part of the kind that it changes.
Edit = Callable[[Part], None]
_MOST_UNKNOWN_TAGS = 4
_VARINT_BOUNDARIES = (127, 128, 16383, 16384)


def edited(protocol: Protocol, packet: bytes) -> Iterator[Named]:
    """The packet after each edit that applies to it, with the edit's name."""
    schema = protocol.schema
    edits: dict[str, Edit] = {
        **{f"flag-{bit}": partial(_set_bit, bit) for bit in _flag_bits(schema, packet)},
        "over-long-length": _over_long_length,
        "one-byte-less": _one_byte_less,
        "one-byte-more": lambda tree: _body(tree).parts.append(Part("more", b"\0")),
        "wrong-constant": _wrong_constant,
        "count-too-high": _count_too_high,
        "properties-reversed": partial(_change_properties, lambda parts: parts[::-1]),
        "property-twice": partial(_change_properties, lambda parts: parts + parts[:1]),
        "no-properties": partial(_change_properties, lambda _: []),
        "unknown-property": partial(_add_unknown_property, schema),
        "empty-text": partial(_change_text, ""),
        "text-beyond-ascii": partial(_change_text, "žluť🚌"),
        "text-with-a-surrogate": partial(_change_text, "\ud800"),
    }
    for name, edit in edits.items():
        tree = dissect(schema, packet)
        with suppress(InvalidPacket):  # a length that no longer fits its prefix
            edit(tree)
            yield name, tree.encode()
    for message in schema.messages:
        if excluded_from(message) is not None:
            with suppress(InvalidPacket):
                outer = dissect(schema, examples(protocol, message)[0].content)
                _put_inside(schema, outer, packet)
                yield f"in-a-{message.name.lower()}", outer.encode()


def unknown_tags(schema: model.Schema, packet: bytes) -> Iterator[Named]:
    """The packet with a few tags that no message has."""
    field, used = tag_field(schema), {message.tag for message in schema.messages}
    if not (field and schema.frame.tag and isinstance(field.type, model.Int | model.VarInt)):
        return
    unused = (tag for tag in range(field.type.highest + 1) if tag not in used)
    for tag in islice(unused, _MOST_UNKNOWN_TAGS):
        part = tree = dissect(schema, packet)
        for name in schema.frame.tag.path:
            part = next((each for each in part.parts if each.name == name), part)
        if isinstance(part.type, model.Bits):
            [shift] = (at for each, at, _ in bit_fields(part.type) if each.name == field.name)
            _flip(part, part.type, (part.value[field.name] ^ tag) << shift)
        else:
            part.data = encode_number(field.type, tag)
        yield f"reserved-{field.name}-{tag}", tree.encode()


def length_boundaries(schema: model.Schema, packets: list[bytes]) -> Iterator[Named]:
    """One packet at the sizes where its length takes another byte, if that is a varint."""
    for packet in packets:
        body = _body(tree := dissect(schema, packet))
        if not (body.prefix and isinstance(body.prefix.type, model.VarInt)):
            continue
        *_, last = body.walk()
        if isinstance(last.type, model.Bytes) and (last is body or not last.prefix):
            name = (body.prefix.title or "length").lower().replace(" ", "-")
            others = len(body.content()) - len(last.data)
            for size in _VARINT_BOUNDARIES:
                if others <= size <= body.prefix.type.highest:
                    last.data = b"a" * (size - others)
                    yield f"{name}-{size}", tree.encode()
            return


def _body(tree: Part) -> Part:
    """The last part if it begins with its size, or else the whole packet."""
    return next((part for part in tree.parts[-1:] if part.prefix and not part.counts_parts), tree)


def _flag_bits(schema: model.Schema, packet: bytes) -> list[int]:
    """Those of the first bit fields that are not the tag."""
    tag = tag_field(schema)
    for part in dissect(schema, packet).walk():
        if isinstance(part.type, model.Bits):
            others = [each for each in bit_fields(part.type) if not tag or each[0].name != tag.name]
            return sorted(bit for _, shift, width in others for bit in range(shift, shift + width))
    return []


def _flip(part: Part, bits: model.Bits, flipped: int) -> None:
    mask = encode_number(model.Int(bit_size(bits), little=bits.little), flipped)
    part.data = bytes(byte ^ flip for byte, flip in zip(part.data, mask, strict=True))


def _set_bit(bit: int, tree: Part) -> None:
    for part in tree.walk():
        if isinstance(part.type, model.Bits):
            word = int.from_bytes(part.data, "little" if part.type.little else "big")
            _flip(part, part.type, ~word & 1 << bit)
            return


def _over_long_length(tree: Part) -> None:
    for part in tree.walk():
        if part.prefix and isinstance(part.prefix.type, model.VarInt):
            amount = len(part.parts if part.counts_parts else part.content())
            part.false_length = over_long_varint(part.prefix.type, amount)
            return


def _one_byte_less(tree: Part) -> None:
    body = _body(tree)
    body.data, body.parts = body.content()[:-1], []


def _wrong_constant(tree: Part) -> None:
    for part in tree.walk():
        if part.field and part.field.const is not None and part.data:
            part.data = bytes([part.data[0] ^ 0x40]) + part.data[1:]
            return


def _count_too_high(tree: Part) -> None:
    for part in tree.walk():
        if part.prefix and part.counts_parts:
            part.false_length = encode_number(part.prefix.type, len(part.parts) + 1)
            return


def _change_properties(change: Callable[[list[Part]], list[Part]], tree: Part) -> None:
    for part in tree.walk():
        if isinstance(part.type, model.Tagged):
            part.parts = change(part.parts)
            return


def _add_unknown_property(schema: model.Schema, tree: Part) -> None:
    used = {entry.id for entry in schema.entries}
    unused = min(set(range(1, len(used) + 2)) - used)
    for part in tree.walk():
        if isinstance(part.type, model.Tagged):
            part.parts.append(Part("unknown", encode_number(part.type.key, unused) + b"\0"))
            return


def _change_text(text: str, tree: Part) -> None:
    for part in tree.walk():
        if isinstance(part.type, model.Text) and part.data:
            encoding = part.type.encoding if part.type.encoding.startswith("utf") else "utf-8"
            part.data = text.encode(encoding, "surrogatepass")
            return


def _put_inside(schema: model.Schema, outer: Part, packet: bytes) -> None:
    """In place of the packets that `outer` holds."""
    structs = [message.struct for message in schema.messages]
    for part in islice(outer.walk(), 1, None):
        held = part.type.item if isinstance(part.type, model.List) else part.type
        if isinstance(held, model.AnyMessage) or held in structs:
            part.parts = [Part("inner", packet)]
            return
