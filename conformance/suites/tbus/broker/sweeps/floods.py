"""Sending far more than a subscriber takes, and checking what then arrives."""

import asyncio
import socket
import time
from collections.abc import Sequence

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, Symptom

from ...harness.bus import Bus
from ...harness.client import Client
from ...harness.describe import describe, difference
from ...harness.traffic import MESSAGE, Kind
from ...harness.values import filler

KIB, MIB = 1 << 10, 1 << 20
_SMALL_BUFFER = 128 * KIB
_HELD_UP_SECONDS = 0.03
_CHUNK = 2 * MIB
_SMALL_ONES = 4200


def of_size(client: Client, topic: str, size: int, kind: Kind = MESSAGE) -> wire.Publish:
    """A message whose payload has about that size, and is unlike any other from end to end."""
    return filled(client.message(topic, kind=kind), size)


def filled(packet: wire.Publish, size: int) -> wire.Publish:
    seed = int(packet.payload.rpartition(b":")[2])
    packet.payload += b" " + filler(max(0, size - len(packet.payload) - 1), seed)
    return packet


def stall(client: Client) -> None:
    client.link.set_option(socket.SO_RCVBUF, _SMALL_BUFFER)
    client.link.stop_reading()


async def is_taken(bus: Bus, *senders: Client) -> bool:
    """Wait until the broker has taken all that they wrote, or has stopped taking it."""
    unsent, moved_at = -1, time.monotonic()
    while time.monotonic() < moved_at + _HELD_UP_SECONDS + bus.target.round_trip:
        if unsent != (unsent := sum(each.link.unsent for each in senders)):
            moved_at = time.monotonic()
        if not unsent:
            return True
        await asyncio.sleep(0.001)
    return False


async def flood(bus: Bus, flooder: Client, topic: str, most: int) -> None:
    """Large messages and then many small ones, unless the broker holds the flooder up first."""
    count = bus.target.pace.affordable(_CHUNK // (64 * KIB), 0.03)
    large = flooder.encode(of_size(flooder, topic, _CHUNK // count)) * count
    for _ in range(most // _CHUNK):
        await flooder.send(large)
        if not await is_taken(bus, flooder):
            break
    else:
        small = flooder.encode(flooder.message(topic))
        await flooder.send(small * bus.target.pace.affordable(_SMALL_ONES, 0.2))
    await asyncio.sleep(_HELD_UP_SECONDS)  # for what the sockets hold
    flooder.link.bytes_ahead = _CHUNK


async def end_of_flood(bus: Bus, publisher: Client, subscriber: Client, topic: str) -> None:
    """Wait for a last message, which is sent again if load may have cost it (MSG-3)."""
    ends: list[wire.Publish] = []
    link, since = subscriber.link, time.monotonic()

    def has_come() -> bool | None:
        return link.closed or bool(link.malformed) or any(map(subscriber.has, ends)) or None

    while time.monotonic() < max(since, link.progress_at) + 2 * bus.slack or not ends:
        if not ends or time.monotonic() > link.progress_at + bus.slack:
            ends.append(await publisher.publish(topic))
        if await bus.poll(has_come, bus.slack):
            break
    if not any(map(subscriber.has, ends)):
        ends.append(await publisher.publish(topic))
    await subscriber.receive(ends[-1])
    for end in filter(subscriber.has, ends):
        await subscriber.receive(end)


def check_intact(subscriber: Client, sent: Sequence[wire.Publish], *, may_lose: bool) -> int:
    """Each of `sent` that came is unchanged, and came once and in order. Gives how many did not."""
    topics = {each.topic for each in sent}
    positions = {each.payload.partition(b" ")[0]: position for position, each in enumerate(sent)}
    came = [each for each in subscriber.unread(wire.Publish) if each.topic in topics]
    last = -1
    for packet in came:
        position = positions.get(
            packet.payload[:64].partition(b" ")[0], min(last + 1, len(sent) - 1)
        )
        due = sent[last + 1] if position > last + 1 and not may_lose else sent[position]
        expected = f"{subscriber.name} gets {describe(due)}"
        if (packet.payload, packet.priority) != (sent[position].payload, sent[position].priority):
            observed = describe(packet) + difference(sent[position].payload, packet.payload)
            raise Breach(expected, observed, Symptom.ALTERED, sent=sent[position], got=packet)
        if position <= last:
            raise Breach(f"{expected} once, and in order", "it after a later one", got=packet)
        if due is not sent[position]:
            raise Breach(
                expected, f"the later {describe(packet)}", Symptom.SILENCE, sent=due, got=packet
            )
        last = position
    if len(came) < len(sent) and not may_lose:
        due = sent[len(came)]
        raise Breach(
            f"{subscriber.name} gets {describe(due)}",
            "only those before it",
            Symptom.SILENCE,
            sent=due,
        )
    subscriber.link.inbox[:] = [
        each for each in subscriber.link.inbox if getattr(each, "topic", None) not in topics
    ]
    return len(sent) - len(came)
