"""Whether the verdicts on the reference broker stay the same under load and under jitter.

python -m bench.steady [RUNS_UNDER_LOAD [RUNS_UNDER_JITTER]]
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.conformance.running import REFERENCE, conform, proxy_to, serving

SPIN = "import time\nend = time.time() + 3600\nwhile time.time() < end: pass"


@contextlib.contextmanager
def every_core_busy():
    spinners = [subprocess.Popen([sys.executable, "-c", SPIN]) for _ in range(os.cpu_count())]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def compare(label, baseline, runs):
    """Print and count the runs whose verdicts are not the baseline's."""
    differing, seconds = 0, []
    for run in runs:
        changed = dict(run.verdicts.items() - baseline.verdicts.items())
        differing += bool(changed or run.code)
        seconds.append(run.report["seconds"])
        if changed or run.code:
            print(changed, run.out, sep="\n")
    if seconds:
        median = statistics.median(seconds)
        same = len(seconds) - differing
        print(f"{label}: {same} of {len(seconds)} the same, median {median:.1f} s", flush=True)
    return differing


def through_jitter(folder, address, seed):
    with serving(proxy_to(address, jitter_ms=200, seed=seed)) as far:
        return conform(folder, far, "--disruptive")


def main(folder, under_load=20, under_jitter=3):
    with serving(REFERENCE) as address:
        gentle = conform(folder, address)
        direct = conform(folder, address, "--disruptive")
        spawned = conform(folder, "--spawn", REFERENCE)
        for label, run in (("default", gentle), ("--disruptive", direct), ("--spawn", spawned)):
            print(f"{label}: {run.report['seconds']:.1f} s, {run.report['summary']}", flush=True)
        with every_core_busy():
            runs = (conform(folder, "--spawn", REFERENCE) for _ in range(under_load))
            differing = compare("every core busy", spawned, runs)
        runs = (through_jitter(folder, address, seed) for seed in range(under_jitter))
        return differing + compare("0 to 200 ms of jitter", direct, runs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(bool(main(Path(scratch), *map(int, sys.argv[1:]))))
