"""A client program in a process of its own, spoken to in lines."""

import os
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.broker.run import PROGRAMS, BenchError, Run

_ANSWER_SECONDS = 60


class Worker:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout

    def tell(self, *words: object) -> None:
        self._input.write(" ".join(map(str, words)).encode() + b"\n")

    def answer(self) -> list[str]:
        ready, _, _ = select.select([self._output], [], [], _ANSWER_SECONDS)
        if not ready or not (line := self._output.readline()):
            raise BenchError("a client program failed or did not answer")
        return line.decode().split()


def python_program(name: str) -> list[str | Path]:
    return [sys.executable, PROGRAMS / f"{name}.py"]


@contextmanager
def start_worker(run: Run, program: list[str | Path], *arguments: object) -> Iterator[Worker]:
    """Each program prints a line once it is connected."""
    environment = os.environ | {"PYTHONPATH": str(run.python_client), "PYTHONUNBUFFERED": "1"}
    command, pipe = [*program, *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, env=environment) as process:
        try:
            worker = Worker(process)
            worker.answer()
            yield worker
        finally:
            process.kill()
