import pytest

from tbus.codec.wire import Bulk, Connack, Connect, Disconnect, Pingreq, Pingresp, Subscribe
from tests.reference_broker.rig import MIB, Rig, message

CONNECT = bytes.fromhex("1106003c03616263")


def reasons(peer):
    return [(packet.NAME, packet.reason) for packet in peer.got()]


def test_packets_behind_connect_are_answered_in_one_write(rig):
    peer = rig.open()
    peer.send(CONNECT + bytes.fromhex("8006000103612f23 300703612f62006869 c000"))
    assert peer.writes == [bytes.fromhex("20020000 90050001000000 300703612f62006869 d000")]


def test_priority_message_overtakes_neither_connack_nor_suback(rig):
    peer = rig.open()
    peer.send(CONNECT, Subscribe(packet_id=1, topic_filter="t"), message(priority=True))
    assert [packet.NAME for packet in peer.got()] == ["CONNACK", "SUBACK", "PUBLISH"]


@pytest.mark.parametrize("data", ["1103000000", "1105000001610a", "1404000001 61", "108000"])
def test_bad_connect_gets_connack_129(rig, data):
    peer = rig.open()
    peer.send(bytes.fromhex(data))
    assert reasons(peer) == [("CONNACK", 129)]
    assert peer.closed


def test_nothing_before_connect_is_acted_on(rig):
    subscriber, peer = rig.subscriber("t"), rig.open()
    peer.send(message(), CONNECT)
    assert peer.closed
    assert peer.got() == subscriber.got() == []


def test_client_limit_counts_only_clients_and_names_neighbors():
    rig = Rig(client_limit=1)
    first = rig.client("a")
    rig.neighbor("127.0.0.1:6000")
    assert reasons(rig.connect("a")) == [("CONNACK", 132)]
    [refusal] = rig.connect("b").got()
    assert (refusal.reason, refusal.server_reference) == (131, "127.0.0.1:6000")
    first.drop()
    assert rig.connect("b").got() == [Connack(reason=0)]


def test_trickled_connect_is_closed_after_five_seconds(rig):
    peer = rig.open()
    rig.wait(4.9)
    peer.send(CONNECT[:3])
    assert not peer.closed
    rig.wait(0.2)
    assert peer.closed


@pytest.mark.parametrize("offset", [0, 0.003, 0.4, 1.99, 86400.7])
def test_keep_alive_runs_out_on_time_whenever_it_starts(rig, offset):
    rig.wait(offset)
    client = rig.client(keep_alive=2)
    rig.wait(2)
    assert not client.closed
    rig.wait(1)
    assert reasons(client) == [("DISCONNECT", 141)]
    assert client.closed


def test_only_the_clients_own_packets_restart_its_keep_alive(rig):
    pinging, listening = rig.client("a", keep_alive=2), rig.client("b", "t", keep_alive=2)
    untimed = rig.client("c", keep_alive=0)
    for _ in range(5):
        rig.wait(1.9)
        pinging.send(Pingreq(), message())
    assert pinging.got() == [Pingresp()] * 5
    assert (pinging.closed, listening.closed, untimed.closed) == (False, True, False)


@pytest.mark.parametrize(
    "data",
    [
        *[CONNECT.hex(), "20020000", "90050001000000", "b005abcd000011", "d000"],
        *["4009082b01022c03612f62", "4005042c026162"],  # MSGACK, and one without MessageId
        *["0000", "c100", "c08000", "30ffffffff", "3001ff", "3000", "30020000", "300503612f2300"],
        *["60026000", "6007 3003017400 c100", "6006 3003017400 30", "600b 3003017400 100400000161"],
    ],
)
def test_violation_is_refused_whole_with_disconnect_128(rig, data):
    subscriber, client = rig.subscriber("#"), rig.client()
    client.send(bytes.fromhex(data), message())
    assert reasons(client) == [("DISCONNECT", 128)]
    assert client.closed
    assert subscriber.got() == []


def test_disconnect_ends_the_session_and_what_follows_it(rig):
    subscriber, client = rig.subscriber("t"), rig.client("a", "mine")
    client.send(message(payload=b"1"), Bulk(packets=[Disconnect(reason=0), message()]), message())
    assert client.closed
    assert subscriber.payloads() == [b"1"]
    again = rig.client("a")
    subscriber.send(message("mine"))
    assert again.got() == client.got() == []


def test_packet_of_the_limit_passes_and_a_longer_one_is_refused_from_its_header():
    rig = Rig(max_packet=4 * MIB)
    subscriber, client = rig.subscriber("t"), rig.client()
    frame = rig.codec.encode(message(payload=bytes(4 * MIB - 8)))
    assert len(frame) == 4 * MIB
    for at in range(0, len(frame), 100_000):
        client.send(frame[at : at + 100_000])
    assert subscriber.writes[-1] == frame
    client.send(rig.codec.encode(message(payload=bytes(4 * MIB - 7)))[:5])
    assert reasons(client) == [("DISCONNECT", 128)]


def test_packet_limit_is_stated_unless_it_is_the_default():
    assert Rig().connect("a").got() == [Connack(reason=0)]
    stating = Connack(reason=0, reason_string="max-packet=100")
    assert Rig(max_packet=100).connect("a").got() == [stating]


def test_known_route_does_not_lift_the_packet_limit():
    rig = Rig(max_packet=100)
    subscriber, client = rig.subscriber("t"), rig.client()
    client.send(message(), message(), message(payload=bytes(100)))
    assert subscriber.payloads() == [b"", b""]
    assert reasons(client) == [("DISCONNECT", 128)]


def test_stop_says_disconnect_to_those_connected(rig):
    peers = rig.client(), rig.neighbor(), rig.open()
    rig.broker.stop()
    assert [reasons(peer) for peer in peers] == [[("DISCONNECT", 0)], [("DISCONNECT", 0)], []]
    assert all(peer.closed for peer in peers)


def test_long_client_id_is_refused_briefly_when_in_use(rig):
    rig.client("x" * 70_000)
    second = rig.open()
    second.send(Connect(client_id="x" * 70_000, keep_alive=0))
    assert reasons(second) == [("CONNACK", 132)]
    assert len(second.writes[0]) < 200
