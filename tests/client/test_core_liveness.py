"""A link on which bytes move is alive, for every deadline."""

import pytest

import tbus.client
from tbus.codec import wire
from tests.client.rig import Rig

BIG = wire.CODEC.encode(wire.Publish(topic="t", payload=bytes(4000)))


def trickle(rig, seconds, start=0):
    for second in range(seconds):
        rig.core.receive(BIG[second * 10 : second * 10 + 10], start + second)
        rig.sent(start + second)


def test_long_packet_puts_off_pingresp_and_suback_until_it_stops():
    rig = Rig(keep_alive=10)
    outcome = rig.core.subscribe("t", print, 0)
    trickle(rig, 60)
    rig.sent(63.9)
    assert not (outcome.done or rig.core.closed.done)
    rig.sent(64)
    with pytest.raises(tbus.client.Disconnected, match="no PINGRESP"):
        rig.core.closed.result()


@pytest.mark.parametrize("is_closing", [False, True])
def test_backlog_that_the_peer_takes_is_progress(is_closing):
    rig = Rig(keep_alive=2)
    rig.publish()
    if is_closing:
        rig.core.stop(0, "", 0)
    for second in range(60):
        rig.gauge = rig.gauge._replace(acknowledged=second, backlog=1000)
        rig.sent(second)
    assert not rig.core.closed.done
    rig.sent(65)
    assert isinstance(rig.core.closed.error, tbus.client.Disconnected)


def test_pings_that_only_a_kernel_acknowledges_are_no_progress():
    rig = Rig(keep_alive=2)
    for second in range(7):
        rig.gauge = rig.gauge._replace(acknowledged=2 * second)
        rig.sent(second)
    assert "no PINGRESP" in str(rig.core.closed.error)


def test_pingresp_does_not_put_off_a_suback():
    rig = Rig(keep_alive=2)
    outcome = rig.core.subscribe("t", print, 0)
    for second in range(6):
        rig.sent(second)
        rig.receive(wire.Pingresp(), now=second)
    assert isinstance(outcome.error, tbus.client.TimedOut)


def test_what_waits_unread_after_a_freeze_counts():
    rig = Rig(keep_alive=2)
    rig.sent(1)
    rig.gauge = rig.gauge._replace(unread=2)
    rig.sent(100)
    assert not rig.core.closed.done


def test_flush_finds_a_hung_broker_even_without_keep_alive():
    rig = Rig(keep_alive=0)
    barrier = rig.core.flush(0)
    assert [each.NAME for at in (0, 5, 10) for each in rig.sent(at)] == ["UNSUBSCRIBE", "PINGREQ"]
    assert isinstance(barrier.error, tbus.client.Disconnected)
