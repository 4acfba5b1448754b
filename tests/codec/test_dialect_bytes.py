"""What each dialect key does to the bytes, written out."""

from dataclasses import fields

import pytest

from tbus.codec import InvalidPacket, MalformedPacket, codec_for
from tbus.codec.tbus.plain import to_plain
from tbus.codec.wire import Connect, Publish, Suback, Subscribe, Unsubscribe
from tbus.spec import Dialect
from tests.codec import oracle
from tests.dialects import ALL_DIFFERENT, DEFAULT, DEFAULT_IDS

LITTLE = Dialect(byte_order="little")
HIGH_FIRST = Dialect(varint_order="high-first")
CONNECT = Connect(keep_alive=0x0102, client_id="c")
SUBSCRIBE = Subscribe(packet_id=0x0102, topic_filter="t")
REQUEST = Publish(request=True, topic="t", timeout=0x01020304, packet_id=0x0506)


@pytest.mark.parametrize(
    ("dialect", "packet", "written"),
    [
        (DEFAULT, REQUEST, "310b 0174 08 0201020304 090506"),
        (LITTLE, REQUEST, "310b 0174 08 0204030201 090605"),
        (LITTLE, Suback(packet_id=1, reason=143), "9005 0100 00 8f00"),
        (DEFAULT, Publish(topic="t" * 130), "30 8501 8201" + "74" * 130 + "00"),
        (HIGH_FIRST, Publish(topic="t" * 130), "30 8105 8102" + "74" * 130 + "00"),
        (Dialect(connect_properties=True), CONNECT, "1005 0102 00 0163"),
        (Dialect(connect_properties=True), SUBSCRIBE, "8004 0102 0174"),
        (Dialect(subscribe_properties=True), CONNECT, "1004 0102 0163"),
        (Dialect(subscribe_properties=True), SUBSCRIBE, "8005 0102 00 0174"),
        (
            Dialect(subscribe_properties=True),
            Unsubscribe(packet_id=1, topic_filter="t"),
            "a005 0001 00 0174",
        ),
        (Dialect(property_ids=(("Timeout", 0xF0),)), REQUEST, "310b 0174 08 090506 f001020304"),
        (ALL_DIFFERENT, REQUEST, "310b 0174 08 080605 2d04030201"),
    ],
    ids=lambda value: value[:16] if isinstance(value, str) else "",
)
def test_packet_is_written_and_read_as_the_dialect_says(dialect, packet, written):
    data = bytes.fromhex(written)
    assert codec_for(dialect).encode(packet) == data
    assert codec_for(dialect).decode(data) == packet
    assert oracle.build(to_plain(packet), dialect) == data


@pytest.mark.parametrize(
    ("value", "low_first", "high_first"),
    [
        (0, "00", "00"),
        (127, "7f", "7f"),
        (128, "8001", "8100"),
        (16_383, "ff7f", "ff7f"),
        (16_384, "808001", "818000"),
        (2_097_151, "ffff7f", "ffff7f"),
        (2_097_152, "80808001", "81808000"),
        (268_435_455, "ffffff7f", "ffffff7f"),
    ],
)
def test_varint_at_each_change_of_size(value, low_first, high_first):
    for dialect, written in (DEFAULT, low_first), (HIGH_FIRST, high_first):
        data = bytes.fromhex(written)
        assert codec_for(dialect).encode_varint(value) == data
        assert codec_for(dialect).decode_varint(data + b"\xff") == (value, len(data))


@pytest.mark.parametrize("value", [-1, 268_435_456])
def test_varint_out_of_range_is_not_written(value):
    with pytest.raises(InvalidPacket, match="outside 0 to 268435455"):
        codec_for().encode_varint(value)


@pytest.mark.parametrize(("dialect", "written"), [(DEFAULT, "8100"), (HIGH_FIRST, "8001")])
def test_shortest_form_of_one_order_is_over_long_in_the_other(dialect, written):
    with pytest.raises(MalformedPacket, match="over-long"):
        codec_for(dialect).decode_varint(bytes.fromhex(written))


@pytest.mark.parametrize("separator", ["/", "::", '"', "'\\", "\n", "é", "{{ x }}"])
def test_separator_reaches_the_codec_unchanged(separator):
    assert codec_for(Dialect(destination_separator=separator)).destination_separator == separator


def test_the_all_different_dialect_differs_in_every_key():
    for key in fields(Dialect):
        assert getattr(ALL_DIFFERENT, key.name) != getattr(DEFAULT, key.name)
    assert dict(ALL_DIFFERENT.property_ids).keys() == DEFAULT_IDS.keys()
