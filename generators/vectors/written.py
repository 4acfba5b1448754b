"""Encodes a packet that is written as plain data, in the shape of the test vectors."""

from typing import Any

from tbus.codec.compiler.source import attribute, class_name
from tbus.codec.loading import load
from tbus.spec.protocol import Protocol
from tbus.spec.schema import model
from tbus.spec.schema.analysis import content, fields_of, is_member, members, value_type
from tbus.spec.schema.expressions import ITEM, Path, Ref, evaluate


def encode_plain(protocol: Protocol, message: model.Message, plain: dict[str, Any]) -> bytes:
    """Raises ValueError or TypeError if the values make no such packet."""
    packet = _Builder(protocol, message).build(message.struct, (), plain)
    encoded: bytes = load(protocol).CODEC.encode(packet)
    return encoded


def _named(protocol: Protocol, plain: Any) -> tuple[model.Message, dict[str, Any]]:
    """A packet inside another says what it is with the key `type`."""
    values = dict(plain)
    name = values.pop("type", None)
    for message in protocol.schema.messages:
        if message.name == name or message.tag is None:
            return message, values
    raise ValueError(f"{protocol.title} has no packet {name!r}")


class _Builder:
    """Makes the codec's objects. It goes in wire order, since earlier values choose each case."""

    def __init__(self, protocol: Protocol, message: model.Message) -> None:
        self._protocol, self._message = protocol, message
        self._variables: dict[Ref, Any] = {}

    def build(self, type_: model.Type, path: Path, plain: Any) -> Any:
        match content(type_):
            case model.Struct() | model.Bits() as record:
                if unknown := set(plain) - {member.name for member in members(record)}:
                    raise ValueError(f"it has no field {min(unknown)!r}")
                record_class = getattr(load(self._protocol), class_name(record.name))
                return record_class(**self._arguments(record, path, plain))
            case model.List(item):
                return [self.build(item, (*path, ITEM), each) for each in plain]
            case model.Switch(on, cases):
                key = evaluate(on, self._variables)
                for case in cases:
                    if key in case.values or not case.values:
                        return self.build(case.type, path, plain)
                raise ValueError(f"{path[-1]} has no case for {key!r}")
            case model.AnyMessage():
                message, values = _named(self._protocol, plain)
                return _Builder(self._protocol, message).build(message.struct, (), values)
            case model.Bytes():
                carried = self._protocol.carries.get((self._message.name, path[-1]))
                if carried and isinstance(plain, list):
                    return b"".join(encode_plain(carried, *_named(carried, each)) for each in plain)
                return bytes.fromhex(plain)
        return plain

    def _arguments(self, record: model.Type, path: Path, plain: Any) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for field in fields_of(record):
            here, value = (*path, field.name), field.default if field.const is None else field.const
            if field.inline:
                found |= self._arguments(field.type, here, plain)
            elif isinstance(field.type, model.Computed):
                value = evaluate(field.type.value, self._variables)
            elif is_member(field) and field.name in plain:
                value = self.build(field.type, here, plain[field.name])
                found[attribute(field.name)] = value
            if value is not None and (kind := value_type(field.type)):
                self._variables[Ref(here, kind)] = value
        return found
