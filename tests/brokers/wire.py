"""The default dialect's codec, in steps small enough for a broker to get just one of them wrong."""

from enum import IntEnum
from typing import NamedTuple

KIB = 1 << 10
MIB = 1 << 20


class Type(IntEnum):
    CONNECT = 1
    CONNACK = 2
    PUBLISH = 3
    MSGACK = 4
    REQACK = 5
    BULK = 6
    SUBSCRIBE = 8
    SUBACK = 9
    UNSUBSCRIBE = 10
    UNSUBACK = 11
    PINGREQ = 12
    PINGRESP = 13
    DISCONNECT = 14


class Reason(IntEnum):
    SUCCESS = 0
    NO_SUBSCRIPTION = 17
    UNSPECIFIED = 128
    MALFORMED = 129
    CLIENT_LIMIT = 131
    ID_IN_USE = 132
    KEEP_ALIVE = 141
    INVALID_FILTER = 143


class State(IntEnum):
    DELIVERED = 2
    CANCELED = 6
    DELETED = 10


class Packet(NamedTuple):
    type: Type
    clean_start: bool = False
    broker_connect: bool = False
    request: bool = False
    priority: bool = False
    response: bool = False
    keep_alive: int | None = None
    client_id: str | None = None
    reason: int | None = None
    topic: str | None = None
    topic_filter: str | None = None
    payload: bytes = b""
    packets: tuple = ()
    timeout: int | None = None
    response_destination: str | None = None
    packet_id: int | None = None
    server_reference: str | None = None
    reason_string: str | None = None
    message_id: int | None = None
    request_state: int | None = None

    def but(self, **changes):
        return self._replace(**changes)


FLAGS = {
    Type.CONNECT: ("clean_start", "broker_connect"),
    Type.PUBLISH: ("request", "priority", "response"),
}
PROPERTIES = {
    0x02: ("timeout", "u32"),
    0x08: ("response_destination", "string"),
    0x09: ("packet_id", "u16"),
    0x1C: ("server_reference", "string"),
    0x1F: ("reason_string", "string"),
    0x2B: ("message_id", "u16"),
    0x2C: ("topic", "string"),
    0x2D: ("request_state", "u8"),
}
# A body is a run of (field, primitive) pairs; a properties block lists the ids it allows instead.
FILTER_BODY = (("packet_id", "u16"), ("topic_filter", "string"))
FILTER_ACK_BODY = (("packet_id", "u16"), ("properties", (0x1F,)), ("reason", "u16"))
RESPONSE_BODY = (("properties", (0x02, 0x08, 0x09)), ("payload", "rest"))
BODIES = {
    Type.CONNECT: (("keep_alive", "u16"), ("client_id", "string")),
    Type.CONNACK: (("reason", "u8"), ("properties", (0x1C, 0x1F))),
    Type.PUBLISH: (("topic", "string"), *RESPONSE_BODY),
    Type.MSGACK: (("properties", (0x2B, 0x2C)),),
    Type.REQACK: (("properties", (0x08, 0x09, 0x2C, 0x2D)),),
    Type.BULK: (("packets", "packets"),),
    Type.SUBSCRIBE: FILTER_BODY,
    Type.SUBACK: FILTER_ACK_BODY,
    Type.UNSUBSCRIBE: FILTER_BODY,
    Type.UNSUBACK: FILTER_ACK_BODY,
    Type.PINGREQ: (),
    Type.PINGRESP: (),
    Type.DISCONNECT: (("reason", "u16"), ("properties", (0x1F,))),
}
INTEGER_SIZES = {"u8": 1, "u16": 2, "u32": 4}


class Malformed(Exception):
    pass


class Truncated(Malformed):
    """A field runs past its container, which in a stream only means that more is to come."""


class BadText(Malformed):
    pass


class Cursor:
    def __init__(self, data):
        self.data = data
        self.position = 0

    @property
    def left(self):
        return len(self.data) - self.position

    def take(self, size):
        if size > self.left:
            raise Truncated("field runs past its container")
        self.position += size
        return bytes(self.data[self.position - size : self.position])

    def byte(self):
        return self.take(1)[0]


def body_layout(packet):
    return RESPONSE_BODY if packet.response else BODIES[packet.type]


class Decoder:
    def read_packet(self, cursor):
        first_byte = cursor.byte()
        return self.decode(first_byte, cursor.take(self.read_packet_length(cursor)))

    def decode(self, first_byte, body):
        packet = self.decode_first_byte(first_byte)
        cursor = Cursor(body)
        fields = {}
        for name, form in body_layout(packet):
            if name == "properties":
                fields |= self.read_properties(cursor, packet, allowed=form)
            else:
                fields[name] = self.read_field(cursor, name, form)
        self.check_used_up(cursor, packet)
        packet = packet.but(**fields)
        for name in self.required_properties(packet):
            if getattr(packet, name) is None:
                raise Malformed(f"missing property {name}")
        return packet

    def decode_first_byte(self, first_byte):
        number, bits = divmod(first_byte, 16)
        if number not in BODIES:
            raise Malformed("reserved type")
        names = FLAGS.get(number, ())
        if bits >> len(names):
            raise Malformed("reserved flag bit")
        flags = {name: bool(bits >> bit & 1) for bit, name in enumerate(names)}
        packet = Packet(Type(number), **flags)
        if packet.request and packet.response:
            raise Malformed("Request and Response both set")
        return packet

    def check_used_up(self, cursor, packet):
        if cursor.left:
            raise Malformed("bytes left over")

    def required_properties(self, packet):
        if packet.type is Type.MSGACK:
            return ("message_id", "topic")
        if packet.type is Type.REQACK:
            return ("packet_id", "request_state")
        if packet.response:
            return ("packet_id", "response_destination")
        return ("packet_id",) if packet.request else ()

    def read_field(self, cursor, name, form):
        if form == "string":
            return self.decode_text(cursor.take(self.read_string_length(cursor)))
        if form == "rest":
            return cursor.take(cursor.left)
        if form == "packets":
            return tuple(self.read_bulk(cursor))
        return int.from_bytes(cursor.take(INTEGER_SIZES[form]), "big")

    def read_varint(self, cursor, shortest=True):
        value = 0
        for shift in (0, 7, 14, 21):
            byte = cursor.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                if shortest and shift and not byte:
                    raise Malformed("over-long varint")
                return value
        raise Malformed("five-byte varint")

    def read_packet_length(self, cursor):
        return self.read_varint(cursor)

    def read_string_length(self, cursor):
        return self.read_varint(cursor)

    def decode_text(self, raw):
        try:
            return raw.decode()
        except UnicodeDecodeError:
            raise BadText("bad UTF-8") from None

    def read_properties(self, cursor, packet, allowed):
        block = Cursor(cursor.take(self.read_varint(cursor)))
        ids, values = [], {}
        while block.left:
            ids.append(block.byte())
            if ids[-1] not in allowed:
                raise Malformed("property unknown or not allowed")
            name, form = PROPERTIES[ids[-1]]
            values[name] = self.read_field(block, name, form)
        self.check_property_ids(packet, ids)
        return values

    def check_property_ids(self, packet, ids):
        if len(set(ids)) < len(ids):
            raise Malformed("repeated property")

    def read_bulk(self, cursor):
        while cursor.left:
            # Checked before decoding, so that deep nesting cannot exhaust the stack.
            if cursor.data[cursor.position] >> 4 in (Type.BULK, Type.CONNECT):
                raise Malformed("BULK holds a BULK or a CONNECT")
            yield self.read_packet(cursor)


class Encoder:
    def encode(self, packet):
        names = FLAGS.get(packet.type, ())
        bits = sum(getattr(packet, name) << bit for bit, name in enumerate(names))
        body = self.encode_body(packet)
        return bytes([packet.type << 4 | bits]) + self.encode_varint(len(body)) + body

    def encode_body(self, packet):
        return b"".join(
            self.encode_properties(packet, allowed=form)
            if name == "properties"
            else self.encode_field(getattr(packet, name), form)
            for name, form in body_layout(packet)
        )

    def encode_field(self, value, form):
        if form == "string":
            return self.encode_string(value)
        if form == "rest":
            return value
        if form == "packets":
            return b"".join(map(self.encode, value))
        return value.to_bytes(INTEGER_SIZES[form], "big")

    def encode_varint(self, value):
        if value < 0x80:
            return bytes([value])
        return bytes([value & 0x7F | 0x80]) + self.encode_varint(value >> 7)

    def encode_string(self, text):
        raw = text.encode()
        return self.encode_varint(len(raw)) + raw

    def encode_properties(self, packet, allowed):
        block = b""
        for number in allowed:
            name, form = PROPERTIES[number]
            if (value := getattr(packet, name)) is not None:
                block += bytes([number]) + self.encode_field(value, form)
        return self.encode_varint(len(block)) + block


class Codec(Decoder, Encoder):
    pass
