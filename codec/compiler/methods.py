"""The class `Codec`: the public face of a rendered module."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from tbus.spec.protocol import Protocol
from tbus.spec.schema.analysis import length_field
from tbus.spec.schema.model import Message, Schema, Type, VarInt

from . import scan
from .classes import annotation
from .decoder import Decoder
from .encoder import Encoder
from .function import Place, varint_name
from .messages import is_envelope, shortest_header, write_tag
from .source import Source, docstring, literal


class Method(NamedTuple):
    signature: str
    doc: str
    body: str | Callable[[Source], None]


def write_codec(source: Source, protocol: Protocol, *, stub: bool) -> None:
    source("", "")
    with source.block("class Codec"):
        source('"""Packets to bytes and back."""', "")
        for name, value in protocol.options.items():
            source(f"{name}: {type(value).__name__}{'' if stub else f' = {literal(value)}'}")
        blamed = "" if stub else f" = {literal(length_field(protocol.schema.frame))}"
        source("# The field and the offset that a packet's size is blamed on.")
        source(f"length_field: tuple[str, int]{blamed}")
        for signature, doc, body in _methods(protocol):
            source("")
            with source.block(signature):
                source(doc if doc.startswith('"""') else docstring(doc))
                if not stub:
                    source(body) if isinstance(body, str) else body(source)
    source("", "", f"CODEC: Codec{'' if stub else ' = Codec()'}")


def _methods(protocol: Protocol) -> Iterator[Method]:
    schema = protocol.schema
    yield Method(
        "def encode(self, packet: Packet) -> bytes",
        "The packet's bytes. Raises InvalidPacket rather than write a malformed one.",
        _ENCODE,
    )
    yield Method(
        "def decode(self, data: bytes) -> Packet",
        "The one packet that `data` is. Raises MalformedPacket.",
        _DECODE,
    )
    yield Method(
        "def decode_at(self, data: bytes, start: int = 0) -> tuple[Packet, int]",
        "The packet that begins at `start`, and the offset at which it ends.",
        "return _decode_packet(data, start, len(data))",
    )
    yield Method(
        "def frame_end(self, data: bytes | bytearray, start: int = 0) -> int",
        "Where the packet at `start` will end, or -1 while that is not known.",
        partial(_frame_end, schema),
    )
    for name, type_ in protocol.named_types.items():
        yield Method(
            f"def encode_{name}(self, value: {annotation(type_)}) -> bytes",
            f"A {name} by itself.",
            partial(_encode_alone, type_),
        )
        yield Method(
            f"def decode_{name}(self, data: bytes) -> tuple[{annotation(type_)}, int]",
            f"The {name} that `data` begins with, and how many bytes it takes.",
            partial(_decode_alone, type_),
        )
    for message in filter(is_envelope, schema.messages):
        yield Method(
            f"def enclose_{message.name.lower()}(self, packets: bytes | bytearray) -> bytes",
            f"A {message.name} around packets that are encoded already. They are not checked.",
            partial(_enclose, message),
        )
    yield from _peeking(schema)


def _peeking(schema: Schema) -> Iterator[Method]:
    short = scan.short_frame(schema)
    if schema.frame.tag:
        yield Method(
            "def packet_type(self, data: bytes, start: int = 0) -> int",
            "The TYPE of the packet at `start`.",
            f"return {scan.tag_of(schema, short[0], 'data[start]')}"
            if short
            else partial(_packet_type, schema),
        )
    if schema.frame.size:
        yield Method(
            "def body_start(self, data: bytes, start: int = 0) -> int",
            "Where the fixed header of the packet at `start` ends.",
            "if start + 1 < len(data) and data[start + 1] < 0x80:\n    return start + 2\n"
            * bool(short)
            + "return _frame(data, start, len(data))[0]",
        )
    if short and schema.frame.tag:
        yield Method(scan.SIGNATURE, scan.DOC, lambda to: scan.write_scan(to, schema, *short))


def _packet_type(schema: Schema, source: Source) -> None:
    source("end = len(data)")
    source(f"return {write_tag(source, schema)}")


def _frame_end(schema: Schema, source: Source) -> None:
    source(
        "end = len(data)", f"if start + {max(shortest_header(schema), 1)} > end:", "    return -1"
    )
    if scan.short_frame(schema):
        source("if data[start + 1] < 0x80:", "    return start + 2 + data[start + 1]")
    source(_FRAME_END.format(find="_frame" if schema.frame.size else "_decode_packet"))


def _encode_alone(type_: Type, source: Source) -> None:
    if isinstance(type_, VarInt) and not type_.signed:
        source("if 0 <= value < 0x80:", "    return BYTE[value]")
        source(f'return {varint_name(type_)}.write_length(value, "value")')
        return
    encoder = Encoder(source, type_)
    encoder.write(type_, "value", encoder.out, Place(label="value"))
    source(f"return {encoder.out}")


def _decode_alone(type_: Type, source: Source) -> None:
    source("start, end = 0, len(data)")
    decoder = Decoder(source, type_)
    decoder.read(type_, "value", Place(label="value"))
    decoder.finish("value, at")


def _enclose(message: Message, source: Source) -> None:
    encoder = Encoder(source, message.struct, encoded_items="packets")
    encoder.write(message.struct, "packet", encoder.out, Place())
    source(f"return {encoder.out}")


_ENCODE = """\
encode = _ENCODERS.get(type(packet))
if encode is None:
    raise wrong_type(packet, "a packet", "packet")
return encode(packet)"""
_DECODE = """\
packet, end = _decode_packet(data, 0, len(data))
if end != len(data):
    why = "bytes left over after the packet"
    raise MalformedPacket(why, self.length_field[0], end, Fault.LEFT_OVER)
return packet"""
_FRAME_END = """\
stream: Any = data  # a bytearray reads like bytes, and a copy would cost time
try:
    return {find}(stream, start, end)[1]
except MalformedPacket as error:
    if error.kind is Fault.TRUNCATED:
        return -1
    error.packet = _packet_name(stream, start, end)
    raise"""
