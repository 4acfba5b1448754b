"""Damage that follows a packet's structure. Each kind makes one edit, or says that it cannot."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from tbus.codec.runtime import InvalidPacket, MalformedPacket
from tbus.codec.tree import Part, encode_number, over_long_varint
from tbus.spec.schema import model
from tbus.spec.schema.analysis import bit_size, excluded_from, tag_path, walk
from tbus.spec.schema.expressions import MORE, Expr, binary, negated

from . import scalars
from .codec import Codec
from .editing import Editor, Length, Picker
from .solving import is_one_of, is_refused, is_taken, solutions

_BAD_UTF8 = (b"\xff", b"\x80", b"\xc3", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80")
# Half of a surrogate pair, and a number above the last code point.
_BAD_UTF16 = (b"\xd8\xd8", b"\xdc\xdc")
_BAD_UTF32 = (b"\xff\xff\xff\xff",)
_MOST_TRIED = 100


def _length_off_by_one(editor: Editor) -> bool:
    if lengths := editor.lengths():
        length = editor.pick(lengths)
        near = (length.value + 1, length.value - 1)
        length.set(editor.pick([each for each in near if scalars.fits(length.type, each)]))
    return bool(lengths)


def _huge_length(editor: Editor) -> bool:
    if lengths := editor.lengths():
        length = editor.pick(lengths)
        length.set(length.type.highest)
    return bool(lengths)


def _over_long_varint(editor: Editor) -> bool:
    numbers = (it for message in editor.messages() for it in editor.scalars(message))
    varints = [
        *(it for it in editor.lengths() if isinstance(it.type, model.VarInt) and not it.field),
        *(
            Length(it.part, it.type, it.value, it)
            for it in numbers
            if isinstance(it.type, model.VarInt)
        ),
    ]
    if varints:
        varint = editor.pick(varints)
        assert isinstance(varint.type, model.VarInt)
        sizes = [None] * varint.type.shortest_only + [varint.type.max_bytes + 1]
        varint.write(over_long_varint(varint.type, varint.value, editor.pick(sizes)))
    return bool(varints)


def _cut(part: Part, editor: Editor, keep_at_least: int = 0) -> bool:
    content = part.content()
    if len(content) <= keep_at_least:
        return False
    part.data, part.parts = content[: editor.pick(range(keep_at_least, len(content)))], []
    return True


def _cut_body(editor: Editor) -> bool:
    bodies = editor.bodies()
    return bool(bodies) and _cut(editor.pick(bodies), editor)


def _unfinished(editor: Editor) -> bool:
    return _cut(editor.tree, editor, keep_at_least=1)


def _left_over_bytes(editor: Editor) -> bool:
    if bodies := editor.bodies():
        extra = bytes(editor.pick(range(0x100)) for _ in range(editor.pick((1, 2))))
        editor.pick(bodies).parts.append(Part("extra", extra))
    return bool(bodies)


def _any_property(editor: Editor) -> tuple[Part, Part] | None:
    pairs = [(block, each) for block in editor.blocks() for each in block.parts]
    return editor.pick(pairs) if pairs else None


def _cut_property(editor: Editor) -> bool:
    found = _any_property(editor)
    return found is not None and _cut(found[1], editor, keep_at_least=1)


def _repeated_property(editor: Editor) -> bool:
    if found := _any_property(editor):
        found[0].parts.append(found[1])
    return found is not None


def _missing_property(editor: Editor) -> bool:
    if found := _any_property(editor):
        found[0].parts.remove(found[1])
    return found is not None


def _unwanted_property(editor: Editor) -> bool:
    if blocks := editor.blocks():
        known = [each.id for each in editor.schema.entries]
        ids = editor.pick((known or [0], list(range(0x100))))
        block = editor.pick(blocks)
        assert isinstance(block.type, model.Tagged)
        block.parts.append(Part("extra", encode_number(block.type.key, editor.pick(ids)) + b"\0"))
    return bool(blocks)


def _reserved_bit(editor: Editor) -> bool:
    """Flip one bit of a constant, such as reserved flags or a magic number."""
    flips: list[tuple[Any, Any]] = []
    tag = tag_path(editor.schema)
    for each in editor.scalars(editor.pick(editor.messages())):
        if each.const is None or each.ref.path == tag:
            continue
        if isinstance(each.type, model.Int | model.Bool):
            flips += [(each, each.value ^ 1 << bit) for bit in range(bit_size(each.type))]
        elif isinstance(each.value, bytes) and each.value:
            flips.append((each, bytes([each.value[0] ^ 1]) + each.value[1:]))
    if flips := [(each, value) for each, value in flips if scalars.fits(each.type, value)]:
        constant, value = editor.pick(flips)
        constant.set(value)
    return bool(flips)


def _reserved_type(editor: Editor) -> bool:
    """A type that no packet has, or else a key for which a switch has no case."""
    message, schema = editor.pick(editor.messages()), editor.schema
    path = tag_path(schema)
    for tag in (each for each in editor.scalars(message) if each.ref.path == path):
        used = {each.tag for each in schema.messages}
        if free := [it for it in range(0x100) if it not in used and scalars.fits(tag.type, it)]:
            tag.set(editor.pick(free))
            return True
    return _make_one_false(editor, message, _has_a_case(schema.message(message.name).struct))


def _has_a_case(struct: model.Struct) -> Iterator[Expr]:
    for _, each in walk(struct):
        if isinstance(each, model.Switch):
            if each.cases[-1].values:
                yield is_one_of(each.on, tuple(key for case in each.cases for key in case.values))
            yield from (negated(is_taken(each, case)) for case in each.cases if is_refused(case))


def _conflicting_flags(editor: Editor) -> bool:
    """Values that a check of the schema forbids."""
    message = editor.pick(editor.messages())
    types = (each for _, each in walk(editor.schema.message(message.name).struct))
    fields = (field for each in types if isinstance(each, model.Record) for field in each.fields)
    rules = (
        binary("or", negated(field.when), field.check)
        if field.when and field.when != MORE
        else field.check
        for field in fields
        if field.check
    )
    return _make_one_false(editor, message, rules)


def _make_one_false(editor: Editor, message: Part, conditions: Iterator[Expr]) -> bool:
    found = {each.ref: each for each in editor.scalars(message)}
    values = {ref: each.value for ref, each in found.items()}
    changes = [
        change
        for condition in conditions
        for change in islice(solutions(condition, False, values), _MOST_TRIED)
        if change
        and all(ref in found and scalars.fits(found[ref].type, it) for ref, it in change.items())
    ]
    for ref, value in editor.pick(changes).items() if changes else ():
        found[ref].set(value)
    return bool(changes)


def _nested(editor: Editor) -> bool:
    """Put the packet in one that holds packets: twice over, unless once is forbidden already."""
    for message in editor.schema.messages:
        if enclose := getattr(editor.codec, f"enclose_{message.name.lower()}", None):
            data = enclose(editor.tree.encode())
            is_forbidden = editor.tree.name in (excluded_from(message) or ())
            editor.tree = Part(message.name, data if is_forbidden else enclose(data))
            return True
    return False


def _spoil(text: Part, bad: bytes) -> None:
    """Without a prefix, its size may be fixed. Then the bad bytes replace its last ones."""
    text.data = text.data + bad if text.prefix else text.data[: -len(bad)] + bad


def _bad_sequences(text: Part) -> tuple[bytes, ...]:
    assert isinstance(text.type, model.Text)
    wide = {"utf-16": _BAD_UTF16, "utf-32": _BAD_UTF32}
    return wide.get(text.type.encoding[: len("utf-16")], _BAD_UTF8)


def _bad_utf8(editor: Editor) -> bool:
    if texts := editor.texts():
        text = editor.pick(texts)
        _spoil(text, editor.pick(_bad_sequences(text)))
    return bool(texts)


DAMAGE: dict[str, Callable[[Editor], bool]] = {
    "length-off-by-one": _length_off_by_one,
    "conflicting-flags": _conflicting_flags,
    "cut-property": _cut_property,
    "over-long-varint": _over_long_varint,
    "repeated-property": _repeated_property,
    "cut-body": _cut_body,
    "missing-property": _missing_property,
    "left-over-bytes": _left_over_bytes,
    "unwanted-property": _unwanted_property,
    "reserved-bit": _reserved_bit,
    "bad-utf8": _bad_utf8,
    "reserved-type": _reserved_type,
    "nested-bulk": _nested,
    "huge-length": _huge_length,
    "unfinished": _unfinished,
}


def damaged(
    packet: Any, kind: str, schema: model.Schema, codec: Codec, pick: Picker
) -> bytes | None:
    """None if that damage does not apply to the packet, or leaves it well-formed."""
    editor = Editor(packet, schema, codec, pick)
    return _if_malformed(editor) if DAMAGE[kind](editor) else None


def cut_short(packet: Any, schema: model.Schema, codec: Codec) -> Iterator[bytes | None]:
    """The body cut at each byte, with its length corrected. A run of one byte is cut only once."""
    editor = Editor(packet, schema, codec, lambda choices: choices[0])
    for body in editor.bodies()[:1]:
        content = body.content()
        for size in range(len(content)):
            if size < 2 or len(set(content[size - 2 : size + 1])) > 1:
                body.data, body.parts = content[:size], []
                yield _if_malformed(editor)


def with_bad_utf8(packet: Any, schema: model.Schema, codec: Codec) -> Iterator[bytes | None]:
    """Each sort of bad sequence, at the end of the packet's first string."""
    for bad in _BAD_UTF8:
        editor = Editor(packet, schema, codec, lambda choices: choices[0])
        for text in editor.texts()[:1]:
            _spoil(text, bad)
            yield _if_malformed(editor)


def _if_malformed(editor: Editor) -> bytes | None:
    try:
        data = editor.tree.encode()
    except InvalidPacket:  # a prefix has no room for the longer content
        return None
    try:
        editor.codec.decode(data)
    except MalformedPacket:
        return data
    return None
