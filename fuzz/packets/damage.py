"""Structure-aware damage. Each kind edits a packet's tree, or says that it does not apply."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from tbus.codec.anatomy import Part, anatomy, over_long_varint
from tbus.codec.wire import Codec, MalformedPacket, Packet
from tbus.spec.model import VARINT_BYTES, VARINT_MAX, Kind, Model, PacketType

T = TypeVar("T")

_BAD_UTF8 = (b"\xff", b"\x80", b"\xc3", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80")


class Picker(Protocol):
    def __call__(self, choices: Sequence[T], /) -> T: ...


@dataclass
class Victim:
    tree: Part
    model: Model
    codec: Codec
    pick: Picker

    def packets(self) -> list[tuple[Part, PacketType]]:
        """The packet, and any packets inside it."""
        layouts = {each.name: each for each in self.model.packets}
        return [(part, layouts[part.name]) for part in self.tree.walk() if part.name in layouts]

    def of_kind(self, kind: Kind) -> list[Part]:
        names = {
            field.name
            for _, layout in self.packets()
            for field in (*layout.body, *layout.values)
            if field.kind is kind
        }
        return [part for part in self.tree.walk() if part.name in names]

    def any_length(self) -> tuple[Part, int]:
        part = self.pick([each for each in self.tree.walk() if each.sized])
        return part, len(part.content(self.codec))

    def any_property(self) -> tuple[Part, Part] | None:
        pairs = [(block, each) for block in self.of_kind(Kind.PROPERTIES) for each in block.parts]
        return self.pick(pairs) if pairs else None


def _length_off_by_one(victim: Victim) -> bool:
    part, length = victim.any_length()
    part.false_length = victim.codec.encode_varint(length + victim.pick([1, -1] if length else [1]))
    return True


def _huge_length(victim: Victim) -> bool:
    victim.any_length()[0].false_length = victim.codec.encode_varint(VARINT_MAX)
    return True


def _over_long_varint(victim: Victim) -> bool:
    part, length = victim.any_length()
    size = victim.pick([None, VARINT_BYTES + 1])
    part.false_length = over_long_varint(length, victim.model, victim.codec, size)
    return True


def _cut(part: Part, victim: Victim, keep_at_least: int = 0) -> bool:
    content = part.content(victim.codec)
    if len(content) <= keep_at_least:
        return False
    part.data, part.parts = content[: victim.pick(range(keep_at_least, len(content)))], []
    return True


def _cut_body(victim: Victim) -> bool:
    return _cut(victim.pick(victim.packets())[0]["body"], victim)


def _unfinished(victim: Victim) -> bool:
    return _cut(victim.tree, victim, keep_at_least=1)


def _left_over_bytes(victim: Victim) -> bool:
    extra = bytes(victim.pick(range(0x100)) for _ in range(victim.pick((1, 2))))
    victim.pick(victim.packets())[0]["body"].parts.append(Part("extra", extra))
    return True


def _cut_property(victim: Victim) -> bool:
    found = victim.any_property()
    return found is not None and _cut(found[1], victim, keep_at_least=1)


def _repeated_property(victim: Victim) -> bool:
    if found := victim.any_property():
        found[0].parts.append(found[1])
    return found is not None


def _missing_property(victim: Victim) -> bool:
    if found := victim.any_property():
        found[0].parts.remove(found[1])
    return found is not None


def _unwanted_property(victim: Victim) -> bool:
    blocks = victim.of_kind(Kind.PROPERTIES)
    if blocks:
        ids = victim.pick(([each.id for each in victim.model.properties], list(range(0x100))))
        victim.pick(blocks).parts.append(Part("extra", bytes([victim.pick(ids), 0])))
    return bool(blocks)


def _set_header(victim: Victim, headers: Callable[[int, PacketType], list[int]]) -> bool:
    part, layout = victim.pick(victim.packets())
    choices = headers(part["header"].data[0], layout)
    if choices:
        part["header"].data = bytes([victim.pick(choices)])
    return bool(choices)


def _reserved_bit(victim: Victim) -> bool:
    return _set_header(
        victim,
        lambda old, layout: [old | 1 << bit for bit in range(8) if layout.reserved_mask >> bit & 1],
    )


def _reserved_type(victim: Victim) -> bool:
    model = victim.model
    return _set_header(victim, lambda *_: [n << model.type_shift for n in model.reserved_types])


def _conflicting_flags(victim: Victim) -> bool:
    def conflicting(old: int, layout: PacketType) -> list[int]:
        alternatives = layout.forbidden.alternatives
        return [old | sum(flag.mask for flag, value in tests if value) for tests in alternatives]

    return _set_header(victim, conflicting)


def _nested(victim: Victim) -> bool:
    """Wrap the packet in a container, twice over unless once is forbidden already."""
    for layout in victim.model.packets:
        if [field.kind for field in layout.body] == [Kind.PACKETS]:
            for _ in range(1 if victim.tree.name in layout.body[0].excluded else 2):
                body = Part("body", parts=[victim.tree], sized=True)
                victim.tree = Part(
                    layout.name, parts=[Part("header", bytes([layout.header])), body]
                )
            return True
    return False


def _bad_utf8(victim: Victim) -> bool:
    strings = victim.of_kind(Kind.STRING)
    if strings:
        victim.pick(strings).data += victim.pick(_BAD_UTF8)
    return bool(strings)


DAMAGE: dict[str, Callable[[Victim], bool]] = {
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


def damaged(packet: Packet, kind: str, model: Model, codec: Codec, pick: Picker) -> bytes | None:
    """None if that damage does not apply to the packet, or leaves it well-formed."""
    victim = Victim(anatomy(packet, model), model, codec, pick)
    return _if_malformed(victim.tree, codec) if DAMAGE[kind](victim) else None


def cut_short(packet: Packet, model: Model, codec: Codec) -> Iterator[bytes | None]:
    """Cut at each byte, with a true Remaining Length. One cut inside a name stands for all."""
    content = anatomy(packet, model)["body"].content(codec)
    for size in range(len(content)):
        if size < 2 or len(set(content[size - 2 : size + 1])) > 1:
            tree = anatomy(packet, model)
            tree["body"].data, tree["body"].parts = content[:size], []
            yield _if_malformed(tree, codec)


def with_bad_utf8(packet: Packet, model: Model, codec: Codec) -> Iterator[bytes | None]:
    """Each sort of bad sequence, at the end of the packet's first string."""
    for bad in _BAD_UTF8:
        victim = Victim(anatomy(packet, model), model, codec, lambda choices: choices[0])
        for string in victim.of_kind(Kind.STRING)[:1]:
            string.data += bad
            yield _if_malformed(victim.tree, codec)


def _if_malformed(tree: Part, codec: Codec) -> bytes | None:
    data = tree.encode(codec)
    try:
        codec.decode(data)
    except MalformedPacket:
        return data
    return None
