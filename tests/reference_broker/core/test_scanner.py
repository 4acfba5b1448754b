"""The two scanners agree, in any dialect and on damaged input too."""

import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tbus.codec import codec_for
from tbus.codec.wire import Pingreq, Publish
from tbus.spec.protocols.tbus.protocol import tbus
from tests.codec.damage import byte_damage, structural_damage
from tests.dialects import DEFAULT, DIALECTS
from tests.reference_broker.rig import message, request
from tests.reference_broker.scanners import check_agreement, findings, scanners
from tests.shared_files import CHECKOUT

each_dialect = pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)

TOPICS = st.lists(st.sampled_from(["a", "b", "", "é", "$SYS", "#", "x" * 70]), max_size=4)
SHARED = {
    "priority": st.booleans(),
    "timeout": st.sampled_from([None, 0, 5, 0xFFFFFFFE]),
    "payload": st.sampled_from([0, 1, 90, 110, 130, 16_360, 17_000]).map(bytes),
}
NUMBERS, DESTINATIONS = st.integers(0, 0xFFFF), st.sampled_from(["", "b/c", "é" * 70])
PACKETS = st.one_of(
    st.just(Pingreq()),
    st.builds(message, TOPICS.map("/".join), **SHARED),
    st.builds(request, NUMBERS, TOPICS.map("/".join), **SHARED),
    st.builds(request, response_destination=DESTINATIONS),
    st.builds(
        Publish,
        response=st.just(True),
        packet_id=NUMBERS,
        response_destination=DESTINATIONS,
        **SHARED,
    ),
)
SAMPLES = [
    message("a/é", b"x", timeout=3),
    request(0x102, "a/b/c", timeout=7, payload=bytes(200)),
    Publish(response=True, packet_id=9, response_destination="b/é", timeout=1, payload=b"x"),
]


@each_dialect
@given(st.data(), st.lists(PACKETS, max_size=8), st.sampled_from([130, 1 << 20]), DESTINATIONS)
def test_on_streams_whole_and_damaged(dialect, data, packets, max_packet, destination):
    stream = b"".join(codec_for(dialect).encode(each) * 2 for each in packets) + b"\x30"
    check_agreement(dialect, stream, max_packet, destination)
    check_agreement(dialect, data.draw(byte_damage(stream)))


@each_dialect
@pytest.mark.parametrize("packet", SAMPLES, ids=["message", "request", "response"])
def test_on_each_damage_to_each_part_and_each_cut(dialect, packet):
    codec = codec_for(dialect)
    intact = codec.encode(packet)
    cuts = (intact[:size] for size in range(len(intact)))
    for damaged in (*structural_damage(packet, tbus(dialect), codec), *cuts):
        assert check_agreement(dialect, intact + damaged)[0][0] is not None
        check_agreement(dialect, damaged + intact)


@each_dialect
@pytest.mark.parametrize("limit", [1 << 7, 1 << 14, 1 << 21])
def test_a_destination_may_lengthen_the_length(dialect, limit):
    for size in range(limit - 26, limit - 18):
        frame = codec_for(dialect).encode(request(payload=bytes(size)))
        [[*_, [stamped]]] = check_agreement(dialect, frame, 1 << 22)
        assert codec_for(dialect).decode(stamped[3]).response_destination == "broker/client"


@pytest.mark.parametrize(
    ("topic", "region"),
    [
        *[("a", "a"), ("a/c", "a/#"), ("a/b", "a/b"), ("a/b/", "a/b/#"), ("a//", "a//#")],
        *[("/", "/#"), ("ab", "#"), ("t/u", "#"), ("$SYS/x", "$SYS/x"), ("a/" * 76, "a/" * 76)],
    ],
)
def test_a_region_is_the_narrowest_filter_or_a_special_topic(topic, region):
    [[key, *_]] = check_agreement(DEFAULT, codec_for().encode(message(topic)))
    assert key[1] == region.encode()


def test_the_scanner_in_c_keeps_no_memory_and_checks_its_ranges():
    native = scanners(DEFAULT)[1]
    data = b"".join(map(codec_for().encode, [*SAMPLES, Pingreq()])) + b"\x30\x03\x01\xff\x00"
    tracemalloc.start()
    for _ in range(1000):
        findings(native, data * 2, 1 << 20, "d")
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 20_000
    for start, stop in (-1, 0), (2, 1), (0, len(data) + 1):
        with pytest.raises(ValueError, match="outside"):
            native.responses(data, start, stop)


@pytest.mark.slow
def test_all_of_that_holds_under_sanitizers():
    files = __file__, __file__.replace("test_scanner", "test_routes")
    words = "tests.fuzz.coverage_guided.sanitized", "pytest", "-sqm", "not slow", *files
    subprocess.run([sys.executable, "-m", *words], cwd=CHECKOUT, check=True)
