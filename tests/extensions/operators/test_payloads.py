"""Which payloads are numbers, and what a subscriber is told of the rest."""

import struct

import pytest

from tbus.codec.wire import CODEC
from tests.extensions.operators.steps import NOTICE, Bench, outline, results
from tests.reference_broker.rig import MIB

NUMBERS = {
    "23,5": "23.5", "0,125": "0.125", "-0,125": "-0.125", "1,00": "1", "1,0005": "1.0005",
    "1234,567": "1234.567", "1.000": "1", "999.999": "999.999", ".5": "0.5", "-.5": "-0.5",
    ",500": "0.5", "5.": "5", "+5": "5", "007": "7", "1E+3": "1000", "1e-0003": "0.001",
    "0e9999999999999999999999": "0", "\ufeff21": "21", "21\r\n": "21", "21\n\0": "21",
    "\N{MINUS SIGN}3,5": "-3.5", '"21.5"': "21.5", '"\\u22123"\n': "-3", " " * 100 + "1": "1",
    "9007199254740993": "9007199254740993", "21.5\n".encode("utf-16"): "21.5",
    **{CODEC.encode_string(text): text for text in ("5", "-42", "123456789", str(2**64 - 1))},
}  # fmt: skip
AMBIGUOUS = ["1,000", "2,500", "-12,345", "999,999", "001,000", "1,000e3", "1.000,5", "1,000.5"]
AMBIGUOUS += ["1 000", "1\u202f000,5", "1'000", "1,000,000", "1.000.000", "1,00,000", '"1,000"']
OTHERS = ["99 C", "€5", "50%", "", ".", "true", "null", "NaN", "inf", "0x1", "1_0", "٣", "1\n2"]
OTHERS += ["[1,5]", '{"t":99}', '"', "1e101", "1e-999", "1e" + "9" * 30, "9" * 65, "1" + " " * MIB]
OTHERS += [b"\xff", struct.pack("<i", 49), struct.pack(">i", 49), struct.pack("<d", 2.5), b"\0035"]


def got(block, *payloads):
    bench = Bench()
    subscriber = bench.subscriber(f"{block}/t")
    bench.publish("t", *payloads)
    return results(subscriber)


def test_numbers_as_programs_and_files_write_them():
    assert got("$NEQ;0.1", *NUMBERS) == list(NUMBERS.values())


@pytest.mark.parametrize("block", ["$SUM", "$GT;0", "$SUM$NUMERIC"])
def test_what_is_ambiguous_is_not_guessed(block):
    for text in AMBIGUOUS:
        [notice] = got(block, text)
        assert notice.startswith(f"{NOTICE}'t' sent ") and "ambiguous" in notice


def test_an_ambiguous_argument_is_refused():
    bench = Bench()
    for text in AMBIGUOUS[:-1]:
        answer = bench.answer(f"$GT;{text}/t")
        assert answer.reason == 143 and "ambiguous" in answer.reason_string


def test_what_is_no_number_brings_a_short_notice():
    for payload in OTHERS:
        [notice] = got("$COUNT", payload)
        assert notice.startswith(NOTICE) and notice.isprintable() and len(notice) < 200
    assert got("$GT;5", "99 C") == [f"{NOTICE}'t' sent '99 C', which is no number"]
    assert "$FIELD" in got("$GT;5", '{"t":99}')[0]


@pytest.mark.parametrize(
    ("path", "payload", "expected"),
    [
        ("t", '{"t":99,"u":1}', "99"),
        ("t", '\ufeff{"t": "23,5"}\0', "23.5"),
        ("t", '{"t":0.12345678901234567890123}', "0.12345678901234567890123"),
        ("air.1.t", '{"air":[{"t":1},{"t":2}]}', "2"),
        ("0", '{"0":7,"u":1,"u":2}', "7"),
        ("pm2%2E5.m%2Fs", '{"pm2.5":{"m/s":3}}', "3"),
        ("t", CODEC.encode_string('{"t":4}'), "4"),
        ("t", '{"u":1}', "without the field 't'"),
        ("t.0", '{"t":12}', "without the field"),
        ("2", "[1,2]", "without the field"),
        ("t", '{"t":true}', "is no number"),
        ("t", '{"t":null}', "is no number"),
        ("t", '{"t":NaN}', "is no number"),
        ("t", '{"t":"1,000"}', "ambiguous"),
        ("t", '{"t":1,"t":2}', "twice"),
        ("t", '{"t":1', "no JSON"),
        pytest.param("0", "[" * 100_000, "no JSON", id="deep"),
        pytest.param("0", "[1" + " " * MIB + "]", "more than", id="large"),
    ],
)
def test_a_field_is_picked(path, payload, expected):
    [result] = got(f"$FIELD;{path}", payload)
    assert result == expected if expected[0].isdigit() else expected in result.split(NOTICE)[1]


@pytest.mark.parametrize("block", ["$FIELD", "$FIELD;a..b", "$FIELD;t$SUM", "$NUMERIC;1"])
def test_a_bad_pick_is_refused(block):
    assert Bench().answer(f"{block}/t").reason == 143


def test_numeric_passes_over_other_payloads_on_request():
    bench = Bench()
    plain, picked = (bench.subscriber(f"$SUM$NUMERIC{each}/+") for each in ("", "$FIELD;t"))
    for topic, payload in ("a", 1), ("b", 2), ("c", '{"t":5}'), ("d", '{"u":1}'), ("a", "off"):
        bench.publish(topic, payload)
    assert (outline(plain), outline(picked)) == ("1 3 2", "5")
