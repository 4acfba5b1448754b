"""Example packets: encoded by the codec, explained byte by byte, and as test vectors."""

import json
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, NamedTuple

from tbus.codec import MalformedPacket, codec_for
from tbus.codec.anatomy import Part, anatomy, over_long_varint
from tbus.codec.tbus.plain import from_plain, to_plain
from tbus.codec.wire import Codec, Packet
from tbus.spec.model import Field, Kind, Model, PacketType

_GUIDE = tomllib.loads(
    files("tbus.spec.protocols.tbus").joinpath("examples.toml").read_text("utf-8")
)


class Line(NamedTuple):
    content: bytes
    name: str
    meaning: str
    depth: int = 0


@dataclass(frozen=True)
class Example:
    name: str
    about: str
    packet: Packet
    content: bytes
    lines: list[Line]


def guide(layout: PacketType) -> dict[str, Any]:
    entry: dict[str, Any] = _GUIDE.get(layout.name, {})
    return entry


def examples(layout: PacketType, model: Model) -> list[Example]:
    """A packet that has no written example gets one with made-up values."""
    found = []
    for entry in guide(layout).get("examples") or [_made_up(layout)]:
        values = {key: value for key, value in entry.items() if key not in ("name", "about")}
        packet = from_plain({"type": layout.name, **values})
        content = codec_for(model.dialect).encode(packet)
        lines = list(explained(packet, model, codec_for(model.dialect)))
        assert b"".join(line.content for line in lines) == content
        found.append(Example(entry["name"], entry["about"], packet, content, lines))
    return found


def _made_up(layout: PacketType) -> dict[str, Any]:
    samples = {Kind.UINT: 1, Kind.STRING: "text", Kind.BYTES: "6869", Kind.PACKETS: []}
    present = [value for value in layout.values if value.when.holds(layout.header)]
    values = {value.name: samples[value.kind] for value in present}
    return {"name": layout.name.lower(), "about": "With every field.", **values}


def explained(packet: Packet, model: Model, codec: Codec, depth: int = 0) -> Iterator[Line]:
    layout, tree = model.packet(packet.NAME), anatomy(packet, model)
    header, body = tree.parts

    def length(part: Part, name: str, deeper: int) -> Line:
        size = len(part.content(codec))
        return Line(codec.encode_varint(size), name, f"{size} byte{'s' * (size != 1)}", deeper)

    def value(field: Field, part: Part, deeper: int) -> Iterator[Line]:
        held = getattr(packet, field.name)
        if field.kind is Kind.PACKETS:
            for inner in held:
                yield from explained(inner, model, codec, deeper + 1)
        elif content := part.encode(codec):
            yield Line(content, field.title, _meaning(field, held), deeper)

    flags = [flag.title for flag in layout.flags if getattr(packet, flag.name)]
    yield Line(header.data, "Type and flags", ", ".join([layout.name, *flags]), depth)
    yield length(body, "Remaining Length", depth)
    fields = {field.name: field for field in layout.body}
    for part in body.parts:
        field = fields[part.name]
        if field.kind is not Kind.PROPERTIES:
            yield from value(field, part, depth)
            continue
        yield length(part, "Properties' length", depth)
        for entry in part.parts:
            held = next(each for each in field.properties if each.title == entry.name)
            [line] = value(held, entry.parts[0], depth + 1)
            yield line._replace(content=entry.data + line.content)


def _meaning(field: Field, value: Any) -> str:
    if isinstance(value, int):
        name = field.codes.name_of(value) if field.codes else None
        return f"{value} {name}" if name else str(value)
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return f"the bytes {ascii(value)[1:]}"


def vectors(model: Model) -> list[dict[str, Any]]:
    """Valid and malformed packets. The codec has the last word on each."""
    codec = codec_for(model.dialect)
    shown = [example for layout in model.packets for example in examples(layout, model)]
    valid = {example.name: example.content for example in shown}
    malformed = {
        f"reserved-type-{each}": bytes([each << model.type_shift, 0])
        for each in model.reserved_types
    }
    for example in shown:
        for name, edit in _EDITS.items():
            tree = anatomy(example.packet, model)
            if edit(tree, model) is not False:
                content = tree.encode(codec)
                group = valid if _verdict(content, model).get("packet") else malformed
                if content not in group.values():
                    group[f"{example.name}-{name}"] = content
    for size in (127, 128, 16383, 16384):
        packet = from_plain({"type": "PUBLISH", "topic": "t", "payload": "61" * (size - 3)})
        valid[f"remaining-length-{size}"] = codec.encode(packet)
    return [
        {"name": name, "hex": content.hex(), **_verdict(content, model)}
        for name, content in (valid | malformed).items()
    ]


def _verdict(content: bytes, model: Model) -> dict[str, Any]:
    try:
        return {"packet": to_plain(codec_for(model.dialect).decode(content))}
    except MalformedPacket as error:
        return {"malformed": error.why}


def _with_flag(bit: int) -> Callable[[Part, Model], None]:
    def edit(tree: Part, model: Model) -> None:
        tree["header"].data = bytes([tree["header"].data[0] | 1 << bit])

    return edit


def _on_properties(change: Callable[[list[Part]], list[Part]]) -> Callable[[Part, Model], bool]:
    def edit(tree: Part, model: Model) -> bool:
        block = next((part for part in tree.walk() if part.name == "properties"), None)
        if block:
            block.parts = change(block.parts)
        return block is not None

    return edit


def _on_text(content: bytes) -> Callable[[Part, Model], bool]:
    def edit(tree: Part, model: Model) -> bool:
        text = next((part for part in tree.walk() if part.sized and part.data), None)
        if text:
            text.data = content
        return text is not None

    return edit


def _over_long(tree: Part, model: Model) -> None:
    codec, body = codec_for(model.dialect), tree["body"]
    body.false_length = over_long_varint(len(body.content(codec)), model, codec)


def _cut(tree: Part, model: Model) -> None:
    body = tree["body"]
    body.data, body.parts = body.content(codec_for(model.dialect))[:-1], []


def _unknown_property(tree: Part, model: Model) -> bool:
    unused = min(set(range(1, 0x100)) - {each.id for each in model.properties})
    return _on_properties(lambda parts: [*parts, Part("unknown", bytes([unused, 0]))])(tree, model)


def _wrapped(tree: Part, model: Model) -> None:
    inner = Part("inner", parts=tree.parts)
    header = Part("header", bytes([model.packet("BULK").header]))
    tree.parts = [header, Part("body", parts=[inner], sized=True)]


_EDITS: dict[str, Callable[[Part, Model], bool | None]] = {
    "flag-2": _with_flag(2),
    "flag-3": _with_flag(3),
    "over-long-length": _over_long,
    "one-byte-less": _cut,
    "one-byte-more": lambda tree, _: tree["body"].parts.append(Part("more", b"\0")),
    "properties-reversed": _on_properties(lambda parts: parts[::-1]),
    "property-twice": _on_properties(lambda parts: parts + parts[:1]),
    "no-properties": _on_properties(lambda _: []),
    "unknown-property": _unknown_property,
    "empty-text": _on_text(b""),
    "text-beyond-ascii": _on_text("žluť🚌".encode()),
    "text-with-a-surrogate": _on_text(b"\xed\xa0\x80"),
    "in-a-bulk": _wrapped,
}
