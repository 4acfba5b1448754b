"""Both clients and sessions between real brokers that are late, die, or refuse."""

import asyncio
import contextlib
import math
import socket
import threading
import time
from queue import SimpleQueue

import pytest

from tbus.client import (
    AsyncTBusClient,
    Disconnected,
    HandlerFailed,
    InvalidPayload,
    SessionLost,
    TBusClient,
    TlsError,
)
from tbus.conformance.transport.spawn import free_port
from tests.extensions.resilient.running import start
from tests.generators.python.generated import PATIENCE
from tests.tls_brokers import files, port_of


@pytest.fixture
def broker_at(tmp_path):
    """Starts a broker, with the session store of that name."""
    with contextlib.ExitStack() as stack:

        def started(name, *flags, **options):
            stack.callback((broker := start(tmp_path / name, *flags, **options)).kill)
            return broker

        yield started


@pytest.fixture
def dead():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


class Events(SimpleQueue):
    def options(self):
        return {"on_connection_lost": self.put, "on_connection_restored": self.put}

    def take(self):
        return self.get(timeout=PATIENCE)


def test_client_waits_for_a_late_broker_and_fails_over_whatever_its_callbacks_do(
    broker_at, dead, port, caplog
):
    events, may_return, late = Events(), threading.Event(), free_port()

    def on_lost(error):
        client.publish_message("echo", b"from the callback")
        events.put(error)
        raise KeyError("a fault of the application's")

    def on_restored(address):
        events.put(address)
        may_return.wait()

    callbacks = {"on_connection_lost": on_lost, "on_connection_restored": on_restored}
    waiter = TBusClient("waiter", [dead, f"127.0.0.1:{late}"], connect_retry=math.inf)
    (waiting := threading.Thread(target=waiter.connect_to_broker, daemon=True)).start()
    first = broker_at("first", "--port", late)
    waiting.join(PATIENCE)
    assert waiter.connected and waiter.address.port == late
    waiter.disconnect()

    with TBusClient("mover", [dead, f"127.0.0.1:{late}", "127.0.0.1"], port, **callbacks) as client:
        client.subscribe("echo", events.put)
        first.kill()
        assert f"lost the connection to 127.0.0.1:{late}" in str(events.take())
        assert {events.take(), events.take()} == {("127.0.0.1", port), b"from the callback"}
    may_return.set()
    assert "a fault of the application's" in caplog.text and events.empty()


def test_asyncio_fails_over_and_its_callback_may_close_it(broker_at, port):
    first, events = broker_at("first"), []

    async def main():
        async def on_restored(address):
            events.append(await client.request("shout", b"%d" % address.port, timeout=PATIENCE))
            await client.disconnect()

        hosts = f"127.0.0.1:{first.port}, 127.0.0.1:{port}"
        options = {"on_connection_lost": events.append, "on_connection_restored": on_restored}
        async with AsyncTBusClient("amover", hosts, **options) as client:
            await client.subscribe("shout", lambda payload: payload + b"!")
            first.kill()
            assert await client.wait_closed(PATIENCE)

    asyncio.run(main())
    assert isinstance(events[0], Disconnected) and events[1:] == [b"%d!" % port]


def test_a_callback_may_close_its_client_and_raise_even_in_a_session(broker_at, tmp_path):
    broker, closed = broker_at("only"), Events()

    def connected(host, **options):
        def on_lost(_):
            client.disconnect(keep_session=True)
            closed.put(client)
            raise KeyError

        client = TBusClient(host, host, reconnect=True, on_connection_lost=on_lost, **options)
        client.connect_to_broker()
        return client

    plain = connected(f"tbus://127.0.0.1:{broker.port}")
    session = connected(broker.url, session_store=tmp_path / "client")
    broker.kill()
    assert {closed.take(), closed.take()} == {plain, session}
    assert plain.wait_closed(0) and session.wait_closed(0)
    session.disconnect()  # it waits for the callback
    assert session.failed_messages() == [] and closed.empty()


def test_retrying_ends_at_its_bound_or_when_it_is_interrupted(dead):
    with pytest.raises(Disconnected, match="refused"):
        TBusClient("bounded", [dead], connect_retry=0.2).connect_to_broker()

    async def main():
        client = AsyncTBusClient("impatient", [dead], connect_retry=math.inf)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.connect_to_broker(), 0.2)
        connecting = asyncio.create_task(client.connect_to_broker())
        while not connecting.done():
            await client.disconnect()
            await asyncio.sleep(0.05)
        with pytest.raises(Disconnected, match="has disconnected"):
            await connecting

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_each_certificate_must_be_for_its_own_address():
    hosts = [f"localhost:{port_of('misnamed')}", f"127.0.0.1:{port_of('good')}"]
    with TBusClient("careful", hosts, **files("ca")) as client:
        assert str(client.address) == hosts[1]
    with pytest.raises(TlsError, match="not valid for 'localhost'"):
        TBusClient("careful", hosts[:1], connect_retry=math.inf, **files("ca")).connect_to_broker()


def test_oversize_calls_fail_and_the_connection_lives(broker_at):
    broker = broker_at("small", "--max-packet", 1000, "--extension", "errors")
    for host in (f"tbus://127.0.0.1:{broker.port}", broker.url):
        store = {"session_store": ":memory:"} if host == broker.url else {}
        with TBusClient(host, host, error_replies=True, **store) as client:
            client.subscribe("zeros", lambda count: bytes(int(count)))
            for call in (client.publish_message, client.request):
                with pytest.raises(InvalidPayload, match="over the broker's limit of 1000"):
                    call("zeros", bytes(client.max_packet))
            with pytest.raises(HandlerFailed, match="InvalidPayload"):
                client.request("zeros", b"1000", timeout=PATIENCE)
            assert client.request("zeros", b"3", timeout=PATIENCE) == bytes(3)


def test_session_waits_for_its_own_broker_and_is_lost_only_aloud(broker_at, tmp_path, caplog):
    own, other, events = broker_at("own"), broker_at("other"), Events()
    options = {"session_store": tmp_path / "client", **events.options()}
    with TBusClient("loyal", [own.url, other.url], **options) as client:
        client.subscribe("t", events.put)
        own.kill()
        assert isinstance(events.take(), Disconnected)
        client.publish_message("t", b"meanwhile")
        deadline = time.monotonic() + PATIENCE
        while "does not have" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)
        own = broker_at("own", port=own.retcp_port)
        assert {events.take(), events.take()} == {("127.0.0.1", own.retcp_port), b"meanwhile"}
        assert caplog.text.count("does not have the session: its own broker has 3600 s") == 1
        own.kill()
        assert isinstance(events.take(), Disconnected)
        client.publish_message("t", b"stranded")
        client.disconnect(keep_session=True)
    with pytest.raises(Disconnected, match="does not have the session"):
        client.connect_to_broker()

    options |= {"session_validity": 1, "connect_retry": PATIENCE}
    client = TBusClient("loyal", [own.url, other.url], **options)
    with pytest.raises(SessionLost):
        client.connect_to_broker()
    assert [each.payload for each in client.failed_messages()] == [b"stranded"]
    with client:
        assert client.address.port == other.retcp_port


def test_session_begins_at_a_broker_with_room_and_moves_to_another_route(broker_at, dead):
    full = broker_at("full", "--client-limit", 1)
    full.client("occupant")
    own, events, second_port = broker_at("own"), Events(), free_port()
    hosts = [f"retcp://{dead}", full.url, own.url, f"retcp://127.0.0.1:{second_port}"]
    with TBusClient("rover", hosts, session_store=":memory:", **events.options()) as client:
        client.subscribe("echo", bytes)
        own.kill()
        broker_at("own", port=second_port)
        assert isinstance(events.take(), Disconnected) and events.take().port == second_port
        assert client.request("echo", b"still here", timeout=PATIENCE) == b"still here"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"host": []}, "a list like"),
        ({"host": ("a", 5035)}, "a list like"),
        ({"host": ["a", "b:port"]}, "the port in 'b:port'"),
        ({"host": ["tbuss://a", "b"]}, "the same scheme"),
        ({"host": "retcp://a,b"}, "the same scheme"),
        ({"connect_retry": True}, "seconds from 0"),
        ({"connect_retry": math.nan}, "seconds from 0"),
        ({"max_packet": "1M"}, "whole number of bytes"),
    ],
)
def test_bad_options_are_refused_at_once(options, words):
    with pytest.raises(ValueError, match=words):
        TBusClient("wrong", **options)
