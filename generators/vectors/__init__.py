"""Test vectors for any protocol: its examples, packets at the edges, and what small edits make."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from tbus.codec.loading import load
from tbus.codec.plain import printed
from tbus.codec.runtime import MalformedPacket, empty_item
from tbus.spec.protocol import Protocol
from tbus.spec.schema.names import unused

from .boundaries import boundaries
from .edits import Named, damaged_forms, edited, length_boundaries, unknown_tags
from .examples import examples

FILE_NAME = "vectors.jsonl"
Vector = dict[str, Any]


def build(protocol: Protocol) -> dict[str, bytes]:
    return {FILE_NAME: json_lines(vectors(protocol)).encode()}


def json_lines(found: Iterable[Vector]) -> str:
    return "".join(json.dumps(each) + "\n" for each in found)


def vectors(protocol: Protocol) -> list[Vector]:
    """The valid packets of every variant, then the malformed ones."""
    found, taken = [], set[str]()
    for variant in protocol.variants:
        names: dict[bytes, str] = {}
        for name, content in _candidates(variant):
            names.setdefault(content, name)
        # The message of a file's FROM_CLIENT has that name already.
        prefix = f"{variant.variant}-" if variant.variant and not variant.source else ""
        about = {"variant": variant.variant} if variant.variant else {}
        for content, name in names.items():
            if content and (verdict := _verdict(variant, content)):
                unique = unused(prefix + name, taken, "-")
                found.append({"name": unique, **about, "hex": content.hex(), **verdict})
    return sorted(found, key=lambda vector: "malformed" in vector)


def _candidates(protocol: Protocol) -> Iterator[Named]:
    schema = protocol.schema
    shown = [example for message in schema.messages for example in examples(protocol, message)]
    packets = [example.content for example in shown]
    yield from ((example.name, example.content) for example in shown)
    yield from unknown_tags(schema, min(packets, key=len))
    for changes in edited, damaged_forms:
        for example in shown:
            for change, content in changes(protocol, example.content):
                yield f"{example.name}-{change}", content
    yield from length_boundaries(schema, packets)
    yield from boundaries(protocol)


def _verdict(protocol: Protocol, content: bytes) -> Vector | None:
    """None for bytes that Construct takes and our codecs refuse, since decoders may differ."""
    try:
        packet = load(protocol).CODEC.decode(content)
        return {"packet": printed(protocol, packet, content)}
    except MalformedPacket as error:
        if error.why == empty_item(0).why:  # Construct could repeat such an item without end
            return None
        for struct in protocol.packets:
            with suppress(Exception):  # it lets through whatever bad bytes cause
                struct.parse(content, **protocol.params)
                return None
        return {"malformed": error.why}
