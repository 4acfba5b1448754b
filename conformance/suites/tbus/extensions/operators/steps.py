"""Steps that the cases share. A later result of the same subscription proves silence (OP-4)."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, Skip
from tbus.spec.protocols.tbus.extensions.operators import NO_RESULT_PREFIX

from ...harness.bus import Bus
from ...harness.client import Client
from ...harness.describe import describe
from ...harness.traffic import Verbatim

_WRITTEN_NUMBER = re.compile(rb"-?[0-9]+(\.[0-9]+)?")


def operator_filter(client: Client, block: str, part: str) -> Verbatim:
    return Verbatim(f"{block}/{client.topic(part)}")


def capability(bus: Bus, key: str) -> object:
    if "operators" not in (bus.target.capabilities or {}):
        raise Skip("the broker lists no operators in its capabilities")
    return (bus.target.capabilities or {})["operators"].get(key)


@dataclass
class Watch:
    """A client with one operator filter."""

    client: Client
    block: str
    filter: Verbatim

    def is_result(self, packet: wire.Packet) -> bool:
        return isinstance(packet, wire.Publish) and (packet.topic or "").startswith(
            self.block + "/"
        )

    async def next_message(self, expected: str) -> wire.Publish:
        return cast(wire.Publish, await self.client.wait_for(self.is_result, expected))

    async def next_result(self, expected: str = "a result") -> wire.Publish:
        """Notices are passed over: a broker need not send them (OP-19)."""

        def is_wanted(packet: wire.Packet) -> bool:
            return self.is_result(packet) and not is_notice(cast(wire.Publish, packet))

        return cast(wire.Publish, await self.client.wait_for(is_wanted, expected))

    async def expect_notice(self) -> None:
        wanted = f"a text that starts with {NO_RESULT_PREFIX!r} and says why"
        packet = await self.next_message(wanted)
        if not is_notice(packet) or len(packet.payload) == len(NO_RESULT_PREFIX):
            raise Breach(f"{self.client.name} gets {wanted}", describe(packet))

    async def expect(self, *values: float | bytes) -> None:
        """These results come next, in this order."""
        for value in values:
            wanted = f"the result {value!r} of {self.block}"
            packet = await self.next_result(wanted)
            if not _says(packet.payload, value):
                raise Breach(f"{self.client.name} gets {wanted}", describe(packet))


def is_notice(packet: wire.Publish) -> bool:
    return packet.payload.startswith(NO_RESULT_PREFIX.encode())


def _says(payload: bytes, value: float | bytes) -> bool:
    if isinstance(value, bytes):
        return payload == value
    is_number = _WRITTEN_NUMBER.fullmatch(payload) is not None
    return is_number and math.isclose(float(payload), value, rel_tol=1e-11, abs_tol=1e-12)


async def watch(bus: Bus, block: str, part: str = "t/+") -> Watch:
    client = await bus.client("subscriber")
    topic_filter = operator_filter(client, block, part)
    await client.subscribe(topic_filter)
    return Watch(client, block, topic_filter)


async def publish(sensor: Client, readings: str) -> None:
    """`a=1 b=2` publishes 1 to `t/a`, then 2 to `t/b`."""
    for reading in readings.split():
        level, _, payload = reading.partition("=")
        await sensor.publish(f"t/{level}", payload.encode())


async def computes(bus: Bus, block: str, readings: str, results: Sequence[float | bytes]) -> None:
    watcher = await watch(bus, block)
    await publish(await bus.client(), readings)
    await watcher.expect(*results)


async def answer_to(client: Client, topic_filter: str) -> wire.Suback:
    await client.send(client.subscription(Verbatim(topic_filter)))
    return await client.expect(wire.Suback)


async def expect_refusal(client: Client, topic_filter: str) -> None:
    answer = await answer_to(client, topic_filter)
    if answer.reason != wire.SubackReason.INVALID_TOPIC_FILTER or not answer.reason_string:
        raise Breach(f"SUBACK 143 with a ReasonString for {topic_filter!r}", describe(answer))
    await client.send(client.unsubscription(Verbatim(topic_filter)))
    await client.expect(wire.Unsuback, reason=wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED)
