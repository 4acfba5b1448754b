"""The publication's load test (§5.2): python -m bench.router.load [--events N] [--pairs mqtt-amqp]

A generator feeds one broker, and a validator reads another. The router between them, or the second
broker, is killed again and again until the validator has every event.
"""

import argparse
import contextlib
import itertools
import math
import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.router.brokers import KINDS, Broker, Process
from bench.router.routers import Router, Table, toml

_STALL_SECONDS = 90


@dataclass(frozen=True)
class Result:
    lost: int
    duplicates: int
    kills: int


def run(
    folder: Path,
    pairs: Sequence[tuple[Broker, Broker]],
    victim: str,
    events: int,
    rate: float,
    period: float,
    most_kills: float = math.inf,
) -> Result:
    """One router carries all the pairs, each with `events` of its own."""
    generators: dict[str, Table] = {}
    tested: dict[str, Table] = {}
    validators: dict[str, Table] = {}
    for number, (source, destination) in enumerate(pairs):
        before, after = secrets.token_hex(4), secrets.token_hex(4)
        generators[f"in{number}"] = {"url": "generator:", "count": events, "rate": rate}
        generators[f"out{number}"] = {"url": source.url, "publish": before}
        tested[f"in{number}"] = {"url": source.url, "subscribe": before}
        tested[f"out{number}"] = {"url": destination.url, "publish": after}
        validators[f"in{number}"] = {"url": destination.url, "subscribe": after}
        validators[f"out{number}"] = {"url": "validator:", "count": events}
    routes = [(f"in{number}", f"out{number}") for number in range(len(pairs))]

    with contextlib.ExitStack() as stack:

        def start(name: str, ports: Mapping[str, Table]) -> Router:
            router = stack.enter_context(Router(folder / name, toml(ports, routes)))
            router.await_health()
            return router

        validator, router = start("validator", validators), start("router", tested)
        stack.enter_context(Router(folder / "generator", toml(generators, routes)))
        victims: set[Process] = {router} if victim == "router" else {to for _, to in pairs}

        def total(what: str) -> int:
            return sum(port.get(what, 0) for port in validator.ports().values())

        kills, missing, changed = 0, events * len(pairs), time.monotonic()
        due = changed + period
        while missing and time.monotonic() < changed + _STALL_SECONDS:
            time.sleep(min(0.2, period))
            if missing != (missing := total("missing")):
                changed = time.monotonic()
                if missing and changed >= due and kills < most_kills:  # only while events flow
                    for each in victims:
                        each.kill()
                    for each in victims:
                        each.start()
                    kills, changed = kills + 1, time.monotonic()
                    due = changed + period
        return Result(missing, total("duplicates"), kills)


def main() -> int:
    everything = [f"{a}-{b}" for a, b in itertools.product(KINDS, repeat=2)]
    victims = ["router", "destination"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--rate", type=float, default=3000, help="of the generator, a second")
    parser.add_argument("--period", type=float, default=10, help="seconds between kills")
    parser.add_argument("--pairs", nargs="+", choices=everything, default=everything)
    parser.add_argument("--victims", nargs="+", choices=victims, default=victims)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the brokers are ended
    print("| from | to | killed | kills | lost | duplicates |\n|---|---|---|---|---|---|")
    is_shown = True
    for pair in options.pairs:
        with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
            folder, (first, second) = Path(name), pair.split("-")
            source = stack.enter_context(KINDS[first](folder / "source"))
            destination = stack.enter_context(KINDS[second](folder / "destination"))
            for victim in options.victims:
                sizes = options.events, options.rate, options.period
                result = run(folder / f"{victim}-killed", [(source, destination)], victim, *sizes)
                row = first, second, victim, result.kills, result.lost, result.duplicates
                print("|", " | ".join(map(str, row)), "|", flush=True)
                is_shown &= result.kills > 0 and not result.lost
    return 0 if is_shown else 1


if __name__ == "__main__":
    sys.exit(main())
