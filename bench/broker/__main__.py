"""How fast the broker, the codec and the generated clients are, beside their peers.

python -m bench.broker --plots                    everything, and the site's plots
python -m bench.broker --quick --plain --only churn requests

Throughput through a broker is for a second of that broker's CPU time.
Exit 1: a target was missed. Exit 2: something could not be measured.
"""

import argparse
import importlib.util
import json
import os
import platform
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from bench.broker import client_speed, codec_speed, forwarding, growth, latency, servers, table
from bench.broker.contenders import VARIANTS
from bench.broker.results import Results
from bench.broker.round_trip import round_trip
from bench.broker.run import BenchError, Run
from tbus.benchmark.speaker import BrokerFault
from tbus.common.errors import CannotDo

ROOT = Path(__file__).parents[2]
PARTS = {
    **forwarding.PARTS,
    "round-trip": round_trip,
    "codec": codec_speed.codec,
    "schema-codec": codec_speed.schema_codec,
    "python-client": client_speed.python_client,
    "rising-rate": latency.rising_rate,
    "200-pairs": latency.many_pairs,
    "1000-pairs": latency.thousand_pairs,
    "1000-cpp-pairs": latency.thousand_cpp_pairs,
    "subscriptions": growth.subscriptions,
    "busy-subscriptions": growth.busy_subscriptions,
    "stored": growth.stored_items,
    "idle": growth.idle_clients,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.broker", description=__doc__.split("\n")[0])
    add = parser.add_argument
    add("--only", nargs="+", action="extend", choices=PARTS, metavar="NAME", help=", ".join(PARTS))
    add("--quick", action="store_true", help="fewer and shorter rounds")
    add("--plain", action="store_true", help=f"leave out: {', '.join(VARIANTS)}")
    add("--json", type=Path, default=ROOT / "build/bench/broker.json", metavar="FILE")
    assets = ROOT / "site/docs/assets"
    add("--plots", nargs="?", type=Path, const=assets, metavar="DIR", help="by default, the site's")
    arguments = parser.parse_args()
    arguments.only = arguments.only or list(PARTS)
    needed = {"matplotlib": arguments.plots, "paho": "python-client" in arguments.only}
    for module in filter(needed.get, needed):
        if importlib.util.find_spec(module) is None:
            parser.error(f"{module} is missing: pip install -e '.[bench]'")
    return arguments


def describe_machine() -> str:
    return (
        f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; "
        f"Python {platform.python_version()}, Mosquitto {servers.version('mosquitto', '-h')}, "
        f"nats-server {servers.version('nats-server', '-v')}"
    )


def measure(run: Run, names: list[str]) -> list[str]:
    """Gives the parts that failed. One failure does not cost the other figures."""
    failed = []
    for name in names:
        try:
            PARTS[name](run)
        except (BenchError, BrokerFault, CannotDo, OSError) as error:
            print(f"{name} could not be measured: {error}", file=sys.stderr)
            failed.append(name)
    return failed


def write_json(path: Path, results: Results, **context: object) -> None:
    rows = [asdict(row) | {"ratio": row.ratio, "met": row.met} for row in results.rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(context | asdict(results) | {"rows": rows}, indent=1) + "\n")


def main() -> int:
    arguments, start = parse_arguments(), time.monotonic()
    servers.allow_many_files()
    machine = describe_machine()
    print(machine, table.HEADER, sep="\n\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(Path(scratch), arguments.quick, VARIANTS * arguments.plain)
        failed = measure(run, arguments.only)
    results = run.results
    write_json(arguments.json, results, machine=machine, quick=arguments.quick, failed=failed)
    print(f"\nTook {time.monotonic() - start:.0f} s.")
    if failed:
        return 2
    if arguments.plots:
        from bench.broker.plots import draw

        draw(results, arguments.plots)
    return int(any(row.met is False for row in results.rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
