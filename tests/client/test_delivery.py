"""Nothing is lost without an error: refusals, restarts, slow links and retiring members."""

import asyncio
import socket
import threading
import time
from queue import SimpleQueue

import pytest

import tbus.client
from tests.generators.python.generated import PATIENCE
from tests.reference_broker.processes import Process

TOO_LARGE = bytes(70_000)


@pytest.fixture(scope="module")
def port():
    broker = Process("--max-packet", "64k", "--extension", "shared")
    yield broker.port
    broker.kill()


@pytest.mark.parametrize("reconnect", [False, True])
@pytest.mark.parametrize("then", ["leave", "wait", "flush"])
def test_refused_publish_is_always_an_error(port, then, reconnect, monkeypatch):
    # As with a broker that does not state its limit.
    monkeypatch.setattr("tbus.client.core.connection.stated_in", lambda _: None)
    for attempt in range(3 if then == "wait" else 10):
        client = tbus.client.TBusClient(
            f"{then}{reconnect}{attempt}", port=port, reconnect=reconnect
        )
        with pytest.raises(tbus.client.Disconnected, match="over the limit"), client:
            client.publish_message("t", TOO_LARGE)
            if then == "wait":
                time.sleep(0.05)
            elif then == "flush":
                client.flush()


def test_flush_shows_that_the_broker_has_the_message(connect):
    publisher, seen = connect(bulk_window=True), SimpleQueue()
    for number in range(50):
        publisher.publish_message("flushed", b"%d" % number, timeout=PATIENCE)
    publisher.flush()
    subscriber = connect()
    subscriber.subscribe("flushed", seen.put)
    subscriber.drain()
    assert seen.qsize() == 50 and not subscriber.connected


@pytest.mark.parametrize("way", ["unsubscribe", "disconnect", "drain", "from a handler"])
def test_retiring_member_loses_no_job(connect, way):
    done, may_go_on = SimpleQueue(), threading.Event()
    leaver, stayer, publisher = connect(), connect(), connect()

    def slow(payload):
        may_go_on.wait(PATIENCE)
        if way == "from a handler":
            leaver.disconnect()
        time.sleep(0.002)
        done.put(payload)

    leaver.subscribe("$share/g/jobs", slow)
    stayer.subscribe("$share/g/jobs", done.put)
    jobs = [b"%03d" % number for number in range(100)]
    for job in jobs:
        publisher.publish_message("jobs", job)
    publisher.flush()
    if way == "unsubscribe":
        leaver.unsubscribe("$share/g/jobs")
    may_go_on.set()
    {"drain": leaver.drain, "from a handler": leaver.wait_closed}.get(way, leaver.disconnect)()
    stayer.drain()
    assert sorted(done.get_nowait() for _ in range(done.qsize())) == jobs


def test_drain_that_times_out_stays_connected(connect):
    service, caller, release = connect(), connect(), threading.Event()
    service.subscribe("stuck", lambda _: release.wait(PATIENCE) and b"late")
    ticket = caller.publish_request("stuck", b"", timeout=PATIENCE)
    caller.flush()
    with pytest.raises(tbus.client.TimedOut):
        service.drain(0.05)
    release.set()
    service.drain()
    assert caller.await_and_process_response(ticket, bytes) == b"late"


def test_watcher_and_listener_take_no_request(connect):
    observer, caller, watched, heard = connect(), connect(), SimpleQueue(), SimpleQueue()
    observer.watch("w/#", watched.put)
    observer.listen(tbus.client.Topic[int]("w/#"), heard.put)
    ticket = caller.publish_request("w/x", b"7", timeout=PATIENCE)
    message = watched.get(timeout=PATIENCE)
    assert (message.topic, message.is_request, heard.get(timeout=PATIENCE)) == ("w/x", True, 7)
    connect().subscribe("w/x", lambda payload: payload * 2)
    assert caller.await_and_process_response(ticket, bytes) == b"77"


def test_either_kind_of_function_is_a_handler_and_a_generator_is_none(connect):
    async def double(number):
        await asyncio.sleep(0)
        return 2 * number

    client, service = connect(), tbus.client.Service[int, int]("double")
    client.serve(service, double)
    assert client.call(service, 21) == 42
    with pytest.raises(TypeError, match="generator"):
        client.subscribe("t", lambda payload: (yield payload))


def test_handler_that_blocks_the_loop_outlasts_the_keep_alive(port):
    async def main():
        async with tbus.client.AsyncTBusClient("blocked", port=port) as client:
            await client.disconnect()
            await client.connect_to_broker(keep_alive=1)
            await client.subscribe("block", lambda payload: time.sleep(2) or payload)
            return await client.request("block", b"done", timeout=PATIENCE)

    assert asyncio.run(main()) == b"done"


def test_loop_that_ends_sends_what_is_queued(port, connect):
    async def main():
        client = tbus.client.AsyncTBusClient("brief", port=port)
        await client.connect_to_broker()
        for _ in range(200):
            await client.publish_message("brief", bytes(50_000))

    subscriber, seen = connect(), SimpleQueue()
    subscriber.subscribe("brief", seen.put)
    asyncio.run(main())
    assert all(seen.get(timeout=PATIENCE) for _ in range(200))


@pytest.mark.parametrize("restarts", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_restarts_lose_nothing_that_was_queued(connect, restarts):
    broker, got, told, sent = Process(), [], [], 0
    port = broker.port
    publisher = connect(port, reconnect=True, on_unconfirmed=told.extend)
    subscriber = connect(port, reconnect=True)
    subscriber.subscribe("count", got.append)
    try:
        for _ in range(restarts):
            broker.process.terminate()
            broker.process.wait(PATIENCE)
            broker.kill()
            while publisher.connected:
                time.sleep(0.01)
            for _ in range(3000):
                publisher.publish_message("count", b"%d" % sent)
                sent += 1
            broker = Process("--port", port)
            publisher.flush(PATIENCE)
        subscriber.subscribe("end", lambda _: b"")
        publisher.request("end", b"", timeout=PATIENCE)
        subscriber.drain()
        publisher.disconnect()
    finally:
        broker.kill()
    assert (got, told) == ([b"%d" % number for number in range(sent)], [])


def throttle(source, sink, rate):
    with source, sink:
        try:
            while data := source.recv(rate // 20):
                sink.sendall(data)
                time.sleep(len(data) / rate)
            sink.shutdown(socket.SHUT_WR)
        except OSError:
            pass


@pytest.mark.slow
@pytest.mark.parametrize("slow_side", ["subscriber", "publisher"])
def test_4_mb_cross_a_link_of_300_kb_a_second(connect, slow_side):
    broker, seen = Process(), SimpleQueue()

    def relay():
        near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", broker.port))
        threading.Thread(target=throttle, args=(near.dup(), far.dup(), 300_000)).start()
        throttle(far, near, 300_000)

    try:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            threading.Thread(target=relay).start()
            slow = tbus.client.TBusClient("slow", port=listener.getsockname()[1])
            slow.connect_to_broker(keep_alive=2)
        with slow, tbus.client.TBusClient("fast", port=broker.port) as fast:
            subscriber, publisher = (slow, fast) if slow_side == "subscriber" else (fast, slow)
            subscriber.subscribe("big", seen.put)
            publisher.publish_message("big", bytes(4_000_000))
            publisher.flush()
            slow.subscribe("behind it", print)
            assert len(seen.get(timeout=PATIENCE)) == 4_000_000
    finally:
        broker.kill()
