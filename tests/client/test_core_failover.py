"""Retrying, failing over, the connection's callbacks and the packet limit, on the test's clock."""

import itertools
import math

import pytest

from tbus.client import InvalidPayload, Refused
from tbus.client.core.connection import State
from tbus.codec import wire
from tbus.common.address import Address
from tests.client.rig import Rig, request

OTHERS = Address("127.0.0.1", 2), Address("127.0.0.1", 3)


def connecting(retry=0, **options):
    rig = Rig(greet=False, **options)
    rig.core.retry_until = retry
    return rig


def dials(core, most):
    """The port and the time of each attempt, where nobody listens."""
    core.socket_failed(None, 0)
    while core.state is State.DIALING and most:
        yield core.dial_plan.address.port, (now := core.dial_plan.dial_at)
        core.socket_failed(ConnectionRefusedError(0, "refused"), now)
        most -= 1


def stating(limit):
    return wire.Connack(reason=0, reason_string=f"max-packet={limit}")


def test_retries_back_off_with_jitter_and_end_on_time():
    core = connecting(30).core
    times = [time for _, time in dials(core, 1000)]
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert times[-1] == 30 and "refused" in str(core.opened.error)
    assert 0.05 <= gaps[0] <= 0.1 and all(0.5 <= gap <= 1 for gap in gaps[-10:-1])
    assert len(set(gaps)) == len(gaps)


def test_retrying_for_ever_says_so_once(caplog):
    core = connecting(math.inf).core
    assert len([*dials(core, 5000)]) == 5000 and not core.opened.done
    assert len(caplog.messages) == 1 and caplog.messages[0].endswith("; retrying")


@pytest.mark.parametrize(
    ("answer", "is_retried"),
    [
        *((wire.Connack(reason=code), True) for code in (128, 131, 132)),
        *((wire.Connack(reason=code), False) for code in (129, 134, 135)),
        (wire.Pingresp(), False),
    ],
)
def test_only_a_refusal_that_can_get_better_is_retried(answer, is_retried):
    rig = connecting(math.inf)
    rig.receive(answer)
    assert rig.core.opened.done != is_retried


def test_a_broker_that_refuses_for_good_is_left_out_and_the_error_names_all():
    rig = connecting(1, fallbacks=OTHERS)
    rig.receive(wire.Connack(reason=135))
    assert {port for port, _ in dials(rig.core, 1000)} == {2, 3}
    error = rig.core.opened.error
    assert isinstance(error, Refused) and error.code == 135
    assert all(f"127.0.0.1:{port}" in str(error) for port in (1, 2, 3))


def test_a_silent_broker_is_passed_over():
    rig = connecting(fallbacks=OTHERS, reconnect=True)
    rig.sent(wire.CLIENT_REPLY_SECONDS)
    rig.redial(5)
    assert rig.core.state is State.OPEN and rig.core.dial_plan.address.port == 2
    rig.sent(35)  # a ping
    rig.sent(40)
    assert [port for port, _ in dials(rig.core, 3)] == [1, 2, 3]  # after 3, which was first


def test_a_broker_that_hung_up_is_dialled_first():
    rig = Rig(fallbacks=OTHERS, reconnect=True)
    assert [port for port, _ in dials(rig.core, 4)] == [1, 2, 3, 1]


class Watched(Rig):
    def __init__(self, *filters, **options):
        self._events = []
        add = self._events.append
        super().__init__(on_connection_lost=add, on_connection_restored=add, **options)
        for each in filters:
            self.subscribe(each, print)

    def events(self):
        self.sent(1)
        self.run_handlers()
        return [str(each) for each in self._events]


LOST, BACK = "lost the connection to 127.0.0.1:1: closed by the broker", "127.0.0.1:1"


def test_restored_waits_for_every_subscription_and_an_outage_is_told_once():
    rig = Watched("a", "b", reconnect=True)
    for _ in range(2):  # the second connection ends before its last SUBACK
        rig.core.socket_failed(None, 0)
        rig.redial(1)
        first, second = rig.sent(1)
        rig.acknowledge([first])
        assert rig.events() == [LOST]
    rig.acknowledge([second])
    assert rig.events() == [LOST, BACK]
    rig.core.stop(0, "", 1)
    rig.core.socket_failed(OSError(), 1)
    assert rig.events() == [LOST, BACK]


@pytest.mark.parametrize("mend", ["subscribe", "unsubscribe"])
def test_a_refused_subscription_is_named_and_holds_restored_back(caplog, mend):
    rig = Watched("a", reconnect=True)
    rig.core.socket_failed(None, 0)
    rig.redial(1)
    rig.receive(wire.Suback(packet_id=rig.sent(1)[0].packet_id, reason=128))
    assert rig.events() == [LOST] and "refused to restore 'a'" in caplog.text
    rig.core.subscribe("a", print, 1) if mend == "subscribe" else rig.core.unsubscribe("a", 1)
    assert rig.acknowledge(rig.sent(1)) == ["a"] and rig.events() == [LOST, BACK]


def test_a_final_loss_is_told_and_a_failed_first_connection_is_not():
    rigs = Watched(), Watched(greet=False)
    for rig in rigs:
        rig.core.socket_failed(None, 0)
        rig.core.stop(0, "", 0)
    assert [rig.events() for rig in rigs] == [[LOST], []]


@pytest.mark.parametrize(
    ("option", "stated", "limit"),
    [(None, "", 16 << 20), (None, 0, 16 << 20), (None, 99, 99), (200, 99, 99), (99, 200, 99)],
)
def test_the_lower_limit_holds_to_the_byte(option, stated, limit):
    rig = Rig(greet=False, max_packet=option)
    rig.receive(stating(stated))
    room = 2 * limit - len(wire.CODEC.encode(wire.Publish(topic="t", payload=bytes(limit))))
    for oversize in (
        lambda: rig.publish(bytes(room + 1)),
        lambda: rig.core.request("t", bytes(room), False, 0, 0),
    ):
        with pytest.raises(InvalidPayload, match=f"limit of {limit} "):
            oversize()
    rig.publish(bytes(room))
    assert [len(wire.CODEC.encode(each)) for each in rig.sent()] == [limit]
    assert not rig.core.requests.open


def test_bulks_filters_and_responses_keep_to_the_limit(caplog):
    rig = Rig(greet=False)
    rig.receive(stating(100))
    with pytest.raises(InvalidPayload):
        rig.subscribe("x" * 100, print)
    rig.subscribe("big", lambda _: bytes(100))
    rig.receive(request("big"))
    rig.run_handlers()
    assert "cannot respond: a packet of" in caplog.text
    for _ in range(50):
        rig.publish(b"0123456789")
    bulks = rig.sent()
    assert sum(len(each.packets) for each in bulks) == 50
    assert max(len(wire.CODEC.encode(each)) for each in bulks) <= 100


def test_what_is_too_large_for_the_next_broker_is_reported_and_not_sent():
    given = []
    rig = Rig(reconnect=True, on_unconfirmed=given.extend)
    rig.core.socket_failed(None, 0)
    rig.publish(bytes(200))
    rig.publish(b"small")
    asked = rig.core.request("t", bytes(200), False, 60, 0)
    rig.core.socket_opened(1)
    rig.sent(1)
    rig.receive(stating(100), now=1)
    rig.run_handlers()
    assert [each.payload for each in rig.sent(4)] == [b"small"]
    assert [each.payload for each in given] == [bytes(200)]
    assert isinstance(asked.error, InvalidPayload)
