"""Steps and tables that cases of several rules share."""

import itertools
import re
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tbus.codec import wire
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.describe import describe
from ..harness.traffic import REQUEST, Kind
from ..registry import Feature

CANCELED = wire.RequestState.CANCELED
DELIVERED = wire.RequestState.DELIVERED
EVICTED = wire.RequestState.DELETED_FROM_STORAGE

# Each byte's extremes, both sign bits, and a value that reads differently when swapped.
U16_EDGES = (1, 127, 128, 255, 256, 257, 0x1234, 32767, 32768, 65535)
NON_ASCII = "žluťoučký/バス/🚌"
DEPARTURES = {"disconnect": "disconnect", "close": "close", "reset": "reset"}
DROPS = {"close": "close", "reset": "reset"}


class OpenRequest(NamedTuple):
    requester: Client
    responder: Client
    sent: wire.Publish
    seen: wire.Publish  # as the responder got it


async def open_request(
    bus: Bus, *, kind: Kind = REQUEST, packet_id: int = 7, timeout: int | None = None
) -> OpenRequest:
    """A request on the topic "service" that has reached its subscriber."""
    requester, responder = await service(bus)
    sent = await requester.request("service", kind=kind, packet_id=packet_id, timeout=timeout)
    with given("REQ-1"):
        return OpenRequest(requester, responder, sent, await responder.receive(sent))


async def service(bus: Bus, topic_filter: str = "service") -> tuple[Client, Client]:
    requester, responder = await bus.clients("requester", "responder")
    await responder.subscribe(topic_filter)
    return requester, responder


async def ask(
    requester: Client, responder: Client, packet_id: int | None = None, kind: Kind = REQUEST
) -> wire.Publish:
    """One more request on "service", as the responder gets it."""
    return await responder.receive(
        await requester.request("service", packet_id=packet_id, kind=kind)
    )


async def answer(responder: Client, seen: wire.Publish, requester: Client) -> None:
    await requester.receive(await responder.respond(seen))


async def deliver(publisher: Client, subscriber: Client, topic: str = "t") -> wire.Publish:
    return await subscriber.receive(await publisher.publish(topic))


async def store_response(
    bus: Bus, responder: Client, seen: wire.Publish, payload: bytes | None = None
) -> wire.Publish:
    """Respond to a requester that is offline."""
    bus.used.add(Feature.STORED_RESPONSES)
    response = await responder.respond(seen, payload)
    await bus.settle(responder)
    return response


async def wait_for_expiry(bus: Bus, timeout: int) -> None:
    """Wait until a Timeout that the broker has just started is over for certain (STORE-3)."""
    await bus.wait_for_timer(time.monotonic() + timeout + wire.EXPIRY_GRACE_SECONDS + 0.1)


async def expect_absent(
    client: Client, items: Sequence[wire.Publish], *, after: Client, because: str
) -> None:
    await client.catch_up(after)
    for item in items:
        if client.has(item):
            raise Breach(f"{client.name} does not get it, because {because}", describe(item))


def property_orders(bus: Bus, packet: wire.Packet) -> Iterator[bytes]:
    """The packet's bytes, with its properties in each possible order."""
    tree = bus.tree_of(packet)
    for order in itertools.permutations(list(tree["properties"].parts)):
        tree["properties"].parts = list(order)
        yield tree.encode()


def padded(bus: Bus, packet: wire.Publish, remaining_length: int) -> wire.Publish:
    """`packet`, with a payload that brings it to this Remaining Length."""
    data = bus.codec.encode(packet)
    size = remaining_length - (len(data) - bus.codec.body_start(data))
    # 251 is prime, so a slice that is lost, repeated or moved changes the payload.
    packet.payload += (bytes(range(251)) * (size // 251 + 1))[:size]
    return packet


def name_of_size(client: Client, size: int) -> str:
    """A name whose topic takes `size` bytes."""
    return "n" * (size - len(client.topic("")))


def latest_timeout(keep_alive: int) -> float:
    """After how much silence DISCONNECT 141 is due (CONN-8)."""
    return wire.KEEP_ALIVE_FACTOR * keep_alive + wire.KEEP_ALIVE_GRACE_SECONDS


def is_broker_id(text: str) -> bool:
    """Which `ip:port` it is we cannot know: a proxy or a container may stand between."""
    return re.fullmatch(r"[\w.:%\[\]-]+:\d{1,5}", text) is not None
