"""MQTT as we read it and as tshark's own dissector does, on other people's traffic."""

import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from paho.mqtt.client import MQTTv5, MQTTv311
from scapy.sendrecv import sniff
from scapy.sessions import TCPSession

from bench.broker.servers import mosquitto
from tbus.codec.conversation import Conversation
from tbus.codec.plain import to_plain
from tbus.spec.loading import load_protocol
from tests.generators.scapy.probe import imported, plain_of
from tests.generators.wireshark.mqtt_traffic import CLIENT, SERVER, record
from tests.generators.wireshark.probe import Plugins

MQTT = load_protocol("mqtt")
# Each of our fields, with those that tshark has for it.
THEIRS = {
    "type": "msgtype",
    "length": "len",
    "dup": "dupflag",
    "qos": "qos",
    "retain": "retain",
    "protocol_name": "protoname",
    "protocol_level": "ver",
    "has_user_name": "conflag.uname",
    "has_password": "conflag.passwd",
    "will_retain": "conflag.retain",
    "will_qos": "conflag.qos",
    "has_will": "conflag.willflag",
    "clean_session clean_start": "conflag.cleansess",
    "keep_alive": "kalive",
    "client_id": "clientid",
    "will_topic": "willtopic",
    "will_payload": "willmsg",
    "user_name": "username",
    "password": "passwd",
    "session_present": "conack.flags.sp",
    "packet_id": "msgid",
    "topic subscriptions.topic_filter topic_filters": "topic",
    "payload": "msg",
    "subscriptions.qos": "sub.qos subscription_options_qos",
    "subscriptions.no_local": "subscription_options_nl",
    "subscriptions.retain_as_published": "subscription_options_rap",
    "subscriptions.retain_handling": "subscription_options_retain",
    "reason reasons": "conack.val suback.qos connack.reason_code puback.reason_code"
    " suback.reason_code unsuback.reason_code disconnect.reason_code",
    "properties.id will_properties.id": "property_id",
    "properties.value will_properties.value": "prop_number property.max_qos property.topic_alias",
    "properties.value_string properties.value_bytes properties.value.name properties.value.value": (
        "prop_string property.content_type prop_key prop_value"
    ),
}
TEXT_TO_THEM = ("password", "properties.value_bytes")


def packets_in(frames, layer, names):
    """For each packet, the values of the fields that `names` has, under their common name."""
    packets = []
    for packet in frames.iterfind(f"packet/proto[@name='{layer}']"):
        packets.append(values := {})
        for node in packet.iter("field"):
            name, text = node.get("name").removeprefix(f"{layer}."), node.get("show")
            assert name not in ("malformed", "incomplete")
            if name in TEXT_TO_THEM:
                text = bytes.fromhex(node.get("value")).decode()
            elif name == "property_id":
                text = str(int(text, 16))
            if name in names and text:
                values.setdefault(names[name], []).append(text)
    return packets


def as_ours(plugins, *options):
    names = {name: ours for ours in THEIRS for name in ours.split()}
    return packets_in(plugins.frames(*options), "mqtt_lua", names)


def as_theirs(pcap):
    pdml = subprocess.check_output(["tshark", "-n", "-r", pcap, "-Ymqtt", "-Tpdml", "-Jmqtt"])
    names = {name: ours for ours, theirs in THEIRS.items() for name in theirs.split()}
    return packets_in(ElementTree.fromstring(pdml), "mqtt", names)


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    return Plugins(tmp_path_factory.mktemp("mqtt"), MQTT)


@pytest.fixture(scope="module")
def connections():
    with mosquitto(nodelay=True) as broker:
        return [record(broker.port, version) for version in (MQTTv311, MQTTv5)]


def write(plugins, connections, port=None):
    with plugins.recording() as connect:
        for connection in connections:
            ends = connect(MQTT, port)
            for side, data in connection:
                ends[side].send(0, data)
            for end in ends:
                end.finish(0)


def test_public_capture(plugins, public_captures):
    shutil.copyfile(public_captures / "zeek-mqtt.pcap", plugins.pcap)
    theirs = as_theirs(plugins.pcap)
    assert len(theirs) == 20
    # It is of version 3.1, which we read as 3.1.1. That gave these bits other meanings.
    for packet in theirs:
        if packet["type"] == ["2"]:
            packet["session_present"] = ["0"]
        elif packet["type"] == ["8"]:
            assert (packet.pop("dup"), packet.pop("qos")) == (["0"], ["1"])
    assert as_ours(plugins) == theirs
    with imported(MQTT) as module:
        frames = sniff(offline=str(plugins.pcap), session=TCPSession)
        types = [[str(each.type)] for frame in frames for each in module.mqtt_packets(frame)]
    assert types == [each["type"] for each in theirs]


def test_mosquitto_and_paho_with_and_without_the_connect(plugins, connections):
    write(plugins, connections)
    theirs = as_theirs(plugins.pcap)
    assert {name for each in theirs for name in each} == set(THEIRS)
    # tshark needs the CONNECT, so its reading of the whole connections stands for the others too.
    write(plugins, [each[start:] for start in (0, 1, 2) for each in connections])
    later = [each for each in theirs if each["type"] != ["1"]]
    expected = theirs + later + [each for each in later if each["type"] != ["2"]]
    assert as_ours(plugins) == expected
    assert as_ours(plugins, "-2") == expected


# Both versions read the first PUBLISH, and only version 5 reads the long PUBACK.
PUBLISH, PUBACK, CONNECT_311 = "3005000161007a", "4003000110", "100c00044d5154540402003c0000"
UNSETTLED = [
    (CLIENT, bytes.fromhex(PUBLISH)),
    (SERVER, bytes.fromhex(PUBLISH + PUBACK[:4])),
    (SERVER, bytes.fromhex(PUBACK[4:] + PUBLISH)),
    (CLIENT, bytes.fromhex(PUBLISH)),
    (CLIENT, bytes.fromhex(CONNECT_311)),
]
UNSETTLED_IS = ["v311", "v311", "v5", "v5", "v5", "malformed"]


def test_second_pass_knows_no_more_than_the_first_and_a_new_connection_nothing(plugins):
    write(plugins, [UNSETTLED, UNSETTLED], port=20000)
    for passes in (), ("-2",):
        rows = plugins.rows("mqtt_lua.variant mqtt_lua.malformed", *passes)
        words = ",".join("malformed" if fault else variants for variants, fault in rows)
        assert words.split(",") == UNSETTLED_IS * 2, passes


def test_scapy_chooses_as_the_python_codec_does(plugins, connections):
    connections = [each[start:] for start in (0, 2) for each in connections]
    expected = []
    for connection in connections:
        conversation, unread = Conversation(MQTT), [b"", b""]
        for side, data in connection:
            unread[side] += data
        # The version is settled by the client's first packet, so the order does not matter.
        for sender, data in zip(("client", "server"), unread, strict=True):
            at = 0
            while at < len(data):
                variant, packet, at = conversation.decode_at(data, at, sender)
                expected.append((variant.variant, to_plain(packet)))
    write(plugins, connections)
    with imported(MQTT) as module:
        frames = sniff(offline=str(plugins.pcap), session=TCPSession)
        frames = sorted(frames, key=lambda each: (each.sport + each.dport, each.dport != MQTT.port))
        packets = [packet for frame in frames for packet in module.mqtt_packets(frame)]
        assert [(each.name.split()[1], plain_of(each, module)) for each in packets] == expected

        write(plugins, [UNSETTLED, [(CLIENT, bytes.fromhex(CONNECT_311 + PUBLISH))]], port=20000)
        frames = sniff(offline=str(plugins.pcap), session=TCPSession)
        packets = [packet for frame in frames for packet in module.mqtt_packets(frame)]
        assert [each.name.split()[1] for each in packets] == [*UNSETTLED_IS, "v311", "v311"]
        assert packets[5].malformed == "breaks the rule: ProtocolLevel == 5"
