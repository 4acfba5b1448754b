"""Whatever TCP does to a stream, its packets are read once and in order."""

import itertools

import pytest

from tbus.codec.wire import Bulk, Connack, Connect, Disconnect, Msgack, Pingreq, Pingresp, Reqack
from tests.dialects import DIALECTS
from tests.spark.pipeline import analyzed
from tests.spark.streams.scene import (
    ACK,
    BATCH_ROWS,
    FIN,
    RST,
    SYN,
    Scene,
    assert_row,
    message,
    request,
    topics,
)

BATCHES = pytest.mark.parametrize("batch_rows", BATCH_ROWS)


def talk(link, count=6):
    for number in range(count):
        link.client.send(message(f"t/{number}"))
    link.ping()


def test_clean_connection_is_described(scene):
    link = scene.client("sensor")
    talk(link)
    link.client.send(Disconnect(reason=0))
    link.close()
    result = scene.analyze()
    scene.assert_read_exactly(result)
    assert_row(
        result.connections,
        client_id="sensor",
        neighbour=False,
        client_address="10.0.0.2",
        client_port=40000,
        broker_address="10.0.0.1",
        broker_port=5035,
        start_captured=True,
        client_packets=9,
        broker_packets=2,
        retransmissions=0,
        out_of_order=0,
        zero_windows=0,
        ending="disconnect",
        ended_by="client",
        end_reason=0,
        frame=1,
    )


@pytest.mark.parametrize("who", ["client", "broker"])
@pytest.mark.parametrize(("flag", "ending"), [(FIN, "fin"), (RST, "reset")])
def test_ending_without_disconnect_names_the_side(scene, who, flag, ending):
    getattr(scene.client(), who).segment(flag | ACK)
    assert_row(scene.analyze().connections, ending=ending, ended_by=who, end_reason=None)


def test_refused_connection_ends_with_its_reason(scene):
    link = scene.open()
    link.client.send(Connect(client_id="c", keep_alive=0))
    link.broker.send(Connack(reason=132))
    link.hang_up()
    assert_row(scene.analyze().connections, ending="refused", ended_by="broker", end_reason=132)


@BATCHES
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_segments_are_read_in_any_order(scene, order, batch_rows):
    client = scene.client().client
    start, end = client.write(message("a"), message("b"), message("c"))
    cuts = [start, start + 1, start + 14, end]
    for index in order:
        client.carry(cuts[index], cuts[index + 1])
    scene.assert_read_exactly(scene.analyze(batch_rows=batch_rows))


@BATCHES
@pytest.mark.parametrize(
    ("delay_ms", "resent"), [(2, False), (99, False), (100, True), (900, True)]
)
def test_hole_filled_after_100_ms_is_a_retransmission(scene, delay_ms, resent, batch_rows):
    client = scene.client().client
    late = client.write(message("a"))
    client.send(message("b"))
    scene.wait((delay_ms - 2) / 1000)
    client.carry(*late)
    result = scene.analyze(batch_rows=batch_rows)
    scene.assert_read_exactly(result)
    assert_row(result.connections, retransmissions=int(resent), out_of_order=int(not resent))


@BATCHES
def test_segment_sent_again_is_counted_and_read_once(scene, batch_rows):
    client = scene.client().client
    span = client.write(message())
    for _ in range(3):
        client.carry(*span)
        scene.wait(0.2)
    result = scene.analyze(batch_rows=batch_rows)
    scene.assert_read_exactly(result)
    assert_row(result.connections, retransmissions=2, out_of_order=0)


@BATCHES
@pytest.mark.parametrize(
    "spans",
    [
        [(0, 15), (5, 25), (20, 30)],
        [(0, 10), (10, 20), (0, 30)],
        [(5, 8), (12, 22), (25, 30), (0, 30)],
        [(10, 30), (12, 14), (0, 11)],
        [(0, 30), (3, 9), (9, 30)],
    ],
    ids=str,
)
def test_overlapping_segments_are_read_once(scene, spans, batch_rows):
    client = scene.client().client
    base, _ = client.write(message("a"), message("b"), message("c"))
    for start, end in spans:
        client.carry(base + start, base + end)
    scene.assert_read_exactly(scene.analyze(batch_rows=batch_rows))


@BATCHES
@pytest.mark.parametrize("isn", [2**32 - 1, 2**32 - 2, 2**32 - 12, 2**31 - 12, 0])
def test_sequence_numbers_wrap(scene, isn, batch_rows):
    link = scene.open(isns=(isn, isn)).connect("c")
    late = link.client.write(message("late"))
    early = link.client.write(message("early"))
    link.client.carry(*early)
    link.client.carry(*late)
    talk(link)
    scene.assert_read_exactly(scene.analyze(batch_rows=batch_rows))


@BATCHES
@pytest.mark.parametrize("order", [(1, 0, 2), (0, 2, 1), (2, 1, 0), (0, 0, 1, 1, 2)], ids=str)
def test_disordered_handshake_makes_one_connection(scene, order, batch_rows):
    link = scene.link()
    steps = [(link.client, SYN, -1), (link.broker, SYN | ACK, -1), (link.client, ACK, 0)]
    for index in order:
        side, flags, offset = steps[index]
        side.segment(flags, offset)
    talk(link.connect("c"))
    result = scene.analyze(batch_rows=batch_rows)
    scene.assert_read_exactly(result)
    assert_row(result.connections, start_captured=True, client_id="c")


@BATCHES
def test_syn_ack_repeated_after_data_starts_nothing(scene, batch_rows):
    link = scene.client()
    link.broker.segment(SYN | ACK, -1)
    talk(link)
    scene.assert_read_exactly(scene.analyze(batch_rows=batch_rows))


def test_tcp_keep_alive_probe_is_no_loss(scene):
    link = scene.client()
    link.client.segment(ACK, link.client.arrived - 1)
    link.broker.segment()
    talk(link)
    result = scene.analyze()
    scene.assert_read_exactly(result)
    assert_row(result.connections, retransmissions=0, out_of_order=0)


@BATCHES
def test_fin_that_overtakes_data_loses_nothing(scene, batch_rows):
    link = scene.client()
    start, end = link.client.write(message())
    link.client.segment(FIN | ACK, end)
    link.client.carry(start, end)
    scene.assert_read_exactly(scene.analyze(batch_rows=batch_rows))


@BATCHES
@pytest.mark.parametrize(
    ("ending", "isns"),
    [
        ("fin", (1000, 900_000)),
        ("reset", (1000, 900_000)),
        ("fin", (1020, 900_001)),
        ("reset", (5, 3_000_000_000)),
        ("open", (70_000, 80_000)),
    ],
    ids=str,
)
def test_reused_port_pair_makes_two_connections(scene, ending, isns, batch_rows):
    first = scene.open(port=41000).connect("first")
    talk(first)
    if ending == "fin":
        first.close()
    elif ending == "reset":
        first.client.segment(RST | ACK)
    scene.wait(1)
    talk(scene.open(port=41000, isns=isns).connect("second"), 3)
    result = scene.analyze(batch_rows=batch_rows)
    scene.assert_read_exactly(result)
    found = [(row["client_id"], row["ending"]) for row in result.connections]
    assert found == [("first", ending), ("second", "open")]
    assert len({row["connection"] for row in result.connections}) == 2


def test_rotated_files_are_ordered_by_time(scene):
    client = scene.client().client
    start, end = client.write(*(message(f"t/{number}") for number in range(9)))
    for at in range(start, end, 7):
        client.carry(at, min(at + 7, end))
    frames = scene.frames
    paths = [
        scene.save("z.pcap", frames[:10]),
        scene.save("m.pcap", frames[10:24]),
        scene.save("a.pcap", frames[24:]),
    ]
    result = analyzed(*sorted(paths))
    scene.assert_read_exactly(result)
    assert_row(result.connections, out_of_order=0, file=str(paths[0]), frame=1)


def test_missing_middle_file_is_a_gap_each_way(scene):
    link = scene.client(keep_alive=4)
    link.client.send(Pingreq())
    first = scene.save("1.pcap")
    scene.forget()
    link.broker.send(Pingresp())
    link.subscribe("t/#")
    for _ in range(10):
        scene.wait(2)
        link.ping()
    scene.forget()
    for number in range(4):
        link.broker.send(message(f"t/{number}"))
        link.ping()
    result = analyzed(first, scene.save("3.pcap"))
    assert result.violations == []
    assert topics(result) == ["t/0", "t/1", "t/2", "t/3"]
    assert_row(result.connections, client_id="c", gaps=2, gap_bytes=(8 + 20) + (2 + 7 + 20))


@BATCHES
def test_two_captures_of_the_same_traffic_give_each_packet_once(scene, batch_rows):
    link = scene.client()
    talk(link)
    link.client.send(request())
    link.close()
    result = analyzed(scene.save("a.pcap"), scene.save("b.pcap"), batch_rows=batch_rows)
    assert len(result.packets) == len(link.client.sent) + len(link.broker.sent)
    assert len(result.requests) == 1
    assert result.violations == []
    assert_row(result.connections, gaps=0, client_bytes=len(link.client.stream))


@BATCHES
def test_packet_over_many_segments_has_the_last_frame(scene, batch_rows):
    client = scene.client().client
    start, end = client.write(message(payload=bytes(range(256)) * 200), message("next"))
    cuts = [start, start + 1, start + 2, start + 3, *range(start + 4, end, 1460), end]
    for span in itertools.pairwise(cuts):
        client.carry(*span)
    scene.assert_read_exactly(scene.analyze(batch_rows=batch_rows))


def test_packet_of_four_mebibytes_is_read(scene):
    client = scene.client().client
    start, end = client.write(message(payload=b"x" * ((4 << 20) - 8)), Pingreq())
    for at in range(start, end, 60000):
        client.carry(at, min(at + 60000, end))
    scene.assert_read_exactly(scene.analyze(batch_rows=20))


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
def test_every_kind_of_field_is_read_in_each_dialect(tmp_path, dialect):
    scene = Scene(tmp_path, dialect)
    link = scene.client("žluť", 300, clean_start=True).subscribe("a/#")
    inside = [message("a/" + "é" * 100, bytes(20000), timeout=70000), request(513, priority=True)]
    link.client.send(Bulk(packets=inside), Bulk(packets=[]), message(payload=b""))
    link.client.send(Reqack(packet_id=513, request_state=6, topic="svc"))
    link.broker.send(Bulk(packets=[inside[0]]), Disconnect(reason=128, reason_string="bye"))
    peer = scene.client("10.0.0.2:5035", broker_connect=True)
    peer.client.send(Bulk(packets=[Msgack(message_id=258, topic="a")]))
    scene.assert_read_exactly(scene.analyze())


def test_ipv6_connection_is_read(scene):
    talk(scene.open(hosts=("2001:db8::2", "2001:db8::1")).connect("c"))
    result = scene.analyze()
    scene.assert_read_exactly(result)
    assert_row(result.connections, client_address="2001:db8::2", broker_address="2001:db8::1")


def test_same_ports_on_other_hosts_are_other_connections(scene):
    hosts = [("10.0.0.2", "10.0.0.1"), ("10.0.0.1", "10.0.0.2"), ("::2", "::1"), ("1::2", "::1")]
    links = [scene.open(port=41000, hosts=pair) for pair in hosts]
    for number, link in enumerate(links):
        talk(link.connect(f"c{number}"), number)
    scene.assert_read_exactly(scene.analyze())


def test_client_whose_own_port_is_a_broker_port_is_the_client(scene):
    talk(scene.open(port=5035, broker_port=5036).connect("c"))
    talk(scene.open(port=5035, hosts=("10.0.0.1", "10.0.0.9")).connect("d"))
    talk(scene.open(port=5035, hosts=("10.0.0.9", "10.0.0.2")).connect("e"))
    scene.assert_read_exactly(scene.analyze(ports=[5035, 5036]))


def test_zero_window_is_counted_but_not_on_a_reset(scene):
    link = scene.client()
    link.client.segment(window=0)
    link.client.segment()
    link.client.segment(RST | ACK, window=0)
    assert_row(scene.analyze().connections, zero_windows=1)
