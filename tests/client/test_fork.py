"""A child of fork() gets a clear error, and its parent notices nothing."""

import subprocess
import sys
from queue import SimpleQueue

import pytest

from tests.generators.python.generated import PATIENCE

THREADED = """
import os, sys, tbus_client
with tbus_client.TBusClient("parent-{name}", port={port}) as client:
    client.subscribe("echo-{name}", lambda payload: payload)
    if not os.fork():
        for call in (
            lambda: client.request("echo-{name}", b"child"),
            lambda: client.publish_message("t", b""),
            lambda: client.subscribe("t", print),
            lambda: client.await_and_process_response(1, bytes),
            client.flush, client.drain, client.wait_closed, client.connect_to_broker,
        ):
            try:
                call()
            except tbus_client.Disconnected as error:
                assert "fork" in str(error)
            else:
                os._exit(9)
        with tbus_client.TBusClient("child-{name}", port={port}) as own:
            assert own.request("echo-{name}", b"own") == b"own"
        {ending}
    assert os.wait()[1] == 0
    print(client.request("echo-{name}", b"parent"))
"""
ASYNC = """
import asyncio, os, tbus_client
async def main():
    async with tbus_client.AsyncTBusClient("looper", port={port}) as client:
        await client.subscribe("loop", bytes.upper)
        if not os.fork():
            try:
                asyncio.run(client.request("loop", b"child"))
            except tbus_client.Disconnected as error:
                asyncio.run(client.disconnect())
                os._exit("fork" not in str(error))
        assert os.wait()[1] == 0
        print(await client.request("loop", b"parent"))
asyncio.run(main())
"""
IN_HANDLER = """
import os, tbus_client
def handler(payload):
    if not os.fork():
        return b"child"
    os.wait()
    return payload
with tbus_client.TBusClient("forker", port={port}) as client:
    client.subscribe("forks", handler)
    print(client.request("forks", b"parent"))
"""
ORPHAN = """
import os, sys, tbus_client
tbus_client.TBusClient("dead", port={port}).connect_to_broker()
reading, writing = os.pipe()
if os.fork():
    os.kill(os.getpid(), 9)
os.close(writing)
os.read(reading, 1)
with tbus_client.TBusClient("sweeper", port={port}), tbus_client.TBusClient("dead", port={port}):
    print("free")
"""
WORKER = """
import multiprocessing, tbus_client
def work():
    client = tbus_client.TBusClient("worker", port={port}, bulk_window=True)
    client.connect_to_broker()
    for number in range(100):
        client.publish_message("worked", bytes([number]))
multiprocessing.get_context("fork").Process(target=work).start()
"""


@pytest.fixture
def run(environment, port):
    def output_of(program, **fields):
        words = [sys.executable, "-S", "-W", "ignore", "-c", program.format(port=port, **fields)]
        done = subprocess.run(words, env=environment, capture_output=True, timeout=PATIENCE)
        return (done.stdout + done.stderr).decode().strip()

    return output_of


@pytest.mark.parametrize("ending", ["sys.exit()", "os._exit(0)", "client.disconnect(); sys.exit()"])
def test_parent_goes_on_however_the_child_ends(run, ending):
    assert run(THREADED, ending=ending, name=len(ending) + ending.count("y")) == "b'parent'"


def test_asyncio_client_is_the_parents_too(run):
    assert run(ASYNC) == "b'PARENT'"


def test_child_that_returns_from_a_handler_answers_nothing(run):
    assert run(IN_HANDLER) == "b'parent'"


def test_child_does_not_keep_a_dead_parents_connection_open(run):
    assert run(ORPHAN) == "free"


def test_worker_process_sends_what_is_queued_when_it_ends(run, connect):
    seen = SimpleQueue()
    connect().subscribe("worked", seen.put)
    assert run(WORKER) == ""
    assert [seen.get(timeout=PATIENCE)[0] for _ in range(100)] == list(range(100))
