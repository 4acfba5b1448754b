"""Both Python clients, and the shell commands, against brokers that speak TLS."""

import asyncio
import random
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest

import tbus.client
from tests.generators.python.generated import PATIENCE
from tests.reference_broker.processes import Process
from tests.tls_brokers import REFUSALS, as_flags, files, flags_of, port_of

pytestmark = pytest.mark.xdist_group("tls")

LARGE = random.Random(1).randbytes(900_000)


def echo_threaded(host, payloads, **options):
    with (
        tbus.client.TBusClient("threaded", host, **options) as client,
        ThreadPoolExecutor(3) as pool,
    ):
        client.subscribe("echo", lambda payload: payload)
        return list(pool.map(lambda each: client.request("echo", each), payloads))


def echo_asyncio(host, payloads, **options):
    async def run():
        async with tbus.client.AsyncTBusClient("looped", host, **options) as client:
            await client.subscribe("echo", lambda payload: payload)
            return await asyncio.gather(*(client.request("echo", each) for each in payloads))

    return asyncio.run(run())


both_clients = pytest.mark.parametrize("echo", [echo_threaded, echo_asyncio])


@both_clients
def test_large_and_small_payloads_cross_both_ways_at_once(echo):
    payloads = [LARGE, b"small", LARGE[:16_384]] * 8
    url = f"tbuss://localhost:{port_of('demanding')}"
    assert echo(url, payloads, **files("ca", "client")) == payloads


@both_clients
@pytest.mark.parametrize("name", REFUSALS)
def test_refusal_is_a_tls_error_that_says_why(echo, name):
    kind, chosen, words = REFUSALS[name]
    with pytest.raises(tbus.client.TlsError, match=words):
        echo("127.0.0.1", [], port=port_of(kind), tls=True, reconnect=True, **files(*chosen))


def test_context_is_used_and_a_url_without_a_port_takes_the_argument():
    context = ssl.create_default_context(**files("ca"))
    assert echo_threaded("tbus://127.0.0.1", [b"a"], port=port_of("good"), tls=context) == [b"a"]


@pytest.mark.parametrize(
    ("host", "cafile"), [("tbuss://127.0.0.1", None), ("tbus://127.0.0.1", "ca")]
)
def test_scheme_or_file_alone_rules_out_a_plain_connection(host, cafile):
    with pytest.raises(tbus.client.TlsError):
        echo_threaded(host, [], port=port_of("plain"), **files(cafile))


def test_plain_client_of_a_tls_broker_is_told_of_tls():
    with pytest.raises(tbus.client.Disconnected, match="tbuss://"):
        echo_threaded("127.0.0.1", [], port=port_of("good"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"host": "tbuss://localhost", "tls": False}, "tls=False"),
        ({"cafile": ""}, "cannot use the cafile"),
        ({"certfile": __file__}, "cannot use the certfile"),
        ({"keyfile": __file__}, "needs its certfile"),
        ({"tls": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "cafile": "a"}, "into the SSLContext"),
    ],
)
def test_options_that_cannot_hold_are_refused_at_once(options, words):
    with pytest.raises(ValueError, match=words):
        tbus.client.TBusClient("a", **options)


def test_disconnect_sends_all_that_is_queued(connect):
    got, options = SimpleQueue(), {"port": port_of("good"), **files("ca")}
    connect(**options).subscribe("last-words", got.put)
    with connect(**options) as publisher:
        for _ in range(10):
            publisher.publish_message("last-words", LARGE)
    assert all(got.get(timeout=PATIENCE) == LARGE for _ in range(10))


def test_reconnecting_verifies_anew_and_ends_at_a_bad_certificate(connect):
    brokers = [Process(*flags_of("good"))]
    try:
        port = brokers[0].port
        client = connect(port, reconnect=True, **files("ca"))
        client.subscribe("echo", lambda payload: payload)
        brokers[-1].kill()
        brokers.append(Process(*flags_of("good"), "--port", port))
        other = connect(brokers[-1].port, **files("ca"))
        assert other.request("echo", b"back", timeout=PATIENCE) == b"back"
        brokers[-1].kill()
        brokers.append(Process(*flags_of("misnamed"), "--port", port))
        with pytest.raises(tbus.client.TlsError, match="mismatch"):
            client.wait_closed(PATIENCE)
    finally:
        for broker in brokers:
            broker.kill()


@pytest.mark.parametrize(("chosen", "code"), [(("ca", "client"), 0), ((), 2)])
def test_shell_takes_the_scheme_and_the_files(environment, chosen, code):
    words = [
        "pub",
        f"tbuss://localhost:{port_of('demanding')}",
        "t",
        "x",
        *as_flags(files(*chosen)),
    ]
    command = [sys.executable, "-S", "-m", "tbus_client", *words]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=PATIENCE)
    assert (done.returncode, b"cannot be trusted" in done.stderr) == (code, bool(code))
