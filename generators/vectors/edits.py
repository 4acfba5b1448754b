"""Small changes to valid packets. Some make a packet malformed, and some leave it valid.

Each edit changes the tree of a packet's parts, so the lengths around it stay true.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from operator import itemgetter

from tbus.codec.loading import load
from tbus.codec.runtime import InvalidPacket
from tbus.codec.tree import Part, dissect, encode_number, over_long_varint
from tbus.fuzz.packets.damage import damaged
from tbus.spec.protocol import Protocol
from tbus.spec.schema import model
from tbus.spec.schema.analysis import bit_fields, bit_size, excluded_from, tag_field, tag_path

from .examples import examples

Named = tuple[str, bytes]
# An edit does nothing if the packet has no part of the kind that it changes.
Edit = Callable[[Part], None]
_MOST_UNKNOWN_TAGS = 4
_VARINT_BOUNDARIES = (127, 128, 16383, 16384)
_ONE_BYTE_LETTERS = ("utf-8", "ascii", "latin-1")
# The kinds of the fuzzer's damage that no edit here does, and their names among the vectors.
_DAMAGE = {
    "unfinished": "unfinished",
    "length-off-by-one": "length-off-by-one",
    "huge-length": "huge-length",
    "reserved-type": "no-such-case",
    "conflicting-flags": "broken-check",
    "reserved-bit": "wrong-bit-in-a-constant",
    "bad-utf8": "bad-text",
}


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


def damaged_forms(protocol: Protocol, packet: bytes) -> Iterator[Named]:
    """Each kind of damage, in the first and in the last place where it applies."""
    codec = load(protocol).CODEC
    for kind, name in _DAMAGE.items():
        for pick in itemgetter(0), itemgetter(-1):
            if content := damaged(codec.decode(packet), kind, protocol.schema, codec, pick):
                yield name, content


def unknown_tags(schema: model.Schema, packet: bytes) -> Iterator[Named]:
    """The packet with a few tags that no message has."""
    field, used = tag_field(schema), {message.tag for message in schema.messages}
    if not (
        field and (path := tag_path(schema)) and isinstance(field.type, model.Int | model.VarInt)
    ):
        return
    unused = (tag for tag in range(field.type.highest + 1) if tag not in used)
    for tag in islice(unused, _MOST_UNKNOWN_TAGS):
        part = tree = dissect(schema, packet)
        for name in path:
            part = next((each for each in part.parts if each.name == name), part)
        if isinstance(part.type, model.Bits):
            [shift] = (at for each, at, _ in bit_fields(part.type) if each.name == field.name)
            _flip(part, part.type, (part.value[field.name] ^ tag) << shift)
        else:
            part.data = encode_number(field.type, tag)
        yield f"reserved-{field.name}-{tag}", tree.encode()


def length_boundaries(schema: model.Schema, packets: list[bytes]) -> Iterator[Named]:
    """For each varint that is a size, a packet at the sizes where it takes another byte."""
    done: set[tuple[object, int]] = set()
    # Bytes at the very end come first, since they can take any size.
    for packet in sorted(packets, key=lambda each: not _ends_in_bytes(dissect(schema, each))):
        for at, part in enumerate(dissect(schema, packet).walk()):
            if part.counts_parts or not part.prefix or isinstance(part.prefix.type, model.Int):
                continue
            name = (part.prefix.title or f"{part.name} length").lower().replace(" ", "-")
            for size in _VARINT_BOUNDARIES:
                # A large packet is made for only the first of the prefixes that are alike.
                if (key := (part.prefix if size > 0xFF else name, size)) in done:
                    continue
                tree = dissect(schema, packet)
                with suppress(InvalidPacket):
                    if _stretched([*tree.walk()][at], size):
                        yield f"{name}-{size}", tree.encode()
                        done.add(key)


def _ends_in_bytes(tree: Part) -> bool:
    *_, last = tree.walk()
    return isinstance(last.type, model.Bytes) and not last.prefix


def _stretched(part: Part, size: int) -> bool:
    """Give it that size, by changing its last string whose size is free."""
    for inner in reversed([*part.walk()]):
        is_single = isinstance(inner.type, model.Text) and inner.type.encoding in _ONE_BYTE_LETTERS
        match inner.field:
            case model.Field(type=model.Sized(model.Given())) | model.Field(const=str() | bytes()):
                continue
        if is_single or isinstance(inner.type, model.Bytes):
            for _ in range(3):  # a length on the way may grow too
                inner.data = b"a" * (len(inner.data) + size - len(part.content() + part.trailer))
            return len(part.content() + part.trailer) == size
    return False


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
