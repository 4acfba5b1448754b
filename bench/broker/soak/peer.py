"""Blocking connections for the clients of the soak, which break rules that a real client keeps."""

import socket
import struct

from bench.broker.run import BenchError
from bench.broker.servers import HOST
from tbus.codec import wire

PAYLOAD_BYTES = 64
encode = wire.CODEC.encode


def payload(number: int) -> bytes:
    """Numbered, so that a lost, repeated or reordered message shows."""
    return b"%0*d" % (PAYLOAD_BYTES, number)


def dial(port: int) -> socket.socket:
    link = socket.create_connection((HOST, port), timeout=20)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def reset(link: socket.socket) -> None:
    """Close without leaving the port in TIME_WAIT."""
    link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    link.close()


def read(link: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (chunk := link.recv(size - len(data))):
            raise ConnectionError("the broker closed the connection")
        data += chunk
    return bytes(data)


def expect(link: socket.socket, expected: bytes) -> None:
    if (data := read(link, len(expected))) != expected:
        raise BenchError(f"expected {expected[:60]!r}, received {data[:60]!r}")


class TBus:
    def connect(self, port: int, client_id: str) -> socket.socket:
        link = dial(port)
        link.sendall(encode(wire.Connect(clean_start=True, keep_alive=0, client_id=client_id)))
        answer = self.receive(link)
        if not isinstance(answer, wire.Connack) or answer.reason:
            raise BenchError(f"{client_id} was refused: {answer}")
        return link

    def subscribe(self, link: socket.socket, *filters: str) -> None:
        packets = (wire.Subscribe(packet_id=1, topic_filter=each) for each in filters)
        link.sendall(b"".join(map(encode, packets)))
        expect(link, encode(wire.Suback(packet_id=1, reason=0)) * len(filters))

    def published(self, topic: str, data: bytes) -> bytes:
        return encode(wire.Publish(topic=topic, payload=data))

    def receive(self, link: socket.socket) -> wire.Packet:
        head = read(link, 2)
        while (end := wire.CODEC.frame_end(head)) < 0:
            head += read(link, 1)
        return wire.CODEC.decode(head + read(link, end - len(head)))


TBUS = TBus()
