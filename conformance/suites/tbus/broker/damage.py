"""Each way in which a packet can be malformed, written for any dialect."""

from collections.abc import Callable
from dataclasses import replace

from tbus.codec import wire
from tbus.codec.tree import Part, over_long_varint
from tbus.conformance.engine.outcome import Skip
from tbus.spec.schema.analysis import bit_fields, reserved_tags
from tbus.spec.schema.model import Bits, VarInt

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.traffic import REQUEST

# Given the bus and the sender, the bytes. Where they hold a topic, it is the case's "t".
Damage = Callable[[Bus, Client], bytes]
Edit = Callable[[Bus, Part], None]
Maker = Callable[[Bus, Client], wire.Packet]


def _still_malformed(bus: Bus, data: bytes) -> bytes:
    if bus.target.has_added_meaning(data):
        raise Skip("a vendor's extension gives these bytes a meaning")
    return data


def edited(make: Maker, *edits: Edit) -> Damage:
    def damage(bus: Bus, client: Client) -> bytes:
        tree = bus.tree_of(make(bus, client))
        for edit in edits:
            edit(bus, tree)
        return _still_malformed(bus, tree.encode())

    return damage


def set_bits(mask: int) -> Edit:
    def edit(bus: Bus, tree: Part) -> None:
        tree["header"].data = bytes([tree["header"].data[0] | mask])

    return edit


def append(name: str, data: bytes) -> Edit:
    return lambda bus, tree: tree[name].parts.append(Part("extra", data))


def over_long(name: str, size: int | None = None) -> Edit:
    def edit(bus: Bus, tree: Part) -> None:
        length = len(tree[name].content())
        varint = bus.protocol.named_types["varint"]
        assert isinstance(varint, VarInt)
        tree[name].false_length = over_long_varint(varint, length, size)

    return edit


def too_long(name: str) -> Edit:
    def edit(bus: Bus, tree: Part) -> None:
        tree[name].false_length = bus.codec.encode_varint(len(tree.encode()))

    return edit


def keep_bytes(name: str, count: int) -> Edit:
    """Cut the content short, under a true length. A negative count goes from the end."""

    def edit(bus: Bus, tree: Part) -> None:
        part = tree[name]
        part.data, part.parts = part.content()[:count], []

    return edit


def without(name: str) -> Edit:
    def edit(bus: Bus, tree: Part) -> None:
        for part in tree.walk():
            part.parts = [each for each in part.parts if each.name != name]

    return edit


def with_property_of(packet: wire.Packet, title: str) -> Edit:
    return lambda bus, tree: tree["properties"].parts.append(bus.tree_of(packet)[title])


def _unknown_property(bus: Bus, tree: Part) -> None:
    unused = min(set(range(1, 0x100)) - {each.id for each in bus.protocol.schema.entries})
    append("properties", bytes([unused, 0]))(bus, tree)


def _repeat_property(bus: Bus, tree: Part) -> None:
    tree["properties"].parts *= 2


def _holding(inner: Damage) -> Damage:
    """A BULK of a good message and then `inner`."""

    def damage(bus: Bus, client: Client) -> bytes:
        bulk = edited(_bulk, append("packets", inner(bus, client)))
        return bulk(bus, client)

    return damage


def _message(bus: Bus, client: Client) -> wire.Packet:
    return client.message("t")


def _timed_message(bus: Bus, client: Client) -> wire.Packet:
    return client.message("t", timeout=1)


def _request(bus: Bus, client: Client) -> wire.Packet:
    return client.message("t", kind=REQUEST)


def _full_request(bus: Bus, client: Client) -> wire.Packet:
    return replace(client.message("t", kind=REQUEST), response_destination=client.id)


def _response(bus: Bus, client: Client) -> wire.Packet:
    return wire.Publish(response=True, response_destination=client.id, packet_id=1)


def _cancel(bus: Bus, client: Client) -> wire.Packet:
    return client.cancellation(client.message("t", kind=REQUEST))


def _subscribe(bus: Bus, client: Client) -> wire.Packet:
    return client.subscription("t")


def _unsubscribe(bus: Bus, client: Client) -> wire.Packet:
    return client.unsubscription("t")


def _bulk(bus: Bus, client: Client) -> wire.Packet:
    return wire.Bulk(packets=[client.message("t")])


def _ping(bus: Bus, client: Client) -> wire.Packet:
    return wire.Pingreq()


def _connect(bus: Bus, client: Client) -> wire.Packet:
    return bus.connect_packet(client)


def _fixed(packet: wire.Packet) -> Damage:
    return lambda bus, client: bus.codec.encode(packet)


def _reserved_type(index: int) -> Damage:
    def damage(bus: Bus, client: Client) -> bytes:
        schema = bus.protocol.schema
        header = schema.messages[0].struct.fields[0].type
        assert isinstance(header, Bits)
        _, shift, _ = next(bit_fields(header))
        return _still_malformed(bus, bytes([reserved_tags(schema)[index] << shift, 0]))

    return damage


_BAD_UTF8 = {"bad-utf8": b"\xc3\x28", "surrogate": b"\xed\xa0\x80", "over-long-utf8": b"\xc0\xaf"}
_RESPONSE_FLAG, _SPARE_PUBLISH_FLAG = 0x04, 0x08
_WITH_REASON = wire.Disconnect(reason=0, reason_string="x")

BOTH_FLAGS: dict[str, Damage] = {
    "request-and-response": edited(_full_request, set_bits(_RESPONSE_FLAG)),
    "request-and-response-without-topic": edited(
        _full_request, set_bits(_RESPONSE_FLAG), without("topic")
    ),
}

MALFORMED: dict[str, Damage] = {
    "type-0": _reserved_type(0),
    "type-7": _reserved_type(1),
    "type-15": _reserved_type(2),
    "publish-flag": edited(_message, set_bits(_SPARE_PUBLISH_FLAG)),
    "subscribe-flag": edited(_subscribe, set_bits(0x02)),
    "pingreq-flag": edited(_ping, set_bits(0x01)),
    "bulk-flag": edited(_bulk, set_bits(0x04)),
    "request-and-response": BOTH_FLAGS["request-and-response"],
    "over-long-length": edited(_message, over_long("body")),
    "five-byte-length": edited(_message, over_long("body", 5)),
    "over-long-string-length": edited(_message, over_long("topic")),
    "over-long-properties-length": edited(_message, over_long("properties")),
    **{f"{name}-topic": edited(_message, append("topic", bad)) for name, bad in _BAD_UTF8.items()},
    "bad-utf8-filter": edited(_subscribe, append("topic_filter", b"\xff")),
    "topic-past-the-packet": edited(_message, too_long("topic")),
    "properties-past-the-packet": edited(_timed_message, too_long("properties")),
    "timeout-past-the-properties": edited(_timed_message, keep_bytes("properties", -2)),
    "empty-publish": edited(_message, keep_bytes("body", 0)),
    "short-subscribe": edited(_subscribe, keep_bytes("body", 1)),
    "pingreq-with-a-body": edited(_ping, append("body", b"\0")),
    "subscribe-with-a-tail": edited(_subscribe, append("body", b"\0")),
    "unsubscribe-with-a-tail": edited(_unsubscribe, append("body", b"\0")),
    "reqack-with-a-tail": edited(_cancel, append("body", b"\0")),
    "unknown-property": edited(_message, _unknown_property),
    "repeated-property": edited(_timed_message, _repeat_property),
    "misplaced-property": edited(_message, with_property_of(_WITH_REASON, "ReasonString")),
    "request-without-packet-id": edited(_request, without("PacketId")),
    "response-without-destination": edited(_response, without("ResponseDestination")),
    "reqack-without-state": edited(_cancel, without("RequestState")),
    "bulk-in-bulk": _holding(edited(_bulk)),
    "connect-in-bulk": _holding(edited(_connect)),
    "cut-off-packet-in-bulk": _holding(lambda bus, client: edited(_message)(bus, client)[:-3]),
    "malformed-packet-in-bulk": _holding(edited(_message, append("topic", b"\xff"))),
}

NOT_FROM_A_CLIENT: dict[str, Damage] = {
    "second-connect": edited(_connect),
    "connack": _fixed(wire.Connack(reason=0)),
    "suback": _fixed(wire.Suback(packet_id=1, reason=0)),
    "unsuback": _fixed(wire.Unsuback(packet_id=1, reason=0)),
    "pingresp": _fixed(wire.Pingresp()),
    "msgack": edited(lambda bus, client: wire.Msgack(message_id=1, topic=client.topic("t"))),
}

MALFORMED_CONNECT_BODIES: dict[str, Damage] = {
    "empty": edited(_connect, keep_bytes("body", 0)),
    "half-a-keep-alive": edited(_connect, keep_bytes("body", 1)),
    "no-client-id": edited(_connect, without("client_id")),
    "client-id-past-the-packet": edited(_connect, too_long("client_id")),
    "client-id-one-byte-short": edited(_connect, keep_bytes("body", -1)),
    "over-long-id-length": edited(_connect, over_long("client_id")),
    "five-byte-id-length": edited(_connect, over_long("client_id", 5)),
    **{name: edited(_connect, append("client_id", bad)) for name, bad in _BAD_UTF8.items()},
}
CONNECT_WITH_A_TAIL = edited(_connect, append("body", b"\0"))
CONNECT_WITH_A_RESERVED_FLAG = edited(_connect, set_bits(0x04))
