"""Hands open sockets and prepared bytes to the C++ driver."""

import socket
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from bench.broker.run import BenchError, Run


@dataclass(frozen=True)
class Stream:
    role: Literal["send", "expect", "reply"]
    link: socket.socket
    records: Sequence[bytes]  # of one size; repeated for as long as the load lasts


class Load:
    def __init__(self, run: Run, window: int, streams: Sequence[Stream]) -> None:
        self._run, self._window = run, window
        self._descriptors = [stream.link.fileno() for stream in streams]
        self._next_record = 0
        self._arguments: list[str] = []
        for stream in streams:
            [size] = set(map(len, stream.records))
            with tempfile.NamedTemporaryFile(dir=run.scratch, delete=False) as file:
                file.write(b"".join(stream.records))
            self._arguments += [stream.role, str(stream.link.fileno()), str(size), file.name]
        self._drive(run.seconds / 4)  # warms caches and grows the TCP windows

    def records_per_second(self) -> float:
        records, seconds, _ = self._drive(self._run.seconds)
        return records / seconds

    def microseconds_per_record(self) -> float:
        return 1e6 / self.records_per_second()

    def median_microseconds(self) -> float:
        return 1e6 * self._drive(self._run.seconds)[2]

    def _drive(self, seconds: float) -> tuple[int, float, float]:
        settings = map(str, (seconds, self._window, self._next_record))
        command = [self._run.driver, *settings, *self._arguments]
        done = subprocess.run(command, pass_fds=self._descriptors, capture_output=True, text=True)
        if done.returncode:
            raise BenchError(f"the load driver stopped: {done.stderr.strip()}")
        records, elapsed, median = done.stdout.split()
        self._next_record += int(records)
        return int(records), float(elapsed), float(median)
