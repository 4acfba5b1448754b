"""A violation gives its rule and its frame; the nearest legal behaviour gives nothing."""

import pytest

from tbus.codec.wire import (
    Bulk,
    Connack,
    Connect,
    Disconnect,
    Msgack,
    Pingreq,
    Pingresp,
    Reqack,
    Suback,
    Subscribe,
    Unsuback,
    Unsubscribe,
)
from tbus.spec import RULES
from tests.shared_files import read_vectors
from tests.spark.streams.scene import IS_THOROUGH, message, request, response, topics

CONNECT = Connect(client_id="c", keep_alive=0)
ACCEPTED = Connack(reason=0)
CONNECT_WITH_A_BYTE_LEFT_OVER = bytes.fromhex("1105003c016300")
BAD_UTF8 = bytes.fromhex("300402c32800")


def verdicts(scene, also_frame_by_frame=IS_THOROUGH):
    whole = scene.analyze()
    assert whole.connections
    if also_frame_by_frame:
        assert scene.analyze(batch_rows=1).violations == whole.violations
    assert sum(row["violations"] for row in whole.connections) == len(whole.violations)
    for row in whole.violations:
        assert row["rule_text"] == RULES[row["rule"]].text
        assert (row["offender_role"] == "client") == row["rule"].startswith("CLI-")
    return [(row["rule"], (row["file"], row["frame"])) for row in whole.violations]


def assert_breaks(scene, rule, frame):
    found = verdicts(scene)
    assert found == [(rule, frame.place)]


def assert_legal(scene):
    scene.linger(30)
    assert verdicts(scene) == []


def refuse(link):
    link.broker.send(Disconnect(reason=128))
    link.hang_up()


def unsubscribe(link, topic_filter, reason=0):
    link.client.send(Unsubscribe(packet_id=2, topic_filter=topic_filter))
    return link.broker.send(Unsuback(packet_id=2, reason=reason))


def test_a_breach_is_signed_by_whoever_sent_the_packet(scene):
    scene.client("receiver").broker.send(message("never/asked/for"))
    scene.client("sloppy").client.send(BAD_UTF8)
    scene.open(port=41000).client.send(CONNECT_WITH_A_BYTE_LEFT_OVER)
    mesh = scene.client("10.0.0.2:5035", broker_connect=True)
    for side in (mesh.client, mesh.broker):
        side.send(BAD_UTF8)
        side.send(Reqack(packet_id=1, request_state=77))
    columns = "rule", "client_id", "offender_role", "offender"
    assert [tuple(map(row.get, columns)) for row in scene.analyze().violations] == [
        ("MSG-1", "receiver", "broker", "10.0.0.1:5035"),
        ("CLI-1", "sloppy", "client", "sloppy"),
        ("CLI-1", None, "client", "10.0.0.2:41000"),
        *[("WIRE-1", "10.0.0.2:5035", "neighbour", "10.0.0.2:5035")] * 2,
        *[("WIRE-1", "10.0.0.2:5035", "broker", "10.0.0.1:5035")] * 2,
    ]


def test_a_neighbour_whose_connect_was_missed_is_known_by_what_it_forwards(scene):
    neighbour = scene.link().client
    for number in range(70):
        neighbour.send(request(number, response_destination="10.0.0.2:5035/asker"))
        scene.wait(0.1)
    neighbour.send(BAD_UTF8)
    (row,) = scene.analyze().violations
    assert (row["rule"], row["offender_role"]) == ("WIRE-1", "neighbour")


class TestMalformedPackets:
    @pytest.mark.parametrize(("who", "rule"), [("client", "CLI-1"), ("broker", "WIRE-1")])
    def test_every_malformed_vector_is_blamed_on_its_sender(self, scene, who, rule):
        frames = []
        for vector in read_vectors("malformed"):
            link = scene.client(vector["name"]).subscribe("#")
            frames.append(getattr(link, who).send(bytes.fromhex(vector["hex"])))
            link.hang_up()
        found = verdicts(scene)
        assert found == [(rule, frame.place) for frame in frames]

    def test_detail_counts_bytes_from_the_start_of_the_packet(self, scene):
        scene.client().client.send(bytes.fromhex("308080808001"))
        (violation,) = scene.analyze().violations
        assert violation["detail"].endswith("at byte 1")

    def test_reading_goes_on_behind_a_malformed_body(self, scene):
        link = scene.client().subscribe("#")
        frame = link.broker.send(message("a"), BAD_UTF8, message("b"))
        link.broker.send(message("c"))
        assert_breaks(scene, "WIRE-1", frame)
        assert topics(scene.analyze()) == ["a", "b", "c"]

    def test_malformed_packet_before_a_gap_is_reported(self, scene):
        link = scene.client()
        frame = link.client.send(BAD_UTF8)
        link.client.send(message(), captured=False)
        link.client.send(message())
        assert_breaks(scene, "CLI-1", frame)

    @pytest.mark.parametrize(
        ("asked", "answer"),
        [
            (message(), Disconnect(reason=7)),
            (request(), Reqack(packet_id=1, request_state=3)),
            (Subscribe(packet_id=1, topic_filter="a"), Suback(packet_id=1, reason=1)),
            (Unsubscribe(packet_id=1, topic_filter="a"), Unsuback(packet_id=1, reason=143)),
        ],
        ids=lambda packet: packet.NAME,
    )
    def test_unknown_code_from_a_broker_breaks_wire_1(self, scene, asked, answer):
        link = scene.client()
        link.client.send(asked)
        assert_breaks(scene, "WIRE-1", link.broker.send(answer))

    def test_unknown_connack_code_breaks_wire_1(self, scene):
        link = scene.open()
        link.client.send(CONNECT)
        assert_breaks(scene, "WIRE-1", link.broker.send(Connack(reason=7)))

    def test_unknown_code_from_a_client_is_well_formed(self, scene):
        link = scene.client()
        link.client.send(Disconnect(reason=7))
        link.close()
        assert_legal(scene)

    def test_properties_in_any_order_are_legal(self, scene):
        link = scene.client().subscribe("t")
        link.broker.send(bytes.fromhex("310e 0174 0b 090001 080163 0200000005"))
        assert_legal(scene)

    def test_malformed_answer_is_not_also_a_missing_one(self, scene):
        link = scene.client()
        link.client.send(Subscribe(packet_id=1, topic_filter="a"))
        frame = link.broker.send(bytes.fromhex("900400010000"))
        scene.linger(10)
        assert_breaks(scene, "WIRE-1", frame)

    def test_socket_dropped_inside_a_packet_is_legal(self, scene):
        link = scene.client()
        link.client.send(b"\x30\x20\x01t")
        link.close()
        assert_legal(scene)

    @pytest.mark.parametrize("who", ["client", "broker"])
    def test_neighbour_is_a_broker_at_either_end(self, scene, who):
        link = scene.client("10.0.0.2:5035", broker_connect=True)
        assert_breaks(scene, "WIRE-1", getattr(link, who).send(BAD_UTF8))


class TestConnecting:
    def test_traffic_before_connect_breaks_cli_1(self, scene):
        link = scene.open()
        frame = link.client.send(message())
        link.hang_up()
        assert_breaks(scene, "CLI-1", frame)

    def test_traffic_before_connect_may_be_ignored(self, scene):
        link = scene.open()
        frame = link.client.send(Subscribe(packet_id=1, topic_filter="a"), Pingreq())
        link.connect("c")
        scene.linger(10)
        assert verdicts(scene) in ([("CLI-1", frame.place)], [("CLI-1", frame.place)] * 2)

    @pytest.mark.parametrize(
        ("asked", "answer"),
        [
            (Pingreq(), Pingresp()),
            (Subscribe(packet_id=1, topic_filter="a"), Suback(packet_id=1, reason=0)),
        ],
        ids=lambda packet: packet.NAME,
    )
    def test_answering_before_connect_breaks_conn_2(self, scene, asked, answer):
        link = scene.open()
        early, served = link.client.send(asked), link.broker.send(answer)
        assert verdicts(scene) == [("CLI-1", early.place), ("CONN-2", served.place)]

    def test_turning_away_traffic_before_connect_is_no_fault_of_the_broker(self, scene):
        link = scene.open()
        frame = link.client.send(Pingreq())
        refuse(link)
        assert_breaks(scene, "CLI-1", frame)

    def test_packet_ahead_of_connack_breaks_conn_1(self, scene):
        link = scene.open()
        link.client.send(CONNECT, Pingreq())
        frame = link.broker.send(Pingresp())
        link.broker.send(ACCEPTED)
        assert_breaks(scene, "CONN-1", frame)

    def test_valid_connect_called_malformed_breaks_conn_1(self, scene):
        link = scene.open()
        link.client.send(CONNECT)
        frame = link.broker.send(Connack(reason=129))
        link.hang_up()
        assert_breaks(scene, "CONN-1", frame)

    @pytest.mark.parametrize(("client_id", "reason"), [("c", 131), ("c", 132), ("", 129), ("", 0)])
    def test_refusals_with_a_cause_are_legal(self, scene, client_id, reason):
        link = scene.open()
        link.client.send(Connect(client_id=client_id, keep_alive=1), Pingreq())
        link.broker.send(Connack(reason=reason, reason_string="why"))
        link.hang_up()
        assert_legal(scene)

    def test_packets_right_behind_connect_may_be_served(self, scene):
        link = scene.open()
        link.client.send(CONNECT, Subscribe(packet_id=1, topic_filter="t"), message(), Pingreq())
        link.broker.send(ACCEPTED, Suback(packet_id=1, reason=0), message(), Pingresp())
        assert_legal(scene)

    def test_packets_right_behind_connect_may_be_dropped(self, scene):
        link = scene.open()
        link.client.send(CONNECT, Subscribe(packet_id=1, topic_filter="t"), Pingreq())
        link.broker.send(ACCEPTED)
        scene.linger(4.5)
        link.close()
        assert_legal(scene)

    @pytest.mark.parametrize(
        ("asked", "answer"),
        [
            (Pingreq(), Pingresp()),
            (Subscribe(packet_id=1, topic_filter="a"), Suback(packet_id=1, reason=0)),
        ],
        ids=lambda packet: packet.NAME,
    )
    def test_packet_dropped_behind_connect_may_be_sent_again(self, scene, asked, answer):
        link = scene.open()
        link.client.send(CONNECT, asked)
        link.broker.send(ACCEPTED)
        scene.wait(1)
        link.client.send(asked)
        link.broker.send(answer)
        assert_legal(scene)

    @pytest.mark.parametrize("reason", [0, 128])
    def test_other_answer_than_129_to_a_malformed_connect_breaks_conn_4(self, scene, reason):
        link = scene.open()
        sent = link.client.send(CONNECT_WITH_A_BYTE_LEFT_OVER)
        answered = link.broker.send(Connack(reason=reason))
        assert verdicts(scene) == [("CLI-1", sent.place), ("CONN-4", answered.place)]

    def test_refusing_a_malformed_connect_blames_only_the_client(self, scene):
        link = scene.open()
        frame = link.client.send(CONNECT_WITH_A_BYTE_LEFT_OVER)
        link.broker.send(Connack(reason=129))
        link.hang_up()
        assert_breaks(scene, "CLI-1", frame)

    @pytest.mark.parametrize("reason", [0, 128, 129])
    def test_any_answer_to_a_reserved_connect_flag_is_legal(self, scene, reason):
        link = scene.open()
        frame = link.client.send(bytes.fromhex("1404003c0163"))
        link.broker.send(Connack(reason=reason))
        link.hang_up()
        assert_breaks(scene, "CLI-1", frame)

    def test_packets_behind_a_second_connect_need_no_answer(self, scene):
        link = scene.client()
        link.client.send(CONNECT, Pingreq())
        refuse(link)
        assert_legal(scene)


WAITS = pytest.mark.parametrize(
    ("rule", "asked", "answer", "seconds"),
    [
        ("CONN-1", CONNECT, ACCEPTED, 3),
        ("CONN-7", Pingreq(), Pingresp(), 5),
        ("SUB-1", Subscribe(packet_id=7, topic_filter="a"), Suback(packet_id=7, reason=0), 3),
        ("SUB-6", Unsubscribe(packet_id=7, topic_filter="a"), Unsuback(packet_id=7, reason=17), 3),
    ],
    ids=["CONN-1", "CONN-7", "SUB-1", "SUB-6"],
)


@WAITS
class TestDeadlines:
    @pytest.fixture
    def link(self, scene, asked):
        return scene.open() if asked is CONNECT else scene.client()

    def test_missing_answer_is_a_breach(self, scene, link, rule, asked, answer, seconds):
        frame = link.client.send(asked)
        scene.wait(seconds + 0.1)
        link.close()
        assert_breaks(scene, rule, frame)

    def test_late_answer_is_one_breach(self, scene, link, rule, asked, answer, seconds):
        question = link.client.send(asked)
        scene.wait(seconds + 0.1)
        late = link.broker.send(answer)
        assert verdicts(scene) in ([(rule, question.place)], [(rule, late.place)])

    def test_answer_just_in_time_is_legal(self, scene, link, rule, asked, answer, seconds):
        link.client.send(asked)
        scene.wait(seconds - 0.1)
        link.broker.send(answer)
        assert_legal(scene)

    def test_capture_may_end_before_the_deadline(self, scene, link, rule, asked, answer, seconds):
        link.client.send(asked)
        scene.linger(seconds - 0.1)
        assert verdicts(scene) == []

    def test_client_may_leave_before_the_deadline(self, scene, link, rule, asked, answer, seconds):
        link.client.send(asked)
        link.client.finish()
        scene.wait(10)
        link.broker.finish()
        assert_legal(scene)

    def test_retransmission_excuses_the_wait(self, scene, link, rule, asked, answer, seconds):
        scene.acks = False
        span = link.client.write(asked)
        link.client.carry(*span)
        scene.wait(seconds - 1)
        link.client.carry(*span)
        scene.wait(1.5)
        link.broker.send(answer)
        assert_legal(scene)

    def test_zero_window_excuses_the_wait(self, scene, link, rule, asked, answer, seconds):
        link.client.send(asked)
        link.client.segment(window=0)
        scene.wait(seconds + 1)
        link.client.segment()
        link.broker.send(answer)
        assert_legal(scene)

    def test_answer_missed_at_the_tail_is_no_breach(
        self, scene, link, rule, asked, answer, seconds
    ):
        link.client.send(asked)
        link.broker.send(answer, captured=False)
        assert_legal(scene)


class TestExcuses:
    def test_window_that_closed_before_the_question_excuses_the_wait(self, scene):
        link = scene.client()
        link.client.segment(window=0)
        scene.wait(1)
        start, end = link.client.write(Pingreq())
        link.client.segment(offset=start, data=link.client.stream[start:], window=0)
        link.client.arrived = end
        scene.wait(8)
        link.client.segment()
        link.broker.send(Pingresp())
        assert_legal(scene)

    def test_earlier_retransmission_excuses_nothing(self, scene):
        link = scene.client()
        span = link.client.write(message())
        link.client.carry(*span)
        link.client.carry(*span)
        scene.wait(60)
        frame = link.client.send(Pingreq())
        scene.wait(5.1)
        link.close()
        assert_breaks(scene, "CONN-7", frame)


class TestKeepAlive:
    def time_out(self, link):
        frame = link.broker.send(Disconnect(reason=141))
        link.hang_up()
        return frame

    def broker_verdicts(self, scene):
        """A silent client has broken CLI-2 as well."""
        return [
            verdict
            for verdict in verdicts(scene, also_frame_by_frame=True)
            if verdict[0] != "CLI-2"
        ]

    def test_early_timeout_breaks_conn_8(self, scene):
        link = scene.client(keep_alive=10)
        scene.wait(4)
        frame = self.time_out(link)
        assert verdicts(scene, also_frame_by_frame=True) == [("CONN-8", frame.place)]

    def test_timeout_counted_from_an_older_packet_is_early(self, scene):
        link = scene.client(keep_alive=10)
        for _ in range(2):
            scene.wait(4)
            link.ping()
        scene.wait(4)
        assert_breaks(scene, "CONN-8", self.time_out(link))

    def test_timeout_that_crosses_a_packet_on_the_wire_is_not_early(self, scene):
        link = scene.client(keep_alive=10)
        scene.wait(10.5)
        scene.acks = False
        start, _ = link.client.write(Pingreq())
        link.client.segment(offset=start, data=link.client.stream[start:])
        link.broker.send(Disconnect(reason=141))
        assert self.broker_verdicts(scene) == []

    @pytest.mark.parametrize("seconds", [10, 15.9])
    def test_timeout_in_its_window_is_legal(self, scene, seconds):
        link = scene.client(keep_alive=10)
        scene.wait(seconds)
        self.time_out(link)
        assert self.broker_verdicts(scene) == []

    def test_late_timeout_breaks_conn_8(self, scene):
        link = scene.client(keep_alive=10)
        scene.wait(16.2)
        late = self.time_out(link)
        found = self.broker_verdicts(scene)
        assert found in ([("CONN-8", late.place)], [("CONN-8", link.client.sent[-1].frame.place)])

    def test_deliveries_do_not_keep_a_silent_client_alive(self, scene):
        link = scene.client(keep_alive=10).subscribe("t")
        for _ in range(10):
            scene.wait(4)
            link.broker.send(message())
        assert sorted(rule for rule, _ in verdicts(scene)) == ["CLI-2", "CONN-8"]

    def test_client_that_stops_pinging_breaks_cli_2(self, scene):
        link = scene.client(keep_alive=10)
        scene.wait(12)
        end = self.time_out(link)
        found = verdicts(scene)
        assert found in ([("CLI-2", end.place)], [("CLI-2", link.client.sent[-1].frame.place)])

    def test_pinging_every_half_keep_alive_is_legal(self, scene):
        link = scene.client(keep_alive=10)
        for _ in range(6):
            scene.wait(5)
            link.ping()
        link.close()
        assert_legal(scene)

    def test_any_packet_restarts_the_broker_timer(self, scene):
        link = scene.client(keep_alive=10)
        for _ in range(8):
            scene.wait(4)
            link.client.send(message())
        assert self.broker_verdicts(scene) == []

    def test_keep_alive_0_may_be_off(self, scene):
        link = scene.client(keep_alive=0)
        scene.wait(1000)
        link.ping()
        assert_legal(scene)

    def test_keep_alive_0_may_time_out(self, scene):
        link = scene.client(keep_alive=0)
        scene.wait(60)
        self.time_out(link)
        assert_legal(scene)

    def test_socket_left_open_after_disconnect_is_legal(self, scene):
        scene.client(keep_alive=2).client.send(Disconnect(reason=0))
        assert_legal(scene)

    def test_missed_pings_are_no_silence(self, scene):
        link = scene.client(keep_alive=4)
        for _ in range(8):
            scene.wait(2)
            link.client.send(Pingreq(), captured=False)
            link.broker.send(Pingresp())
        assert verdicts(scene) == []

    def test_capture_that_pauses_and_ends_with_acks_is_no_silence(self, scene):
        link = scene.client(keep_alive=4)
        before = list(scene.frames)
        for _ in range(8):
            scene.wait(2)
            link.ping()
        scene.frames = before
        link.close()
        assert verdicts(scene) == []


class TestSubscribing:
    def test_suback_with_another_packet_id_breaks_sub_1(self, scene):
        link = scene.client()
        link.client.send(Subscribe(packet_id=1, topic_filter="a"))
        assert_breaks(scene, "SUB-1", link.broker.send(Suback(packet_id=2, reason=0)))

    def test_unsuback_with_another_packet_id_breaks_sub_6(self, scene):
        link = scene.client().subscribe("a")
        link.client.send(Unsubscribe(packet_id=1, topic_filter="a"))
        assert_breaks(scene, "SUB-6", link.broker.send(Unsuback(packet_id=2, reason=0)))

    def test_acknowledgements_may_come_in_any_order(self, scene):
        link = scene.client()
        link.client.send(Subscribe(packet_id=1, topic_filter="a/#/b"))
        link.client.send(Subscribe(packet_id=2, topic_filter="t"), Pingreq())
        link.broker.send(Pingresp(), Suback(packet_id=2, reason=0), Suback(packet_id=1, reason=143))
        link.broker.send(message())
        assert_legal(scene)

    def test_packet_id_may_be_open_twice(self, scene):
        link = scene.client()
        link.client.send(*(Subscribe(packet_id=1, topic_filter=name) for name in "ab"))
        link.broker.send(*[Suback(packet_id=1, reason=0)] * 2, message("a"), message("b"))
        assert_legal(scene)

    @pytest.mark.parametrize("topic_filter", ["a/#/b", "#/a", "##"])
    def test_accepting_a_misplaced_wildcard_breaks_sub_5(self, scene, topic_filter):
        link = scene.client().subscribe(topic_filter)
        assert_breaks(scene, "SUB-5", link.broker.sent[-1].frame)

    @pytest.mark.parametrize("topic_filter", ["", "a#"])
    @pytest.mark.parametrize("reason", [0, 143])
    def test_doubtful_filter_may_get_either_answer(self, scene, topic_filter, reason):
        link = scene.client()
        link.client.send(Subscribe(packet_id=1, topic_filter=topic_filter))
        link.broker.send(Suback(packet_id=1, reason=reason))
        assert_legal(scene)

    def test_denying_a_held_filter_breaks_sub_6(self, scene):
        assert_breaks(scene, "SUB-6", unsubscribe(scene.client().subscribe("a"), "a", 17))

    def test_ending_a_filter_that_was_not_held_breaks_sub_6(self, scene):
        assert_breaks(scene, "SUB-6", unsubscribe(scene.client().subscribe("a/#"), "a/b", 0))

    @pytest.mark.parametrize("reason", [0, 17])
    def test_filter_subscribed_twice_may_be_one_or_two(self, scene, reason):
        link = scene.client().subscribe("t").subscribe("t")
        unsubscribe(link, "t")
        scene.wait(10)
        if reason == 0:
            link.broker.send(message())
        unsubscribe(link, "t", reason)
        assert_legal(scene)

    def test_pipelined_subscribe_and_unsubscribe_are_legal(self, scene):
        link = scene.client()
        pair = [
            Subscribe(packet_id=1, topic_filter="t"),
            Unsubscribe(packet_id=1, topic_filter="t"),
        ]
        link.client.send(*pair, *pair)
        answers = [Suback(packet_id=1, reason=0), message(), Unsuback(packet_id=1, reason=0)]
        link.broker.send(*answers, *answers)
        assert_legal(scene)

    def test_subscribe_in_a_bulk_may_be_served(self, scene):
        link = scene.client()
        link.client.send(Bulk(packets=[Subscribe(packet_id=1, topic_filter="t"), Pingreq()]))
        link.broker.send(Bulk(packets=[Suback(packet_id=1, reason=0), Pingresp(), message()]))
        assert_legal(scene)

    def test_subscribe_in_a_bulk_may_be_ignored(self, scene):
        link = scene.client()
        link.client.send(Bulk(packets=[Subscribe(packet_id=1, topic_filter="t"), Pingreq()]))
        scene.linger(4.5)
        assert verdicts(scene) == []


class TestDeliveries:
    @pytest.mark.parametrize(
        ("topic_filter", "topic"),
        [("a", "b"), ("a", "A"), ("a", "a/"), ("a/#", "ab/c"), ("a/+", "a/b"), ("a/b/#", "a")],
    )
    def test_delivery_that_matches_no_filter_breaks_msg_1(self, scene, topic_filter, topic):
        link = scene.client().subscribe(topic_filter)
        assert_breaks(scene, "MSG-1", link.broker.send(message(topic)))

    @pytest.mark.parametrize(
        ("topic_filter", "topic"),
        [
            ("a/#", "a"),
            ("a/#", "a/"),
            ("a/#", "a/b/c"),
            ("#", "$x"),
            ("#", ""),
            ("a/+", "a/+"),
            ("a#", "ab"),
            ("é//#", "é//\n"),
        ],
    )
    def test_delivery_that_may_match_is_legal(self, scene, topic_filter, topic):
        scene.client().subscribe(topic_filter).broker.send(message(topic), message(topic))
        assert_legal(scene)

    def test_filter_of_another_client_does_not_count(self, scene):
        scene.client("other").subscribe("t")
        assert_breaks(scene, "MSG-1", scene.client().broker.send(message()))

    def test_filter_of_an_earlier_connection_does_not_count(self, scene):
        scene.client().subscribe("t").close()
        assert_breaks(scene, "MSG-1", scene.client().broker.send(message()))

    def test_later_subscription_does_not_count(self, scene):
        link = scene.client()
        frame = link.broker.send(message())
        link.subscribe("t").broker.send(message())
        assert_breaks(scene, "MSG-1", frame)

    def test_refused_filter_does_not_count(self, scene):
        link = scene.client()
        link.client.send(Subscribe(packet_id=1, topic_filter="t"))
        link.broker.send(Suback(packet_id=1, reason=128))
        scene.wait(4)
        assert_breaks(scene, "MSG-1", link.broker.send(message()))

    def test_stray_delivery_in_a_bulk_breaks_msg_1(self, scene):
        link = scene.client().subscribe("t")
        assert_breaks(scene, "MSG-1", link.broker.send(Bulk(packets=[message(), message("x")])))

    def test_stored_message_may_precede_the_suback(self, scene):
        link = scene.client()
        link.client.send(Subscribe(packet_id=1, topic_filter="t"))
        link.broker.send(message(timeout=9, packet_id=4), Suback(packet_id=1, reason=0))
        assert_legal(scene)

    def test_delivery_soon_after_unsuback_was_already_queued(self, scene):
        link = scene.client().subscribe("t")
        unsubscribe(link, "t")
        scene.wait(2.9)
        link.broker.send(message())
        assert_legal(scene)

    def test_delivery_long_after_unsuback_breaks_a_rule(self, scene):
        link = scene.client().subscribe("t")
        link.broker.send(message())
        unsubscribe(link, "t")
        scene.wait(3.1)
        assert_breaks(scene, "MSG-1", link.broker.send(message()))

    def test_queued_delivery_held_up_by_a_zero_window_is_legal(self, scene):
        link = scene.client().subscribe("t")
        unsubscribe(link, "t")
        link.client.segment(window=0)
        scene.wait(3.5)
        link.client.segment()
        link.broker.send(message())
        assert_legal(scene)

    def test_other_filter_outlives_an_unsubscribe(self, scene):
        link = scene.client().subscribe("t").subscribe("#")
        unsubscribe(link, "t")
        scene.wait(10)
        link.broker.send(message())
        assert_legal(scene)

    def test_delivered_wildcard_topic_breaks_msg_4(self, scene):
        link = scene.client().subscribe("#")
        assert_breaks(scene, "MSG-4", link.broker.send(message("a/#")))

    def test_publishing_a_wildcard_topic_breaks_no_must(self, scene):
        link = scene.client()
        link.client.send(message("a/#"), Pingreq())
        refuse(link)
        assert_legal(scene)

    def test_request_delivered_without_a_destination_breaks_req_1(self, scene):
        link = scene.client().subscribe("svc")
        assert_breaks(scene, "REQ-1", link.broker.send(request()))

    def test_what_a_watcher_a_listener_and_a_flushing_client_get_is_legal(self, scene):
        watcher = scene.client("watcher").subscribe("$watch/#")
        watcher.broker.send(message("$watch/svc", packet_id=1))
        listener = scene.client("listener").subscribe("$listen/svc").subscribe("svc")
        listener.broker.send(request(), Pingresp())
        labelled = scene.client("labelled").subscribe("$SYS/labels").subscribe("t")
        labelled.broker.send(message("$for//t"))
        unsubscribe(labelled, "$SYS/flush", 17)
        assert_legal(scene)

    def test_responses_and_reqacks_need_no_subscription(self, scene):
        link = scene.client("asker")
        link.client.send(request(0), request(2, response_destination="someone else"))
        link.broker.send(Reqack(packet_id=0, request_state=2), response(0), response(77))
        link.broker.send(Reqack(packet_id=2, request_state=10))
        assert_legal(scene)


class TestNeighbours:
    @pytest.fixture
    def link(self, scene):
        return scene.client("10.0.0.2:5035", broker_connect=True)

    @pytest.mark.parametrize("who", ["client", "broker"])
    @pytest.mark.parametrize("acknowledged", [True, False])
    def test_forwarded_subscribe_may_get_a_suback_or_not(self, scene, link, who, acknowledged):
        side = getattr(link, who)
        side.send(Subscribe(packet_id=1, topic_filter="a"))
        if acknowledged:
            side.peer.send(Suback(packet_id=1, reason=0))
        assert_legal(scene)

    @pytest.mark.parametrize("who", ["client", "broker"])
    def test_forwarded_traffic_needs_no_subscription(self, scene, link, who):
        side = getattr(link, who)
        side.send(message(packet_id=3), request(response_destination="10.0.0.1:5035/c"))
        done = Reqack(packet_id=1, request_state=2, response_destination="10.0.0.1:5035/c")
        side.peer.send(Bulk(packets=[Msgack(message_id=3, topic="t"), done]))
        assert_legal(scene)

    @pytest.mark.parametrize("who", ["client", "broker"])
    def test_msgack_may_lack_its_message_id(self, scene, link, who):
        side = getattr(link, who)
        side.peer.send(message())
        side.send(bytes.fromhex("4004 03 2c0174"))
        side.peer.send(message())
        side.send(bytes.fromhex("6006 4004 03 2c0174"))
        assert_legal(scene)

    def test_broker_may_ping_its_neighbour(self, scene, link):
        link.broker.send(Pingreq())
        link.client.send(Pingresp())
        assert_legal(scene)
