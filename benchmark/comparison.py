"""Measures brokers in turns, so that a busy spell of the machine falls on all alike."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tbus.common.errors import CannotDo

from .clients import Broker, Clients
from .driver import Driver, Round
from .shapes import Shape
from .speaker import BrokerFault

ROUNDS = 3
TURNS = 1 + 2 * ROUNDS  # of one broker on one shape
PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p99.9": 0.999, "max": 1.0}
_BUSY = 0.8  # of a core


@dataclass(frozen=True)
class Figures:
    per_second: float  # the median of `rounds`
    rounds: list[float]
    checked: int
    throughput_limit: str | None  # "driver" or "distance", if that and not the broker set the pace
    latency_rate: float
    latency_ms: dict[str, float]
    latency_samples: int
    latency_limit: str | None  # "driver", if it sent so late as to make half of the 99th percentile


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def is_driver_busy(rounds: Sequence[Round]) -> bool:
    return statistics.median(each.driver_cpu / each.seconds for each in rounds) > _BUSY


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Errors say what a broker did. This says which one."""
    try:
        yield
    except (BrokerFault, CannotDo) as error:
        raise type(error)(f"{name} {error}") from None


@contextmanager
def drivers_for(
    brokers: Mapping[str, Broker], set_up: Callable[[Clients], Driver]
) -> Iterator[dict[str, Driver]]:
    with ExitStack() as stack:
        drivers = {}
        for name, broker in brokers.items():
            with naming(name):
                drivers[name] = set_up(stack.enter_context(Clients(broker)))
        yield drivers


def take_turns(
    drivers: Mapping[str, Driver], rounds: int, play: Callable[[Driver], Round]
) -> dict[str, list[Round]]:
    played: dict[str, list[Round]] = {name: [] for name in drivers}
    for index in range(rounds):
        for name in list(drivers)[:: -1 if index % 2 else 1]:
            with naming(name):
                played[name].append(play(drivers[name]))
    return played


def compare(
    brokers: Mapping[str, Broker],
    shape: Shape,
    seconds: float,
    rate: float,
    on_turn: Callable[[], None],
) -> dict[str, Figures]:
    """Half of each broker's `seconds` is for throughput, and half for latency at `rate`."""
    turn = seconds / 2 / ROUNDS

    def warm_up(driver: Driver) -> Round:
        on_turn()
        return driver.warm_up(turn)

    def flood(driver: Driver) -> Round:
        on_turn()
        return driver.flood(turn)

    def pace(driver: Driver) -> Round:
        on_turn()
        return driver.pace(rate, turn)

    with drivers_for(brokers, shape.set_up) as drivers:
        take_turns(drivers, 1, warm_up)
        floods = take_turns(drivers, ROUNDS, flood)
        # Near its throughput, a broker's latency would only tell the length of the round.
        rate = min(rate, *(statistics.median(_rates(each)) / 2 for each in floods.values()))
        paced = take_turns(drivers, ROUNDS, pace)
    return {name: _figures(floods[name], paced[name], rate) for name in brokers}


def _rates(rounds: list[Round]) -> list[float]:
    return [each.count / each.seconds for each in rounds]


def _figures(floods: list[Round], paced: list[Round], rate: float) -> Figures:
    latencies = [value for each in paced for value in each.latencies]
    delays = [value for each in paced for value in each.delays]
    # In a flood that the broker limits, packets queue, and take longer than a lone one.
    is_far = statistics.median(each.draining for each in floods) < 1.5 * min(latencies)
    is_late = percentile(delays, 0.99) > percentile(latencies, 0.99) / 2
    return Figures(
        per_second=statistics.median(_rates(floods)),
        rounds=_rates(floods),
        checked=sum(each.count for each in (*floods, *paced)),
        throughput_limit="driver" if is_driver_busy(floods) else "distance" if is_far else None,
        latency_rate=rate,
        latency_ms={name: 1000 * percentile(latencies, at) for name, at in PERCENTILES.items()},
        latency_samples=len(latencies),
        latency_limit="driver" if is_late else None,
    )
