"""Whether the broker's memory stays flat, and its service steady, under a cap and constant churn.

python -m bench.broker.soak [--seconds 600] [--memory-cap MIB]

Exit 1: a client was failed, the broker erred or died, or its memory grew.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.broker import servers
from bench.broker.soak import churn, steady
from bench.broker.soak.threads import Threads

MIB = 1 << 20
OUT = Path(__file__).parents[3] / "build/bench"
_SAMPLE_SECONDS = 0.1
_MOST_GROWTH = 1.1
_SHORTEST_JUDGED_SECONDS = 120  # a tenth must span the slowest activity's cycle
_LONGEST_WAIT_MS = 1000


@dataclass(frozen=True)
class Tenth:
    least_mib: float
    median_mib: float
    most_mib: float
    core_percent: float
    witnessed: int
    longest_wait_ms: float


def parse_arguments() -> argparse.Namespace:
    summary = __doc__.split("\n")[0]
    parser = argparse.ArgumentParser("python -m bench.broker.soak", description=summary)
    add = parser.add_argument
    add("--seconds", type=float, default=600, help="how long to run (%(default)s)")
    add("--memory-cap", type=int, default=512, metavar="MIB", help="address space (%(default)s)")
    arguments = parser.parse_args()
    if arguments.seconds < 10 or arguments.memory_cap < 1:
        parser.error("give at least 10 seconds and 1 MiB")
    return arguments


def activities(port: int, http_port: int | None, waits: list[float]) -> dict[str, churn.Turns]:
    return {
        "visitors": churn.visitors(port),
        "silent sockets": churn.silent_sockets(port),
        "new topics": churn.new_topics(port),
        "abandoned requests": churn.abandoned_requests(port),
        "stopped readers": churn.stopped_readers(port),
        "slow reader": steady.slow_reader(port),
        "neighbours": steady.neighbors(port),
        "witnesses": steady.witnesses(port, waits),
    } | ({"status polls": steady.status_polls(http_port)} if http_port else {})


def processor_seconds(broker: servers.Server) -> float:
    fields = Path(f"/proc/{broker.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def watch(
    broker: servers.Server, threads: Threads, waits: list[float], seconds: float
) -> Tenth | None:
    """None if the run was cut short."""
    end, busy, earlier = time.monotonic() + seconds, processor_seconds(broker), len(waits)
    sizes = []
    while time.monotonic() < end:
        sizes.append(broker.resident_bytes() / MIB)
        if threads.stopping.wait(_SAMPLE_SECONDS):
            return None
    percent, served = 100 * (processor_seconds(broker) - busy) / seconds, waits[earlier:]
    memory = min(sizes), statistics.median(sizes), max(sizes)
    return Tenth(*memory, percent, len(served), 1000 * max(served, default=seconds))


def soak(
    broker: servers.Server, threads: Threads, waits: list[float], seconds: float
) -> list[Tenth]:
    show("tenth", "least MiB", "median MiB", "most MiB", "% of a core", "witnessed", "longest ms")
    tenths: list[Tenth] = []
    with threads:
        while len(tenths) < 10 and (tenth := watch(broker, threads, waits, seconds / 10)):
            tenths.append(tenth)
            show(len(tenths), *(f"{round(value, 1):,}" for value in asdict(tenth).values()))
    return tenths


def judge(tenths: list[Tenth], seconds: float) -> list[str]:
    faults = []
    if any(tenth.longest_wait_ms >= _LONGEST_WAIT_MS for tenth in tenths):
        faults.append(f"the witnesses waited for {_LONGEST_WAIT_MS} ms or more")
    if len(tenths) == 10 and seconds >= _SHORTEST_JUDGED_SECONDS:
        sizes = [tenth.median_mib for tenth in tenths]
        growth = statistics.fmean(sizes[7:]) / statistics.fmean(sizes[2:5])  # after warming up
        print(f"Memory in tenths 8 to 10 is {growth:.3f} times that in tenths 3 to 5.")
        if growth > _MOST_GROWTH:
            faults.append("memory grew")
    elif len(tenths) == 10:
        print(f"Growth is judged only in runs of {_SHORTEST_JUDGED_SECONDS} s or more.")
    return faults


def show(*cells: object) -> None:
    print("".join(f"{cell:>13}" for cell in cells), flush=True)


def main() -> int:
    arguments = parse_arguments()
    servers.allow_many_files()
    OUT.mkdir(parents=True, exist_ok=True)
    usage = subprocess.run([*servers.BROKER, "--help"], capture_output=True, text=True).stdout
    http_port = servers.free_port() if "--http-port" in usage else None
    flags = ["--http-port", str(http_port)] if http_port else []
    log, cap = OUT / "soak.log", arguments.memory_cap * MIB
    waits: list[float] = []
    with servers.tbus("--log-level", "WARN", *flags, log=log) as broker:
        resource.prlimit(broker.process.pid, resource.RLIMIT_AS, (cap, cap))
        threads = Threads(activities(broker.port, http_port, waits))
        tenths = soak(broker, threads, waits, arguments.seconds)
        status = broker.process.poll()
    print("Turns:", ", ".join(f"{name} {count:,}" for name, count in threads.turns.items()))
    faults = threads.failures + judge(tenths, arguments.seconds)
    if status is not None:
        faults.append(f"the broker ended with status {status}")
    if any(sign in log.read_text() for sign in ("internal error", "Traceback", "MemoryError")):
        faults.append(f"the broker logged an error in {log}")
    report = {"tenths": list(map(asdict, tenths)), "turns": threads.turns, "faults": faults}
    (OUT / "soak.json").write_text(json.dumps(vars(arguments) | report, indent=1) + "\n")
    print("\n".join(f"FAILED: {fault}" for fault in faults) or "Passed.")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
