"""What an extension adds to the schema. It only adds, so every plain packet keeps its meaning."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from construct import BitsInteger, BitStruct, Const, Renamed, Struct

from tbus.spec.schema.model import Code

from .fields import Properties, Property, Sized, UInt


@dataclass(frozen=True, kw_only=True)
class Overlay:
    # By packet name: spare bits, as `"name" / Flag * "doc"`.
    flags: Mapping[str, Mapping[int, Any]] = field(default_factory=dict)
    # By packet name: fields for the end of its body, each behind a new flag.
    fields: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    properties: Mapping[str, Sequence[Property]] = field(default_factory=dict)
    codes: Mapping[str, Sequence[Code]] = field(default_factory=dict)  # by the table's name
    packets: Sequence[Any] = ()


def extended(schema: Iterable[Any], overlays: Iterable[Overlay]) -> tuple[Any, ...]:
    packets = tuple(schema)
    for overlay in overlays:
        packets = tuple(_packet(each, overlay) for each in (*packets, *overlay.packets))
    return packets


def _bare(node: Any) -> Any:
    while isinstance(node, Renamed):
        node = node.subcon
    return node


def _like(original: Any, node: Any) -> Any:
    return Renamed(node, original.name, original.docs)


def _packet(packet: Any, overlay: Overlay) -> Any:
    header, body = _bare(packet).subcons
    if flags := overlay.flags.get(packet.name):
        header = _like(header, _with_flags(packet.name, _bare(header).subcon.subcons, flags))
    more = overlay.properties.get(packet.name, ())
    parts = [_field(part, more, overlay) for part in _bare(body).subcon.subcons]
    body = _like(body, Sized(Struct(*parts, *overlay.fields.get(packet.name, ()))))
    return _like(packet, Struct(header, body))


def _with_flags(packet: str, parts: list[Any], flags: Mapping[int, Any]) -> Any:
    packet_type, *rest = parts
    spare = Const(0, BitsInteger(1))
    bits = [each for part in rest for each in ([part] if part.name else [spare] * part.sizeof())]
    for bit, flag in flags.items():
        if bits[~bit].name:
            raise TypeError(f"bit {bit} of {packet} is taken by {bits[~bit].name}")
        bits[~bit] = flag
    return BitStruct(packet_type, *bits)


def _field(part: Any, more: Sequence[Property], overlay: Overlay) -> Any:
    node = _bare(part)
    if isinstance(node, Properties):
        entries = (*node.allowed, *more)
        return _like(
            part, Properties(*(replace(e, value=_coded(e.value, overlay)) for e in entries))
        )
    return _like(part, _coded(node, overlay)) if isinstance(node, UInt) else part


def _coded(value: Any, overlay: Overlay) -> Any:
    if not isinstance(value, UInt) or value.codes is None:
        return value
    codes = (*value.codes.codes, *overlay.codes.get(value.codes.name, ()))
    return value.coded(replace(value.codes, codes=tuple(sorted(codes, key=lambda c: c.value))))
