"""What the page of a frame says: a packet's page, for the schema of an extension's framing."""

import re
import tomllib
from importlib.resources import files
from typing import Any

from tbus.codec import codec_for
from tbus.codec.framing import framing_wire
from tbus.codec.tbus.plain import from_plain
from tbus.spec import Rule
from tbus.spec.model import Model, PacketType
from tbus.spec.protocols.tbus import extensions

from ..framing import Framing
from .examples import Example, explained


def frame_page(framing: Framing, frame: PacketType) -> str:
    return f"spec/extensions/{framing.extension}/{frame.name.lower()}.md"


class FrameGuide:
    def __init__(self, framing: Framing, carried: Model) -> None:
        self._model, self._carried = framing.model, carried
        self._extension = extensions.load(framing.extension)
        self._wire = framing_wire(framing.extension, carried.dialect)
        self._entries = tomllib.loads(
            files("tbus.spec.protocols." + framing.name)
            .joinpath("examples.toml")
            .read_text("utf-8")
        )

    def notes(self, frame: PacketType) -> dict[str, Any]:
        entry: dict[str, Any] = self._entries[frame.name]
        return entry

    def examples(self, frame: PacketType) -> list[Example]:
        return [self._example(frame, **entry) for entry in self.notes(frame)["examples"]]

    def rules(self, frame: PacketType) -> list[Rule]:
        name = re.compile(rf"\b{frame.name}\b")
        return [rule for rule in self._extension.rules.values() if name.search(rule.text)]

    def _example(self, layout: PacketType, /, name: str, about: str, **values: Any) -> Example:
        codec, packets = codec_for(self._carried.dialect), []
        for key, value in values.items():
            if isinstance(value, list):
                packets = [from_plain(each) for each in value]
                values[key] = b"".join(map(codec.encode, packets))
        frame = getattr(self._wire, layout.class_name)(**values)
        content = self._wire.CODEC.encode(frame)
        lines = list(explained(frame, self._model, self._wire.CODEC))
        if packets:  # they are the last field, which takes the rest
            lines[-1:] = [
                line for each in packets for line in explained(each, self._carried, codec, 1)
            ]
        assert b"".join(line.content for line in lines) == content
        return Example(name, about, frame, content, lines)
