"""Time in which the broker did not run is held against nobody."""

import signal
import time

import pytest

from tbus.codec.wire import Connack, Connect, Pingreq, Pingresp
from tests.reference_broker.core.test_flow import flood, slow_subscriber
from tests.reference_broker.processes import COMMAND, suspend
from tests.reference_broker.rig import MIB, Rig
from tests.reference_broker.test_command import WITHOUT_UVLOOP


def freeze(rig, seconds):
    rig.now += seconds
    rig.broker.note_freeze(seconds, rig.now)
    rig.wait(0)


def test_deadlines_go_on_where_they_were(rig):
    rig.broker.join("127.0.0.1:6001", rig.now)
    dialed = rig.answer_dial("127.0.0.1:6001")
    dialed.send(Connack(reason=0))
    client, unconnected = rig.client(keep_alive=4), rig.open()
    rig.wait(1)
    freeze(rig, 600)
    rig.wait(3.9)
    assert [each.closed for each in (client, unconnected, dialed)] == [False, False, False]
    assert Pingreq() in dialed.got()
    rig.wait(0.2)
    assert [each.closed for each in (client, unconnected, dialed)] == [True, True, False]
    rig.wait(5)
    assert dialed.closed


def test_reader_at_a_full_queue_has_not_fallen_behind():
    rig = Rig(max_queued=MIB)
    subscriber, publisher = slow_subscriber(rig), rig.client()
    for seconds in [0] * 10 + [60] + [0] * 10:
        flood(publisher)
        freeze(rig, seconds)
        rig.wait(0.1)
    assert publisher.paused and not subscriber.closed


@pytest.mark.parametrize(
    ("command", "seconds"),
    [(COMMAND, 1.5), pytest.param(WITHOUT_UVLOOP, 6, marks=pytest.mark.slow)],
    ids=["uvloop", "asyncio"],
)
def test_stopped_process_keeps_who_pinged_and_still_drops_the_silent(start, command, seconds):
    broker = start(command=command)
    late = broker.open()
    pinging, silent = broker.client("a", keep_alive=1), broker.client("b", keep_alive=1)
    suspend(broker.process)
    pings = int(seconds / 0.5)
    for _ in range(pings):
        time.sleep(0.5)
        pinging.send(Pingreq())
    late.send(Connect(client_id="late", keep_alive=0))
    broker.process.send_signal(signal.SIGCONT)
    assert [pinging.read() for _ in range(pings)] == [Pingresp()] * pings
    pinging.send(Pingreq())
    assert (pinging.read(), late.read()) == (Pingresp(), Connack(reason=0))
    assert silent.read().reason == 141
