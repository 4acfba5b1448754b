"""The Python clients and their command line, against real brokers."""

import asyncio
import contextlib
import itertools
import json
import os
import queue
import subprocess
import sys

import pytest

import tbus.client
from tests.generators.python.generated import PATIENCE, folder_for

NAMES = ["auth", "errors", "operators", "shared"]
NUMBERS = itertools.count()


@pytest.fixture
def connect(port, token_for):
    with contextlib.ExitStack() as stack:

        def connected(**options):
            options = {"port": port, "token": token_for("admin"), "error_replies": True} | options
            return stack.enter_context(tbus.client.TBusClient(f"client-{next(NUMBERS)}", **options))

        yield connected


def test_group_shares_messages_and_requests(connect):
    got, caller = queue.SimpleQueue(), connect()
    for name in (b"one", b"two"):
        member = connect()
        member.subscribe("$share/g/work/#", lambda _, name=name: name)
        member.subscribe("$share/g/note", got.put)
    assert {caller.request("work/a", b"") for _ in range(4)} == {b"one", b"two"}
    caller.publish_message("note", b"hello")
    assert got.get(timeout=PATIENCE) == b"hello"


def test_operator_gives_results_and_a_bad_one_gives_the_reason(connect):
    got, client = queue.SimpleQueue(), connect()
    client.subscribe("$SUM/temp/+", got.put)
    client.publish_message("temp/a", b"1,5")
    assert got.get(timeout=PATIENCE) == b"1.5"
    client.publish_message("temp/b", b"2")
    assert got.get(timeout=PATIENCE) == b"3.5"
    with pytest.raises(tbus.client.Refused, match="needs a number") as caught:
        client.subscribe("$GT;warm/temp/+", print)
    assert caught.value.code == 143


def test_each_failure_has_its_own_error(connect):
    server, caller, started = connect(), connect(), queue.SimpleQueue()
    server.subscribe("divide", lambda _: 1 / 0)
    server.subscribe("ignore", started.put)
    with pytest.raises(tbus.client.HandlerFailed) as caught:
        caller.request("divide", b"", timeout=PATIENCE)
    assert caught.value.reason == "ZeroDivisionError"
    with pytest.raises(tbus.client.NoResponder):
        caller.request("nobody", b"", timeout=PATIENCE, store=False)
    ticket = caller.publish_request("ignore", b"", timeout=PATIENCE)
    started.get(timeout=PATIENCE)
    server.disconnect()
    with pytest.raises(tbus.client.ResponderGone):
        caller.await_and_process_response(ticket, bytes)


def test_refusals_are_named(connect, token_for):
    for token, code in ((None, 134), (token_for("admin", -999), 134), (token_for("nobody"), 135)):
        with pytest.raises(tbus.client.Refused, match=r"bad token|not authorized") as caught:
            connect(token=token)
        assert caught.value.code == code
    reader = connect(token=token_for("reader"), reconnect=True)
    with pytest.raises(tbus.client.Refused, match="not authorized"):
        reader.subscribe("secrets", print)
    reader.publish_message("news/fake", b"")
    with pytest.raises(tbus.client.Disconnected, match="not authorized"):
        reader.wait_closed(PATIENCE)


def test_plain_broker_lists_nothing_and_is_not_upset(connect, plain_port):
    server, caller = (connect(port=plain_port, token=None) for _ in range(2))
    server.subscribe("divide", lambda payload: b"%d" % (6 // int(payload)))
    with pytest.raises(tbus.client.TimedOut):
        caller.request("divide", b"0", timeout=0.1)
    assert caller.request("divide", b"2") == b"3"
    assert caller.capabilities(0.1) == {}
    with pytest.raises(tbus.client.Refused, match="takes no token"):
        connect(port=plain_port)


def test_asyncio_client(port, token_for):
    async def refuse(_):
        raise tbus.client.HandlerFailed("not today")

    async def main():
        options = {"token": lambda: token_for("admin"), "error_replies": True}
        async with tbus.client.AsyncTBusClient("looped", port=port, **options) as client:
            assert sorted(await client.capabilities(PATIENCE)) == NAMES
            await client.subscribe("$share/g/refuse", refuse)
            with pytest.raises(tbus.client.HandlerFailed, match="not today"):
                await client.request("refuse", b"", timeout=PATIENCE)
            with pytest.raises(tbus.client.NoResponder):
                await client.call(tbus.client.Service("nobody"), 1, timeout=PATIENCE, store=False)
        with pytest.raises(tbus.client.Disconnected, match="no token"):
            await tbus.client.AsyncTBusClient(
                "lost", port=port, token=lambda: 1 / 0
            ).connect_to_broker()

    asyncio.run(main())


def test_command_line(port, token_for, tmp_path):
    def start(command, *words, **variables):
        return subprocess.Popen(
            [sys.executable, "-m", "tbus_client", command, f"127.0.0.1:{port}", *words],
            env=os.environ | {"PYTHONPATH": str(folder_for())} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(*words):
        process = start(*words)
        return *process.communicate(timeout=PATIENCE), process.returncode

    token, file = token_for("admin"), tmp_path / "token"
    file.write_text(f"\ufeff{token}\r\n", "utf-8")
    listed, error, code = run("capabilities", "--token-file", file, "--timeout", str(PATIENCE))
    assert (error, code) == ("", 0) and sorted(json.loads(listed)) == NAMES
    _, error, code = run("pub", "a", "b", "--t", "1", "--token-file", token)
    assert code == 2 and "cannot read" in error and token not in error

    asking = ["--token-file", file, "--error-replies", "--timeout", str(PATIENCE)]
    _, error, code = run("request", "job", "", *asking, "--no-store")
    assert code == 1 and "nobody takes" in error
    command = ["--", "sh", "-c", 'test -z "$TBUS_TOKEN" && exit 7']
    with start("serve", "job", "--error-replies", "--count=1", *command, TBUS_TOKEN=token) as serve:
        try:
            _, error, code = run("request", "job", "", *asking)
            assert code == 1 and "exited with 7" in error
        finally:
            serve.kill()
