"""The peer-to-peer bus beside the brokered one: python -m bench.direct [--seconds S]

Requester, provider and server are a process each, and every reply is checked. The two buses take
turns in short rounds, and each figure is the median of its rounds.
"""

import argparse
import asyncio
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tbus.client import AsyncTBusClient, TBusClient
from tbus.client.direct import AsyncNode, Node
from tbus.codec import direct as wire
from tbus.codec.direct_stream import Stream
from tbus.conformance.transport.spawn import free_port

ROUNDS = 15
BODY = bytes(100)
TOPICS = {"tbus": "org/testos/db/get", "direct": "org.testos.db.get"}
FEW, MANY = 10, 100_000
BATCH = 500

Measure = Callable[[], float]


@contextmanager
def running(*words: str) -> Iterator["subprocess.Popen[str]"]:
    """Once it has printed a line."""
    pipe = subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            assert process.stdout and process.stdout.readline(), f"{words} did not start"
            yield process
        finally:
            process.kill()


@contextmanager
def server(bus: str) -> Iterator[tuple[int, int]]:
    """Its port and its process id. Its log is not read, which does not slow it."""
    port, command = free_port(), "broker" if bus == "tbus" else "directory"
    with running(str(Path(sys.executable).with_name("tbus")), command, f"--port={port}") as process:
        yield port, process.pid


def client(bus: str, port: int, role: str, is_async: bool) -> Any:
    if bus == "direct":
        return (AsyncNode if is_async else Node)(f"127.0.0.1:{port}")
    return (AsyncTBusClient if is_async else TBusClient)(role, "127.0.0.1", port)


def offer(it: Any, bus: str) -> Any:
    if bus == "direct":
        return it.provide(TOPICS[bus], lambda message: message.body)
    return it.subscribe(TOPICS[bus], lambda payload: payload)


def work_with_threads(bus: str, port: int, role: str) -> None:
    """For each line of input, a requester asks for that many seconds, and prints the median."""
    with client(bus, port, role, False) as it:
        if role == "provider":
            offer(it, bus)
        print("ready", flush=True)
        for line in sys.stdin:
            times, end = [], time.perf_counter() + float(line)
            while (began := time.perf_counter()) < end:
                assert it.request(TOPICS[bus], BODY) == BODY
                times.append(time.perf_counter() - began)
            print(statistics.median(times), flush=True)


async def work_with_asyncio(bus: str, port: int, role: str) -> None:
    async with client(bus, port, role, True) as it:
        if role == "provider":
            await offer(it, bus)
        print("ready", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            times, end = [], time.perf_counter() + float(line)
            while (began := time.perf_counter()) < end:
                assert await it.request(TOPICS[bus], BODY) == BODY
                times.append(time.perf_counter() - began)
            print(statistics.median(times), flush=True)


def pair(stack: ExitStack, bus: str, port: int, style: str, seconds: float) -> Measure:
    for role in "provider", "requester":
        words = sys.executable, "-m", "bench.direct", "--worker", style, bus, str(port), role
        worker = stack.enter_context(running(*words))

    def measure() -> float:
        assert worker.stdout
        print(seconds, file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    return measure


def in_turns(*measures: Measure) -> list[float]:
    _, *rounds = ([measure() for measure in measures] for _ in range(ROUNDS + 1))
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def report(what: str, ours: float, theirs: float, peer: str, most: float) -> bool:
    ratio = ours / theirs
    figures = f"{ours * 1e6:.1f} µs, {peer} {theirs * 1e6:.1f} µs, ratio {ratio:.2f}"
    print(f"{what}: {figures} (at most {most}: {'met' if ratio <= most else 'MISSED'})")
    return ratio <= most


def round_trip(style: str, seconds: float) -> bool:
    with ExitStack() as stack:
        ports = {bus: stack.enter_context(server(bus))[0] for bus in ("direct", "tbus")}
        ours, theirs = in_turns(*(pair(stack, *each, style, seconds) for each in ports.items()))
    return report(f"round trip, {style}", ours, theirs, "through the broker", 0.7)


def directory_traffic() -> bool:
    def moved() -> int:
        """The bytes that the directory's process has read and written, by the kernel's count."""
        time.sleep(0.2)
        return sum(map(int, re.findall(r"[rw]char: (\d+)", Path(f"/proc/{pid}/io").read_text())))

    with ExitStack() as stack:
        port, pid = stack.enter_context(server("direct"))
        provider, asker = (stack.enter_context(Node(f"127.0.0.1:{port}")) for _ in range(2))
        offer(provider, "direct")
        counts = [moved()]
        for requests in 1, 10_000:
            assert all(asker.request(TOPICS["direct"], BODY) == BODY for _ in range(requests))
            counts.append(moved())
    first, later = counts[1] - counts[0], counts[2] - counts[1]
    is_met = first > 0 == later
    figures = f"{first} bytes for the first request, {later} for the next 10,000"
    print(f"through the directory: {figures} (none: {'met' if is_met else 'MISSED'})")
    return is_met


def filled_directory(stack: ExitStack, count: int) -> Measure:
    """Measures a Lookup that finds one subscription, with lookups spread over the whole table."""
    port, _ = stack.enter_context(server("direct"))
    link = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
    stream = Stream()

    def exchange(data: bytes, count: int) -> list[bytes]:
        link.sendall(data)
        frames: list[bytes] = []
        while len(frames) < count:
            stream.feed(link.recv(1 << 20))
            frames += iter(stream.next_frame, None)
        return frames

    def topic(number: int) -> list[str]:
        return ["org", "testos", f"g{number % 1000:03}", f"t{number:06}", ""]

    def encoded(*messages: wire.Packet) -> bytes:
        return b"".join(map(wire.CODEC.encode, messages))

    listen = wire.Listen(unix=True, unix_path="/never/dialled")
    exchange(encoded(wire.ClientHello(version=1, self_id=""), listen), 1)
    for start in range(0, count, BATCH):
        numbers = range(start, min(start + BATCH, count))
        asked = (wire.Subscribe(topic=topic(n), sub_id=n, priority=0, timeout=0) for n in numbers)
        exchange(encoded(*asked), len(numbers))
    batch = encoded(*(wire.Lookup(topic=topic(n * 7919 % count)) for n in range(BATCH)))

    def measure() -> float:
        began = time.perf_counter()
        for _ in range(5):
            frames = exchange(batch, 2 * BATCH)
        seconds = time.perf_counter() - began
        assert [*map(wire.CODEC.packet_type, frames)] == [wire.RplSub.TYPE, wire.Cache.TYPE] * BATCH
        return seconds / (5 * BATCH)

    return measure


def lookup_cost() -> bool:
    with ExitStack() as stack:
        many, few = in_turns(*map(partial(filled_directory, stack), (MANY, FEW)))
    return report(f"lookup among {MANY:,} subscriptions", many, few, f"among {FEW}", 1.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.3, help="of one round")
    parser.add_argument("--worker", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        style, bus, port, role = options.worker
        if style == "threads":
            return work_with_threads(bus, int(port), role)
        return asyncio.run(work_with_asyncio(bus, int(port), role))
    results = [round_trip(style, options.seconds) for style in ("threads", "asyncio")]
    sys.exit(not all([*results, directory_traffic(), lookup_cost()]))


if __name__ == "__main__":
    main()
