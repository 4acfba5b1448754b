"""`python -m tbus_client`, and how a program that uses the client ends."""

import signal
import socket
import subprocess
import sys
import threading
import time
from queue import SimpleQueue

import pytest

from tests.generators.python.generated import PATIENCE


@pytest.fixture
def start(environment):
    started = []

    def python(*words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-S", *words], env=environment, **pipes))
        return started[-1]

    yield python
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def shell(start, port):
    def command(name, *words, address=f"tbus://127.0.0.1:{port}"):
        return start("-m", "tbus_client", name, address, *words)

    return command


def ended(process):
    out, err = process.communicate(timeout=2 * PATIENCE)
    return process.returncode, out, err


def test_sub_spells_out_terminal_escapes(shell):
    assert ended(shell("pub", "x/\x1b[2J", "é\x07", "--timeout", "60")) == (0, "", "")
    assert ended(shell("sub", "x/#", "--count", "1")) == (0, "x/\\x1b[2J\té\\x07\n", "")


def test_serve_answers_with_a_command(shell):
    server = shell("serve", "shout", "--count", "1", "--", "tr", "a-z", "A-Z")
    assert ended(shell("request", "shout", "hello", "--timeout", "30")) == (0, "HELLO", "")
    assert ended(server) == (0, "", "")


def test_failures_give_one_line_and_their_exit_code(shell):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for process, expected, words in [
            (shell("request", "nobody", "", "--timeout", "0.05"), 1, "no response"),
            (shell("pub", "a/#", ""), 2, "only a filter"),
            (shell("sub", "a", address=f"127.0.0.1:{deaf.getsockname()[1]}"), 2, "cannot connect"),
        ]:
            code, _, err = ended(process)
            assert (code, err.count("\n")) == (expected, 1) and words in err


def test_an_interrupt_cancels_the_request(shell, connect):
    service, seen, release = connect(), SimpleQueue(), threading.Event()
    service.on_message("slow", lambda message: seen.put(message) or release.wait(PATIENCE))
    process = shell("request", "slow", "", "--timeout", "60")
    message = seen.get(timeout=PATIENCE)
    process.send_signal(signal.SIGTERM)
    assert ended(process) == (130, "", "")
    service.subscribe("a later round trip", print)
    assert message.canceled
    release.set()


def test_exit_without_disconnect_sends_what_is_queued(start, port, connect):
    seen = SimpleQueue()
    connect().subscribe("last words", seen.put)
    program = f"""
from tbus_client import TBusClient
client = TBusClient("leaver", port={port}, bulk_window=True)
client.connect_to_broker()
for n in range(100):
    client.publish_message("last words", bytes([n]))
"""
    assert ended(start("-c", program)) == (0, "", "")
    assert [seen.get(timeout=PATIENCE)[0] for _ in range(100)] == list(range(100))


def test_pub_that_is_refused_exits_with_2(shell):
    code, _, err = ended(shell("pub", "$watch/forged", "x"))
    assert code == 2 and "reserved" in err and "dialect" not in err


def test_sub_takes_no_request_away_and_with_watch_no_message(shell, connect):
    caller = connect()
    for words in (("sub/#",), ("sub/#", "--watch")):
        process = shell("sub", *words, "--count", "1")
        tickets = []
        while process.poll() is None:
            tickets.append(caller.publish_request("sub/x", b"?", timeout=PATIENCE))
            time.sleep(0.05)
        assert ended(process) == (0, "sub/x\t?\n", "")
        with connect() as service:
            service.subscribe("sub/x", lambda _: b"!")
            assert {caller.await_and_process_response(each, bytes) for each in tickets} == {b"!"}
