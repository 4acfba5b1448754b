import pickle

import pytest

from tbus.codec import Fault, InvalidPacket, MalformedPacket, codec_for
from tbus.codec.wire import Bulk, Publish

PAST_END = "field runs past its container"


def rejection(data, start=None):
    with pytest.raises(MalformedPacket) as caught:
        codec_for().decode(data) if start is None else codec_for().decode_at(data, start)
    return caught.value


# ^ marks the byte that the error must point at.
@pytest.mark.parametrize(
    ("marked", "packet", "field", "why"),
    [
        ("^", None, "type", PAST_END),
        ("^7000", None, "type", "reserved type 7"),
        ("^3803 0174 00", "PUBLISH", "flags", "reserved flag bit"),
        ("^3501 00", "PUBLISH", "flags", "flags that conflict: Request and Response"),
        ("c0 ^", "PINGREQ", "length", PAST_END),
        ("c0 ^8000", "PINGREQ", "length", "over-long varint"),
        ("30 ^8080808001", "PUBLISH", "length", "five-byte varint"),
        ("30 ^04 0174 00", "PUBLISH", "length", PAST_END),
        ("c001 ^00", "PINGREQ", "body", "bytes left over"),
        ("c000 ^c000", None, "length", "bytes left over after the packet"),
        ("1001 ^00", "CONNECT", "keep_alive", PAST_END),
        ("1006 003c 03 61^c328", "CONNECT", "client_id", "bad UTF-8"),
        ("3003 ^05 74 00", "PUBLISH", "topic", PAST_END),
        ("3004 ^8100 74 00", "PUBLISH", "topic", "over-long varint"),
        ("3002 0174 ^", "PUBLISH", "properties", PAST_END),
        ("3008 0174 03 02^0000 001e", "PUBLISH", "timeout", PAST_END),
        ("3005 0174 02 ^0100", "PUBLISH", "properties", "unknown property 0x01"),
        ("3009 0174 06 090000 ^090000", "PUBLISH", "properties", "repeated property PacketId"),
        ("3005 0174 02 ^1f00", "PUBLISH", "properties", "property not allowed: ReasonString"),
        ("3104 0174 00 ^78", "PUBLISH", "packet_id", "missing property PacketId"),
        ("4001 00^", "MSGACK", "message_id", "missing property MessageId and Topic"),
        ("4005 03 2c0174 ^ff", "MSGACK", "body", "bytes left over"),
        ("9004 0001 00 ^00", "SUBACK", "reason", PAST_END),
        ("6004 c000 ^6000", "BULK", "packets[1].type", "a BULK is not allowed here"),
        ("6009 c000 c000 3003 01^ff 00", "BULK", "packets[2].topic", "bad UTF-8"),
        ("6004 30^04 0174", "BULK", "packets[0].length", PAST_END),
    ],
)
def test_malformed_packet_error_gives_field_and_offset(marked, packet, field, why):
    before, after = map(bytes.fromhex, marked.split("^"))
    error = rejection(before + after)
    assert (error.packet, error.field, error.offset, error.why) == (packet, field, len(before), why)


@pytest.mark.parametrize(
    ("data", "kind", "missing"),
    [
        ("3004 0174", Fault.TRUNCATED, ()),
        ("3003 0574 00", Fault.OVERRUN, ()),
        ("6004 3004 0174", Fault.OVERRUN, ()),
        ("c001 00", Fault.LEFT_OVER, ()),
        ("c0 8000", Fault.BAD_VARINT, ()),
        ("3003 01ff 00", Fault.BAD_TEXT, ()),
        ("3803 0174 00", Fault.BAD_VALUE, ()),
        ("7000", Fault.UNKNOWN_TYPE, ()),
        ("6002 6000", Fault.MISPLACED_PACKET, ()),
        ("3005 0174 02 0100", Fault.UNKNOWN_PROPERTY, ()),
        ("3005 0174 02 1f00", Fault.MISPLACED_PROPERTY, ()),
        ("3009 0174 06 090000 090000", Fault.REPEATED_PROPERTY, ()),
        ("4004 03 2c0174", Fault.MISSING_PROPERTY, ("message_id",)),
        ("4001 00", Fault.MISSING_PROPERTY, ("message_id", "topic")),
    ],
)
def test_code_can_tell_errors_apart_without_their_text(data, kind, missing):
    error = rejection(bytes.fromhex(data))
    assert (error.kind, error.missing) == (kind, missing)


def test_offset_counts_from_the_start_of_the_data():
    error = rejection(bytes.fromhex("c000 3003 01ff 00"), start=2)
    assert str(error) == "bad UTF-8 in PUBLISH.topic at byte 5"


def test_errors_survive_the_trip_to_another_process():
    for error in rejection(bytes.fromhex("6002 c100")), InvalidPacket("is wrong", "topic"):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), vars(copy)) == (type(error), vars(error))


@pytest.mark.parametrize(
    ("packet", "sentence"),
    [
        ("c000", "packet must be a packet, not str"),
        (Publish(topic="t", payload="text"), "payload must be bytes, not str"),
        (Publish(topic="t", request=True), "packet_id is required with Request or Response"),
        (Publish(), "topic must be given exactly when: not Response"),
        (Bulk(packets=None), "packets must be a list, not NoneType"),
        (Bulk(packets=[b"\xc0\0"]), "packets may not hold a bytes"),
    ],
)
def test_invalid_packet_error_says_what_to_change(packet, sentence):
    with pytest.raises(InvalidPacket) as caught:
        codec_for().encode(packet)
    assert str(caught.value) == sentence
