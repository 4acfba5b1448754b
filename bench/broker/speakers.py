"""Just enough of MQTT and NATS for the driver of `tbus bench`."""

from tbus.benchmark.speaker import BrokerFault, Exchange, Message, Signal
from tbus.codec import wire


class _Echoing:
    """A request is a message, and the responder sends it back on the requester's topic."""

    def exchange(self, topic: str, reply_topic: str, number: int, payload: bytes) -> Exchange:
        return Exchange(
            self.published(topic, payload, reply_topic),
            self.delivered(topic, payload, reply_topic),
            self.published(reply_topic, payload),
            self.delivered(reply_topic, payload),
        )


class Mqtt(_Echoing):
    """Version 3.1.1 at QoS 0. Its fixed header is that of TBus's default dialect."""

    separator, wildcard = "/", "#"
    frame_end = staticmethod(wire.CODEC.frame_end)

    def connect(self, client_id: str) -> bytes:
        return self._packet(0x10, self._text("MQTT"), b"\4\2\x0e\x10", self._text(client_id))

    def subscribe(self, topic_filter: str) -> bytes:
        return self._packet(0x82, b"\0\1", self._text(topic_filter), b"\0")

    def unsubscribe(self, topic_filter: str) -> bytes:
        return self._packet(0xA2, b"\0\2", self._text(topic_filter))

    def disconnect(self) -> bytes:
        return self._packet(0xE0)

    def published(self, topic: str, payload: bytes, reply_topic: str = "") -> bytes:
        return self._packet(0x30, self._text(topic), payload)

    delivered = published

    def read(self, frame: bytes) -> Message | Signal:
        if frame in (b"\x20\2\0\0", b"\x90\3\0\1\0", b"\xb0\2\0\2"):
            return Signal.ACK
        if frame[0] != 0x30:
            raise BrokerFault(f"sent {frame[:60]!r}")
        body = frame[wire.CODEC.body_start(frame) :]
        end = 2 + int.from_bytes(body[:2])
        return Message(body[2:end].decode(), body[end:])

    def _packet(self, first_byte: int, *parts: bytes) -> bytes:
        body = b"".join(parts)
        return bytes([first_byte]) + wire.CODEC.encode_varint(len(body)) + body

    def _text(self, text: str) -> bytes:
        return len(text).to_bytes(2) + text.encode()


class Nats(_Echoing):
    """A PING stands in for each acknowledgement."""

    separator, wildcard = ".", ">"

    def connect(self, client_id: str) -> bytes:
        return b'CONNECT {"verbose":false,"pedantic":false}\r\nPING\r\n'

    def subscribe(self, topic_filter: str) -> bytes:
        # Each client of a shape holds one filter at a time.
        return b"SUB %b 1\r\nPING\r\n" % topic_filter.encode()

    def unsubscribe(self, topic_filter: str) -> bytes:
        return b"UNSUB 1\r\nPING\r\n"

    def disconnect(self) -> bytes:
        return b""

    def published(self, topic: str, payload: bytes, reply_topic: str = "") -> bytes:
        return self._message(payload, "PUB", topic, reply_topic)

    def delivered(self, topic: str, payload: bytes, reply_topic: str = "") -> bytes:
        return self._message(payload, "MSG", topic, "1", reply_topic)

    def frame_end(self, data: bytes, start: int) -> int:
        if (end := data.find(b"\r\n", start)) < 0:
            return -1
        is_message = data.startswith(b"MSG", start)
        return end + 4 + int(data[start:end].split()[-1]) if is_message else end + 2

    def read(self, frame: bytes) -> Message | Signal:
        line, _, rest = frame.partition(b"\r\n")
        match line.decode().split():
            case ["MSG", topic, *marks]:
                return Message(topic, rest[:-2], (*marks, rest[-2:]))
            case ["PONG"]:
                return Signal.ACK
            case ["PING" | "INFO", *_]:  # it waits minutes for a PONG
                return Signal.NOISE
        raise BrokerFault(f"sent {line[:60]!r}")

    def _message(self, payload: bytes, *words: str) -> bytes:
        return b"%b %d\r\n%b\r\n" % (" ".join(filter(None, words)).encode(), len(payload), payload)
