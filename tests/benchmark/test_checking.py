"""The checker on literal streams: however they are cut, and whatever is wrong with them."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tbus.benchmark.checking import Checker, Expectation, Flow
from tbus.benchmark.speaker import BrokerFault
from tbus.benchmark.tape import STAMP, Tape
from tbus.benchmark.tbus_speaker import TBusSpeaker
from tbus.codec import wire

SPEAKER, encode = TBusSpeaker(), wire.CODEC.encode
LOOP, SENT = 8, 6


def message(number, flow=0):
    return wire.Publish(topic=f"t/{number}", payload=STAMP.pack(flow, number) + b"x" * number * 30)


def checker_of(flows=1, sent=SENT):
    checker = Checker(SPEAKER)
    for number in range(flows):
        tape = Tape(encode(message(place, number)) for place in range(LOOP))
        checker.expectations[number] = Expectation(Flow(tape, sent=sent), "message", tape)
    return checker


def feed(checker, *packets):
    return checker.feed(b"".join(map(encode, packets)), set())


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.permutations([0, 1, 2] * SENT), st.integers(1, 400), st.sets(st.integers(0, 3 * SENT)))
def test_flows_pass_however_they_are_mixed_cut_and_bulked(order, step, bulked):
    checker, counts, packets = checker_of(flows=3), [0, 0, 0], []
    for place, flow in enumerate(order):
        packet = message(counts[flow], flow)
        packets.append(wire.Bulk(packets=[wire.Pingresp(), packet]) if place in bulked else packet)
        counts[flow] += 1
    stream = b"".join(map(encode, packets))
    for at in range(0, len(stream), step):
        checker.feed(stream[at : at + step], set())
    assert [each.count for each in checker.expectations.values()] == counts
    assert not checker.unfinished


def test_no_changed_bit_passes():
    stream = b"".join(encode(message(number)) for number in range(3))
    for bit in range(8 * len(stream)):
        damaged, checker = bytearray(stream), checker_of(sent=3)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            checker.feed(bytes(damaged), set())
        except BrokerFault:
            continue
        assert checker.expectations[0].count < 3, bit


@pytest.mark.parametrize(
    ("packets", "said"),
    [
        ([0, 1, 1], "delivered message 2 twice"),
        ([0, 2, 2], "delivered message 3 twice"),
        ([0, 3, 1], "message 2 came after message 4"),
        ([0, 1, 2, 3, 4, 5, 6], "stray packet on 't/6'"),
        ([0, replace(message(1), topic="u")], "message 2: its topic 't/1' became 'u'"),
        ([replace(message(0), priority=True)], "its flags"),
        ([0, replace(message(1), payload=message(1).payload[:-1])], "36 bytes came as 35"),
        ([0, replace(message(1), payload=message(1).payload[:-1] + b"y")], "byte 35 .* 0x79"),
        ([wire.Publish(topic="\x1b[2J")], r"stray packet on '\\x1b\[2J'"),
        ([wire.Disconnect(reason=128, reason_string="full")], "DISCONNECT 128 'full'"),
    ],
)
def test_a_fault_is_named(packets, said):
    with pytest.raises(BrokerFault, match=said):
        feed(checker_of(), *(message(it) if isinstance(it, int) else it for it in packets))


def test_a_gap_is_a_loss_in_a_later_loop_too():
    checker = checker_of(sent=LOOP)
    feed(checker, *map(message, range(LOOP)))
    expectation = checker.expectations[0]
    expectation.flow.sent += 5
    feed(checker, message(0), message(3), message(4))
    assert expectation.loss() == "lost 2 of 13 messages, first message 10"


def test_requests_in_any_order_are_answered_to_the_destination_that_came():
    payloads = [message(number).payload for number in range(4)]
    exchanges = [SPEAKER.exchange("t", "", *each) for each in enumerate(payloads)]
    sent, asked, answers, _ = map(Tape, zip(*exchanges, strict=True))
    checker, flow = Checker(SPEAKER), Flow(sent)
    expectation = checker.expectations[0] = Expectation(flow, "request", asked, answers)
    for order, destination in ([1, 0, 3, 2], "a"), ([0, 1, 2, 3], "a"), ([0, 1, 2, 3], "b"):
        flow.sent += 4
        common = [
            {"packet_id": at + 1, "payload": payloads[at], "response_destination": destination}
            for at in order
        ]
        answer = feed(checker, *(wire.Publish(request=True, topic="t", **it) for it in common))
        assert answer == b"".join(encode(wire.Publish(response=True, **it)) for it in common)
        assert expectation.count == flow.sent
        expectation.learn()
