"""The fields of a message that a dissector treats specially, by their paths."""

from tbus.spec.protocol import Protocol
from tbus.spec.schema.analysis import fields_of, members, walk
from tbus.spec.schema.expressions import Path
from tbus.spec.schema.model import Message, Schema


def tag_path(schema: Schema) -> Path | None:
    """Where every message has its tag, as a constant."""
    if schema.frame.tag is None:
        return None
    first, *others = map(_equal_to_tag, schema.messages)
    return next(path for path in first if all(path in each for each in others))


def _equal_to_tag(message: Message) -> list[Path]:
    return [
        (*path, field.name)
        for path, type_ in walk(message.struct)
        for field in fields_of(type_)
        if field.const == message.tag
    ]


def carried_by(protocol: Protocol, message: Message) -> dict[Path, Protocol]:
    """The fields that hold packets of another protocol."""
    return {
        member.path: protocol.carries[message.name, member.name]
        for member in members(message.struct)
        if (message.name, member.name) in protocol.carries
    }
