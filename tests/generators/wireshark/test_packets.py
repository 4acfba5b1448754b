"""What the dissector makes of single packets."""

import re
import subprocess
from pathlib import Path

import pytest

from tbus.codec import codec_for, wire
from tbus.spec.protocols.tbus.protocol import tbus
from tests.dialects import ALL_DIFFERENT, DEFAULT
from tests.generators.wireshark.corpus import corpus
from tests.generators.wireshark.probe import decode
from tests.shared_files import read_vectors

encode = codec_for().encode

LUA_GLOBALS = {
    *("error", "io", "ipairs", "math", "next", "pairs", "pcall"),
    *("string", "table", "tonumber", "tostring", "type"),
}
WIRESHARK_GLOBALS = {
    *("DESEGMENT_ONE_MORE_SEGMENT", "DissectorTable", "NSTime", "Pref", "Proto", "ProtoExpert"),
    *("ProtoField", "base", "expert", "frametype", "set_plugin_info"),
    *("Dissector", "Field", "Int64", "UInt64"),
}


def record(bench, *packets):
    with bench.recording() as connect:
        client, _ = connect(0)
        for packet in packets:
            client.send(0, packet if isinstance(packet, bytes) else encode(packet))


def test_agrees_with_the_vectors():
    vectors = read_vectors("packet") + read_vectors("malformed")
    decoded = decode(tbus(DEFAULT), [bytes.fromhex(each["hex"]) for each in vectors])
    assert decoded == [each.get("packet") for each in vectors]


@pytest.mark.parametrize("dialect", [DEFAULT, ALL_DIFFERENT], ids=["default", "all-different"])
def test_agrees_with_the_schema_on_valid_and_damaged_packets(dialect):
    verdicts = corpus(dialect)
    assert dict(zip(verdicts, decode(tbus(dialect), [*verdicts]), strict=True)) == verdicts


@pytest.mark.parametrize("compiler", ["luac5.2", "luac5.4"])
def test_compiles_and_touches_no_global_of_its_own(bench, compiler):
    command = [compiler, "-p", "-l", bench.script]
    listing = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    assert not re.findall(r"SETTABUP.*_ENV.*", listing)
    used = set(re.findall(r'GETTABUP.*_ENV "(\w+)"', listing))
    assert used >= LUA_GLOBALS and used <= LUA_GLOBALS | WIRESHARK_GLOBALS


def test_reason_filters_by_number_and_is_named_for_its_packet(bench):
    record(
        bench,
        wire.Connack(reason=0),
        wire.Disconnect(reason=0),
        wire.Suback(packet_id=1, reason=143),
        wire.Disconnect(reason=143),
    )
    where = 'tbus.reason == 0 or (tbus.reason == 143 and tbus.type == "DISCONNECT")'
    assert bench.rows("tbus.type tbus.reason tbus.reason.name", where=where) == [
        ["2", "0", "Success"],
        ["14", "0", "Normal"],
        ["14", "143", "Unknown"],
    ]


def test_text_stays_text(bench):
    topics = ["a", "a\0b", '%s%n%1"\n\x1b', "ž" + "€" * 30]
    record(bench, *(wire.Publish(topic=topic, payload=b"") for topic in topics))
    assert bench.rows("_ws.col.Info", where='tbus.topic != "a"') == [
        [r'PUBLISH topic="a\x00b" (0 bytes)'],
        [r'PUBLISH topic="%s%n%1\"\x0a\x1b" (0 bytes)'],
        ['PUBLISH topic="ž' + "€" * 15 + '"... (0 bytes)'],
    ]


def test_info_lists_the_packets_of_a_segment_and_the_fault(bench):
    ping = wire.Pingreq()
    record(bench, encode(wire.Bulk(packets=[ping] * 7)) + bytes.fromhex("c00100") + encode(ping))
    assert bench.rows("_ws.col.Info _ws.expert.message") == [
        [
            "BULK {" + "PINGREQ, " * 5 + "and 2 more}, "
            "PINGREQ [Malformed: bytes left over], PINGREQ",
            "Malformed packet: bytes left over, at byte 2",
        ]
    ]


def test_huge_bulk_is_listed_in_part(bench):
    record(bench, wire.Bulk(packets=[wire.Pingreq()] * 20001))
    [[types]] = bench.rows("tbus.type", where="tbus.unlisted")
    assert types == "6" + ",12" * 20000


@pytest.mark.parametrize("option", ["-otbus.port:5999-6001", "-dtcp.port==6000,tbus"])
def test_another_port_can_be_chosen(bench, option):
    with bench.recording(port=6000) as connect:
        connect(0)[0].send(0, encode(wire.Pingreq()))
    assert bench.rows("tbus.type", option) == [["12"]]


def test_lua_5_4_reads_packets_as_lua_5_2_does(bench):
    stand_in = Path(__file__).with_name("stand_in.lua")
    lines = "".join(data.hex() + "\n" for data in corpus(DEFAULT)).encode()
    old, new = (
        subprocess.check_output([lua, stand_in, bench.script], input=lines).split(b"\n")[:-1]
        for lua in ("lua5.2", "lua5.4")
    )
    assert len(old) == len(corpus(DEFAULT))
    assert new == old
