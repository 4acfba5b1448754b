"""Real processes under strain: a mesh that breaks, too few descriptors, capped memory, TLS."""

import contextlib
import signal
import socket
import ssl
import subprocess
import threading
import time

import pytest

from tbus.codec.wire import CODEC, Connect, Pingreq, Pingresp
from tbus.conformance.transport.spawn import free_port
from tests.certificates import make_certificates
from tests.reference_broker.processes import COMMAND, suspend
from tests.reference_broker.rig import MIB, Rig, message, request, response


def within(limit):
    return ["sh", "-c", f'ulimit {limit} && MALLOC_ARENA_MAX=1 exec "$@"', "sh", *COMMAND]


def joining(port):
    return "--neighbor-ip", "127.0.0.1", "--neighbor-port", port


def assert_full_mesh(brokers):
    """Each message comes once to each broker: no link is missing, and none is doubled."""
    name = f"c{time.monotonic_ns()}"
    clients = [broker.client(name, name) for broker in brokers]
    for payload in (b"first", b"second"):
        for sender in clients:
            sender.send(message(name, payload))
            assert [client.read().payload for client in clients] == [payload] * len(brokers)


def test_a_chain_that_starts_backwards_becomes_a_mesh_and_heals(start):
    ports = [free_port() for _ in range(3)]
    c = start("--port", ports[2], *joining(ports[1]))
    b = start("--port", ports[1], *joining(ports[0]))
    b.await_log("neighbor connected")
    a = start("--port", ports[0])
    for broker in (a, b, c):
        broker.await_log("neighbor connected", 2)
    assert_full_mesh([a, b, c])

    a.kill()
    a = start("--port", ports[0])
    for broker, links in ((a, 2), (b, 3), (c, 3)):
        broker.await_log("neighbor connected", links)
    assert_full_mesh([a, b, c])

    suspend(b.process)
    for broker, losses in ((a, 1), (c, 2)):
        assert "keep-alive" in broker.await_log("neighbor disconnected", losses)
    assert_full_mesh([a, c])
    b.process.send_signal(signal.SIGCONT)
    for broker, links in ((a, 3), (b, 5), (c, 4)):
        broker.await_log("neighbor connected", links)
    assert_full_mesh([a, b, c])


def test_a_ring_that_starts_at_once_under_advertised_names_has_one_link_a_pair(start):
    ports = [free_port() for _ in range(3)]
    brokers = [
        start("--port", port, "--advertise", "localhost", *joining(ports[index - 1]))
        for index, port in enumerate(ports)
    ]
    for broker, own in zip(brokers, ports, strict=True):
        for port in set(ports) - {own}:
            broker.await_log(f'neighbor connected id="localhost:{port}"')
    time.sleep(1)  # calls that crossed are settled meanwhile
    assert_full_mesh(brokers)
    asker, responder = brokers[0].client("asker"), brokers[2].client("responder", "t")
    asker.send(request(timeout=9))
    asked = responder.read()
    assert asked.response_destination == f"localhost:{ports[0]}/asker"
    responder.send(response(asked, b"answer"))
    assert asker.read().payload == b"answer"


@pytest.mark.parametrize("lower_first", [True, False])
def test_calls_that_cross_under_other_addresses_leave_the_lower_ids(lower_first):
    rigs = [Rig(broker_id=f"10.0.0.{number}:1", announces_id=True) for number in (1, 2)]
    calls = []
    for rig in rigs:
        rig.broker.join("127.0.0.1:9", rig.now)
        calls.append(rig.answer_dial("127.0.0.1:9"))
    accepted = [rigs[1].open(), rigs[0].open()]
    for call, far in zip(calls, accepted, strict=True):
        far.send(*call.got())
    for index in (0, 1) if lower_first else (1, 0):
        calls[index].send(*accepted[index].got())
    assert [each.closed for each in (calls[0], accepted[0])] == [False, False]
    assert [each.closed for each in (calls[1], accepted[1])] == [True, True]


def test_running_out_of_descriptors_refuses_newcomers_and_serves_the_rest(start):
    broker = start(command=within("-n 64"))
    witness, reasons, crowd = broker.client("witness", "t"), [], []
    for number in range(40):
        crowd.append(broker.open())
        with contextlib.suppress(ConnectionError):
            crowd[-1].send(Connect(client_id=str(number), keep_alive=0))
            reasons.append(crowd[-1].read().reason)
    crowd += [broker.open() for _ in range(200)]
    assert reasons[:31] == [0] * 31 and set(reasons[31:]) <= {131}
    broker.await_log("no file descriptor to spare")
    witness.send(message(payload=b"served"))
    assert witness.read().payload == b"served"
    for client in crowd:
        client.socket.close()
    broker.await_log("client disconnected", 31)
    time.sleep(0.5)  # for the burst to be accepted and closed
    broker.client("newcomer")


def test_under_a_memory_cap_floods_of_every_kind_leave_a_slow_reader_whole(start):
    flags = "--max-queued", "8M", "--max-stored", "16M", "--max-total", "32M"
    broker = start(*flags, command=within(f"-d {220 * 1024}"))
    block = bytes(MIB)
    broker.client("storer").send(*[message("nobody", block, timeout=999)] * 100)
    for number in range(20):
        with contextlib.suppress(ConnectionError):
            broker.client(f"half-{number}").send(CODEC.encode(message("t", block * 15))[:-1])
    broker.client("stopped", "t")
    slow, publisher, count = broker.client("slow", "t"), broker.client("p", keep_alive=2), 300

    def publish():
        for number in range(count):
            publisher.send(message(payload=number.to_bytes(2) + block))
        publisher.send(Pingreq())

    writer = threading.Thread(target=publish, daemon=True)
    writer.start()
    for number in range(count):
        assert slow.read().payload[:2] == number.to_bytes(2)
        time.sleep(0.2 * (20 <= number < 30))
    assert publisher.read() == Pingresp()
    writer.join()
    for text in ("store full", "unfinished packets are over", "stopped reading"):
        broker.await_log(text)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


def private(certificates, name="server"):
    own = (getattr(certificates, f"{name}_{part}") for part in ("cert", "key"))
    return "--certfile", next(own), "--keyfile", next(own), "--cafile", certificates.ca


def tls_client(broker, certificates, name="client"):
    context = ssl.create_default_context(cafile=certificates.ca)
    if name:
        context.load_cert_chain(
            *(getattr(certificates, f"{name}_{part}") for part in ("cert", "key"))
        )
    client = broker.open()
    client.socket = context.wrap_socket(client.socket, server_hostname="127.0.0.1")
    return client


def test_a_mesh_over_tls_with_client_certificates(start, certificates):
    a = start(*private(certificates), "--require-client-cert")
    b = start(*private(certificates), "--require-client-cert", *joining(a.port))
    a.await_log("neighbor connected")
    subscriber = tls_client(b, certificates).connect("s", "t")
    tls_client(a, certificates).connect("p").send(message(payload=bytes(3 * MIB)))
    assert subscriber.read().payload == bytes(3 * MIB)
    for name, why in ((None, "did not return a certificate"), ("stranger", "is not accepted")):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            tls_client(a, certificates, name).connect("x")
        a.await_log(why)
    with socket.create_connection(("127.0.0.1", a.port)) as plain:
        plain.sendall(CODEC.encode(Connect(client_id="plain", keep_alive=0)))
        a.await_log("it does not speak TLS")


@pytest.mark.parametrize("name", ["stranger", "misnamed"])
def test_a_neighbour_with_the_wrong_certificate_is_not_joined(start, certificates, name):
    impostor = start(*private(certificates, name))
    broker = start(*private(certificates), *joining(impostor.port))
    assert "its certificate is not accepted" in broker.await_log("neighbor unreachable")


@pytest.mark.parametrize(
    ("flags", "sentence"),
    [
        (["--certfile", "gone.pem"], "cannot load gone.pem: no such file"),
        (["--certfile", __file__], "not in PEM format"),
        (["--cafile", "ca.pem"], "need --certfile"),
        (["--advertise", "0.0.0.0"], "a host that others can reach"),
        (["--max-queued", "lots"], "must be a size"),
        (["--max-subscriptions", "0"], "must be 1 or more"),
    ],
)
def test_a_bad_flag_gets_one_sentence(flags, sentence):
    done = subprocess.run(
        [*COMMAND, "--port", "0", *flags], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and sentence in done.stderr
