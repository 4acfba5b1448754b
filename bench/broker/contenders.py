"""The brokers that are compared, each in a fresh process."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from unittest import mock

import jwt

from bench.broker import servers
from bench.broker.run import Run
from bench.broker.speakers import Mqtt, Nats
from tbus.benchmark.clients import PREFIX, Broker
from tbus.benchmark.speaker import Speaker
from tbus.benchmark.tbus_speaker import TBusSpeaker
from tbus.codec import wire
from tbus.common.address import Address
from tbus.conformance.transport.credentials import Secret

OURS, NATS = "ours", "nats-server"
WITH_AUTH, WITH_STATUS, WITHOUT_SPEEDUPS = VARIANTS = "auth", "--http-port", "Python alone"
MOSQUITTOS = tuple(servers.MOSQUITTO_SETTINGS)
EVERYONE = OURS, *VARIANTS, NATS, *MOSQUITTOS

_speaker = partial(TBusSpeaker, request_timeout=wire.DEFAULT_REQUEST_TIMEOUT)


@dataclass(frozen=True, kw_only=True)
class Contender(Broker):
    server: servers.Server


def broker_of(server: servers.Server, speaker: Speaker | None = None) -> Contender:
    address = Address(servers.HOST, server.port)
    return Contender(address, speaker or _speaker(), cpu_seconds=server.cpu_seconds, server=server)


@contextmanager
def started(run: Run, *names: str) -> Iterator[dict[str, Contender]]:
    with ExitStack() as stack:
        yield {name: _start(run, stack, name) for name in names if name not in run.left_out}


def _start(run: Run, stack: ExitStack, name: str) -> Contender:
    start = stack.enter_context
    if name == NATS:
        return broker_of(start(servers.nats()), Nats())
    if name in MOSQUITTOS:
        return broker_of(start(servers.mosquitto(servers.MOSQUITTO_SETTINGS[name])), Mqtt())
    if name == WITH_AUTH:
        flags, token = _login(run)
        return broker_of(start(servers.tbus(*flags)), _speaker(token=token))
    if name == WITH_STATUS:
        return broker_of(start(servers.tbus("--http-port", "0")))
    with mock.patch.dict(os.environ, {"TBUS_NO_SPEEDUPS": "1"} if name == WITHOUT_SPEEDUPS else {}):
        return broker_of(start(servers.tbus()))


def _login(run: Run) -> tuple[list[str], Secret]:
    """An identity with just the rights that it needs, so that each of them is checked."""
    key, secret, rights = secrets.token_hex(16), run.scratch / "key", run.scratch / "rights.toml"
    secret.write_text(key)
    granted = "".join(f'{right} = ["{PREFIX}/#"]\n' for right in ("publish", "subscribe", "answer"))
    rights.write_text(f"version = 2\n[identity.{PREFIX}]\n{granted}")
    flags = ["--extension", "auth", "--auth-secret", str(secret), "--auth-rights", str(rights)]
    return flags, Secret(jwt.encode({"sub": PREFIX, "exp": time.time() + 3600}, key))
