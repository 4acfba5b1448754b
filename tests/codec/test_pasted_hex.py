"""What other tools print for a packet decodes as that packet, or the message names the cause."""

import json
import subprocess

import pytest

from tbus.codec.decode.cli import decode
from tbus.codec.decode.hex_text import pastes, unwrapped
from tbus.codec.wire import CODEC, Pingreq, Publish
from tbus.common.errors import CannotDo

# Text that looks like hex, like a comment and like a dump's frame; then lines that repeat.
PAYLOADS = [
    b"hi",
    b"ab cd  ef 12 |{/*",
    b"x" * 9 + b"61 62  ab",
    bytes(100) + b"cafe",
    b"\xff" * 41,
]
STREAMS = [
    CODEC.encode(Publish(topic="a/b", payload=each)) + CODEC.encode(Pingreq()) * pings
    for each in PAYLOADS
    for pings in (0, 1)
]
TOOLS = [
    *("xxd", "xxd -u -g1", "xxd -g4 -c8", "xxd -p", "xxd -p -c8", "xxd -i", "xxd -i /dev/stdin"),
    *("hexdump", "hexdump -C", "hexdump -x", "od", "od -b", "od -x", "od -t x1", "od -Ad -t x1"),
    *("od -Ax -t x1z", "od -An -v -t x1"),
]


def printed(tool, data):
    return subprocess.run(tool.split(), input=data, capture_output=True, check=True).stdout.decode()


def read(text):
    return [each.data for each in unwrapped(pastes(text.splitlines()), CODEC.frame_end)]


@pytest.mark.parametrize("tool", TOOLS)
def test_dump_of_a_real_tool_gives_its_bytes(tool):
    for data in STREAMS:
        assert b"".join(found := read(printed(tool, data))) == data
        assert found[0].startswith(CODEC.encode(CODEC.decode_at(data)[0]))


@pytest.mark.parametrize(
    "text",
    [
        "0000   30 07 03 61 2f 62 00 68 69",
        "0000   30 07 03 61 2f 62 00 68 69                        0..a/b.hi\r\n",
        "0040   30 07 03 61 2f 62 00 68  69       0\xb7\xb7a/b\xb7h i",
        "\t0x0000:  3007 0361 2f62 0068 69                   0..a/b.hi",
        '"\\x30\\x07\\x03\\x61" \\\n"\\x2f\\x62\\x00\\x68\\x69"',
        "/* Frame (9 bytes) */\nchar peer0_0[] = { /* Packet 4 */\n"
        "0x30, 0x07, 0x03, 0x61, /* 0..a */\n0x2f, 0x62, 0x00, 0x68, 0x69 };",
        "[48, 7, 3, 97, 47, 98, 0, 104, 105]",
        r"b'0\x07\x03a/b\x00hi'",
    ],
)
def test_paste_decodes_as_an_argument(text, capsys):
    assert decode([text]) == 0
    assert json.loads(capsys.readouterr().out)["payload"] == "6869"


def test_dumps_and_lines_that_are_apart_stay_apart():
    first, second = STREAMS[2], STREAMS[4]
    assert read(printed("xxd", first) + printed("xxd", second) + "c000") == [
        first,
        second,
        b"\xc0\0",
    ]
    assert read(f"{first[:10].hex()}\nc000\n") == [first[:10], b"\xc0\0"]
    assert read(f"{first[:-2].hex()}\n\nc000\n") == [first[:-2], b"\xc0\0"]


FRAME = bytes(12) + bytes.fromhex("0800 4500 0031 0000 0000 4006") + bytes(22) + b"\x50" + bytes(7)


@pytest.mark.parametrize(
    ("tool", "edit", "cause"),
    [
        ("xxd", lambda text: text.replace("\n", " "), "line breaks"),
        ("od -t x1", lambda text: text.replace("\n", " "), "line breaks"),
        ("xxd", lambda text: "\n".join(text.splitlines()[::2]), "line missing"),
        ("xxd -e", str, "swapped"),
        ("od -An -v -x", str, "swapped"),
        ("od -An", str, "octal"),
        ("od -c", str, "shows characters"),
        ("xxd -i /dev/stdin", lambda text: text[:80], "never ends"),
    ],
)
def test_paste_that_cannot_be_read_names_its_cause(tool, edit, cause):
    with pytest.raises(CannotDo, match=cause):
        decode([edit(printed(tool, STREAMS[8]))])


def test_whole_frame_is_not_called_malformed():
    with pytest.raises(CannotDo, match="first 54 bytes"):
        decode([printed("hexdump -C", FRAME + STREAMS[0])])
