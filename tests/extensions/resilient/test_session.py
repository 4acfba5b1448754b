"""Two ends of a session, on a clock that the tests move."""

import math

import pytest

from tbus.codec import Framer
from tbus.codec.loading import load
from tbus.sessions.session import LinkFault, Session
from tbus.sessions.store import Store
from tbus.sessions.timer import Estimator
from tbus.spec.protocols.retcp.protocol import retcp
from tbus.spec.protocols.tbus.protocol import tbus

WIRE = load(retcp(tbus()))


def end(first=0, window=256, path=":memory:"):
    session = Session.begin(WIRE, Store(path, "a test"), 1, b"", first)
    session.attach(window, 0)
    return session


def sent(session, now=0):
    framer = Framer(WIRE.CODEC)
    framer.feed(session.output(now))
    return list(framer)


def carry(source, sink, now=0):
    for frame in sent(source, now):
        sink.receive(frame, now)
    return list(iter(sink.take, None))


def data(sequence, payload=b"x"):
    return WIRE.Data(sequence=sequence, payload=payload)


def ack(number):
    return WIRE.Ack(ack_number=number)


def test_numbers_wrap_through_a_break_and_a_restart(tmp_path):
    sender, receiver = end(65534, path=tmp_path / "s"), end(65534)
    for payload in (b"a", b"b", b"c", b"d"):
        sender.send(payload)
    frames = sent(sender)
    assert [frame.sequence for frame in frames] == [65534, 65535, 0, 1]
    for frame in (*frames[:3], *frames[:3]):
        receiver.receive(frame, 0)
    assert list(iter(receiver.take, None)) == [b"a", b"b", b"c"]
    assert sent(receiver) == [ack(0)]  # which the break swallows

    sender._store.close()
    sender = Session.load(WIRE, Store(tmp_path / "s", "a test"), 1)
    assert [sender.can_resume_at(number) for number in (65532, 65533, 1, 2)] == [
        False,
        True,
        True,
        False,
    ]
    sender.attach(256, 0, receiver.ack_number)
    assert sent(sender) == [data(1, b"d")]


def test_the_window_bounds_frames_and_bytes():
    sender = end(window=2)
    for _ in range(4):
        sender.send(b"x")
    assert sent(sender) == [data(0), data(1)]
    assert sent(sender) == []
    sender.receive(ack(0), 0)
    assert sent(sender) == [data(2)]

    sender = end()
    for _ in range(4):
        sender.send(bytes(600_000))
    assert len(sent(sender)) == 2


def test_a_gap_holds_back_the_acknowledgement_and_a_frame_beyond_the_window_is_dropped():
    receiver = end()
    receiver.receive(data(1, b"early"), 0)
    receiver.receive(data(256, b"beyond"), 0)
    assert receiver.take() is None
    assert sent(receiver) == [ack(65535)]
    for number in (0, *range(2, 256)):
        receiver.receive(data(number), 0)
    assert list(iter(receiver.take, None)) == [b"x", b"early", *[b"x"] * 254]
    assert sent(receiver) == [ack(255)]


def test_a_receiver_that_takes_nothing_runs_out_of_room():
    receiver = end()
    for number in range(4):
        assert receiver.has_room
        receiver.receive(data(number, bytes(1 << 20)), 0)
    assert not receiver.has_room
    assert sent(receiver) == [ack(65535)]


def test_a_stale_acknowledgement_is_ignored_and_a_false_one_is_a_fault():
    sender = end()
    sender.send(b"x")
    sender.receive(ack(65000), 0)
    assert sender.backlog
    with pytest.raises(LinkFault):
        sender.receive(ack(1), 0)


@pytest.mark.parametrize("do_they_cross", [False, True])
def test_an_orderly_close_waits_for_the_data_of_both(do_they_cross):
    one, other = end(), end()
    one.send(b"last")
    one.close()
    assert carry(one, other) == [b"last"]
    assert not other.peer_is_closing
    other.send(b"reply")
    if do_they_cross:
        other.close()
    assert carry(other, one) == [b"reply"]
    goodbye = sent(one)
    assert goodbye == [ack(0), WIRE.Disconn()]
    other.receive(goodbye[0], 0)
    crossing = sent(other)
    assert crossing == [WIRE.Disconn()] * do_they_cross
    other.receive(goodbye[1], 0)
    other.close()
    for frame in crossing:
        one.receive(frame, 0)
    carry(other, one)
    sent(one)
    for session in (one, other):
        assert session.is_over
        assert session._store.read("SELECT 1 FROM sessions UNION SELECT 1 FROM frames") == []


def test_the_timer_doubles_repeats_only_the_oldest_and_gives_up_the_link():
    sender = end()
    sender.send(b"x")
    sender.send(b"y")
    sent(sender)
    now, waits = 0, []
    for expiry in range(9):
        waits.append(sender.deadline - now)
        sender.tick(sender.deadline - 0.01, is_write_blocked=False)
        assert sent(sender, now) == []
        now = sender.deadline
        sender.tick(now, is_write_blocked=expiry == 2)
        assert sent(sender, now) == ([] if expiry == 2 else [data(0)])
    assert waits == [3, 6, 12, 24, 48, 60, 60, 60, 60]
    with pytest.raises(LinkFault):
        sender.tick(sender.deadline, is_write_blocked=False)


@pytest.mark.parametrize(("is_repeated", "next_timeout"), [(False, 12), (True, 3)])
def test_only_a_frame_that_was_sent_once_is_measured(is_repeated, next_timeout):
    sender = end()
    sender.send(b"x")
    sent(sender)
    if is_repeated:
        sender.tick(3, is_write_blocked=False)
        sent(sender, 3)
    sender.receive(ack(0), 4)
    assert sender.deadline == math.inf
    sender.send(b"x")
    sent(sender, 4)
    assert sender.deadline == 4 + next_timeout


def test_with_one_size_the_timeout_is_that_of_tcp():
    estimator = Estimator(WIRE)
    estimator.measure(100, 2)
    assert estimator.timeout(100) == 2 + 4 * 1
    estimator.measure(100, 3)
    assert estimator.timeout(100) == 2.125 + 4 * 1


def test_the_timeout_follows_the_size():
    estimator = Estimator(WIRE)
    estimator.measure(1000, 2)
    assert estimator.timeout(2000) == pytest.approx(6 + 1000 * (0.002 + 0.001))
    assert estimator.timeout(500) == pytest.approx(6 - 500 * (0.002 - 0.001))

    def trip(size):
        return 2 + size / 100_000

    for size in (100, 100_000, 10_000, 50_000) * 50:
        estimator.measure(size, trip(size))
    for size in (100, 50_000, 1_000_000):
        assert trip(size) <= estimator.timeout(size) < 1.2 * trip(size)
    assert estimator.timeout(10**9) == 60


def test_a_slow_frame_is_neither_repeated_nor_given_up_while_its_receiver_speaks():
    sender, receiver = end(), end()
    sender.send(bytes(4 << 20))
    assert len(sent(sender)) == 1
    for now in range(1000):
        receiver.note_bytes(now, is_unfinished=True)
        for frame in sent(receiver, now):
            sender.note_bytes(now, is_unfinished=False)
            sender.receive(frame, now)
        sender.tick(now, is_write_blocked=False)
        assert sent(sender, now) == []
