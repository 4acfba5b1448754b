"""What is on its way when a connection, or the broker, ends."""

import signal
import socket
import struct
import time
from types import SimpleNamespace

import pytest

from tbus.codec.wire import FLUSH_FILTER, Disconnect, Pingreq, Publish, Subscribe, Unsubscribe
from tbus.reference_broker.shell.closing import Closing
from tests.reference_broker.processes import COMMAND, PATIENCE, suspend
from tests.reference_broker.rig import MIB, Rig, message
from tests.reference_broker.test_command import WITHOUT_UVLOOP

LOOPS = pytest.mark.parametrize("command", [COMMAND, WITHOUT_UVLOOP], ids=["uvloop", "asyncio"])


def numbered(count, size=1000):
    return [message(payload=number.to_bytes(4) + bytes(size)) for number in range(count)]


def flush(client):
    client.send(Unsubscribe(packet_id=9, topic_filter=FLUSH_FILTER))
    while client.read().NAME != "UNSUBACK":
        pass


def rest_of(client):
    """The messages up to the close."""
    messages = []
    while (packet := client.read()) is not None:
        if isinstance(packet, Publish):
            messages.append(packet)
    client.socket.close()
    return messages


def test_sigterm_waits_for_a_subscriber_that_is_behind(start):
    broker, sent = start(), numbered(3000)
    subscriber, publisher = broker.client("s", "t"), broker.client("p")
    publisher.send(*sent)
    flush(publisher)
    publisher.socket.close()
    broker.process.terminate()
    time.sleep(1.5)
    assert rest_of(subscriber) == sent
    assert broker.process.wait(PATIENCE) == 0


@LOOPS
def test_sigterm_serves_what_waits_in_the_sockets_and_what_crosses_its_disconnect(start, command):
    broker, sent = start(command=command), numbered(60)
    subscriber, publisher = broker.client("s", "t"), broker.client("p")
    both = broker.client("both", "other")
    suspend(broker.process)
    both.send(*sent[:50])
    broker.process.terminate()
    broker.process.send_signal(signal.SIGCONT)
    assert publisher.read().reason == 0
    publisher.send(*sent[50:])
    for client in (publisher, both):
        client.socket.shutdown(socket.SHUT_WR)
    assert rest_of(subscriber) == sent


def test_stopping_takes_in_what_a_paused_publisher_has_sent():
    rig = Rig(max_queued=MIB)
    subscriber, publisher = rig.subscriber("t"), rig.client()
    subscriber.reading = False
    publisher.send(*numbered(2, MIB))
    rig.wait(1)
    assert publisher.paused
    rig.broker.flow.prepare_to_stop()
    rig.wait(0.1)
    rig.broker.disconnect_early(publisher.connection)
    publisher.send(*numbered(2, MIB), Pingreq(), Subscribe(packet_id=1, topic_filter="t"))
    assert not publisher.paused and not publisher.connection.filters
    rig.broker.stop()
    subscriber.take(10 * MIB)
    assert [packet.NAME for packet in subscriber.got()] == ["PUBLISH"] * 4 + ["DISCONNECT"]
    assert [packet.NAME for packet in publisher.got()] == ["PINGRESP", "DISCONNECT"]


@LOOPS
def test_messages_that_arrived_before_a_reset_are_served(start, command):
    broker, sent = start(command=command), numbered(20)
    subscriber, other = broker.client("s", "t"), broker.client("other")
    leaver = broker.client("leaver", "news")
    flush(other)
    suspend(broker.process)
    other.send(message("news"))  # the write of this fails before the leaver's socket is read
    leaver.send(*sent)
    leaver.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    leaver.socket.close()
    broker.process.send_signal(signal.SIGCONT)
    assert [subscriber.read() for _ in sent] == sent


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["none", "disconnect", "sigterm"])
def test_reader_at_30_kb_a_second_gets_a_whole_burst(start, ending):
    broker, sent = start(), numbered(3000)
    slow, fast, publisher = broker.client("s", "t"), broker.client("f", "t"), broker.client("p")
    publisher.send(*sent)
    assert [fast.read() for _ in sent] == sent
    if ending == "disconnect":
        slow.send(Disconnect(reason=0))
    elif ending == "sigterm":
        broker.process.terminate()
    for _ in range(150):
        slow._framer.feed(slow.socket.recv(3000))
        time.sleep(0.1)
    assert [slow.read() for _ in sent] == sent


@pytest.mark.slow
@pytest.mark.parametrize("signals", [1, 2])
def test_stopped_reader_does_not_keep_the_broker_from_stopping(start, signals):
    broker = start()
    broker.client("stopped", "t")
    publisher = broker.client("p")
    publisher.send(*numbered(3000), message("nobody", timeout=99))
    flush(publisher)
    for _ in range(signals):
        broker.process.terminate()
        time.sleep(2.5)
    assert broker.process.wait(PATIENCE) == 0
    broker.await_log("closed with a backlog")
    broker.await_log("stored items discarded count=1")


class ClosedLink:
    peer, read, is_aborted = "peer", 0, False

    def __init__(self, size):
        self.size = size

    def unsent(self):
        return self.size

    undelivered = unsent

    def abort(self):
        self.is_aborted = True


class Shell:
    """A `Closing` on a loop that runs when told."""

    def __init__(self, **settings):
        self.broker, self._calls = Rig(**settings).broker, []
        self.loop = SimpleNamespace(call_later=lambda *call: self._calls.append(call) or call)
        self.closing = Closing(self.loop, self.broker, lambda: False)

    def wait(self, seconds):
        while self._calls and (seconds := seconds - self._calls[0][0]) >= 0:
            self._calls.pop(0)[1]()

    def close(self, size):
        self.closing.add(link := ClosedLink(size))
        return link


@pytest.mark.parametrize(("is_stopping", "step", "patience"), [(False, 50, 60), (True, 7, 8)])
def test_closed_connection_stays_while_its_peer_takes_anything(is_stopping, step, patience):
    shell = Shell()
    shell.broker.is_stopping = is_stopping
    link = shell.close(MIB)
    for _ in range(20):
        link.size -= 1
        shell.wait(step)
    assert not link.is_aborted
    shell.wait(patience - step + 1)
    assert link.is_aborted


def test_busy_reader_that_pings_holds_a_stopping_broker_for_a_minute_at_most():
    shell = Shell()
    shell.broker.stop()
    link, seconds = shell.close(MIB), 0
    while not link.is_aborted:
        link.read += 2
        shell.wait(5)
        seconds += 5
    assert seconds == 60


def test_backlogs_of_closed_connections_share_one_bound():
    shell = Shell(max_total=8 * MIB)
    links = [shell.close(size * MIB) for size in (2, 5, 0, 3)]
    assert [link.is_aborted for link in links] == [False, True, False, False]
