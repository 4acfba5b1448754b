"""Brokers that keep their messages in a folder, listen on loopback, and can be killed."""

import contextlib
import getpass
import os
import signal
import socket
import subprocess
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import pika

from bench.broker.run import BenchError
from bench.broker.servers import BROKER, HOST, installed
from tbus.conformance.transport.spawn import free_port

PATIENCE = 180
# The script on the PATH changes to the user rabbitmq, and to its folders.
_RABBITMQ = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")


class Process:
    """A command in a process group of its own, which can be ended and started again."""

    def __init__(self, folder: Path, *command: object, **environment: object) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.log = folder, folder / "log"
        self._command = [str(word) for word in command]
        self._environment = os.environ | {name: str(it) for name, it in environment.items()}

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.end(signal.SIGKILL)

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command,
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.wait(self.is_ready, "its start")

    def is_ready(self) -> bool:
        return True

    def kill(self) -> None:
        self.end(signal.SIGKILL)

    def end(self, number: int) -> int:
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)
        return self.process.wait(PATIENCE)

    def wait(self, is_true: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not is_true():
            if self.process.poll() is not None or time.monotonic() > deadline:
                said = self.log.read_text()[-3000:]
                raise BenchError(f"{self.folder.name}: waited in vain for {what}:\n{said}")
            time.sleep(0.05)


class Broker(Process):
    scheme: str
    port: int

    @property
    def url(self) -> str:
        return f"{self.scheme}://{HOST}:{self.port}"

    def is_ready(self) -> bool:
        return is_listening(self.port)


class Mosquitto(Broker):
    scheme = "mqtt"
    KEEPING_ALL = "persistence true\nmax_queued_messages 0\nset_tcp_nodelay true"

    def __init__(self, folder: Path, settings: str = KEEPING_ALL) -> None:
        super().__init__(folder, installed("mosquitto"), "-c", "mosquitto.conf")
        self.port = free_port()
        lines = [
            f"user {getpass.getuser()}",
            f"listener {self.port} {HOST}",
            "allow_anonymous true",
        ]
        (folder / "mosquitto.conf").write_text("\n".join([*lines, settings, ""]))

    def kill(self) -> None:
        """Mosquitto confirms from memory, so SIGKILL would lose what the router has delivered."""
        self.end(signal.SIGTERM)


class TBus(Broker):
    scheme = "retcp"

    def __init__(self, folder: Path, *flags: object) -> None:
        self.port, self.plain_port = free_port(), free_port()
        flags += ("--extension", "resilient", "--retcp-port", self.port, "--retcp-store", "store")
        super().__init__(folder, *BROKER, "--port", self.plain_port, *flags)


class Nats(Broker):
    scheme = "nats"

    def __init__(self, folder: Path, *flags: object) -> None:
        self.port = free_port()
        flags += ("--addr", HOST, "--port", self.port, "--jetstream", "--store_dir", folder)
        super().__init__(folder, installed("nats-server"), *flags)


class RabbitMq(Broker):
    """With an epmd of its own, since the one that Erlang would start outlives the broker."""

    scheme = "amqp"

    def __init__(self, folder: Path, settings: str = "") -> None:
        self.port, epmd_port = free_port(), free_port()
        self._epmd = Process(
            folder / "epmd", installed("epmd"), "-address", HOST, "-port", epmd_port
        )
        (folder / "plugins").write_text("[].")
        (folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = {HOST}:{self.port}\n{settings}")
        super().__init__(
            folder,
            _RABBITMQ if _RABBITMQ.exists() else installed("rabbitmq-server"),
            HOME=folder,
            ERL_EPMD_PORT=epmd_port,
            ERL_EPMD_ADDRESS=HOST,
            ERL_FLAGS="+S 2:2 +SDcpu 1:1 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false "
            "-kernel inet_dist_use_interface {127,0,0,1}",
            RABBITMQ_SCHEDULER_BIND_TYPE="u",
            RABBITMQ_NODENAME=f"rabbit{self.port}@localhost",
            RABBITMQ_DIST_PORT=free_port(),
            RABBITMQ_CONF_ENV_FILE=folder / "none",
            RABBITMQ_CONFIG_FILE=folder / "rabbitmq.conf",
            RABBITMQ_ADVANCED_CONFIG_FILE=folder / "advanced.config",
            RABBITMQ_ENABLED_PLUGINS_FILE=folder / "plugins",
            RABBITMQ_MNESIA_BASE=folder / "data",
            RABBITMQ_LOG_BASE=folder,
            RABBITMQ_LOGS="-",
            RUNNING_UNDER_SYSTEMD="true",  # the script then becomes Erlang, and leaves no child
        )

    def __enter__(self) -> Self:
        self._epmd.start()
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        with contextlib.ExitStack() as stack:
            stack.push(self._epmd)
            super().__exit__()

    def connection(self) -> Any:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return pika.BlockingConnection(pika.ConnectionParameters(HOST, self.port, heartbeat=0))


KINDS: dict[str, Callable[[Path], Broker]] = {"tbus": TBus, "mqtt": Mosquitto, "amqp": RabbitMq}


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
