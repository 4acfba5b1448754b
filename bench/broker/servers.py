"""Brokers as child processes, on free loopback ports."""

import os
import re
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.broker.run import BenchError

HOST = "127.0.0.1"
BROKER = [sys.executable, "-m", "tbus.reference_broker"]
MOSQUITTO_SETTINGS = {"Mosquitto, nodelay on": True, "Mosquitto, nodelay off": False}
_START_SECONDS = 20


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int

    def cpu_seconds(self) -> float:
        """Of all its threads. The number is what Linux's clock_getcpuclockid would give."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * resource.getpagesize()


def allow_many_files() -> None:
    """Children inherit the limit."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def installed(name: str) -> str:
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if path is None:
        raise BenchError(f"{name} is missing: apt install {name}")
    return path


def version(name: str, flag: str) -> str:
    text = subprocess.run([installed(name), flag], capture_output=True, text=True).stdout
    found = re.search(r"\d+\.\d+\.\d+", text)
    return found[0] if found else "unknown"


def tbus(*flags: str, log: Path | None = None) -> AbstractContextManager[Server]:
    port = free_port()
    return _serve([*BROKER, "--port", str(port), *flags], port, log)


def nats() -> AbstractContextManager[Server]:
    port = free_port()
    return _serve([installed("nats-server"), "--addr", HOST, "--port", str(port)], port)


@contextmanager
def mosquitto(nodelay: bool) -> Iterator[Server]:
    port = free_port()
    with tempfile.NamedTemporaryFile("w", suffix=".conf") as config:
        config.write(
            f"listener {port} {HOST}\n"
            "allow_anonymous true\n"
            "log_dest none\n"
            f"set_tcp_nodelay {str(nodelay).lower()}\n"
            "max_queued_messages 0\n"  # by default, it drops what exceeds 1,000
        )
        config.flush()
        with _serve([installed("mosquitto"), "-c", config.name], port) as server:
            yield server


@contextmanager
def _serve(command: list[str], port: int, log: Path | None = None) -> Iterator[Server]:
    with (
        open(log or os.devnull, "wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BenchError(f"this did not start: {' '.join(command)}")
                time.sleep(0.02)
            yield Server(process, port)
        finally:
            process.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
