"""Shared memory beside loopback TCP: python -m bench.local [--rounds N]

One publisher, four subscribers and the broker are a process each, with the Python client at its
defaults. Only the broker's `--extension local` differs between the two sides, which take turns.
Each figure is the median of its rounds. A handler checks a payload's number and a byte of each of
its pages, and in a first round that is not counted, every byte.
"""

import argparse
import os
import random
import statistics
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from bench.direct import running
from tbus.client import Message, TBusClient
from tbus.conformance.transport.spawn import free_port

SUBSCRIBERS = 4
LARGE, SMALL = 8 << 20, 100
PAGE = 4096
PATIENCE = 120
CONTENT = random.Random(1).randbytes(LARGE)


class Shape(NamedTuple):
    title: str
    topic: str  # says how a handler reads it: as "bytes" or as a "view"
    size: int
    count: int
    window: int  # the publisher waits for the subscribers when it is so far ahead


SHAPES = (
    Shape("8 MiB as bytes, three ahead", "bytes", LARGE, 15, 3),
    Shape("8 MiB as a view, three ahead", "view", LARGE, 15, 3),
    Shape("8 MiB as bytes, unpaced", "bytes", LARGE, 15, 15),
    Shape("100 bytes, unpaced", "bytes", SMALL, 20_000, 20_000),
)


def subscriber(port: int) -> None:
    expected = 0

    def check(message: Message) -> None:
        nonlocal expected
        data = message.view if message.topic.startswith("data/view") else message.payload
        number, is_last, is_thorough = int.from_bytes(data[:4]), data[4], data[5]
        step = 1 if is_thorough else PAGE
        if number != expected or bytes(data[6::step]) != CONTENT[6 : len(data) : step]:
            print(f"payload {expected} is damaged or out of order", file=sys.stderr)
            os._exit(1)
        expected = 0 if is_last else number + 1
        if is_last or len(data) > SMALL:
            client.publish_message(f"done/{number}", b"")

    with TBusClient(f"subscriber-{os.getpid()}", port=port) as client:
        client.on_message("data/#", check)
        print("ready", flush=True)
        sys.stdin.read()


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime((~pid << 3) | 2)  # as clock_getcpuclockid makes it on Linux


class Side:
    def __init__(self, stack: ExitStack, *flags: str) -> None:
        port, tbus = free_port(), str(Path(sys.executable).with_name("tbus"))
        commands = [(tbus, "broker", f"--port={port}", *flags)]
        commands += [(sys.executable, "-m", "bench.local", f"--worker={port}")] * SUBSCRIBERS
        self._pids = [os.getpid(), *(stack.enter_context(running(*it)).pid for it in commands)]
        self._client = stack.enter_context(TBusClient("publisher", port=port))
        self._done: list[str] = []
        self._changed = threading.Condition()
        self._client.on_message("done/#", self._note)

    def _note(self, message: Message) -> None:
        with self._changed:
            self._done.append(message.topic)
            self._changed.notify()

    def _await(self, number: int) -> None:
        with self._changed:
            topic = f"done/{number}"
            if not self._changed.wait_for(lambda: self._done.count(topic) == SUBSCRIBERS, PATIENCE):
                raise SystemExit(f"payload {number} did not reach every subscriber")

    def measure(self, shape: Shape, is_thorough: bool = False) -> tuple[float, float]:
        """Messages a second, and for a second of the CPU time of all six processes."""
        count, body = 2 if is_thorough else shape.count, CONTENT[6 : shape.size]
        payloads = [
            n.to_bytes(4) + bytes([n == count - 1, is_thorough]) + body for n in range(count)
        ]
        self._done.clear()
        began, used = time.monotonic(), sum(map(cpu_seconds, self._pids))
        for number, payload in enumerate(payloads):
            if number >= shape.window:
                self._await(number - shape.window)
            self._client.publish_message(f"data/{shape.topic}", payload)
        self._await(count - 1)
        return count / (time.monotonic() - began), count / (
            sum(map(cpu_seconds, self._pids)) - used
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return subscriber(options.worker)
    print(
        "| messages a second | TCP | `local` | ratio | ratio by CPU time |\n|---|--:|--:|--:|--:|"
    )
    with ExitStack() as stack:
        sides = Side(stack), Side(stack, "--extension=local")
        for shape in SHAPES:
            for side in sides:
                side.measure(shape, is_thorough=True)
            rounds = [[side.measure(shape) for side in sides] for _ in range(options.rounds)]
            tcp, tcp_cpu, local, local_cpu = (
                statistics.median(each[side][figure] for each in rounds)
                for side in (0, 1)
                for figure in (0, 1)
            )
            figures = f"{tcp:,.1f} | {local:,.1f} | {local / tcp:.2f} | {local_cpu / tcp_cpu:.2f}"
            print(f"| {shape.title} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
