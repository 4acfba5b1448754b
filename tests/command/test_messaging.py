"""`tbus pub`, `sub`, `watch`, `request` and `serve`, against real brokers."""

import json
import os
import pty
import signal
import socket
from queue import SimpleQueue
from threading import Event

import pytest

from tbus.client import NoResponder, TBusClient
from tbus.command.messaging import filters, flags, waiting
from tbus.command.messaging.bus import Received
from tbus.common.errors import CannotDo
from tbus.conformance.transport.spawn import free_port
from tests.reference_broker.processes import PATIENCE, Process


@pytest.fixture(scope="module")
def broker():
    process = Process("--extension", "shared", "--extension", "errors")
    process.address = f"127.0.0.1:{process.port}"
    yield process
    process.kill()


@pytest.fixture
def client(broker, request):
    with TBusClient(request.node.name, port=broker.port, error_replies=True) as connected:
        yield connected


def ended(process):
    out, err = process.communicate(timeout=60)
    return process.returncode, out, err


def test_each_line_is_sent_as_it_comes_and_with_its_own_bytes(start, broker, client):
    client.subscribe("lines", (seen := SimpleQueue()).put)
    process = start("pub", broker.address, "lines", bufsize=0)
    process.stdin.write(b"\xef\xbb\xbffirst\r\n")
    assert seen.get(timeout=60) == b"first"
    process.stdin.write(b"\xff\xfe\0\x1b\r \n\nlast")
    assert ended(process) == (0, b"", b"")
    assert [seen.get(timeout=PATIENCE) for _ in range(3)] == [b"\xff\xfe\0\x1b\r ", b"", b"last"]


def test_pub_goes_on_to_the_next_address(tbus, broker, client):
    client.subscribe("second", (seen := SimpleQueue()).put)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        addresses = f"127.0.0.1:{deaf.getsockname()[1]},{broker.address}"
        assert tbus("pub", addresses, "second", "x", "--wait", "30") == (0, "", "")
    assert seen.get(timeout=PATIENCE) == b"x"


def test_utf16_on_stdin_is_named(tbus, broker):
    code, _, err = tbus("pub", broker.address, "wide", stdin="21.5\r\n".encode("utf-16"))
    assert code == 2 and "UTF-16" in err


def test_a_refused_line_ends_pub_while_stdin_is_open(start, broker):
    process = start("pub", broker.address, "$watch/forged", bufsize=0)
    process.stdin.write(b"x\n")
    assert process.wait(60) == 2
    assert b"reserved" in (err := process.stderr.read()) and err.count(b"\n") == 1


@pytest.mark.parametrize("tool", ["sub", "watch"])
def test_several_filters_give_each_message_once_and_in_order(start, broker, client, tool):
    wanted = [f"{tool}/a/#", f"{tool}/a/x", f"{tool}/b"]
    process = start(tool, broker.address, *wanted[:2], "--count", "600", wanted[2], "--json")
    broker.await_log(f'filter="{"$watch/" * (tool == "watch")}{wanted[2]}"')
    sent = [(f"{tool}/{('a/x', 'b', 'a/y')[n % 3]}", str(n)) for n in range(600)]
    for topic, text in sent:
        client.publish_message(topic, text.encode())
    code, out, _ = ended(process)
    records = [*map(json.loads, out.splitlines())]
    assert code == 0 and [(each["topic"], each["text"]) for each in records] == sent
    assert (records[0]["payload"], records[0]["request"]) == ("30", False)


def test_watch_takes_no_message_no_request_and_no_id(start, broker, client):
    client.publish_message("kept/old", b"1", timeout=60)
    words = ("kept/#", "--id", "test_watch_takes_no_message_no_request_and_no_id", "--count", "2")
    process = start("watch", broker.address, *words)
    broker.await_log("$watch/kept/#")
    client.publish_message("kept/\x1b", b"\x9b2", timeout=60)
    with pytest.raises(NoResponder):
        client.request("kept/ask", b"?", store=False)
    assert ended(process) == (0, b"kept/\\x1b\t\\x9b2\nkept/ask\t?\n", b"")
    client.subscribe("kept/#", (seen := SimpleQueue()).put)
    assert [seen.get(timeout=PATIENCE) for _ in range(2)] == [b"1", b"\x9b2"]


def test_a_watchers_backlog_drops_and_counts_what_a_stuck_output_cannot_take():
    is_free, shown, told = Event(), [], []
    backlog = waiting.Backlog(lambda it: is_free.wait(PATIENCE) and shown.append(it), told.append)
    message = Received("t", bytes(waiting.BACKLOG_BYTES // 4), False, 0)
    for _ in range(10):
        backlog.add(message)
    is_free.set()
    backlog.finish()
    assert (len(shown), told) == (4, [6])


def test_timeout_is_a_failure_only_if_the_count_is_not_reached(tbus, broker, client):
    client.publish_message("timed", b"\xff", timeout=60)
    client.flush()
    words = ("sub", broker.address, "timed", "--timeout", "0.1", "--raw")
    assert tbus(*words, "--count", "2") == (1, "\udcff\n", "tbus sub: 1 of 2 came in 0.1 s.\n")
    assert tbus(*words) == (0, "", "")


def test_sub_leaves_once_its_reader_has(start, broker):
    process = start("sub", broker.address, "unread")
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (0, b"")


def test_ctrl_c_ends_sub_whose_output_is_stuck(start, broker, client):
    client.publish_message("stuck", bytes(1 << 17), timeout=60)
    process = start("sub", broker.address, "stuck", "--raw")
    process.stdout.read(1)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) in (0, 130) and process.stderr.read() == b""


def test_raw_output_is_escaped_on_a_terminal(start, broker, client):
    client.publish_message("terminal", b"\x1b[2J", timeout=60)
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as screen, open(theirs, "wb") as terminal:
        words = ("terminal", "--raw", "--count", "1")
        assert start("sub", broker.address, *words, stdout=terminal).wait(60) == 0
        assert os.read(screen.fileno(), 100).rstrip() == b"\\x1b[2J"


def test_serve_answers_a_request_for_each_line(start, tbus, broker):
    words = ("up/a", "$share/g/up/b", "--count", "2", "--json", "--", "tr", "a-z", "A-Z")
    server = start("serve", broker.address, *words)
    asked = tbus("request", broker.address, "up/b", "--timeout", "60", stdin=b"one\ntwo\n")
    assert asked == (0, "ONE\nTWO\n", "")
    code, out, _ = ended(server)
    assert code == 0 and [json.loads(each)["text"] for each in out.splitlines()] == ["one", "two"]


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (("sub", "a", "sensors/+/heat"), "'sensors/+/heat' can never match"),
        (("sub", "$GT;5/sensors/+"), "needs the extension operators"),
        (("watch", "$share/g/a"), "only a plain filter can be watched"),
        (("serve", "a", "--", "no-such-program"), "no such program"),
    ],
)
def test_bad_input_gets_one_sentence(tbus, broker, words, why):
    code, out, err = tbus(words[0], broker.address, *words[1:])
    assert (code, out, err.count("\n")) == (2, "", 1) and why in err


def test_a_group_on_a_plain_broker_can_never_match(tbus, request):
    request.addfinalizer((plain := Process()).kill)
    words = ("sub", f"127.0.0.1:{plain.port}", "$share/g/a", "--timeout", "0")
    code, _, err = tbus(*words)
    assert code == 2 and "needs the extension shared" in err
    assert tbus(*words, "--literal") == (0, "", "")


@pytest.mark.parametrize(
    "topic_filter",
    ["+", "*", "a/*", "a.*", "a.>", "a/>", "$share/g/a/+", "$AVG/a/*", "$memoryLimit", "$listen/a"],
)
def test_filters_that_never_match(topic_filter):
    with pytest.raises(CannotDo, match="can never match"):
        filters.check_spelling(topic_filter)


def test_filters_that_can_match():
    for each in ("#", "c++/a+b", "a->b", "$SYS/#", "$AVG/a/+", "$share/g/$GT;+5/a/+"):
        assert filters.check_spelling(each) is None


def test_flags_go_anywhere_and_a_payload_may_look_like_one():
    options = flags.parse("pub", "pub", ["h", "t", "--priority", "--", "--x"], is_standalone=True)
    assert (options.payload, options.priority) == ("--x", True)


@pytest.mark.parametrize("text", ["-5.5C", "-hello", "-h there"])
def test_a_text_with_a_dash_is_told_how_to_be_sent(text):
    with pytest.raises(CannotDo, match="write -- before a TEXT"):
        flags.parse("pub", "tbus pub", ["host", "topic", text], is_standalone=False)


def test_an_oversize_line_is_named_and_those_before_it_arrive(tbus, broker, client):
    client.subscribe("sized", (seen := SimpleQueue()).put)
    lines = b"small\n" + b"x" * 200
    code, _, err = tbus("pub", broker.address, "sized", "--max-packet", "100", stdin=lines)
    assert (code, seen.get(timeout=PATIENCE)) == (2, b"small") and "at line 2: " in err


def test_a_session_keeps_what_comes_after_the_count(tbus, request):
    address = f"retcp://127.0.0.1:{(port := free_port())}"
    own = Process(
        "--extension", "resilient", "--retcp-port", str(port), "--retcp-store", ":memory:"
    )
    request.addfinalizer(own.kill)
    words = "sub", address, "kept", "--id", "me", "--session-store", "me.db", "--wait", "30"
    with TBusClient("sender", port=own.port) as sender:
        for payload in (b"1", b"2", b"3"):
            sender.publish_message("kept", payload, timeout=600)
    assert tbus(*words, "--raw", "--count", "1") == (0, "1\n", "")
    assert tbus(*words, "--raw", "--count", "2", "--timeout", "30") == (0, "2\n3\n", "")
