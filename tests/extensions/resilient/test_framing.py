"""The frames' schema, the codec that is rendered from it, and tbus-decode."""

import json
import subprocess

import pytest
from construct import ConstructError

from tbus.codec import MalformedPacket
from tbus.codec.loading import load
from tbus.spec import Dialect
from tbus.spec.protocols.retcp.packets import FRAMES
from tbus.spec.protocols.tbus.protocol import tbus
from tests.conformance.running import BIN

retcp = load(*tbus(None, ["resilient"]).carriers)
NAMED = {"connection_id": 1, "validity": 2, "window": 3, "peer_name": "n"}
VALID = {
    "10 0e 00000001 00000002 0003 0004 016e": retcp.Conn(first_sequence=4, **NAMED),
    "13 0e 00000001 00000002 0003 0005 016e": retcp.Conn(
        ack=True, reconn=True, ack_number=5, **NAMED
    ),
    "17 0d 00000001 00000002 0003 01 016e": retcp.Conn(
        ack=True, reconn=True, rset=True, reason=1, **NAMED
    ),
    "20 04 ffff c000": retcp.Data(sequence=0xFFFF, payload=b"\xc0\0"),
    "21 06 0001 0002 c000": retcp.Data(ack=True, sequence=1, ack_number=2, payload=b"\xc0\0"),
    "30 02 0102": retcp.Ack(ack_number=0x102),
    "40 00": retcp.Disconn(),
    "41 00": retcp.Disconn(ack=True),
}
MALFORMED = {
    "16 0d 00000001 00000002 0003 01 016e": "flags that conflict",
    "21 02 0001": "runs past",
    "31 02 0001": "reserved flag",
    "40 01 00": "left over",
}


def struct_for(data):
    return FRAMES[(data[0] >> 4) - 1]


@pytest.mark.parametrize(("text", "frame"), VALID.items())
def test_the_codec_and_construct_agree_with_literal_bytes(text, frame):
    data = bytes.fromhex(text)
    assert retcp.CODEC.encode(frame) == data
    assert retcp.CODEC.decode(data) == frame
    assert struct_for(data).build(struct_for(data).parse(data)) == data


@pytest.mark.parametrize(("text", "why"), MALFORMED.items())
def test_both_refuse_a_malformed_frame(text, why):
    data = bytes.fromhex(text)
    with pytest.raises(MalformedPacket, match=why):
        retcp.CODEC.decode(data)
    with pytest.raises(ConstructError):
        struct_for(data).parse(data)


def test_frames_follow_the_dialect():
    little = load(*tbus(Dialect(byte_order="little"), ["resilient"]).carriers)
    assert little.CODEC.encode(little.Ack(ack_number=0x102)).hex() == "30020201"


def test_the_module_has_its_own_constants_and_none_of_tbus():
    assert retcp.DEFAULT_PORT == 5045
    assert not {"WILDCARD", "Transition", "Publish"} & set(vars(retcp))


def test_an_extension_without_frames_has_no_second_schema():
    assert tbus(None, ["errors"]).carriers == ()


def decode(*arguments):
    done = subprocess.run([BIN / "tbus-decode", *arguments], capture_output=True, text=True)
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]


def test_decode_reads_the_packets_in_a_frame_with_the_other_extensions():
    with_token = "20 0a 0001 1406003c01610174"
    code, [frame, ack] = decode("--extension", "resilient,auth", with_token, "30020001")
    assert (code, frame["carried"][0]["token"]) == (0, "t")
    assert ack == {"type": "ACK", "ack_number": 1}
    code, [frame] = decode("--extension", "resilient", with_token)
    assert (code, frame["carried"][0]["malformed"]) == (1, "reserved flag bit")
