"""Timed runs of tshark and of our analysis, each in a new process and checked against the truth."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

_FRAME_FIELDS = "frame.number", "frame.time_epoch", "tcp.stream", "tcp.srcport"
_SAMPLE_SECONDS = 0.25


class Memory(NamedTuple):
    """Resident bytes. Pages that forked Python workers share count once for each."""

    jvm: int = 0
    python: int = 0  # the driver and the workers together
    largest_python: int = 0


def program(name):
    return Path(sys.executable).with_name(name)


def run_tshark(capture, truth, protocol, *options):
    """The seconds that it takes to print a line a frame."""
    fields = [f"-e{field}" for field in (*protocol.tshark_fields, *_FRAME_FIELDS)]
    command = ["tshark", "-n", *options, "-r", capture, "-Tfields", *fields]
    frames = packets = 0
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as tshark:
        for line in tshark.stdout:
            frames += 1
            packets += not line.startswith(b"\t")  # a frame holds one packet at most
    seconds = time.perf_counter() - start
    _check_exit(tshark)
    _check("tshark", {"frames": frames, "packets": packets}, truth)
    return seconds


def run_cold(capture, truth, out, *options):
    """The seconds of the whole tbus-analyze process."""
    command = [program("tbus-analyze"), capture, "--out", out, "--overwrite", *options]
    start = time.perf_counter()
    _check_exit(subprocess.run(command, stdout=subprocess.DEVNULL))
    seconds = time.perf_counter() - start
    _check_summary(json.loads((out / "summary.json").read_text()), truth)
    return seconds


def run_warm(capture, truth, out, times=1):
    """The seconds of each analysis in one new session, and the peak memory."""
    record = out.with_suffix(".json")
    command = [sys.executable, "-m", __spec__.name, capture, out, record, str(times)]
    peak = Memory()
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            peak = Memory(*map(max, peak, _memory_of_tree(process.pid)))
            time.sleep(_SAMPLE_SECONDS)
    _check_exit(process)
    runs = json.loads(record.read_text())
    for run in runs:
        _check_summary(run["summary"], truth)
    return [run["seconds"] for run in runs], peak


def _analyze_in_a_session(capture, out, record, times):
    from tbus.spark.job.session import start_session
    from tbus.spark.protocols.tbus.analysis import analyze

    runs = []
    with start_session() as spark:
        for _ in range(int(times)):
            start = time.perf_counter()
            summary = analyze(spark, [capture], out, overwrite=True)
            runs.append({"seconds": time.perf_counter() - start, "summary": summary})
    Path(record).write_text(json.dumps(runs))


def _memory_of_tree(root):
    children, processes = defaultdict(list), {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            head, _, tail = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")
        except OSError:  # it has ended meanwhile
            continue
        if fields := tail.split():
            parent, pages = int(fields[1]), int(fields[21])
            children[parent].append(pid)
            processes[pid] = head.partition("(")[2], pages * os.sysconf("SC_PAGE_SIZE")
    tree = [root]
    for pid in tree:
        tree += children[pid]
    members = [processes[pid] for pid in tree if pid in processes]
    # Not a sum: a JVM that is starting a program shows twice for a moment.
    jvm = max((size for name, size in members if name == "java"), default=0)
    pythons = [size for name, size in members if name.startswith("python")]
    return Memory(jvm, sum(pythons), max(pythons, default=0))


def _check_exit(process):
    if process.returncode:
        sys.exit(f"exit {process.returncode} from: {' '.join(map(str, process.args))}")


def _check_summary(summary, truth):
    """Only TBus has requests and rules."""
    is_tbus = "protocol" not in summary
    counted = [key for key in truth._fields if is_tbus or key != "requests"]
    _check("the analysis", {key: summary[key] for key in counted}, truth)
    for key in ["violations"] if is_tbus else ["malformed_packets", "resynced_packets"]:
        if summary[key]:
            sys.exit(f"the analysis found {summary[key]} {key} in clean traffic")


def _check(who, found, truth):
    for key, number in found.items():
        if number != getattr(truth, key):
            sys.exit(f"{who} found {number:,} {key}, but there are {getattr(truth, key):,}")


if __name__ == "__main__":
    _analyze_in_a_session(*sys.argv[1:])
