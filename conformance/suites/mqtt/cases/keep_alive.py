"""Keep Alive, PINGREQ and DISCONNECT."""

import time

from tbus.conformance.engine.outcome import Breach, Symptom

from ..harness.broker import Broker
from ..harness.client import Client, Code, Refused, may_refuse
from ..harness.damage import with_flags
from ..harness.packets import Packet, wire
from ..registry import Feature, case, hostile
from .steps import wrong_flags

_GRACE = 1.5  # times the Keep Alive
# The standard sets no deadline for the close, and some brokers look only every few seconds.
_LATEST_TIMEOUTS = 3
_ACTIVE_KEEP_ALIVE, _ACTIVE_SECONDS, _ACTIVE_PAUSE = 2, 4.5, 0.5


async def _connect(broker: Broker, keep_alive: int, will: Packet = None) -> Client:
    with may_refuse("a short Keep Alive"):
        client = await broker.knock(broker.connect_packet(keep_alive=keep_alive, will=will))
    if client.connack.reason != Code.ACCEPTED:
        raise Refused("the broker does not allow a CONNECT that the case needs")
    return client


async def _fall_silent(broker: Broker, client: Client) -> float:
    """For how many seconds the broker lets a client with a Keep Alive of 1 be."""
    started, longest = time.monotonic(), _GRACE + _LATEST_TIMEOUTS * broker.target.timeout
    if not await client.closes_within(longest + broker.slack):
        expected = f"the connection closes after {_GRACE} s of silence"
        raise Breach(expected, f"it was still open after {longest:.3g} s", Symptom.SILENCE)
    return time.monotonic() - started


@case("MQTT-3.1.2-24", seconds=8, clients=1)
async def silent_client(broker: Broker) -> str:
    """A client with a Keep Alive of 1 s that sends nothing is disconnected."""
    return f"closed after {await _fall_silent(broker, await _connect(broker, 1)):.1f} s"


@case("MQTT-3.1.2-24", seconds=8, clients=2)
async def will_of_a_silent_client(broker: Broker) -> None:
    """The will of a client that is disconnected for its silence is published."""
    broker.used.add(Feature.WILL)
    subscriber, will = await broker.subscriber(), broker.message()
    await _fall_silent(broker, await _connect(broker, 1, will))
    await subscriber.expect_message(will)


@case("MQTT-3.1.2-24", each={"pings": True, "messages": False}, seconds=_ACTIVE_SECONDS, clients=1)
async def active_client(broker: Broker, pings: bool) -> None:
    """A client that keeps sending packets of any kind stays connected."""
    client = await _connect(broker, _ACTIVE_KEEP_ALIVE)
    started = last = time.monotonic()
    while last < started + _ACTIVE_SECONDS:
        await broker.sleep_until(last + _ACTIVE_PAUSE)
        broker.check_in_time(last + _ACTIVE_KEEP_ALIVE - broker.slack)
        last = time.monotonic()
        await (client.ping() if pings else client.publish())


@case("MQTT-3.12.4-1", proves=Feature.PING, clients=1)
async def one_ping(broker: Broker) -> None:
    """A PINGREQ gets a PINGRESP."""
    await (await broker.client()).ping()


@case("MQTT-3.12.4-1", clients=1)
async def several_pings(broker: Broker) -> None:
    """Each of several PINGREQs gets a PINGRESP, also without a Keep Alive."""
    client = await _connect(broker, 0)
    for _ in range(3):
        await client.ping()


@hostile("MQTT-3.14.1-1", each=wrong_flags(0))
async def flags_of_disconnect(broker: Broker, flags: int) -> None:
    """A DISCONNECT with a flag set closes the connection."""
    client = await broker.client()
    await client.violate(with_flags(wire.Disconnect(), flags), "a DISCONNECT with invalid flags")
