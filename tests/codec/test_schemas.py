"""The Python codec and the tree decoder agree with Construct on protocols that are not TBus."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from io import BytesIO

import pytest
from construct import ConstructError

from tbus.codec import Fault, Framer, InvalidPacket, MalformedPacket, PacketTooLarge
from tbus.codec.compiler.source import attribute
from tbus.codec.loading import load
from tbus.codec.tree import dissect
from tbus.generators.codecs import python
from tbus.spec.schema.analysis import fields_of, members, walk
from tbus.spec.schema.expressions import MORE
from tbus.spec.schema.model import ToEnd
from tests.random_schemas import random_protocol
from tests.schemas import PROTOCOLS, SENSOR, damaged, samples

each_protocol = pytest.mark.parametrize(
    "protocol",
    [*PROTOCOLS.values(), *map(random_protocol, range(int(os.environ.get("SCHEMAS", "40"))))],
    ids=lambda protocol: protocol.name,
)


def is_stricter_on_purpose(protocol, error):
    """Construct lets through a number of over 64 bits, and an item of no bytes. It drops a bad
    Optional, and a GreedyRange's bad item with all that follows."""
    lenient = [
        field.name
        for message in protocol.schema.messages
        for _, record in walk(message.struct)
        for field in fields_of(record)
        if field.when == MORE or getattr(field.type, "repeat", None) == ToEnd()
    ]
    in_lenient = any(name in re.split(r"[.\[]", error.field) for name in lenient)
    return in_lenient or error.kind is Fault.BAD_VARINT or error.why == "an item of no bytes"


def parse(protocol, data):
    for struct in protocol.packets:
        stream = BytesIO(data)
        try:
            return struct.parse_stream(stream), stream.tell()
        except (ConstructError, UnicodeDecodeError, OverflowError):
            continue
    return None


def assert_same(protocol, ours, theirs):
    structs = (*protocol.schema.records, *(each.struct for each in protocol.schema.messages))
    if record := next((each for each in structs if each.name == type(ours).__name__), None):
        for member in members(record):
            assert_same(protocol, getattr(ours, attribute(member.name)), theirs[member.field.label])
    elif isinstance(ours, list):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(protocol, one, other)
    else:
        theirs = getattr(theirs, "intvalue", theirs)
        assert isinstance(theirs, type(ours))
        assert ours == theirs or (ours != ours and theirs != theirs)


@each_protocol
def test_valid_packet_is_read_and_written_as_construct_does(protocol):
    codec = load(protocol).CODEC
    for data in samples(protocol):
        packet = codec.decode(data)
        assert_same(protocol, packet, parse(protocol, data)[0])
        assert codec.encode(packet) == data
        tree = dissect(protocol.schema, b"?" + data, 1)
        assert tree.encode() == data
        assert all(part.encode() == (b"?" + data)[part.start : part.end] for part in tree.walk())


@each_protocol
def test_damaged_packet_is_judged_as_construct_does(protocol):
    codec, refused = load(protocol).CODEC, 0
    for data in damaged(protocol):
        parsed = parse(protocol, data)
        try:
            packet, end = codec.decode_at(data)
        except MalformedPacket as error:
            assert parsed is None or is_stricter_on_purpose(protocol, error), data.hex()
            assert 0 <= error.offset <= len(data)
            refused += 1
            continue
        assert parsed[1] == end == codec.frame_end(data) == dissect(protocol.schema, data).end
        assert_same(protocol, packet, parsed[0])
        assert repr(codec.decode(codec.encode(packet))) == repr(packet)
    assert refused


@each_protocol
def test_stream_is_cut_however_it_arrives(protocol):
    codec = load(protocol).CODEC
    framer, frames = Framer(codec), []
    for byte in b"".join(samples(protocol)):
        framer.feed(bytes([byte]))
        frames += iter(framer.next_frame, None)
    assert frames == samples(protocol)


def test_packet_that_never_ends_is_refused_at_the_limit():
    framer = Framer(load(PROTOCOLS["strings"]).CODEC, max_packet=100)
    framer.feed(b"a" * 101)
    with pytest.raises(PacketTooLarge, match="101 bytes and no end"):
        framer.next_frame()


def test_six_byte_header_tells_the_size_and_takes_the_blame():
    codec = load(SENSOR).CODEC
    assert codec.frame_end(bytes.fromhex("5e02 000001")) == -1
    assert codec.frame_end(bytes.fromhex("5e02 00000100")) == 262
    with pytest.raises(MalformedPacket, match=r"in READINGS.body.values\[1\] at byte 14"):
        codec.decode(bytes.fromhex("5e02 00000009 0001 0002 00000001 00"))
    with pytest.raises(MalformedPacket, match="reserved kind 3 in kind at byte 0"):
        codec.decode(bytes.fromhex("5e03 00000000"))


@pytest.mark.parametrize(
    ("name", "change", "sentence"),
    [
        ("choice", {"kind": 2}, "body must be a ChoiceBodyData, not ChoiceBodyHello"),
        ("choice", {"kind": 4}, "body must be None, not ChoiceBodyHello"),
        ("numbers", {"s8": 128}, "s8 must be a whole number from -128 to 127, not 128"),
        ("numbers", {"f32": 1e39}, "f32 must be a number that fits 4 bytes, not 1e+39"),
        ("packed", {"data": b"ab"}, "data takes 2 bytes, and has room for 3"),
        ("rebuilt", {"points": 1}, "points must be a string or a list, not int"),
        ("strings", {"zero": "a\0"}, "zero may not hold its terminator, b'\\x00'"),
        ("strings", {"padded": "é"}, "padded holds '\\xe9', which ASCII cannot carry"),
        ("strings", {"latin": "a" * 256}, "latin's length must be a whole number from 0 to 255"),
        ("lists", {"width": 3}, "grid must have as many items as: Width"),
        ("lists", {"path": [0, 0]}, "path must end with its first item for which: the item == 0"),
        ("lists", {"path": []}, "path must end with its first item"),
        ("trailing", {"reason": None}, "note can be given only with reason"),
        ("trailing", {"reason": 3}, "reason breaks the rule: Reason == 1 or Reason == 2 or"),
        ("branches", {"version": 9}, "version breaks the rule: Version > 0 and Version < 9"),
        ("branches", {"version": 2}, "extra must be given exactly when: Version >= 2 and"),
        ("branches", {"verb": "put"}, "argument has no case for 'put'"),
    ],
)
def test_packet_that_no_reader_would_take_is_not_written(name, change, sentence):
    codec = load(PROTOCOLS[name]).CODEC
    packet = codec.decode(samples(PROTOCOLS[name])[0])
    with pytest.raises(InvalidPacket, match=f"^{re.escape(sentence)}"):
        codec.encode(replace(packet, **change))


def test_source_is_typed_and_says_nothing_of_tbus(tmp_path):
    for protocol in (*PROTOCOLS.values(), *map(random_protocol, range(15))):
        for name, text in python.render(protocol).items():
            assert not re.search("tbus|publish", text, re.IGNORECASE)
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text, "utf-8")
    for check in (
        "ruff check --isolated --select=F,E9,B",
        f"mypy --strict --cache-dir={os.devnull}",
    ):
        command = [sys.executable, "-m", *check.split(), "."]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout
