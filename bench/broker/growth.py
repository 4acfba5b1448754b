"""How the broker's costs grow with subscriptions, stored items and idle clients."""

import socket
import struct
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from bench.broker import servers
from bench.broker.contenders import (
    MOSQUITTOS,
    OURS,
    WITH_AUTH,
    WITH_STATUS,
    Contender,
    broker_of,
    started,
)
from bench.broker.results import Row, Target
from bench.broker.run import BenchError, Run
from tbus.benchmark.clients import Client, Clients
from tbus.benchmark.driver import Driver
from tbus.benchmark.shapes import SHAPES
from tbus.codec import wire

_FLAT = Target("<=", 1.5)
_IDLE_CLIENTS = 10_000
_BATCH = 1000


def subscriptions(run: Run) -> None:
    """Another client holds the filters, which lie among the topics and match none of them."""
    timings = {}
    with ExitStack() as stack:
        for size in (10, 100_000) if run.quick else (10, 1000, 100_000):
            clients = _fresh_broker(stack)
            holder = clients.connect()
            filters = [clients.topic("data", 0, n % 40, f"other{n}", "#") for n in range(size)]
            _subscribe_in_batches(clients, holder, filters)
            timings[size] = partial(_forwarding, run, SHAPES["churn"].set_up(clients))
        _report_growth(run, "subscriptions", "message, with churn", timings)


def busy_subscriptions(run: Run) -> None:
    """The one subscriber has a filter for each topic, and messages go to all of them in turn."""
    timings = {}
    with ExitStack() as stack:
        for size in (10, 100_000) if run.quick else (10, 1000, 100_000):
            clients = _fresh_broker(stack)
            shape = replace(SHAPES["topics"], subscribers=1, topics=size, loop=100_000)
            driver = shape.set_up(clients)
            topics = [*{topic for topic, _ in shape.contents(clients, 0)}]
            _subscribe_in_batches(clients, clients.all[0], topics)
            sent = 0
            while sent < size:  # the first message to a filter is decoded, and takes longer
                sent += driver.flood(run.seconds).count
            timings[size] = partial(_forwarding, run, driver)
        _report_growth(run, "subscriptions", "message, to each filter in turn", timings)


def stored_items(run: Run) -> None:
    timings, stores = {}, []
    with ExitStack() as stack:
        for size in (500, 100_000) if run.quick else (500, 10_000, 100_000):
            clients = _fresh_broker(stack)
            client = clients.connect()
            items = _fill_store(clients, client, size)
            timings[size] = partial(_subscribing, clients, client, size)
            stores.append((clients, client, items))
        _report_growth(run, "stored", "SUBSCRIBE, UNSUBSCRIBE", timings)
        for clients, client, items in stores:  # proves that they were stored throughout
            client.socket.settimeout(clients.broker.timeout)
            client.socket.sendall(clients.speaker.subscribe("plant/#"))
            expected = wire.CODEC.encode(wire.Suback(packet_id=1, reason=0)) + items
            with client.socket.makefile("rb") as incoming:
                if incoming.read(len(expected)) != expected:
                    raise BenchError("the stored items did not come back")


def idle_clients(run: Run) -> None:
    with started(run, OURS, WITH_AUTH, WITH_STATUS, MOSQUITTOS[0]) as brokers:
        sizes = {name: _megabytes_with_idle_clients(each) for name, each in brokers.items()}
    measure, peer = f"resident, {_IDLE_CLIENTS:,} idle clients", sizes.pop(MOSQUITTOS[0])
    run.report(Row(measure, "MB", sizes.pop(OURS), "Mosquitto", peer, Target("<=", 2.5)))
    for name, size in sizes.items():
        run.report(Row(f"{measure} ({name})", "MB", size, "Mosquitto", peer))


def _fresh_broker(stack: ExitStack) -> Clients:
    return stack.enter_context(Clients(broker_of(stack.enter_context(servers.tbus()))))


def _subscribe_in_batches(clients: Clients, client: Client, filters: list[str]) -> None:
    for start in range(0, len(filters), _BATCH):
        clients.confirm(client, *map(clients.speaker.subscribe, filters[start : start + _BATCH]))


def _branch(number: int) -> str:
    return f"plant/{number // 100:04}/{number % 100:02}"


def _forwarding(run: Run, driver: Driver) -> float:
    played = driver.flood(run.seconds)
    return 1e6 * played.broker_cpu / played.count


def _fill_store(clients: Clients, publisher: Client, size: int) -> bytes:
    limit = clients.speaker.published(wire.MEMORY_LIMIT_TOPIC, wire.CODEC.encode_string(str(size)))
    items = b"".join(
        wire.CODEC.encode(wire.Publish(topic=f"{_branch(n)}/kept", timeout=600, payload=bytes(64)))
        for n in range(size)
    )
    publisher.send(limit + items)
    clients.confirm(publisher, clients.speaker.unsubscribe(wire.FLUSH_FILTER))
    return items


def _subscribing(clients: Clients, client: Client, size: int) -> float:
    """The filters lie among the stored topics, but match none, so the store stays full."""
    speaker, cpu_seconds = clients.speaker, clients.broker.cpu_seconds
    filters = [f"{_branch(n * 7919 % size)}/other/#" for n in range(_BATCH)]
    packets = [change(it) for it in filters for change in (speaker.subscribe, speaker.unsubscribe)]
    before = cpu_seconds()
    clients.confirm(client, *packets)
    return 1e6 * (cpu_seconds() - before) / _BATCH


def _report_growth(
    run: Run, what: str, measure: str, timings: Mapping[int, Callable[[], float]]
) -> None:
    medians = run.medians(measure, {str(size): timing for size, timing in timings.items()})
    curve = [(size, medians[str(size)]) for size in timings]
    run.results.curves.setdefault(what, {})[measure] = curve
    (fewest, base), (most, grown) = curve[0], curve[-1]
    run.report(Row(f"{measure}, {most:,} {what}", "us", grown, f"ours at {fewest}", base, _FLAT))


def _megabytes_with_idle_clients(broker: Contender) -> float:
    with Clients(broker) as clients:
        for _ in range(_IDLE_CLIENTS):
            # A reset leaves no port in TIME_WAIT.
            link = clients.connect().socket
            link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return broker.server.resident_bytes() / 1e6
