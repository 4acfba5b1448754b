"""What every measurement shares: its effort, the programs that it builds, and its results."""

import statistics
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from bench.broker import table
from bench.broker.results import Results, Row

PROGRAMS = Path(__file__).parent / "programs"


class BenchError(Exception):
    """A measurement could not be made, or what arrived was not what was sent."""


@dataclass
class Run:
    scratch: Path
    quick: bool
    left_out: Collection[str] = ()  # contenders
    results: Results = field(default_factory=Results)

    @property
    def seconds(self) -> float:
        """How long one contender has in one round."""
        return 0.15 if self.quick else 0.25

    def medians(
        self, name: str, contenders: Mapping[str, Callable[[], float]], *, slow: bool = False
    ) -> dict[str, float]:
        """Contenders take turns, so that a busy spell of the machine falls on all alike."""
        full, quick = (3, 1) if slow else (5, 3)
        samples: dict[str, list[float]] = {label: [] for label in contenders}
        for index in range(quick if self.quick else full):
            for label in list(contenders)[:: -1 if index % 2 else 1]:
                samples[label].append(contenders[label]())
        self.results.samples[name] = samples
        return {label: statistics.median(values) for label, values in samples.items()}

    def report(self, row: Row) -> None:
        self.results.rows.append(row)
        print(table.line(row), flush=True)

    @cached_property
    def cpp_pairs(self) -> Path:
        return self._compile("pairs", f"-I{self._generate('cpp') / 'include'}")

    @cached_property
    def python_client(self) -> Path:
        """The folder that holds `tbus_client`."""
        return self._generate("python")

    def _generate(self, target: str) -> Path:
        out = self.scratch / target
        _build([Path(sys.executable).with_name("tbus-gen"), target, "--out", out])
        return out

    def _compile(self, name: str, *flags: str) -> Path:
        source, program = PROGRAMS / f"{name}.cpp", self.scratch / name
        _build(["g++", "-std=c++17", "-O2", "-pthread", *flags, source, "-o", program])
        return program


def _build(command: list[str | Path]) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error:" in line]
        raise BenchError(f"{command[0]} failed: {errors[0] if errors else done.stderr.strip()}")
