"""The fields of a message that a dissector treats specially, by their paths."""

from tbus.spec.protocol import Protocol
from tbus.spec.schema.analysis import members
from tbus.spec.schema.expressions import Path
from tbus.spec.schema.model import Message


def carried_by(protocol: Protocol, message: Message) -> dict[Path, Protocol]:
    """The fields that hold packets of another protocol."""
    return {
        member.path: protocol.carries[message.name, member.name]
        for member in members(message.struct)
        if (message.name, member.name) in protocol.carries
    }
