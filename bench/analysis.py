"""How fast tbus-analyze is beside tshark, and how its time and memory grow with the input.

python -m bench.analysis                                  everything, at full size
python -m bench.analysis --only mqtt cold --shapes many   the whole process beside tshark's MQTT
python -m bench.analysis --only mqtt protocols            the same with --protocol
python -m bench.analysis --only warm --frames 1M --keep DIR
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from bench.analysis_protocols import MQTT, SENSOR, TBUS
from bench.analysis_runs import program, run_cold, run_tshark, run_warm
from bench.analysis_traffic import SHAPES, write_traffic

PARTS = "mqtt", "lua", "warm", "cold", "protocols", "scaling"
MQTT_LABEL, LUA_LABEL = "tshark, built-in MQTT dissector", "tshark, our Lua dissector"
MIB = 1 << 20


class Bench:
    def __init__(self, scratch, keep, runs):
        self.scratch, self.keep, self.runs = scratch, keep, runs
        self.out = scratch / "result"

    @contextlib.contextmanager
    def capture(self, protocol, shape, frames):
        path = (self.keep or self.scratch) / f"{protocol.name}-{shape}-{frames}.pcap"
        yield path, write_traffic(path, protocol, shape, frames)
        if not self.keep:
            path.unlink()

    def median(self, run, *arguments):
        seconds = [run(*arguments) for _ in range(self.runs)]
        print("  runs of", ", ".join(f"{each:.1f}" for each in seconds), "s give:", flush=True)
        return statistics.median(seconds)

    def timings(self, parts, shape, frames, lua_share):
        """(label, frames, seconds) of each program, the baselines first."""
        if "mqtt" in parts:
            with self.capture(MQTT, shape, frames) as (path, truth):
                yield MQTT_LABEL, truth.frames, self.median(run_tshark, path, truth, MQTT)
        if "lua" in parts:
            generate = [program("tbus-gen"), "wireshark", "--out", self.scratch]
            subprocess.run(generate, check=True, capture_output=True)
            plugin = f"-Xlua_script:{self.scratch / 'tbus.lua'}"
            with self.capture(TBUS, shape, round(frames * lua_share)) as (path, truth):
                yield LUA_LABEL, truth.frames, self.median(run_tshark, path, truth, TBUS, plugin)
        if {"warm", "cold"} & parts:
            with self.capture(TBUS, shape, frames) as (path, truth):
                if "warm" in parts:
                    (first, second), _ = run_warm(path, truth, self.out, times=2)
                    yield "ours, after session start", truth.frames, first
                    yield "ours, again in that session", truth.frames, second
                if "cold" in parts:
                    seconds = self.median(run_cold, path, truth, self.out)
                    yield "ours, the whole process", truth.frames, seconds
        if "protocols" in parts:
            yield from self.other_protocols(shape, frames)

    def other_protocols(self, shape, frames):
        (schema := self.scratch / "sensor.py").write_text(SENSOR.schema)
        for protocol, argument in (MQTT, Path(MQTT.name)), (SENSOR, schema):
            with self.capture(protocol, shape, frames) as (path, truth):
                seconds = self.median(run_cold, path, truth, self.out, "--protocol", argument)
                yield f"whole process, {argument.name}", truth.frames, seconds

    def speed(self, parts, shape, frames, lua_share):
        print()
        show(f"speed, {shape}", "frames", "seconds", "frames/s", "x MQTT", "x Lua")
        rates = {}
        for label, done, seconds in self.timings(parts, shape, frames, lua_share):
            rate = rates[label] = done / seconds
            ratios = [
                f"{rate / rates[baseline]:.2f}" if baseline in rates else ""
                for baseline in (MQTT_LABEL, LUA_LABEL)
            ]
            show(label, f"{done:,}", f"{seconds:.1f}", f"{rate:,.0f}", *ratios)
        if "lua" in parts and lua_share != 1:
            print(f"The Lua dissector read {lua_share:.0%} as many frames as the others.")

    def scaling(self, shape, frames, factor):
        print()
        show(f"scaling, {shape}", "frames", "seconds", "JVM MiB", "Python MiB", "its largest")
        rows = []
        for size in (frames, frames * factor):
            with self.capture(TBUS, shape, size) as (path, truth):
                [seconds], peak = run_warm(path, truth, self.out)
            rows.append((truth.frames, seconds, *peak))
            memory = (f"{each / MIB:,.0f}" for each in peak)
            show("ours, after session start", f"{truth.frames:,}", f"{seconds:.1f}", *memory)
        show("ratio", *(f"{large / small:.2f}" for small, large in zip(*rows, strict=True)))


def show(label, *cells):
    print(f"{label:34}" + "".join(f"{cell:>13}" for cell in cells).rstrip(), flush=True)


def amount(text):
    """A number that may end in k or M."""
    return round(float(text.replace("k", "e3").replace("M", "e6")))


def parse_arguments():
    parser = argparse.ArgumentParser("python -m bench.analysis", description=__doc__.split("\n")[0])
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    add("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), help="1,000 connections, or 1")
    add("--frames", type=amount, default="5M", help="for the comparison of speed (%(default)s)")
    add("--runs", type=int, default=3, help="of a whole process, for the median (%(default)s)")
    add("--lua-share", type=float, default=0.1, help="of those, for Lua (%(default)s)")
    add("--scaling-frames", type=amount, default="1M", help="the smaller input (%(default)s)")
    add("--factor", type=int, default=10, help="from it to the larger (%(default)s)")
    add("--keep", type=Path, metavar="DIR", help="keep the captures there, and reuse them")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    parts = set(arguments.only)
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; tshark uses one, and Spark all")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), arguments.keep, arguments.runs)
        if parts - {"scaling"}:
            for shape in arguments.shapes:
                bench.speed(parts, shape, arguments.frames, arguments.lua_share)
        if "scaling" in parts:
            for shape in arguments.shapes:
                bench.scaling(shape, arguments.scaling_frames, arguments.factor)


if __name__ == "__main__":
    main()
