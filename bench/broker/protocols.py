"""Just enough of TBus, MQTT and NATS to open a connection and to spell a message."""

import socket
import struct
from typing import Protocol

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


class Speaker(Protocol):
    separator, wildcard = "/", "#"

    def connect(self, port: int, client_id: str) -> socket.socket: ...
    def subscribe(self, link: socket.socket, topic: str) -> None: ...
    def published(self, topic: str, data: bytes) -> bytes: ...
    def delivered(self, topic: str, data: bytes) -> bytes: ...
    def ping(self, link: socket.socket) -> None: ...

    def settle(self, link: socket.socket) -> None:
        """Wait until the server has nothing more to say unasked."""


class TBus(Speaker):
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

    delivered = published

    def ping(self, link: socket.socket) -> None:
        link.sendall(encode(wire.Pingreq()))
        expect(link, encode(wire.Pingresp()))

    def receive(self, link: socket.socket) -> wire.Packet:
        head = read(link, 2)
        while (end := wire.CODEC.frame_end(head)) < 0:
            head += read(link, 1)
        return wire.CODEC.decode(head + read(link, end - len(head)))


class Mqtt(Speaker):
    """Version 3.1.1 at QoS 0, with packets short enough for a one-byte length."""

    def connect(self, port: int, client_id: str) -> socket.socket:
        link = dial(port)
        link.sendall(self._packet(0x10, self._text("MQTT"), b"\4\2\0\0", self._text(client_id)))
        expect(link, self._packet(0x20, b"\0\0"))
        return link

    def subscribe(self, link: socket.socket, topic: str) -> None:
        link.sendall(self._packet(0x82, b"\0\1", self._text(topic), b"\0"))
        expect(link, self._packet(0x90, b"\0\1\0"))

    def published(self, topic: str, data: bytes) -> bytes:
        return self._packet(0x30, self._text(topic), data)

    delivered = published

    def ping(self, link: socket.socket) -> None:
        link.sendall(self._packet(0xC0))
        expect(link, self._packet(0xD0))

    def _packet(self, first_byte: int, *parts: bytes) -> bytes:
        body = b"".join(parts)
        assert len(body) < 128
        return bytes([first_byte, len(body)]) + body

    def _text(self, text: str) -> bytes:
        return len(text).to_bytes(2) + text.encode()


class Nats(Speaker):
    separator, wildcard = ".", ">"

    def connect(self, port: int, client_id: str) -> socket.socket:
        link = dial(port)
        while read(link, 1) != b"\n":  # INFO
            pass
        link.sendall(b'CONNECT {"verbose":false,"pedantic":false}\r\n')
        return link

    def subscribe(self, link: socket.socket, topic: str) -> None:
        link.sendall(b"SUB %b 1\r\n" % topic.encode())
        self.ping(link)

    def published(self, topic: str, data: bytes) -> bytes:
        return b"PUB %b %d\r\n%b\r\n" % (topic.encode(), len(data), data)

    def delivered(self, topic: str, data: bytes) -> bytes:
        return b"MSG %b 1 %d\r\n%b\r\n" % (topic.encode(), len(data), data)

    def ping(self, link: socket.socket) -> None:
        link.sendall(b"PING\r\n")
        expect(link, b"PONG\r\n")

    def settle(self, link: socket.socket) -> None:
        # The server pings after about two seconds, and then not for two minutes.
        expect(link, b"PING\r\n")
        link.sendall(b"PONG\r\n")


TBUS, MQTT, NATS = TBus(), Mqtt(), Nats()
