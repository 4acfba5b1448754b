"""Throughput and round trips, beside Mosquitto and nats-server, under the same driver."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack

from bench.broker import servers, traffic
from bench.broker.load import Load, Stream
from bench.broker.protocols import MQTT, NATS, TBUS
from bench.broker.results import Row, Target
from bench.broker.run import Run
from bench.broker.servers import MOSQUITTO_SETTINGS
from bench.broker.table import quantity

OURS, NATS_SERVER, NO_BROKER = "ours", "nats-server", "no broker"
_OPEN_REQUESTS = 1024
_READERS = 10


def mixed_topics(run: Run) -> None:
    rates = _deliveries(run, "2,000 topics", readers=4, topics=2000)
    measure, better = "2,000 topics, 1 to 4", max(MOSQUITTO_SETTINGS, key=rates.__getitem__)
    for peer, bound in (better, 5), (NATS_SERVER, 0.4):
        run.report(Row(measure, "/s", rates[OURS], peer, rates[peer], Target(">=", bound)))


def one_to_one(run: Run) -> None:
    rates = _deliveries(run, "1 to 1", readers=1)
    measure, better = "one topic, 1 to 1", max(MOSQUITTO_SETTINGS, key=rates.__getitem__)
    for peer, bound in (better, 5), (NATS_SERVER, 0.4):
        run.report(Row(measure, "/s", rates[OURS], peer, rates[peer], Target(">=", bound)))


def one_to_ten(run: Run) -> None:
    rates = _deliveries(run, "1 to 10", _READERS)
    measure, target = "one topic, 1 to 10", Target(">=", 0.7)
    run.report(Row(measure, "/s", rates[OURS], NATS_SERVER, rates[NATS_SERVER], target))


def round_trip(run: Run) -> None:
    with ExitStack() as stack:
        rigs = _exchanges(stack)
        rigs["ours, messages"] = traffic.echo(stack, TBUS, stack.enter_context(servers.tbus()).port)
        times = _compare(run, "round trip", rigs, 1, Load.median_microseconds)
    _note_ceiling(run, "round trip", times[NO_BROKER], "us")
    peer = min(MOSQUITTO_SETTINGS, key=times.__getitem__)
    ours, target = times["ours, messages"], Target("<=", 1.25)
    run.report(Row("round trip, two messages", "us", ours, peer, times[peer], target))
    # The peer does not track requests, so this is shown beside it and held to no target.
    run.report(Row("round trip, request and response", "us", times[OURS], peer, times[peer]))


def pipelined_requests(run: Run) -> None:
    with ExitStack() as stack:
        rigs = _exchanges(stack)
        rates = _compare(run, "requests", rigs, _OPEN_REQUESTS, Load.records_per_second)
    _note_ceiling(run, "requests", rates[NO_BROKER], "/s")
    peer = max(MOSQUITTO_SETTINGS, key=rates.__getitem__)
    run.report(Row("requests, pipelined", "/s", rates[OURS], peer, rates[peer], Target(">=", 1)))


def _deliveries(run: Run, name: str, readers: int, topics: int = 1) -> dict[str, float]:
    brokers = {OURS: (TBUS, servers.tbus()), NATS_SERVER: (NATS, servers.nats())}
    if readers < _READERS:
        brokers |= {it: (MQTT, servers.mosquitto(on)) for it, on in MOSQUITTO_SETTINGS.items()}
    with ExitStack() as stack:
        rigs = {
            label: traffic.fan_out(
                stack, speaker, stack.enter_context(server).port, readers, topics
            )
            for label, (speaker, server) in brokers.items()
        }
        rigs[NO_BROKER] = traffic.fan_out_without_broker(stack, readers)
        rates = _compare(
            run, name, rigs, traffic.WINDOW, lambda load: readers * load.records_per_second()
        )
    _note_ceiling(run, name, rates[NO_BROKER], "/s")
    return rates


def _exchanges(stack: ExitStack) -> dict[str, list[Stream]]:
    rigs = {OURS: traffic.requests(stack, stack.enter_context(servers.tbus()).port)}
    for label, nodelay in MOSQUITTO_SETTINGS.items():
        port = stack.enter_context(servers.mosquitto(nodelay)).port
        rigs[label] = traffic.echo(stack, MQTT, port)
    return rigs | {NO_BROKER: traffic.echo_without_broker(stack)}


def _compare(
    run: Run,
    name: str,
    rigs: Mapping[str, list[Stream]],
    window: int,
    measure: Callable[[Load], float],
) -> dict[str, float]:
    loads = {label: Load(run, window, streams) for label, streams in rigs.items()}
    return run.medians(name, {label: lambda it=it: measure(it) for label, it in loads.items()})


def _note_ceiling(run: Run, name: str, value: float, unit: str) -> None:
    run.results.notes.append(f"The driver with no broker, {name}: {quantity(value, unit)}.")
