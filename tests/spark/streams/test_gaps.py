"""What the capture missed is counted, blamed on nobody, and read past."""

import pytest

from tbus.codec.wire import Connack, Connect, Pingreq, Pingresp, Suback, Subscribe
from tests.spark.pipeline import analyzed
from tests.spark.streams.scene import BATCH_ROWS, HEADERS, Scene, assert_row, message, topics

BATCHES = pytest.mark.parametrize("batch_rows", BATCH_ROWS)
AFTER = [f"after/{number}" for number in range(5)]


def go_on(side):
    for topic in AFTER:
        side.send(message(topic))


@BATCHES
@pytest.mark.parametrize("acks", [True, False])
@pytest.mark.parametrize(
    ("start", "end", "survivors"),
    [
        pytest.param(60, 70, "ac", id="inside a payload"),
        pytest.param(50, 100, "ac", id="a whole packet"),
        pytest.param(50, 52, "ac", id="a header"),
        pytest.param(51, 52, "ac", id="a length"),
        pytest.param(40, 60, "c", id="across packets"),
    ],
)
def test_gap_costs_only_the_packets_it_touches(tmp_path, start, end, survivors, acks, batch_rows):
    scene = Scene(tmp_path, acks=acks)
    client = scene.client().client
    base, _ = client.write(*(message(topic, b"\xff" * 45) for topic in "abc"))
    client.carry(base, base + start)
    client.carry(base + start, base + end, captured=False)
    client.carry(base + end, base + 150)
    go_on(client)
    result = scene.analyze(batch_rows=batch_rows)
    assert result.violations == []
    assert topics(result) == [*survivors, *AFTER]
    unread = 150 - 50 * len(survivors) - (end - start)
    assert_row(result.connections, gaps=1, gap_bytes=end - start, unread_bytes=unread)


@BATCHES
def test_packets_after_a_gap_keep_their_own_frames(scene, batch_rows):
    client = scene.client().client
    client.send(message("lost"), captured=False)
    go_on(client)
    rows = scene.analyze(batch_rows=batch_rows).packets[-5:]
    truth = [(sent.frame.place[1], sent.frame.time) for sent in client.sent[-5:]]
    assert [(row["frame"], row["time_ns"]) for row in rows] == truth


@BATCHES
@pytest.mark.parametrize("witness", ["ack", "fin"])
def test_gap_at_the_tail_is_counted(tmp_path, witness, batch_rows):
    scene = Scene(tmp_path, acks=witness == "ack")
    client = scene.client().client
    client.send(message(), captured=False)
    if witness == "fin":
        client.finish()
    result = scene.analyze(batch_rows=batch_rows)
    assert result.violations == []
    assert_row(result.connections, gaps=1, gap_bytes=10)


def test_missed_fin_is_no_gap(scene):
    link = scene.client()
    scene.frames.remove(link.client.finish())
    link.broker.finish()
    assert_row(scene.analyze().connections, gaps=0)


def test_capture_that_ends_inside_a_packet_leaves_unread_bytes(scene):
    client = scene.client().client
    start, _ = client.write(message())
    client.carry(start, start + 6)
    result = scene.analyze()
    assert result.violations == []
    assert_row(result.connections, gaps=0, unread_bytes=6)


@BATCHES
def test_snap_length_96_cuts_only_the_frame_of_97_bytes(scene, batch_rows):
    good = scene.client("good")
    whole = scene.save("whole.pcap")
    scene.forget()
    client = scene.client("cut").client
    for size in (95, 96, 97):
        frame = client.send(message(str(size), b"x" * (size - HEADERS - 6)))
        assert len(frame.content) == size
    go_on(client)
    result = analyzed(whole, scene.save("snapped.pcap", snap=96), batch_rows=batch_rows)
    assert result.violations == []
    assert topics(result) == ["95", "96", *AFTER]
    assert result.files[0]["frames"] == len(scene.frames)
    assert_row(result.connections[:1], client_port=good.client.port, gaps=0)
    assert_row(result.connections[1:], gaps=1, gap_bytes=1)


def test_every_snapped_frame_is_a_gap(scene):
    link = scene.client()
    for _ in range(20):
        link.client.send(message(payload=b"x" * 100))
        link.ping()
    result = scene.analyze(snap=96)
    assert result.violations == []
    assert sum(row["type"] == "PINGREQ" for row in result.packets) == 20
    assert_row(result.connections, gaps=20, gap_bytes=20 * (HEADERS + 105 - 96))


@BATCHES
@pytest.mark.parametrize("skipped", [0, 1, 2, 20])
def test_capture_that_starts_mid_stream_is_read(scene, skipped, batch_rows):
    link = scene.client().subscribe("#")
    link.client.send(Subscribe(packet_id=9, topic_filter="x"), Pingreq())
    start, end = link.broker.write(message("first", b"\xff" * 40))
    if skipped:
        link.broker.carry(start, start + skipped)
    scene.forget()
    link.broker.carry(start + skipped, end)
    link.broker.send(Suback(packet_id=9, reason=0), Pingresp())
    go_on(link.broker)
    link.ping()
    scene.linger(100)
    result = scene.analyze(batch_rows=batch_rows)
    assert result.violations == []
    assert topics(result) == (AFTER if skipped else ["first", *AFTER])
    assert_row(result.connections, client_id=None, neighbour=None, start_captured=False, gaps=0)


def test_connect_without_a_handshake_names_the_client(scene):
    go_on(scene.link().connect("late").client)
    result = scene.analyze()
    scene.assert_read_exactly(result)
    assert_row(result.connections, client_id="late")


def test_idle_connection_of_pings_is_read_mid_stream(scene):
    link = scene.link()
    for _ in range(8):
        link.ping()
        scene.wait(30)
    scene.assert_read_exactly(scene.analyze())


@BATCHES
@pytest.mark.parametrize("missed", range(6))
def test_any_one_missed_packet_breaks_no_rule(scene, missed, batch_rows):
    link = scene.open()
    script = [
        (link.client, Connect(client_id="c", keep_alive=60)),
        (link.broker, Connack(reason=0)),
        (link.client, Subscribe(packet_id=1, topic_filter="after/#")),
        (link.broker, Suback(packet_id=1, reason=0)),
        (link.client, Pingreq()),
        (link.broker, Pingresp()),
    ]
    for number, (side, packet) in enumerate(script):
        side.send(packet, captured=number != missed)
    scene.linger(20)
    go_on(link.broker)
    go_on(link.client)
    result = scene.analyze(batch_rows=batch_rows)
    assert result.violations == []
    assert topics(result) == AFTER * 2
    assert_row(result.connections, gaps=1)


@BATCHES
@pytest.mark.parametrize("seen", ["client", "broker"])
def test_one_way_capture_is_read_and_breaks_no_rule(scene, seen, batch_rows):
    link = scene.client(keep_alive=4).subscribe("after/#")
    for _ in range(6):
        scene.wait(2)
        link.ping()
    go_on(link.client)
    go_on(link.broker)
    link.close()
    side = getattr(link, seen)
    frames = [frame for frame in scene.frames if frame.side is side]
    result = scene.analyze(frames, batch_rows=batch_rows)
    assert result.violations == []
    assert [row["type"] for row in result.packets] == [sent.packet.NAME for sent in side.sent]


def test_reused_port_pair_with_a_missed_handshake_is_still_read(scene):
    scene.open(port=41000).connect("first").close()
    scene.wait(100)
    go_on(scene.link(port=41000, isns=(4_000_000_000, 77)).connect("second").client)
    result = scene.analyze()
    assert result.violations == []
    assert topics(result) == AFTER
    assert [row["client_id"] for row in result.connections] == ["first", "second"]


def test_two_missed_segments_in_a_row_are_one_gap(scene):
    link = scene.client()
    link.client.send(message(), captured=False)
    link.client.segment()
    link.client.send(message(), captured=False)
    go_on(link.client)
    assert_row(scene.analyze().connections, gaps=1, gap_bytes=20)


@pytest.mark.parametrize(
    ("asked", "answer"),
    [
        (Pingreq(), Pingresp()),
        (Subscribe(packet_id=1, topic_filter="t"), Suback(packet_id=1, reason=0)),
    ],
    ids=lambda packet: packet.NAME,
)
def test_missed_answer_does_not_shift_the_later_ones(scene, asked, answer):
    link = scene.client()
    for number in range(70):
        link.client.send(asked)
        link.broker.send(answer, captured=number != 0)
        scene.wait(2)
    scene.linger(10)
    assert scene.analyze().violations == []


def test_breach_long_after_a_gap_is_reported(scene):
    link = scene.client().subscribe("t")
    link.broker.send(message(), captured=False)
    for _ in range(70):
        link.broker.send(message())
        scene.wait(1)
    frame = link.broker.send(message("stray"))
    result = scene.analyze()
    assert_row(result.violations, rule="MSG-1", frame=frame.place[1])


@BATCHES
def test_payload_that_promises_a_long_packet_does_not_stop_the_reading(scene, batch_rows):
    client = scene.client().client
    decoys = scene.codec.encode(message("decoy")) * 3
    start, end = client.write(message(payload=decoys + b"\x30\xff\xff\x7f"))
    client.carry(start, start + 5, captured=False)
    client.carry(start + 5, end - 4)
    client.carry(end - 4, end)
    go_on(client)
    assert topics(scene.analyze(batch_rows=batch_rows))[-5:] == AFTER


def test_question_missed_and_captured_when_resent_makes_no_answer_unasked(scene):
    link = scene.client()
    span = link.client.write(Subscribe(packet_id=1, topic_filter="t"))
    link.client.carry(*span, captured=False)
    link.broker.send(Suback(packet_id=1, reason=0), message())
    scene.wait(0.2)
    link.client.carry(*span)
    scene.linger(10)
    assert scene.analyze().violations == []
