"""The public strategies give what they promise, in any dialect."""

import subprocess
import sys

import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

from tbus.codec import MalformedPacket, codec_for
from tbus.codec.tbus.plain import to_plain
from tbus.fuzz.strategies import DAMAGE_KINDS, damaged_packets, packets
from tbus.spec.walker import model_for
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
    for layout in model_for(DEFAULT).packets:
        for field in (*layout.flags, *layout.values):
            found = find(
                packets(types=[layout.name]),
                lambda packet, name=field.name: getattr(packet, name),
                settings=FIRST_FOUND,
            )
            assert layout.name == found.NAME


ERRORS = {
    "length-off-by-one": "runs past",
    "conflicting-flags": "conflict",
    "cut-property": "runs past",
    "over-long-varint": "over-long",
    "repeated-property": "repeated",
    "cut-body": "runs past",
    "missing-property": "missing",
    "left-over-bytes": "left over",
    "unwanted-property": "not allowed",
    "reserved-bit": "reserved flag",
    "bad-utf8": "UTF-8",
    "reserved-type": "reserved type",
    "nested-bulk": "BULK is not allowed",
    "huge-length": "runs past",
    "unfinished": "runs past",
}


@pytest.mark.parametrize("kind", DAMAGE_KINDS)
def test_each_damage_does_what_its_name_says(kind):
    def has_that_error(damaged):
        with pytest.raises(MalformedPacket) as error:
            codec_for().decode(damaged.data)
        return ERRORS[kind] in error.value.why

    assert find(damaged_packets(kinds=[kind]), has_that_error, settings=FIRST_FOUND).kind == kind


@given(packets(types=["BULK"], topic=st.just("t")))
def test_a_field_can_be_given_even_inside_a_bulk(bulk):
    assert {getattr(each, "topic", None) for each in bulk.packets} <= {"t", None}


def test_unknown_name_is_an_error():
    with pytest.raises(ValueError, match="PUBLSH, topik"):
        packets(types=["PUBLSH"], topik=st.just(""))


def test_the_manuals_sample_runs(tmp_path):
    page = (ROOT / "site" / "docs" / "manual" / "fuzz.md").read_text("utf-8")
    (tmp_path / "test_sample.py").write_text(page.split("```python\n")[1].split("```")[0])
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "2 passed" in done.stdout
