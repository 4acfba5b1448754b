"""From a capture to the tables and the summary, for a schema file and for MQTT."""

import json
import re
import subprocess

import pytest

from tbus.generators.vectors.examples import examples
from tbus.spark import AnalysisError, read_packets
from tbus.spark.generic.report import render_report, summary_lines
from tbus.spec import Dialect
from tbus.spec.loading import load_protocol
from tests.schemas import PROTOCOLS, samples
from tests.spark.generic.example import data, from_file, hello, packet
from tests.spark.pipeline import analyzed_as, run_as, run_stages
from tests.spark.streams.scene import Scene, assert_row

CONNECT_3, CONNECT_5 = (each.handshake[0] for each in load_protocol("mqtt").variants)
PUBLISH = bytes.fromhex("30 05 0001 74 00 70")  # in version 5, the zero is its lack of properties
PUBACK_5 = bytes.fromhex("40 03 0001 10")


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


@pytest.fixture(scope="module")
def sensor(tmp_path_factory):
    return from_file(tmp_path_factory.mktemp("schema"))


def column(rows, name):
    return [row[name] for row in rows]


def test_a_schema_file(scene, sensor):
    link = scene.open(broker_port=7000)
    link.client.send(hello(), data(1, -2))
    link.broker.send(packet(9, b"\xff"))
    link.close()
    result = analyzed_as(sensor, scene.save())
    nothing = {"name": None, "values": None, "_binary": None}
    assert column(result.packets, "fields") == [
        {"kind": "9", "body": nothing | {"_binary": b"\xff"}},
        {"kind": "hello", "body": nothing | {"name": "hall"}},
        {"kind": "data", "body": nothing | {"values": [1, -2]}},
    ]
    assert_row(result.packets[2:], type="data", size=15, offset=10, frame=4, resynced=False)
    assert_row(
        result.connections, server_port=7000, client_packets=2, server_bytes=6, ended_by="client"
    )
    assert sorted(column(result.summary["packet_types"], "type")) == ["9", "data", "hello"]
    assert result.summary["headline"]["text"] == "3 packets, all well-formed"


@pytest.mark.parametrize("name", ["sensor", "packed", "lists"])
@pytest.mark.parametrize(("segment_size", "batch_rows"), [(None, 1000), (7, 30)])
def test_every_packet_has_a_row_however_tcp_cuts_it(scene, name, segment_size, batch_rows):
    protocol = PROTOCOLS[name]
    link, sent = scene.open(broker_port=protocol.port), samples(protocol)
    if segment_size:
        _, end = link.client.write(*sent)
        for start in range(0, end, segment_size):
            link.client.carry(start, min(start + segment_size, end))
    else:  # enough whole segments to be cut at once, and then one that ends inside a packet
        for _ in range(70):
            link.client.send(*sent)
        start, end = link.client.write(*sent)
        link.client.carry(start, end - 1)
        link.client.carry(end - 1, end)
        sent = sent * 71
    result = analyzed_as(protocol, scene.save(), batch_rows=batch_rows)
    assert column(result.packets, "size") == list(map(len, sent))
    assert result.summary["headline"]["severity"] == "ok"


def test_each_side_has_its_own_packets(scene, tmp_path):
    protocol = from_file(
        tmp_path,
        "from construct import *\nPORT = 7000\n"
        "FROM_CLIENT = Struct('id' / CString('utf8'))\n"
        "FROM_SERVER = Struct('id' / Int16ub, 'ok' / Flag)\n",
    )
    link = scene.open(broker_port=7000)
    link.client.send(b"a\0")
    link.broker.send(b"\0\7\1")
    rows = analyzed_as(protocol, scene.save()).packets
    assert [(row["variant"], row["fields"]) for row in rows] == [
        ("from_server", {"id": {"_text": None, "_integer": 7}, "ok": True}),
        ("from_client", {"id": {"_text": "a", "_integer": None}, "ok": None}),
    ]


def test_a_malformed_packet_is_reported_and_reading_goes_on(scene, sensor):
    link = scene.open(broker_port=7000)
    link.client.send(hello(b"\xff"), hello())
    link.client.send(data(1))
    result = analyzed_as(sensor, path := scene.save())
    assert column(result.packets, "offset") == [7, 17]
    assert not any(column(result.packets, "resynced"))
    assert_row(result.connections, malformed_packets=1, unread_bytes=7)
    where = {"file": str(path), "frame": 4, "offset": 0, "field": "body.name", "byte": 6}
    assert_row(result.summary["first_malformed"], why="bad UTF-8", hex="010000000201ff", **where)
    assert result.summary["malformed_by_reason"] == [
        {"field": "body.name", "why": "bad UTF-8", "packets": 1}
    ]


@pytest.mark.parametrize("has_handshake", [True, False])
def test_malformed_packets_in_a_row_and_unnamed_types_share_a_segment(scene, sensor, has_handshake):
    link = (scene.open if has_handshake else scene.link)(broker_port=7000)
    link.client.send(hello(), packet(9, b"?"))
    link.client.send(hello(b"\xff"), packet(2, b"\0\3abcd"), packet(8, b"?"), data(1))
    result = analyzed_as(sensor, scene.save())
    assert column(result.packets, "type") == ["hello", "9", "8", "data"]
    assert column(result.packets, "resynced") == [not has_handshake] * 2 + [True] * 2
    assert column(result.summary["first_malformed"], "field") == ["body.name", "body.values[1]"]


def test_no_packet_is_invented_behind_a_length_that_is_too_short(scene, sensor):
    link, one = scene.open(broker_port=7000), data(*[0] * 6)
    link.client.send(one[:4] + b"\6" + one[5:])
    link.client.send(hello())
    assert_row(analyzed_as(sensor, scene.save()).packets, type="hello", resynced=True)


def test_an_absurd_length_is_malformed_and_what_follows_is_marked(scene, sensor):
    link = scene.open(broker_port=7000)
    for each in hello(), b"\2\xff\xff\xff\xff", data(1), data(2):
        link.client.send(each)
    result = analyzed_as(sensor, scene.save())
    assert column(result.packets, "resynced") == [False, True, True]
    assert_row(result.summary["first_malformed"], why="a packet of over 300,000,000 bytes", byte=1)


@pytest.mark.parametrize("is_late", [True, False], ids=["late start", "gap"])
@pytest.mark.parametrize("values", [[0] * 12, range(12), [1, 7, 2, 6] * 3])
def test_no_packet_is_invented_from_the_middle_of_another(tmp_path, sensor, is_late, values):
    """Almost any bytes are a packet of this schema."""
    scene, one, firsts = Scene(tmp_path), data(*values), {}
    for missed in range(6, 26):
        link = scene.open(broker_port=7000)
        link.client.send(hello())
        start, end = link.client.write(*[one] * 5)
        link.client.carry(start, start + missed, captured=False)
        if is_late:
            scene.frames = [each for each in scene.frames if each.side not in vars(link).values()]
        link.client.carry(start + missed, end)
        firsts[link.client.port] = [] if is_late else [(len(hello()), False)]
    result = analyzed_as(sensor, scene.save())
    for connection in result.connections:
        rows = [row for row in result.packets if row["connection"] == connection["connection"]]
        expected = firsts[connection["client_port"]] + [(len(one), True)] * 4
        assert [(row["size"], row["resynced"]) for row in rows] == expected
    assert result.summary["resynced_packets"] == 4 * len(firsts)
    assert result.summary["headline"]["severity"] == "warning"


@pytest.mark.parametrize("name", ["sensor", "branches"])
def test_reading_goes_on_after_a_late_start_a_gap_and_a_malformed_packet(scene, name):
    protocol = PROTOCOLS[name]
    link, one = scene.open(broker_port=protocol.port), samples(protocol)[1]
    link.client.send(one[:3])
    scene.forget()
    link.client.send(one[3:])
    offsets = []
    for trouble, captured in (one, False), (b"\xff" * 9, True), (one[:4], True):
        for _ in range(4):
            offsets.append(len(link.client.stream) - 3)
            link.client.send(one)
        link.client.send(trouble, captured=captured)
    assert column(analyzed_as(protocol, scene.save()).packets, "offset") == offsets


def test_another_protocol_on_the_port_has_no_rows(scene, sensor):
    scene.open(broker_port=7000).client.send(b"GET / HTTP/1.1\r\n\r\n", hello())
    result = analyzed_as(sensor, scene.save())
    assert (result.packets, result.connections) == ([], [])
    assert_row(result.summary["other_protocols"], kind="HTTP", connections=1)


def test_nothing_on_the_port(scene, sensor):
    scene.open(broker_port=7001).client.send(hello())
    result = analyzed_as(sensor, scene.save())
    text = "\n".join(summary_lines(result.summary, "out"))
    assert text.startswith("No sensor packet was found on port 7000.")
    assert (
        "ports: 7001 (" in text and "--port" in text and "--port" in render_report(result.summary)
    )
    assert len(analyzed_as(sensor, scene.save(), ports=[7001]).packets) == 1


@pytest.mark.parametrize("batch_rows", [2, 1000])
def test_each_connection_has_its_own_version_of_mqtt(scene, batch_rows):
    old, new, unknown = (scene.open(broker_port=1883) for _ in range(3))
    old.client.send(CONNECT_3)
    new.client.send(CONNECT_5)
    unknown.broker.send(PUBLISH)
    unknown.client.send(PUBACK_5)
    old.client.send(PUBACK_5)
    for link in old, new, unknown:
        link.broker.send(PUBLISH)
    result = analyzed_as(load_protocol("mqtt"), scene.save(), batch_rows=batch_rows)
    rows = [row for row in result.packets if row["type"] == "PUBLISH"]
    assert [(row["variant"], row["fields"]["payload"]) for row in rows] == [
        *[("v311", b"\0p"), ("v5", b"p")] * 2
    ]
    assert column(result.connections, "client_packets") == [1, 1, 1]
    assert_row(result.summary["first_malformed"], field="PUBACK.body", why="bytes left over")


def test_direct_has_a_packet_table(scene):
    direct = load_protocol("direct")
    kinds = direct.schema.messages
    link = scene.open(broker_port=direct.port)
    for _ in range(70):  # enough to be decoded as columns
        link.client.send(*(examples(direct, kind)[0].content for kind in kinds))
    rows = analyzed_as(direct, scene.save()).packets
    assert column(rows, "type") == [kind.name for kind in kinds] * 70
    signal = rows[16]["fields"]
    assert (signal["topic"], signal["body"]) == (["trace", "call", ""], b"main")


@pytest.mark.parametrize("first_frame", [1, 2])
def test_public_mqtt_is_read_as_by_tshark(public_captures, tmp_path, first_frame):
    """From its second frame on, one connection lacks its CONNECT."""
    path, whole = tmp_path / "part.pcap", public_captures / "zeek-mqtt.pcap"
    subprocess.run(["editcap", "-r", whole, path, f"{first_frame}-99"], check=True)
    names = ("frame.number", "mqtt.msgtype", "mqtt.topic", "mqtt.clientid", "mqtt.msgid")
    command = ["tshark", "-r", path, "-Ymqtt", "-Tjson", *(f"-e{name}" for name in names)]
    frames = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    expected = [frame["_source"]["layers"] for frame in frames]
    mqtt, found = load_protocol("mqtt"), {}
    for row in analyzed_as(mqtt, path).packets:
        fields, layer = row["fields"], found.setdefault(row["frame"], {})
        topics = [fields["topic"], *column(fields["subscriptions"] or [], "topic_filter")]
        tag = mqtt.schema.message(row["type"]).tag
        own = (
            [row["frame"]] * (not layer),
            [tag],
            topics,
            [fields["client_id"]],
            [fields["packet_id"]],
        )
        for name, values in zip(names, own, strict=True):
            if texts := [str(each) for each in values if each is not None]:
                layer.setdefault(name, []).extend(texts)
    assert [found[frame] for frame in sorted(found)] == expected and len(expected) > 15


def test_the_result_replaces_that_of_tbus_and_never_speaks_of_it(scene, tmp_path):
    source = "from construct import *\nPORT = 7000\nPACKET = Struct('k' / Enum(Byte, **{'<b>': 1}),"
    protocol = from_file(tmp_path, source + " Const(b'!'))")
    link = scene.open(broker_port=7000)
    link.client.send(b"\1!", b"\1?", b"\1!")
    link.client.send(b"\1!", captured=False)
    link.client.send(b"\1!")
    scene.open(broker_port=7000).client.send(b"GET / HTTP/1.1\r\n\r\n")
    out = tmp_path / "out"
    run_stages([scene.save()], out)
    for _ in range(2):
        summary = run_as(protocol, [scene.save()], out)
    names = ["connections", "files", "packets", "report.html", "summary.json"]
    assert sorted(path.name for path in out.iterdir()) == names
    page = (out / "report.html").read_text()
    assert "&lt;b&gt;" in page and "must be b&#39;!&#39;" in page
    assert set(re.findall(r'href="#(\w+)"', page)) == set(re.findall(r'section id="(\w+)"', page))
    texts = page, (out / "summary.json").read_text(), *summary_lines(summary, "out")
    text = re.sub(r"(?s)<style>.*</style>|tbus-analyze", "", "\n".join(texts))
    assert not re.search("(?i)tbus|publish|broker", text.replace(str(tmp_path), ""))


def test_read_packets_refuses_what_is_no_protocol_or_conflicts_with_it(tmp_path):
    with pytest.raises(TypeError, match="Protocol, not 7"):
        read_packets(None, "a.pcap", protocol=7)
    with pytest.raises(AnalysisError, match="there is no file"):
        read_packets(None, "a.pcap", protocol=tmp_path / "gone.py")
    with pytest.raises(ValueError, match="not both"):
        read_packets(None, "a.pcap", protocol="mqtt", dialect=Dialect())
