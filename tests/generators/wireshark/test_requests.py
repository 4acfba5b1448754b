"""Requests linked to responses."""

from tbus.codec import codec_for, wire

encode = codec_for().encode


def request(packet_id, destination=None):
    return wire.Publish(
        request=True, topic="t", packet_id=packet_id, response_destination=destination, payload=b""
    )


def response(packet_id, destination):
    return wire.Publish(
        response=True, packet_id=packet_id, response_destination=destination, payload=b""
    )


def links(bench):
    """The times of the linked requests and responses, which are told by their whole seconds."""
    fields = "frame.number frame.time_relative tbus.request_in tbus.response_time tbus.response_in"
    rows = bench.rows(fields, "-2")
    assert [row[:-1] for row in bench.rows(fields)] == [row[:-1] for row in rows]
    times = {row[0]: float(row[1]) for row in rows}
    backward, forward = [], []
    for frame, _, requests, seconds, responses in rows:
        for each, elapsed in zip(_items(requests), _items(seconds), strict=True):
            assert float(elapsed) == times[frame] - times[each]
            backward.append((times[each], times[frame]))
        forward += [(times[frame], times[each]) for each in _items(responses)]
    assert sorted(forward) == sorted(backward)
    return sorted(backward)


def _items(column):
    return column.split(",") if column else []


def test_two_clients_on_one_number_are_told_apart_on_every_connection(bench):
    with bench.recording() as connect:
        (one, to_one), (two, to_two), (responder, to_responder) = map(connect, range(3))
        one.send(1, encode(request(7)))
        two.send(2, encode(request(7)))
        to_responder.send(3, encode(request(7, "one")))
        to_responder.send(4, encode(request(7, "two")))
        responder.send(5, encode(response(7, "two")))
        responder.send(6, encode(response(7, "one")))
        to_two.send(7, encode(response(7, "two")))
        to_one.send(8.25, encode(response(7, "one")))
    assert links(bench) == [(1, 8.25), (2, 7), (3, 6), (4, 5)]


def test_number_used_again_links_to_its_latest_request(bench):
    with bench.recording() as connect:
        client, broker = connect(0)
        client.send(1, encode(request(1)))
        broker.send(2, encode(response(1, "c")))
        broker.send(3, encode(response(1, "c")))  # a second response answers nothing
        client.send(4, encode(request(1)))  # never answered
        client.send(5, encode(request(1)))
        client.send(6, encode(response(1, "c")))  # in the wrong direction
        broker.send(7, encode(response(1, "c")))
    assert links(bench) == [(1, 2), (5, 7)]


def test_links_reach_into_bulks_and_reassembled_packets(bench):
    with bench.recording() as connect:
        client, broker = connect(0)
        client.send(0, encode(wire.Connect(keep_alive=0, client_id="c")))
        client.send(1, encode(wire.Bulk(packets=[request(1), request(2, "forged"), request(3)])))
        answers = b"".join(encode(response(number, "c")) for number in (3, 2, 1))
        for time, part in enumerate((answers[:1], answers[1:13], answers[13:]), 2):
            broker.send(time, part)
    assert links(bench) == [(1, 3), (1, 4), (1, 4)]


def test_new_connection_on_the_same_ports_starts_afresh(bench):
    with bench.recording() as connect:
        client, _ = connect(0)
        client.send(1, encode(request(1)))
        client.reset(2)
        client, broker = connect(0)
        client.send(3, encode(wire.Connect(keep_alive=0, client_id="c")))
        client.send(4, encode(request(2)))
        broker.send(5, encode(response(1, "c")) + encode(response(2, "c")))
    assert links(bench) == [(4, 5)]
