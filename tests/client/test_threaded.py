"""TBusClient against real brokers."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest

import tbus.client
from tests.conformance.running import REFERENCE, command_for, serving
from tests.generators.python.generated import PATIENCE


def port_of(address):
    return int(address.rpartition(":")[2])


@pytest.mark.parametrize("broker", ["reference", "contrary", "published", "sloppy"])
def test_published_api_works_on_each_kind_of_broker(broker, connect):
    def triple(data):
        text, _ = tbus.client.decode_string(data)
        return tbus.client.encode_string(int(text) * 3)

    with serving(REFERENCE if broker == "reference" else command_for(broker)) as address:
        service, client = connect(port_of(address)), connect(port_of(address))
        seen = SimpleQueue()
        client.publish_message("news", b"stored", False, 20)
        service.subscribe("tripleValue", triple)
        ticket = client.publish_request("tripleValue", tbus.client.encode_string("14"), True, 60)
        assert client.await_and_process_response(ticket, tbus.client.decode_string) == ("42", 3)
        service.subscribe("news", seen.put)
        assert seen.get(timeout=PATIENCE) == b"stored"
        service.unsubscribe("tripleValue")
        ticket = client.publish_request("tripleValue", b"", True, 60)
        client.cancel_request(ticket)
        with pytest.raises(tbus.client.RequestCanceled):
            client.await_and_process_response(ticket, len)
        payloads = [b"%d" % n for n in range(500)]
        for payload in payloads:
            client.publish_message("news", payload)
        client.disconnect()
        assert [seen.get(timeout=PATIENCE) for _ in payloads] == payloads
        service.disconnect(code=128, reason="on purpose")


def test_many_threads_share_a_client_through_small_queues(connect):
    service, client = connect(max_queued_bytes=5000), connect(max_queued_bytes=5000)
    service.subscribe("echo", lambda payload: payload)
    payloads = [b"%d" % n * 1000 for n in range(400)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda each: client.request("echo", each, timeout=PATIENCE), payloads)
        assert list(answers) == payloads


def test_handler_can_publish_request_subscribe_and_disconnect(connect):
    client, other, seen = connect(), connect(), SimpleQueue()

    def handler(message):
        if message.is_request:
            return b"from its own subscription"
        client.subscribe("late", seen.put)
        client.publish_message("out", client.request("in/ask", b"", timeout=PATIENCE))
        client.disconnect()
        seen.put(b"returned")

    other.subscribe("out", seen.put)
    client.on_message("in/#", handler)
    other.publish_message("in/go", b"")
    got = {seen.get(timeout=PATIENCE) for _ in range(2)}
    assert got == {b"from its own subscription", b"returned"}


def test_slow_and_failing_handlers_disturb_nothing_and_a_cancel_is_noticed(connect, caplog):
    service, client, seen, release = connect(), connect(), SimpleQueue(), threading.Event()
    service.on_message("slow", lambda message: seen.put(message) or release.wait(PATIENCE))
    service.subscribe("divide", lambda payload: b"%d" % (6 // int(payload)))
    ticket = client.publish_request("slow", b"", timeout=PATIENCE)
    message = seen.get(timeout=PATIENCE)
    assert not message.canceled
    client.cancel_request(ticket)
    client.publish_message("divide", b"0")
    assert client.request("divide", b"2", timeout=PATIENCE) == b"3"
    assert message.canceled and "ZeroDivisionError" in caplog.text
    release.set()


def test_broker_restart_is_survived_with_reconnect_and_told_without(connect):
    seen, restored = SimpleQueue(), SimpleQueue()
    with serving(REFERENCE) as address:
        port = port_of(address)
        lasting = connect(port, reconnect=True, on_connection_restored=restored.put)
        plain = connect(port)
        lasting.subscribe("a", lambda payload: payload)
        lasting.subscribe("b", seen.put)
        lasting.unsubscribe("b")
    with pytest.raises(tbus.client.Disconnected, match="lost the connection"):
        plain.wait_closed(PATIENCE)
    with pytest.raises(tbus.client.Disconnected):
        plain.publish_message("a", b"")
    with serving(REFERENCE, port=port), plain:
        restored.get(timeout=PATIENCE)
        assert lasting.connected
        assert plain.request("a", b"again", timeout=PATIENCE) == b"again"
        plain.publish_message("b", b"stored", timeout=PATIENCE)
        plain.subscribe("b", lambda payload: seen.put(b"nobody took it"))
        assert seen.get(timeout=PATIENCE) == b"nobody took it"
        lasting.disconnect()


def test_200_request_rounds_run_on_a_socket_without_nagle(connect):
    service, client = connect(), connect()
    service.subscribe("round", lambda payload: payload)
    assert all(client.request("round", b"x", timeout=PATIENCE) == b"x" for _ in range(200))
    assert client._engine._io._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_typed_topics_use_their_serializer(connect):
    client, seen = connect(), SimpleQueue()
    topic = tbus.client.Topic[int](
        "typed", tbus.client.Serializer(lambda n: b"%x" % n, lambda b: int(b, 16))
    )
    double = tbus.client.Service[list[int], list[int]]("double")
    client.listen(topic, seen.put)
    client.serve(double, lambda values: values * 2)
    client.publish(topic, 255)
    assert (seen.get(timeout=PATIENCE), client.call(double, [1])) == (255, [1, 1])
