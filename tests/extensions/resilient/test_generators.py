"""What the generators make of a second schema: in real tshark, in Scapy and on the site."""

import re
import subprocess
import sys

import pytest

from tbus.codec import codec_for, wire
from tbus.codec.loading import load
from tbus.generators.site.annotation import annotated
from tbus.generators.targets import READERS, generate
from tbus.generators.vectors.examples import examples
from tbus.spec import Dialect
from tbus.spec.protocols.retcp.protocol import retcp
from tbus.spec.protocols.tbus.protocol import tbus
from tests.conformance.running import BIN, ROOT
from tests.generators.wireshark.probe import Bench

NAMES = ("auth", "resilient")
OTHER = Dialect(byte_order="little", varint_order="high-first")
WITH_TOKEN = bytes.fromhex("1406000001610174")


def record(folder, dialect):
    bench = Bench(tbus(dialect, NAMES), folder)
    for target in READERS:
        for name, text in generate(target, tbus(dialect, NAMES)).items():
            (folder / name).write_text(text, "utf-8")
    frames, encode = load(retcp(tbus(dialect))), codec_for(dialect).encode
    named = {"connection_id": 1, "validity": 0, "window": 0, "peer_name": "n"}
    request = wire.Publish(request=True, topic="t", packet_id=7, payload=bytes(2000))
    response = wire.Publish(response=True, response_destination="a", packet_id=7)
    with bench.recording(frames.DEFAULT_PORT) as connect:
        client, broker = connect(0)
        for end, *sent in [
            (broker, frames.Conn(ack=True, reconn=True, rset=True, reason=1, **named)),
            (client, frames.Data(sequence=258, payload=WITH_TOKEN + encode(wire.Pingreq()))),
            (client, frames.Data(sequence=259, payload=encode(request))),  # two segments
            (broker, frames.Ack(ack_number=259), frames.Data(sequence=1, payload=encode(response))),
            (client, frames.Data(sequence=260, payload=encode(request)[:9])),
        ]:
            end.send(0, b"".join(map(frames.CODEC.encode, sent)))
        client.send(0, b"\x31\x02\0\0")
    return bench


@pytest.mark.parametrize("dialect", [Dialect(), OTHER], ids=["default", "other"])
def test_tshark_shows_frames_and_the_packets_in_them(tmp_path, dialect):
    fields = "retcp.sequence tbus.type tbus.token tbus.request_in _ws.col.Info"
    script = f"-Xlua_script:{tmp_path}/retcp.lua"
    rows = record(tmp_path, dialect).rows(fields, script, where="retcp")
    assert [row[:3] for row in rows] == [
        ["", "", ""],
        ["258", "1,12", "t"],
        ["259", "3", ""],
        ["1", "3", ""],
        ["260", "3", ""],
        ["", "", ""],
    ]
    reset, _, _, answer, cut_off, malformed = (row[-1] for row in rows)
    assert reset.startswith("CONN Ack Reconn Rset") and "UnknownSession" in reset
    assert answer.startswith("ACK ack_number=259, DATA sequence=1 (9 bytes), PUBLISH Response")
    assert rows[3][3], "the response is linked to its request"
    assert cut_off.endswith("[Incomplete]")
    assert malformed == "ACK [Malformed: reserved flag bit]"


def test_the_dissector_of_frames_works_alone(tmp_path):
    bench = record(tmp_path, Dialect())
    bench.script = tmp_path / "retcp.lua"
    assert bench.rows("retcp.payload", where="retcp.sequence == 258") == [["1406000001610174c000"]]


def test_scapy_reads_and_builds_frames(tmp_path):
    record(tmp_path, OTHER)
    program = """if True:
        from scapy.layers.l2 import Ether
        from scapy.sendrecv import sniff
        from scapy.sessions import TCPSession
        from retcp_scapy import *
        for segment in sniff(offline="bus.pcap", session=TCPSession):
            for frame in retcp_packets(segment):
                print(frame.name, *(packet.name for packet in carried_packets(frame)), sep=", ")
        print(bytes(ReTCPData(ack=1, sequence=1, ack_number=2, load=b"\\xc0\\0")).hex())
    """
    shown = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert shown.splitlines() == [
        "ReTCP CONN",
        "ReTCP DATA, TBus CONNECT, TBus PINGREQ",
        "ReTCP DATA, TBus PUBLISH",
        "ReTCP ACK",
        "ReTCP DATA, TBus PUBLISH",
        "ReTCP DATA, TBus malformed",
        "ReTCP malformed",
        "210601000200c000",
    ]


def test_the_command_writes_both_files_and_leaves_the_plain_one_alone(tmp_path):
    command = [BIN / "tbus-gen", "wireshark", "--out", tmp_path, "--extension", "resilient"]
    assert "retcp.lua" in subprocess.check_output(command, text=True)
    plain = generate("wireshark", tbus())["tbus.lua"]
    assert (tmp_path / "tbus.lua").read_text("utf-8") == plain
    assert (tmp_path / "retcp.lua").exists()
    command[1] = "broker"
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 2 and "no built-in extensions" in refused.stderr


@pytest.mark.parametrize("dialect", [Dialect(), OTHER], ids=["default", "other"])
def test_the_site_explains_every_frame_down_to_its_packets(dialect):
    [carrier] = tbus(dialect, NAMES).carriers
    assert all(examples(carrier, frame) for frame in carrier.schema.messages)
    lines = annotated(carrier, examples(carrier, carrier.schema.message("DATA"))[0].content)
    meanings = {(line.name, line.depth): line.meaning for line in lines}
    assert (meanings["Sequence", 0], meanings["Topic", 1]) == ("42", '"a/b"')


def test_no_generator_of_readers_or_pages_knows_this_extension():
    folders = [
        ROOT / "site/templates",
        ROOT / "generators/dissectors",
        ROOT / "generators/site",
        ROOT / "generators/tbus/site",
    ]
    paths = [path for folder in folders for path in folder.rglob("*.*") if path.suffix != ".pyc"]
    assert len(paths) > 30
    assert not [path for path in paths if re.search(rb"(?i)retcp|resilient", path.read_bytes())]
