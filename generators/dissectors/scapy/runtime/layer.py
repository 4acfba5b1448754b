"""What all layers share: dispatch, dissection, building and TCP reassembly."""

from __future__ import annotations

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, ClassVar

from scapy.config import conf
from scapy.fields import PacketListField, StrField
from scapy.layers.inet import TCP
from scapy.packet import Packet, bind_bottom_up

from .fields import Flag, Layout, Length, valid_layer
from .primitives import PastEnd, Reader, TBusError
from .replies import is_reply
from .schema import TYPE_NAMES, TYPE_SHIFT
from .stream import SEQUENCE_SPACE, Stream, segment_data

# Scapy recurses through layers, and a segment can hold thousands of packets.
MOST_STACKED = 32
SUMMARY_WIDTH = 48


class TBus(Packet):
    """Any TBus packet: `TBus(data)` gives the layer that fits. Further packets stack on it."""

    name = "TBus"
    match_subclass = True
    LAYOUT: ClassVar[Layout]

    @classmethod
    def dispatch_hook(cls, _pkt: bytes = b"", *args: Any, **kwargs: Any) -> Any:
        try:
            return valid_layer(bytes(_pkt))
        except TBusError:
            return TBusMalformed

    @property
    def malformed(self) -> str | None:
        """Why this packet is malformed, or None. It judges packets that were built too."""
        data = next(iter(self)).self_build()
        reader = Reader(data)
        try:
            valid_layer(data)
            reader.packet()
        except TBusError as error:
            return str(error)
        return "bytes left over" if reader.left else None

    def do_dissect(self, s: bytes) -> bytes:
        reader, values = Reader(s), SimpleNamespace()
        self.LAYOUT.read(reader, values)
        self.fields.update(vars(values))
        for field in self.packetfields:
            inner = self.fields[field.name]
            self.fields[field.name] = [TBus(data, _parent=self) for data in inner]
        if not self.packetfields:  # inner packets keep their own bytes, and may be edited
            self.raw_packet_cache = s[: reader.at]
        self.explicit = 1
        return s[reader.at :]

    def self_build(self) -> bytes:
        return self.raw_packet_cache or self.LAYOUT.write(self)

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        depth, layer = 1, self.underlayer
        while isinstance(layer, TBus):
            depth, layer = depth + 1, layer.underlayer
        return TBus if depth < MOST_STACKED else TBusBatch

    def answers(self, other: Packet) -> int:
        questions = [each for each in tbus_packets(other) if not isinstance(each, TBusMalformed)]
        replies = [each for each in tbus_packets(self) if not isinstance(each, TBusMalformed)]
        return any(is_reply(reply, question) for reply in replies for question in questions)

    def mysummary(self) -> Any:
        words = [self.name]
        for field in self.fields_desc:
            plain, value = getattr(field, "fld", field), getattr(self, field.name)
            if isinstance(plain, Flag):
                words += [field.name] if value == 1 else []
            elif isinstance(plain, PacketListField):
                words.append(f"{field.name}={len(value)}")
            elif not (value is None or isinstance(plain, Length) or plain in self.LAYOUT.header):
                text = field.i2repr(self, value)
                ellipsis = "..." if len(text) > SUMMARY_WIDTH else ""
                words.append(f"{field.name}={text[:SUMMARY_WIDTH]}{ellipsis}")
        return " ".join(words), stacked_under(self)

    @classmethod
    def tcp_reassemble(cls, data: bytes, metadata: dict[str, Any], session: Any) -> Packet | None:
        """The packets that are now whole. Scapy keeps the padding behind them for later."""
        if metadata.keys() == {"relative_seq"}:
            return None  # it is asking about that padding
        if "original" in metadata:
            return reassemble_segment(metadata, session)
        size = size_of_whole_packets(data)
        return with_padding(TBus(data[:size]), data[size:]) if size else None


class TBusMalformed(TBus):
    """Bytes that are no valid packet, or only the start of one. `malformed` says why."""

    name = "TBus malformed"
    fields_desc = [StrField("load", b"")]  # noqa: RUF012

    def do_dissect(self, s: bytes) -> bytes:
        self.load = first_packet(s)
        return s[len(self.load) :]

    def self_build(self) -> bytes:
        return bytes(self.load)

    def mysummary(self) -> Any:
        return f"{self.name}: {self.malformed}", stacked_under(self)


class TBusBatch(Packet):
    """The packets of a segment that are too many to stack. It adds nothing to the wire."""

    name = "TBus batch"
    fields_desc = [PacketListField("packets", [], TBus)]  # noqa: RUF012

    def do_dissect(self, s: bytes) -> bytes:
        packets, at = [], 0
        while at < len(s):
            data = first_packet(s, at)
            packets.append(TBus(data, _parent=self))
            at += len(data)
        self.packets = packets
        return b""

    def mysummary(self) -> Any:
        return f"and {len(self.packets)} more", stacked_under(self)


def stacked_under(layer: Packet) -> list[type[Packet]]:
    """Scapy summarizes the top layer alone, unless that asks for others."""
    return [type(layer.underlayer)] if isinstance(layer.underlayer, TBus) else []


def first_packet(data: bytes, at: int = 0) -> bytes:
    """All the rest, if the length does not tell where the packet ends."""
    try:
        return Reader(data, at).packet()
    except TBusError:
        return data[at:]


def size_of_whole_packets(data: bytes) -> int:
    """Bytes that cannot begin a packet count too: waiting would not mend them."""
    reader = Reader(data)
    while reader.left:
        start = reader.at
        try:
            reader.skip(1)
            reader.block()
        except PastEnd:
            return start if data[start] >> TYPE_SHIFT in TYPE_NAMES else len(data)
        except TBusError:
            break
    return len(data)


def are_valid_packets(data: bytes) -> bool:
    reader = Reader(data)
    try:
        while reader.left:
            valid_layer(reader.packet())
    except TBusError:
        return False
    return bool(data)


def with_padding(packets: Packet, rest: bytes) -> Packet:
    if rest:
        packets.add_payload(conf.padding_layer(rest))
    return packets


def reassemble_segment(metadata: dict[str, Any], session: dict[Any, Any]) -> Packet | None:
    frame, key = metadata["original"], (Stream, metadata["ident"])
    seq, data = frame[TCP].seq + frame[TCP].flags.S, segment_data(frame)
    metadata.pop("next_seq", None)  # TCPSession would drop what lies before it
    if data:
        if key not in session or session[key].is_contradicted_by(seq, data):
            session[key] = Stream(seq)
        session[key].add(seq, data)
    stream = session.get(key) or Stream(seq)
    whole = stream.read(size_of_whole_packets, are_valid_packets)
    if metadata.get("tcp_end"):
        whole += stream.read_rest()
    if not whole:
        return None if stream.unread else conf.padding_layer()  # padding empties the buffer
    # TCPSession tells of a FIN only while its buffer holds something.
    is_plain = len(stream.seen) == 1 and data == frame[TCP].payload.original
    is_waiting = stream.unread and is_plain and seq + len(data) < SEQUENCE_SPACE
    return with_padding(TBus(whole), b"\0" if is_waiting else b"")


def tbus_packets(frame: Packet) -> Iterator[TBus]:
    """Each TBus packet of a frame, in order. One that holds others comes before them."""
    for layer in frame.iterpayloads():
        if isinstance(layer, TBus):
            yield layer
        if isinstance(layer, (TBus, TBusBatch)):
            for field in layer.packetfields:
                for inner in layer.getfieldval(field.name):
                    yield from tbus_packets(inner)


def bind_tbus(port: int) -> None:
    """Dissect this TCP port as TBus too."""
    bind_bottom_up(TCP, TBus, dport=port)
    bind_bottom_up(TCP, TBus, sport=port)
