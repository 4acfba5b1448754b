"""The fields of the payloads that service files declare."""

import pytest

from tbus.codec import codec_for, wire
from tbus.generators.targets import with_services
from tbus.spec.protocols.tbus.protocol import tbus
from tests.dialects import LITTLE_ENDIAN
from tests.generators.stubs import awkward
from tests.generators.stubs.service_files import AWKWARD, HOUSE
from tests.generators.wireshark.probe import Bench

encode = codec_for(LITTLE_ENDIAN).encode
READING = bytes.fromhex("41ac0000 50")  # 21.5 and 80
MISFIT = "[Bad payload: topic has the wrong number of levels]"


@pytest.fixture
def bench(tmp_path):
    return Bench(with_services("wireshark", tbus(LITTLE_ENDIAN), [HOUSE, AWKWARD]), tmp_path)


def message(topic, payload):
    return wire.Publish(topic=topic, payload=payload)


def request(topic, number, payload):
    return wire.Publish(request=True, topic=topic, packet_id=number, payload=payload)


def response(number, payload):
    return wire.Publish(response=True, packet_id=number, response_destination="c", payload=payload)


def record(bench, *packets):
    with bench.recording() as connect:
        client, broker = connect(0)
        for at, packet in enumerate(packets):
            is_response = getattr(packet, "packets", [packet])[0].response
            (broker if is_response else client).send(at, encode(packet))


def test_topic_decides_the_fields_and_a_payload_that_does_not_fit_is_marked(bench):
    shown = {
        ("sensors/temp/hall", READING): "celsius=21.5 battery=80",
        ("$watch/sensors/temp/", READING): "celsius=21.5 battery=80",
        ("$for/a;b/sensors/temp/a", READING): "celsius=21.5 battery=80",
        ("sensors/temperature/a", READING): "",
        ("sensors/temp/a/b", READING): f"celsius=21.5 battery=80 {MISFIT}",
        ("sensors/temp", READING): f"celsius=21.5 battery=80 {MISFIT}",
        ("sensors/temp/a", READING[:4]): (
            "celsius=21.5 [Bad payload: field runs past its container]"
        ),
        ("door/bell", b""): "",
        ("door/bell", b"x"): "[Bad payload: bytes left over]",
        ("logs/a/b/c", "č".encode()): 'value="č"',
        ("logs/a", b"x"): f'value="x" {MISFIT}',
        ("zones/south/a", b"\1\0"): "value=1",
        ("flags/a/b", b"\x85"): "On level=5",
        ("flags/a", b"\x85"): f"On level=5 {MISFIT}",
        (awkward.ODD + "a", b"\xac\2\1x\7"): "type=300 (1 byte) class=7",
        (awkward.ODD.replace(".", "x") + "a", b"\xac\2\1x\7"): "",
    }
    record(bench, *(message(*each) for each in shown))
    rows = bench.rows("_ws.col.Info tbus.topic tbus.type tbus.malformed _ws.expert.message")
    for ((topic, _), wanted), (info, *others, expert) in zip(shown.items(), rows, strict=True):
        assert info.partition(")")[2].strip() == wanted
        assert others == [topic, "3", ""]
        assert expert.startswith("Bad payload") == ("Bad" in wanted)


@pytest.mark.parametrize("passes", [(), ("-2",)])
def test_response_has_the_fields_of_its_requests_service_also_in_a_bulk(bench, passes):
    asked = request("heating/hall", 1, b"\1warm"), request("math/average", 2, READING * 2)
    answers = response(2, bytes.fromhex("4035800000000000")), response(1, READING)
    record(
        bench,
        wire.Bulk(packets=[message("door/bell", b"bad"), *asked]),
        wire.Bulk(packets=[*answers]),
        response(3, READING),
        request("math/average", 1, b""),
        response(1, READING),
    )
    fields = """heat.request.note heat.response.battery average.request.value.celsius
        average.response.value"""
    names = " ".join(f"tbus.house.{each}" for each in fields.split())
    where = (
        'tbus.house.heat.request.mode == "eco" or tbus.house.heat.response.celsius > 21 '
        "or tbus.bad_payload"
    )
    assert bench.rows(f"frame.time_relative {names}", *passes, where=where) == [
        ["0.000000000", "warm", "", "21.5,21.5", ""],
        ["1.000000000", "", "80", "", "21.5"],
        ["4.000000000", "", "", "", ""],
    ]
