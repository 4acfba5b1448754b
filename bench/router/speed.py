"""The router beside a bare loop, and its memory: python -m bench.router.speed [--events N]

Each drains a backlog of the same events through one broker, from one topic to another.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.broker.servers import Server
from bench.router.brokers import KINDS, Broker, RabbitMq
from bench.router.routers import Router, toml

PUBLISHED_RATE = 15_000  # §5.3: in Rust, from AMQP to AMQP, on other hardware
_LEAST_RATIO = 0.5
_MOST_GROWTH = 1.1
_DATA_BYTES = 100


def bare_loop(folder: Path, kind: str, broker: Broker, events: int) -> float:
    command = [sys.executable, "-m", "bench.router.bare", kind, str(broker.port), str(events)]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    return float(subprocess.check_output(command, cwd=folder, env=environment, timeout=3600))


def empty_queues(broker: Broker) -> None:
    if isinstance(broker, RabbitMq):
        with broker.connection() as connection:
            for queue in ("before", "after"):
                connection.channel().queue_declare(queue, durable=True)
                connection.channel().queue_purge(queue)


def generator(folder: Path, broker: Broker, events: int) -> Router:
    numbers = {"url": "generator:", "count": events, "size": _DATA_BYTES}
    ports = {"in": numbers, "out": {"url": broker.url, "publish": "before"}}
    return Router(folder / "generator", toml(ports, [("in", "out")]))


def router(folder: Path, broker: Broker) -> Router:
    ports = {"bus": {"url": broker.url, "subscribe": "before", "publish": "after"}}
    return Router(folder / "router", toml(ports, [("bus", "bus", {"prefix": {"type": "tbus."}})]))


def await_count(each: Router, count: int) -> tuple[float, int]:
    """When it had delivered so many, and how many it really had."""
    seen = 0
    while seen < count:
        time.sleep(0.1)
        each.wait(lambda: each.count("delivered_total") > seen, "progress")  # noqa: B023
        seen = each.count("delivered_total")
    return time.monotonic(), seen


def rates(folder: Path, kind: str, broker: Broker, events: int) -> tuple[float, float]:
    def fill() -> None:
        empty_queues(broker)
        with generator(folder, broker, events) as filling:
            await_count(filling, events)

    bare_loop(folder, kind, broker, 0)
    fill()
    bare = bare_loop(folder, kind, broker, events)
    with router(folder, broker) as tested:
        tested.await_health()
        tested.end(signal.SIGTERM)
        fill()
        tested.start()
        began, first = await_count(tested, 1)
        ended, last = await_count(tested, events)
    return bare, (last - first) / (ended - began)


def memory(folder: Path, kind: str, events: int) -> tuple[int, int]:
    """The router's resident bytes after a tenth of the events, and after all."""
    with KINDS[kind](folder / "broker") as broker, router(folder, broker) as tested:
        empty_queues(broker)
        tested.await_health()
        sizes = []
        with generator(folder, broker, events):
            for count in (events // 10, events):
                await_count(tested, count)
                sizes.append(Server(tested.process, tested.port).resident_bytes())
    return sizes[0], sizes[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=50_000, help="for each rate")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median is shown")
    parser.add_argument("--kinds", nargs="*", choices=list(KINDS), default=list(KINDS))
    parser.add_argument("--memory-events", type=int, default=1_000_000, help="0 leaves it out")
    parser.add_argument("--memory-kind", choices=list(KINDS), default="mqtt")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the brokers are ended
    is_met = True
    print("| events a second | bare loop | router | ratio | publication |\n|---|---|---|---|---|")
    for kind in options.kinds:
        rounds = []
        for _ in range(options.rounds):
            with tempfile.TemporaryDirectory() as name, KINDS[kind](Path(name, "broker")) as broker:
                rounds.append(rates(Path(name), kind, broker, options.events))
        bare, routed = map(statistics.median, zip(*rounds, strict=True))
        row = f"{bare:,.0f} | {routed:,.0f} | {routed / bare:.2f} | {PUBLISHED_RATE:,}"
        print(f"| {kind} to {kind} | {row} |", flush=True)
        is_met &= routed / bare >= _LEAST_RATIO
    if events := options.memory_events:
        with tempfile.TemporaryDirectory() as name:
            early, late = memory(Path(name), options.memory_kind, events)
        print(
            f"\n{early >> 20} MiB after {events // 10:,} events, {late >> 20} MiB after {events:,}"
        )
        is_met &= late <= early * _MOST_GROWTH
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
