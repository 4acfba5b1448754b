"""The shapes of `tbus bench` beside Mosquitto and nats-server, for a second of CPU time."""

from dataclasses import replace
from functools import partial

from bench.broker.contenders import EVERYONE, MOSQUITTOS, NATS, OURS, VARIANTS, started
from bench.broker.results import Row, Target
from bench.broker.run import Run
from tbus.benchmark.comparison import drivers_for
from tbus.benchmark.driver import Driver
from tbus.benchmark.shapes import SHAPES, Shape

_MOSQUITTO = "Mosquitto"
_ONE_TOPIC = replace(SHAPES["topics"], topics=1, subscribers=1, sizes=[64])


def per_cpu_second(run: Run, driver: Driver) -> float:
    played = driver.flood(run.seconds)
    return played.count / played.broker_cpu


def compare(measure: str, shape: Shape, goals: dict[str, float], run: Run) -> None:
    with started(run, *EVERYONE) as brokers, drivers_for(brokers, shape.set_up) as drivers:
        for driver in drivers.values():
            driver.warm_up(run.seconds / 2)
        turns = {name: partial(per_cpu_second, run, each) for name, each in drivers.items()}
        rates = run.medians(measure, turns)
    peers = {NATS: rates[NATS], _MOSQUITTO: max(rates[name] for name in MOSQUITTOS)}
    for name, rate in peers.items():
        target = Target(">=", goals[name]) if name in goals else None
        run.report(Row(measure, "/s", rates[OURS], name, rate, target))
    peer = next(iter(goals), NATS)
    for name in filter(rates.__contains__, VARIANTS):
        run.report(Row(f"{measure} ({name})", "/s", rates[name], peer, peers[peer]))


PARTS = {
    "topics": partial(compare, "2,000 topics", SHAPES["topics"], {NATS: 2}),
    "churn": partial(compare, "2,000 topics, with churn", SHAPES["churn"], {NATS: 2}),
    "new-topics": partial(compare, "new topics", SHAPES["new-topics"], {NATS: 1}),
    "crowd": partial(compare, "100 publishers to 100", SHAPES["crowd"], {}),
    "requests": partial(compare, "pipelined requests", SHAPES["requests"], {_MOSQUITTO: 5}),
    "one-topic": partial(compare, "one topic, 1 to 1", _ONE_TOPIC, {}),
}
