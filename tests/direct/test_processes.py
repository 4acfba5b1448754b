"""What becomes of a node when its process forks or ends."""

import asyncio
import subprocess
import sys

from tbus.client.direct import AsyncNode
from tests.direct.rig import PATIENCE, eventually
from tests.direct.test_node import bodies

FORKING = """
import multiprocessing, os, sys
from tbus.client import Disconnected
from tbus.client.direct import Node

def work():
    try:
        node.signal("events", b"on the parent's connection")
    except Disconnected:
        node.connect()
        node.signal("events", bytes(16 << 20))

with Node(sys.argv[1]) as node:
    node.provide("job", lambda _: b"done")
    if not os.fork():
        sys.exit()  # out of the block
    os.wait()
    (worker := multiprocessing.get_context("fork").Process(target=work)).start()
    worker.join()
    if not os.fork():
        print("forked", flush=True)
        sys.stdin.read()
        os._exit(0)
    node.wait_closed()
"""


def test_a_child_neither_uses_nor_closes_nor_keeps_its_parents_connections(node, directory):
    other = node()
    events = other.subscribe("events")
    words = [sys.executable, "-c", FORKING, directory.address]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        try:
            assert len(other.receive(events, 4 * PATIENCE).body) == 16 << 20
            assert parent.stdout.readline() == b"forked\n"
            assert other.request("job") == b"done"
        finally:
            parent.kill()
        eventually(lambda: not other.lookup("job"))


def test_a_loop_that_ends_closes_its_node_and_loses_nothing(node, directory):
    subscriber = node()
    events = subscriber.subscribe("a")

    async def forget_to_close():
        await (sender := AsyncNode(directory.address, timeout=PATIENCE)).connect()
        await sender.signal("a", bytes(16 << 20))
        return sender

    assert not asyncio.run(forget_to_close()).has_directory
    assert bodies(subscriber, events, 1) == [bytes(16 << 20)]
