"""The public strategies give what they promise, in any dialect."""

import subprocess
import sys

import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

from tbus.codec import Fault, MalformedPacket, codec_for, wire
from tbus.codec.tbus.plain import to_plain
from tbus.fuzz.strategies import DAMAGE_KINDS, damaged_packets, packets
from tbus.spec.protocols.tbus.protocol import tbus
from tbus.spec.schema.analysis import members
from tests.codec import oracle
from tests.conformance.running import ROOT
from tests.dialects import ALL_DIFFERENT, DEFAULT

both_dialects = pytest.mark.parametrize(
    "dialect", [DEFAULT, ALL_DIFFERENT], ids=["default", "other"]
)
FIRST_FOUND = settings(phases=["generate"], max_examples=1000, derandomize=True, database=None)


@both_dialects
@given(packet=packets())
def test_packets_are_valid_for_the_schema(dialect, packet):
    data = codec_for(dialect).encode(packet)
    assert oracle.parse(data, dialect) == (to_plain(packet), len(data))


@both_dialects
@given(data=st.data())
def test_damaged_packets_are_not(dialect, data):
    damaged = data.draw(damaged_packets(dialect))
    parsed = oracle.parse(damaged.data, dialect)
    assert parsed is None or parsed[1] != len(damaged.data)


def test_every_field_of_every_packet_is_reached():
    for layout in tbus().schema.messages:
        for field in members(layout.struct):
            found = find(
                packets(types=[layout.name]),
                lambda packet, name=field.name: getattr(packet, name),
                settings=FIRST_FOUND,
            )
            assert layout.name == found.NAME


ERRORS = {
    "length-off-by-one": Fault.OVERRUN,
    "conflicting-flags": Fault.BAD_VALUE,
    "cut-property": Fault.OVERRUN,
    "over-long-varint": Fault.BAD_VARINT,
    "repeated-property": Fault.REPEATED_PROPERTY,
    "cut-body": Fault.OVERRUN,
    "missing-property": Fault.MISSING_PROPERTY,
    "left-over-bytes": Fault.LEFT_OVER,
    "unwanted-property": Fault.MISPLACED_PROPERTY,
    "reserved-bit": Fault.BAD_VALUE,
    "bad-utf8": Fault.BAD_TEXT,
    "reserved-type": Fault.UNKNOWN_TYPE,
    "nested-bulk": Fault.MISPLACED_PACKET,
    "huge-length": Fault.TRUNCATED,
    "unfinished": Fault.TRUNCATED,
}


@pytest.mark.parametrize("kind", DAMAGE_KINDS)
def test_each_damage_does_what_its_name_says(kind):
    def has_that_error(damaged):
        with pytest.raises(MalformedPacket) as error:
            codec_for().decode(damaged.data)
        return error.value.kind is ERRORS[kind]

    assert find(damaged_packets(kinds=[kind]), has_that_error, settings=FIRST_FOUND).kind == kind


@given(packets(types=["BULK"], topic=st.just("t")))
def test_a_field_can_be_given_even_inside_a_bulk(bulk):
    assert {getattr(each, "topic", None) for each in bulk.packets} <= {"t", None}


@given(packets(types=["BULK"], packets=st.just([wire.Pingreq()])))
def test_the_packets_of_a_bulk_can_be_given(bulk):
    assert bulk.packets == [wire.Pingreq()]


@given(packets(types=["PUBLISH"], packet_id=st.none()))
def test_flags_give_way_to_a_property_that_is_given_as_absent(packet):
    assert (packet.packet_id, packet.request, packet.response) == (None, False, False)


def test_unknown_name_is_an_error():
    with pytest.raises(ValueError, match="PUBLSH, topik"):
        packets(types=["PUBLSH"], topik=st.just(""))


def test_the_manuals_sample_runs(tmp_path):
    page = (ROOT / "site" / "docs" / "manual" / "fuzz.md").read_text("utf-8")
    (tmp_path / "test_sample.py").write_text(page.split("```python\n")[1].split("```")[0])
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "3 passed" in done.stdout
