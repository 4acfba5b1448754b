"""TBus packets over a simulated socket, counted as they are sent."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from tbus.codec import wire

from .tcp import Socket


@dataclass
class Tally:
    connections: int = 0
    packets: Counter[str] = field(default_factory=Counter)
    packets_in_bulk: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)


class Channel:
    def __init__(self, socket: Socket, codec: wire.Codec, tally: Tally) -> None:
        self.socket = socket
        self._codec = codec
        self._tally = tally
        self._unread = b""

    def send(self, *packets: wire.Packet) -> None:
        """In one write, so small packets share a segment."""
        if self.socket.is_closed:
            return
        for packet in packets:
            self._tally.packets[packet.NAME] += 1
            if isinstance(packet, wire.Bulk):
                self._tally.packets.update(inner.NAME for inner in packet.packets)
                self._tally.packets_in_bulk += len(packet.packets)
        self.socket.send(b"".join(map(self._codec.encode, packets)))

    def read(self, data: bytes) -> Iterator[wire.Packet]:
        """The packets that `data` completes, with BULKs unpacked. Raises MalformedPacket."""
        self._unread += data
        while self._unread and 0 < self._codec.frame_end(self._unread) <= len(self._unread):
            packet, end = self._codec.decode_at(self._unread)
            self._unread = self._unread[end:]
            yield from packet.packets if isinstance(packet, wire.Bulk) else [packet]
