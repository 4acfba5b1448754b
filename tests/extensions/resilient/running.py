"""Real brokers with sessions, and programs that use the generated client."""

import itertools
import os
import queue
import re
import subprocess
import sys

from tbus.codec.wire import Publish
from tests.generators.python.generated import PATIENCE, folder_for
from tests.reference_broker.processes import Process

NUMBERS = itertools.count()


def start(store, *flags, port=0):
    """With a `store` of None, it has its default."""
    chosen = () if store is None else ("--retcp-store", store)
    broker = Process("--extension", "resilient", "--retcp-port", port, *chosen, *flags)
    broker.retcp_port = int(re.search(r':(\d+)"', broker.await_log("retcp port"))[1])
    broker.url = f"retcp://127.0.0.1:{broker.retcp_port}"
    return broker


def publish(broker, topic, *payloads):
    plain = broker.client(f"plain{next(NUMBERS)}", "done")
    plain.send(*(Publish(topic=topic, payload=each) for each in payloads))
    plain.send(Publish(topic="done", payload=b""))
    plain.read()
    plain.socket.close()


def listen(client, topic, count):
    got = queue.SimpleQueue()
    client.subscribe(topic, got.put)
    return [got.get(timeout=PATIENCE) for _ in range(count)]


def python(*arguments, cwd=None):
    environment = os.environ | {"PYTHONPATH": str(folder_for())}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=PATIENCE
    )
