"""Layers for a user's own file."""

from scapy.layers import dns
from scapy.layers.inet import IP, TCP

from tests.generators.scapy.probe import imported
from tests.generators.wireshark.schema_files import CHAT, SENSOR, from_file


def test_the_only_packet_is_built_under_the_name_of_the_protocol(tmp_path):
    with imported(from_file(tmp_path, "sensor", 7000, SENSOR)) as module:
        data = bytes(module.Sensor(kind="data", body=module.SensorBodyData(values=[21, -4])))
        assert data.hex() == "020000000a000200000015fffffffc"
        assert module.Sensor(data).summary() == "sensor kind=data values=[21, -4]"


def test_each_side_is_read_as_its_own_on_a_port_that_scapy_has_already(tmp_path):
    assert TCP(dport=53).guess_payload_class(b"").__module__ == dns.__name__
    with imported(from_file(tmp_path, "chat", 53, CHAT)) as module:
        said = module.ChatFromClient(kind="Say", id=2)
        heard = module.ChatFromServer(kind="Heard", id=-2, seen=1)
        for packet in said, heard:
            frame = IP(bytes(IP(src="127.0.0.1") / TCP() / packet / packet))
            assert [*map(type, module.chat_packets(frame))] == [type(packet)] * 2
            assert frame[module.Chat].id == packet.id


def test_structs_nested_to_the_limit_take_no_long_time(tmp_path):
    nested = 'PACKET = Int8ub\nfor _ in range(30): PACKET = Struct("inner" / PACKET)'
    with imported(from_file(tmp_path, "deep", 7000, nested)) as module:
        assert bytes(module.Deep(b"\7").copy()) == b"\7"
        assert bytes(module.Deep()) == b"\0"


def test_a_socket_is_cut_as_the_side_that_the_user_names(tmp_path):
    with imported(from_file(tmp_path, "chat", 7000, CHAT)) as module:
        assert module.ChatFromServer.tcp_reassemble(b"\1\0\7", {}, {}) is None
        assert module.ChatFromServer.tcp_reassemble(b"\1\0\7\1", {}, {}).id == 7
