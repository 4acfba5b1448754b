"""What is known of the messages that were sent, and what a break does to those that were not."""

import pytest

import tbus.client
from tbus.codec import wire
from tests.client.rig import Rig


def payloads(packets):
    return [p.payload for each in packets for p in getattr(each, "packets", [each]) if p.TYPE == 3]


def test_only_its_own_unsuback_ends_a_flush():
    rig = Rig()
    rig.publish()
    barrier = rig.core.flush(0)
    _, question = rig.sent()
    rig.receive(wire.Pingresp(), wire.Unsuback(packet_id=question.packet_id + 1, reason=17))
    assert not barrier.done
    rig.receive(wire.Unsuback(packet_id=question.packet_id, reason=17))
    assert barrier.done and not rig.core.confirmations.has_unconfirmed


@pytest.mark.parametrize("reconnect", [False, True])
@pytest.mark.parametrize("code", [128, 135])
def test_refusal_is_raised_once_by_a_later_call(code, reconnect):
    rig = Rig(reconnect=reconnect)
    rig.publish()
    rig.sent()
    rig.receive(wire.Disconnect(reason=code))
    with pytest.raises(tbus.client.Disconnected) as caught:
        rig.core.confirmations.raise_any(with_possible_loss=False)
    assert caught.value.code == code
    rig.core.confirmations.raise_any(with_possible_loss=True)


@pytest.mark.parametrize(("cause", "is_error"), [(None, False), (ConnectionResetError(), True)])
@pytest.mark.parametrize("is_closing", [False, True])
def test_reset_behind_a_message_is_an_error_and_a_clean_close_is_none(cause, is_error, is_closing):
    rig = Rig()
    rig.publish()
    if is_closing:
        rig.core.stop(0, "", 0)
    rig.sent()
    rig.core.socket_failed(cause, 0)
    assert bool(rig.core.confirmations.refusal) == is_error


def test_message_left_in_the_queue_is_an_error_even_after_a_clean_end(caplog):
    rig = Rig()
    rig.publish()
    rig.receive(wire.Disconnect(reason=0))
    assert rig.core.confirmations.refusal and "'t', 1 in all, were never sent" in caplog.text


def test_program_is_told_exactly_the_messages_behind_the_last_barrier():
    told = []
    rig = Rig(reconnect=True, on_unconfirmed=told.extend)
    rig.publish(b"read")
    rig.sent()
    question = rig.sent(0.2)
    rig.publish(b"perhaps")
    rig.sent(0.2)
    assert rig.acknowledge(question) == ["$SYS/flush"]
    rig.publish(b"queued")
    rig.core.socket_failed(None, 1)
    rig.run_handlers()
    assert [(each.topic, each.payload) for each in told] == [("t", b"perhaps")]
    rig.redial(2)
    assert payloads(rig.sent(4)) == [b"queued"]
    rig.core.confirmations.raise_any(with_possible_loss=True)


def test_without_a_callback_doubts_are_logged_and_fail_the_next_flush(caplog):
    rig = Rig(reconnect=True)
    rig.publish()
    rig.sent()
    rig.receive(wire.Disconnect(reason=0))
    assert "may not have reached the broker" in caplog.text
    rig.core.confirmations.raise_any(with_possible_loss=False)
    with pytest.raises(tbus.client.Disconnected, match="may not have reached"):
        rig.core.confirmations.raise_any(with_possible_loss=True)


@pytest.mark.parametrize("outage", [0, 0.3, 2, 9, 3600])
def test_backlog_waits_until_every_subscriber_has_dialled_again(outage):
    subscriber, publisher = Rig(reconnect=True), Rig(reconnect=True)
    for rig in (subscriber, publisher):
        rig.core.socket_failed(None, 0)
    subscriber.core.socket_failed(OSError(), outage)  # just too early
    publisher.publish(b"old")
    publisher.redial(outage)
    publisher.publish(b"new")
    assert payloads(publisher.sent(subscriber.core.dial_plan.dial_at + 0.85)) == []
    assert payloads(publisher.sent(outage + 3)) == [b"old", b"new"]


def test_request_is_held_only_behind_a_message():
    rig = Rig(reconnect=True)
    rig.core.socket_failed(None, 0)
    rig.request()
    rig.publish(b"message")
    rig.request()
    rig.redial(0)
    assert [each.request for each in rig.sent(0)] == [True]
    assert payloads(rig.sent(1)) == [b"message", b""]
