"""Test vectors for any protocol: its example packets, and what one small edit makes of each."""

import json
from collections.abc import Iterable
from typing import Any

from tbus.codec.loading import load
from tbus.codec.plain import to_plain
from tbus.codec.runtime import MalformedPacket
from tbus.spec.protocol import Protocol

from .edits import edited, length_boundaries, unknown_tags
from .examples import examples

FILE_NAME = "vectors.jsonl"
Vector = dict[str, Any]


def build(protocol: Protocol) -> dict[str, bytes]:
    return {FILE_NAME: json_lines(vectors(protocol)).encode()}


def json_lines(found: Iterable[Vector]) -> str:
    return "".join(json.dumps(each) + "\n" for each in found)


def vectors(protocol: Protocol) -> list[Vector]:
    """The valid packets, then the malformed ones. The protocol's codec decides which is which."""
    schema = protocol.schema
    shown = [example for message in schema.messages for example in examples(protocol, message)]
    packets = [example.content for example in shown]
    candidates = [
        *((example.name, example.content) for example in shown),
        *unknown_tags(schema, min(packets, key=len)),
        *(
            (f"{example.name}-{edit}", content)
            for example in shown
            for edit, content in edited(protocol, example.content)
        ),
        *length_boundaries(schema, packets),
    ]
    names: dict[bytes, str] = {}
    for name, content in candidates:
        names.setdefault(content, name)
    found = [_vector(protocol, name, content) for content, name in names.items() if content]
    return sorted(found, key=lambda vector: "malformed" in vector)


def _vector(protocol: Protocol, name: str, content: bytes) -> Vector:
    vector: Vector = {"name": name, "hex": content.hex()}
    try:
        vector["packet"] = to_plain(load(protocol).CODEC.decode(content))
    except MalformedPacket as error:
        vector["malformed"] = error.why
    return vector
