"""What the suite asks a broker outside the cases: whether it is there, and what it allows."""

import asyncio
import contextlib
import time

from tbus.common.errors import CannotDo
from tbus.common.text import quote
from tbus.conformance.engine.outcome import Breach, ServerFull, Skip, Symptom

from .harness.broker import NOT_ALLOWED, Broker
from .harness.client import Client, Code, Refused
from .harness.packets import wire
from .harness.target import MqttTarget

_PING_SECONDS = 0.2
_RETRY_SECONDS = 0.1


async def _greet(broker: Broker) -> Client:
    """Raises Breach if there is no connection."""
    client = await broker.open()
    client.send(broker.connect_packet())
    await client.acceptance()
    client.send(wire.Disconnect())
    return client


async def is_alive(target: MqttTarget) -> bool:
    with contextlib.closing(Broker(target)) as broker, contextlib.suppress(Breach):
        return (await _greet(broker)).has_connack
    return False


async def preflight(target: MqttTarget, wait: float) -> None:
    """Raise CannotDo unless an MQTT broker lets the suite in within that time."""
    deadline = time.monotonic() + wait
    while obstacle := await _obstacle(target):
        if time.monotonic() > deadline:
            raise CannotDo(obstacle)
        await asyncio.sleep(_RETRY_SECONDS)
    target.answers_connect = True


async def _obstacle(target: MqttTarget) -> str:
    with contextlib.closing(Broker(target)) as broker:
        try:
            client = await _greet(broker)
        except Breach as breach:
            return f"cannot connect to {target.address}: {breach.observed}"
        if not client.has_connack:
            how = "closed the connection" if client.closed else f"let {target.timeout:g} s pass"
            advice = "" if target.tls else "; if it needs TLS, write mqtts://HOST:PORT"
            return (
                f"no MQTT 3.1.1 broker answers at {target.address}: "
                f"it {how} without a CONNACK{advice}"
            )
    if client.connack or not (connack := client.take(wire.Connack)):
        return ""  # the cases will say what is wrong with a malformed CONNACK
    names = {it.value: f" ({it.name.replace('_', ' ').lower()})" for it in Code}
    verb = "give" if target.access.user is None else "check"
    advice = f"; {verb} --user and --password-file" if connack.reason in NOT_ALLOWED else ""
    return (
        f"the broker at {target.address} refuses the suite with CONNACK {connack.reason}"
        f"{names.get(connack.reason, '')}{advice}"
    )


async def measure_round_trip(target: MqttTarget) -> None:
    times = []
    with contextlib.closing(Broker(target)) as broker:
        with contextlib.suppress(Breach, ServerFull, Skip):
            client = await broker.client()
            for _ in range(3):
                started = time.monotonic()
                await client.ping()
                times.append(time.monotonic() - started)
        await broker.clean_up(stored=False)
    target.round_trip = min(times, default=0)


async def why_no_messages(target: MqttTarget) -> str:
    """Access rules may drop each of the suite's messages, which looks just like a fault."""
    for qos in (1, 0):
        with contextlib.closing(Broker(target)) as broker:
            if not await _seems_forbidden(broker, qos):
                return ""
    prefix = target.access.topic_prefix
    return (
        f"the broker passes no message on the suite's topics{f' in {quote(prefix)}' * bool(prefix)}"
        "; if access rules forbid them, name an allowed place with --topic-prefix"
    )


async def _seems_forbidden(broker: Broker, qos: int) -> bool:
    try:
        publisher, subscriber = await broker.pair()
    except (Breach, ServerFull, Skip) as problem:
        return isinstance(problem, Refused)
    try:
        publisher.send(message := broker.message(qos=qos))
        await subscriber.expect_message(message)
    except Breach as breach:
        return breach.symptom in (Symptom.SILENCE, Symptom.CLOSED)
    finally:
        publisher.send(wire.Disconnect())
        subscriber.send(wire.Disconnect())
    return False


class MqttPinger:
    """The connection through which the engine checks that a broker has survived bad input."""

    def __init__(self, target: MqttTarget) -> None:
        self._target = target
        self._client: Client | None = None

    async def connect(self) -> bool:
        if self._client is None:
            broker = Broker(self._target)
            try:
                self._client = await broker.client("pinger")
            except (Breach, ServerFull, Skip):
                return False
            finally:
                if self._client is None:
                    broker.close()
        return True

    async def ping(self) -> bool:
        client = self._client
        assert client
        client.send(wire.Pingreq())
        return bool(await client.harness.poll(lambda: client.take(wire.Pingresp), _PING_SECONDS))

    def close(self) -> None:
        if self._client:
            self._client.send(wire.Disconnect())
            self._client.close()
        self._client = None
