"""What all layers share: dispatch, dissection, building and TCP reassembly."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

from scapy.config import conf
from scapy.layers.inet import TCP
from scapy.packet import Packet

from .containers import Length
from .fields import Constant, Layers, Rebuilt
from .packets import Decoded, Variant, decode
from .reader import Reader, State
from .replies import is_reply
from .schema import ANY_LAYER, BATCH_LAYER, MALFORMED_LAYER, VARIANTS
from .stream import SEQUENCE_SPACE, Stream, segment_data
from .values import Part
from .variants import (
    Side,
    Variants,
    first_packet,
    read_as_any,
    read_first,
    sent,
    size_of_whole_packets,
    variants_after,
    variants_for,
    variants_of,
)

# Scapy recurses through layers, and a segment can hold thousands of packets.
MOST_STACKED = 32
SUMMARY_WIDTH = 48


class Layer(Packet):
    """A packet, or a record inside one."""

    LAYOUT: ClassVar[Part]
    VARIANT: ClassVar[Any] = None  # of a packet
    MADE_ANEW: ClassVar[list[Any]]

    def __init_subclass__(cls) -> None:
        cls.MADE_ANEW = [each for each in cls.fields_desc if getattr(each, "is_made_anew", False)]

    def init_fields(self, *args: Any, **kwargs: Any) -> None:
        super().init_fields(*args, **kwargs)
        for field in self.MADE_ANEW:
            self.fields[field.name] = field.part.blank()

    def do_dissect(self, s: bytes) -> bytes:
        decoded = decode(type(self), Reader(s))
        fill_layer(self, decoded)
        return s[len(decoded.data) :]

    def self_build(self) -> bytes:
        state = State()
        state.layers = [self]
        return self.LAYOUT.write(None, state)


class Message(Layer):
    match_subclass = True

    @property
    def malformed(self) -> str | None:
        """Why this packet is malformed, or None. It judges packets that were built too."""
        return fault_in(next(iter(self)).self_build(), (self.VARIANT,))

    def do_dissect(self, s: bytes) -> bytes:
        decoded, variants, _, _ = read_first(bytes(s), variants_for(s, self.underlayer))
        if decoded is None or decoded.layer is not type(self):  # the user has chosen the class
            decoded, variants = decode(type(self), Reader(bytes(s))), (self.VARIANT,)
        fill_layer(self, decoded)
        return sent(s[len(decoded.data) :], variants)

    def self_build(self) -> bytes:
        """A dissected packet keeps its very bytes until it is edited."""
        original = self.raw_packet_cache
        if original and not any(isinstance(each, (list, Packet)) for each in self.fields.values()):
            return original
        built = super().self_build()
        # Scapy does not notice an edit inside a list or a record.
        if original and built != original and built == Layer.self_build(type(self)(original)):
            return original
        return built

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        depth, layer = 1, self.underlayer
        while isinstance(layer, Message):
            depth, layer = depth + 1, layer.underlayer
        return ANY_LAYER if depth < MOST_STACKED else BATCH_LAYER

    def answers(self, other: Packet) -> int:
        questions = [each for each in packets_in(other) if not isinstance(each, Malformed)]
        replies = [each for each in packets_in(self) if not isinstance(each, Malformed)]
        return any(is_reply(reply, question) for reply in replies for question in questions)

    def mysummary(self) -> Any:
        return " ".join([self.name, *summary_words(self)]), stacked_under(self)

    @classmethod
    def tcp_reassemble(cls, data: bytes, metadata: dict[str, Any], session: Any) -> Packet | None:
        """The packets that are now whole. Scapy keeps the padding behind them for later."""
        if metadata.keys() == {"relative_seq"}:
            return None  # it is asking about that padding
        if "original" in metadata:
            return reassemble_segment(metadata, session)
        # From a socket, for which the user has chosen this class.
        known = session.get(Variant) or variants_of(cls.VARIANT.sender if cls.VARIANT else "")
        size = size_of_whole_packets(data, known)
        session[Variant] = variants_after(data[:size], known)
        return with_padding(ANY_LAYER(sent(data[:size], known)), data[size:]) if size else None


class Malformed(Message):
    @property
    def malformed(self) -> str | None:
        return fault_in(self.self_build(), variants_for(self.load, self.underlayer))

    def do_dissect(self, s: bytes) -> bytes:
        variants = variants_for(s, self.underlayer)
        load = self.fields["load"] = sent(first_packet(bytes(s), 0, variants), variants)
        return sent(s[len(load) :], variants)

    def self_build(self) -> bytes:
        return bytes(self.load)

    def mysummary(self) -> Any:
        return f"{self.name}: {self.malformed}", stacked_under(self)


class Batch(Packet):
    def do_dissect(self, s: bytes) -> bytes:
        packets, at, variants = [], 0, variants_for(s, self.underlayer)
        while at < len(s):
            data = first_packet(s, at, variants)
            packets.append(ANY_LAYER(sent(data, variants), _parent=self))
            at, variants = at + len(data), variants_after(data, variants)
        self.packets = packets
        return b""

    def mysummary(self) -> Any:
        return f"and {len(self.packets)} more", stacked_under(self)


def layer_for(data: bytes | None, underlayer: Packet | None) -> Any:
    """The class for the packet that `data` begins with. Without data, the only one there is."""
    if data is None:
        first, *others = (layer for each in VARIANTS for layer in each.layers.values())
        return MALFORMED_LAYER if others else first
    decoded = read_first(bytes(data), variants_for(data, underlayer)).decoded
    return decoded.layer if decoded else MALFORMED_LAYER


def fault_in(data: bytes, variants: Variants) -> str | None:
    decoded, _, why, _ = read_as_any(data, 0, variants)
    if decoded is None:
        return why
    return "bytes left over" if len(decoded.data) < len(data) else None


def fill_layer(layer: Layer, decoded: Decoded) -> None:
    layer.fields = {
        name: with_layers(value, layer) if isinstance(value, (list, Decoded)) else value
        for name, value in decoded.field_values.items()
    }
    layer.explicit = 1
    if isinstance(layer, Message):
        layer.raw_packet_cache = decoded.data


def with_layers(value: Any, parent: Layer) -> Any:
    if isinstance(value, list):
        return [with_layers(each, parent) for each in value]
    if not isinstance(value, Decoded):
        return value
    inner = value.layer(_parent=parent)
    inner.original = value.data
    fill_layer(inner, value)
    return inner


def summary_words(layer: Layer) -> Iterator[str]:
    for field in layer.fields_desc:
        plain, value = getattr(field, "fld", field), getattr(layer, field.name)
        if value is None or isinstance(plain, (Constant, Length, Rebuilt)):
            continue
        if plain.is_flag:
            yield from [field.name] if value == 1 else []
        elif isinstance(plain, Layers):
            yield f"{field.name}={len(value)}"
        elif isinstance(value, Layer):
            yield from summary_words(value)
        else:
            text = field.i2repr(layer, value)
            ellipsis = "..." if len(text) > SUMMARY_WIDTH else ""
            yield f"{field.name}={text[:SUMMARY_WIDTH]}{ellipsis}"


def stacked_under(layer: Packet) -> list[type[Packet]]:
    """Scapy summarizes the top layer alone, unless that asks for others."""
    return [type(layer.underlayer)] if isinstance(layer.underlayer, Message) else []


def with_padding(packets: Packet, rest: bytes) -> Packet:
    if rest:
        packets.add_payload(conf.padding_layer(rest))
    return packets


def reassemble_segment(metadata: dict[str, Any], session: dict[Any, Any]) -> Packet | None:
    frame, key = metadata["original"], (Stream, metadata["ident"])
    seq, data = frame[TCP].seq + frame[TCP].flags.S, segment_data(frame)
    metadata.pop("next_seq", None)  # TCPSession would drop what lies before it
    if data and (key not in session or session[key].is_contradicted_by(seq, data)):
        session[key] = Stream(seq)
    stream = session.get(key) or Stream(seq)
    spans = len(stream.seen)
    if data:
        stream.add(seq, data)
    side = Side(frame[TCP], session)
    if len(stream.seen) > spans > 0:
        side.resume_at(data)
    whole = stream.read(side.size_of_whole_packets, side.begins_with_valid_packets)
    if metadata.get("tcp_end"):
        whole += stream.read_rest()
    if not whole:
        return None if stream.unread else conf.padding_layer()  # padding empties the buffer
    # TCPSession tells of a FIN only while its buffer holds something.
    is_plain = len(stream.seen) == 1 and data == frame[TCP].payload.original
    is_waiting = stream.unread and is_plain and seq + len(data) < SEQUENCE_SPACE
    return with_padding(ANY_LAYER(side.sent(whole)), b"\0" if is_waiting else b"")


def packets_in(value: Any) -> Iterator[Message]:
    """Each packet in a frame, a list or a record, in order, and before those that it holds."""
    if isinstance(value, list):
        for item in value:
            yield from packets_in(item)
    elif isinstance(value, Packet):
        for layer in value.iterpayloads():
            if isinstance(layer, Message):
                yield layer
            if isinstance(layer, (Layer, Batch)):
                for field in layer.fields_desc:
                    if field.holds_packets or field.islist:
                        yield from packets_in(layer.getfieldval(field.name))
