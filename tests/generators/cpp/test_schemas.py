"""The generic C++ codec agrees with the Python one on protocols that are not TBus."""

import re

import construct as c
import pytest
from construct import len_, this

from tbus.generators.codecs import cpp
from tbus.spec.protocol import Protocol
from tbus.spec.schema import SchemaError
from tbus.spec.schema.model import AnyMessage
from tests import schemas
from tests.generators.cpp.building import ADDRESS, HERE
from tests.generators.cpp.probing import ask, assert_as_in_python

pytestmark = pytest.mark.xdist_group("cpp-schemas")


class Inner(c.Construct):
    def describe(self, site):
        return AnyMessage(("BOX",))


# fmt: off
# Arithmetic that overflows 64 bits or rounds a negative number, and names that C has taken.
TIME = "Time" / c.Struct(
    "linux" / c.Int64ub * "Ends in a trigraph ??/",
    "EOF" / c.Int64sb,
    "area" / c.Computed(this.linux * this.linux * this.EOF),
    "st_mtime" / c.If((this.area // 7 - (this.EOF << 40)) % 5 > 1, c.Int8ub),
    "stMtime" / c.If((this.area >> 9 ^ this.linux | -this.EOF) & 6, c.Int8ub),
    "delete" / c.If((this.EOF // 3 + this.EOF % 4 + (this.EOF >> 2)) & 1, c.Int8ub),
    "stdin" / c.If((this.linux >= 0) & (this.linux % 3 == 1) & (this.area < 2**70), c.Int8ub),
    "rest" / c.Bytes(this.linux * 2 + this.EOF),
)
# The shapes that need a C++ type of their own.
NESTED = (
    "LEAF" / c.Struct(
        "kind" / c.Const(1, c.Int8ub),
        "size" / c.Rebuild(c.Int8ub, len_(this.note.text)),
        "bits" / c.PrefixedArray(c.Int8sb, c.Flag),
        "mark" / c.Bytes(1),
        "note" / c.If(this.mark != b"\0", c.Struct("text" / c.CString("utf_16_be"))),
        "level" / c.Int8ub,
        "either" / c.If(this.level, c.Switch(this.mark, {
            b"a": c.IfThenElse(this.level > 2, c.Int8ub, c.Float32b),
        })),
    ),
    "BOX" / c.Struct("kind" / c.Const(2, c.Int8ub), "inner" / c.Prefixed(c.Int8ub, Inner())),
)
# fmt: on


def time_packet(linux, eof):
    values = dict.fromkeys(("st_mtime", "stMtime", "delete", "stdin"), 1)
    return TIME.build(values | {"linux": linux, "EOF": eof, "rest": bytes(2 * linux + eof)})


SAMPLES = {each: schemas.samples(each) for each in schemas.PROTOCOLS.values()} | {
    Protocol(title="Time", port=1, packets=(TIME,)): [
        time_packet(linux, extra - 2 * linux)
        for linux in (1, 7, 2**31 + 5, 2**62 - 3, 2**62)
        for extra in range(3)
    ],
    Protocol(title="Nested", port=1, packets=NESTED): [
        bytes.fromhex(text)
        for text in (
            "02 06 01 00 01 01 00 00",
            "01 04 02 0100 61 d83dde8c 0000 03 07",
            "01 02 00 61 0041 0000 01 3f800000",
            "01 02 00 62 0041 0000 01",
        )
    ],
}
each_protocol = pytest.mark.parametrize("protocol", SAMPLES, ids=lambda each: each.name)


def probed(protocol, inputs):
    """One program serves every test, and runs schema_checks.hpp whenever it starts."""
    first = {each.title: packets[0] for each, packets in SAMPLES.items() if " " not in each.title}
    first["Box"] = first.pop("Nested")
    constants = (f'const auto k{name} = probe::fromHex("{first[name].hex()}");\n' for name in first)
    checks = "".join(constants) + (HERE / "schema_checks.hpp").read_text("utf-8")
    return ask(tuple(SAMPLES), protocol, inputs, *ADDRESS, checks=checks)


@each_protocol
def test_valid_packet_is_read_and_written_as_in_python(protocol):
    for data, answer in zip(SAMPLES[protocol], probed(protocol, SAMPLES[protocol]), strict=True):
        assert answer.get("encoded") == data.hex(), answer
        assert_as_in_python(protocol, data, answer)


@each_protocol
def test_damaged_packet_is_judged_as_in_python(protocol):
    inputs = schemas.damaged(protocol, SAMPLES[protocol])
    answers = probed(protocol, inputs)
    for data, answer in zip(inputs, answers, strict=True):
        assert_as_in_python(protocol, data, answer)
    assert any("fault" in each for each in answers)


def test_output_says_nothing_of_tbus():
    for protocol in SAMPLES:
        for name, text in cpp.render(protocol).items():
            assert not re.search("tbus|publish|bulk|broker", name + text, re.IGNORECASE)


def test_expression_too_wide_to_work_out_is_refused():
    square = this.n * this.n
    packet = "Huge" / c.Struct("n" / c.Int64ub, "data" / c.Bytes(square * square * square * square))
    with pytest.raises(SchemaError, match="can need over 510 bits"):
        cpp.render(Protocol(title="Huge", port=1, packets=(packet,)))
