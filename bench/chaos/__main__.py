"""`python -m bench.chaos`: exit 1 if a message is lost, repeated or reordered, or speed is low."""

import argparse
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench.broker.run import BenchError
from bench.broker.servers import version
from tbus.generators import output
from tbus.generators.targets import generate
from tbus.spec.protocols.tbus.protocol import tbus

from . import speed
from .faults import run_with_faults
from .processes import Processes

_TARGET = 2.0
_IN_FLIGHT = (20, 200)  # the default of paho and Mosquitto, and more; the better one counts
_SYNCING = """\
Synced to disk:
  TBus       each frame, by its sender before it leaves and by its receiver before the ACK: in
             publisher, broker and subscriber. Each publish and each handler's end is a commit of
             its own, which survives a kill and is synced with the next frame.
  Mosquitto  a snapshot of the broker's state at each autosave; it acknowledges without waiting
             for one. paho keeps nothing on disk."""


@contextmanager
def _processes(home: Path, **environment: str) -> Iterator[Processes]:
    with (
        tempfile.TemporaryDirectory(dir=home) as folder,
        Processes(Path(folder), home / "client", **environment) as processes,
    ):
        yield processes


def _chaos(home: Path, options: argparse.Namespace) -> bool:
    began = time.monotonic()
    with _processes(home) as processes:
        verdict, happened = run_with_faults(
            processes, options.messages, options.rounds, options.seed
        )
    print(f"{options.messages:,} messages in {time.monotonic() - began:.0f} s, seed {options.seed}")
    print("  killed or cut:", ", ".join(f"{name} {n}" for name, n in sorted(happened.items())))
    print(
        f"  lost {verdict.lost}, out of order {verdict.out_of_order}, twice {verdict.twice};"
        f" repeated after a kill of the subscriber {verdict.repeated_after_kill}",
        flush=True,
    )
    return verdict.is_clean


def _speed(home: Path, options: argparse.Namespace) -> bool:
    runs = {"TBus over ReTCP": (speed.ours, 0)}
    for when, autosave in speed.AUTOSAVE.items():
        for in_flight in _IN_FLIGHT:
            run = partial(speed.mosquitto, autosave=autosave, in_flight=in_flight)
            runs[f"Mosquitto QoS 2, saving {when}, {in_flight} in flight"] = run, in_flight
    rates: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(options.repeats):  # in turns, so that a busy machine slows all alike
        for name, (run, in_flight) in runs.items():
            with _processes(home, MQTT_IN_FLIGHT=str(in_flight)) as processes:
                rates[name].append(run(processes, options.timed))
    print(f"Messages a second, median of {options.repeats}; Mosquitto {version('mosquitto', '-h')}")
    for name, found in rates.items():
        print(
            f"  {statistics.median(found):7,.0f}  ({min(found):,.0f} to {max(found):,.0f})  {name}"
        )
    ours, *theirs = map(statistics.median, rates.values())
    print(f"  {ours / max(theirs):.1f} times Mosquitto's best; the target is {_TARGET:g}")
    print(_SYNCING)
    return ours >= _TARGET * max(theirs)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.chaos", description=__doc__)
    parser.add_argument("--only", choices=("chaos", "speed"))
    parser.add_argument("--messages", type=int, default=100_000, help="sent through the faults")
    parser.add_argument("--rounds", type=int, default=10, help="of each of the five faults")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--timed", type=int, default=20_000, help="messages in a run for speed")
    parser.add_argument("--repeats", type=int, default=3, help="of each such run")
    parser.add_argument("--folder", help="for the stores: on a real disk (default: the temporary)")
    options = parser.parse_args()
    if min(options.rounds, options.timed, options.repeats, options.messages - 9) < 1:
        parser.error("counts must be above 0, and --messages 10 or more")
    parts = [part for part in (_chaos, _speed) if options.only in (None, part.__name__[1:])]
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        output.write(Path(folder, "client"), "python", generate("python", tbus()))
        try:
            results = [part(Path(folder), options) for part in parts]
        except BenchError as error:
            print(error, file=sys.stderr)
            return 2
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
