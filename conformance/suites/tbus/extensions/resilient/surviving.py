"""The TBus connection across a broken link, and across the death of the broker."""

import contextlib
import os
import signal
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

from tbus.codec import wire
from tbus.common.address import Address
from tbus.conformance.engine.harness import given, judging
from tbus.conformance.transport.spawn import LOOPBACK, SpawnedServer, free_port

from ...harness.added_flags import skipping_if_rejected
from ...harness.bus import Bus
from ...registry import case
from .peer import begun, connected

_LONG_LIFE = 120  # outlasts a slow start of the broker


@case("RETCP-15", clients=2, inferred=True)
async def messages_wait_for_the_subscriber(bus: Bus) -> None:
    """What is published during a break arrives after it, in order and once."""
    subscriber, publisher = await connected(bus, "a", name="subscriber"), await bus.client()
    await subscriber.go_away()
    messages = [await publisher.publish("a") for _ in range(3)]
    await publisher.ping()
    again = await subscriber.resume()
    messages.append(await publisher.publish("a"))
    await again.receive_in_order(messages)
    await again.expect_no_copy(after=publisher)


@case("RETCP-15", clients=2, inferred=True)
async def client_id_stays_taken(bus: Bus) -> None:
    """During a break, another connection with the id gets CONNACK 132."""
    client = await connected(bus)
    await client.go_away()
    rival, _ = await bus.try_connect("rival", client.id)
    bus.check_in_time(client.expires)
    await bus.expect_refusal(rival, wire.ConnackReason.CLIENT_ID_IN_USE)
    await (await client.resume()).ping()


@case("RETCP-15", clients=2, inferred=True)
async def response_waits_for_the_requester(bus: Bus) -> None:
    """A request that is answered during a break gets its response after it."""
    responder, requester = await bus.subscriber("a"), await connected(bus, name="requester")
    with given("REQ-1"):
        request = await responder.receive(await requester.request("a"))
    await requester.settle()
    await requester.go_away()
    response = await responder.respond(request)
    await responder.ping()
    await (await requester.resume()).receive(response)


@case("RETCP-15", clients=2, stored=1, inferred=True)
async def stored_message_outlives_the_link(bus: Bus) -> None:
    """A message with a Timeout that was acknowledged before a break reaches a later subscriber."""
    publisher = await connected(bus, name="publisher")
    message = await bus.store(publisher, "a")
    await publisher.settle()
    await publisher.go_away()
    await (await bus.subscriber("a")).receive(message)


@case("RETCP-15", each={"linked": False, "broken": True}, clients=1, seconds=3, inferred=True)
async def keep_alive_does_not_end_it(bus: Bus, is_cut: bool) -> None:
    """A session that has been silent for longer than its keep-alive allows is still connected."""
    client, keep_alive = await begun(bus), bus.short_timer
    await client.connect(keep_alive)
    await client.settle()
    client.link.may_be_closed = True
    if is_cut:
        client.cut()
    silence = wire.KEEP_ALIVE_FACTOR * keep_alive + wire.KEEP_ALIVE_GRACE_SECONDS
    await bus.sleep_until(time.monotonic() + silence + bus.slack)
    client.rule_out(wire.Disconnect)
    again = await client.reconnect_link()
    bus.check_in_time(client.expires)
    again.check_accepted(reconn=True)
    await again.ping()
    again.rule_out(wire.Disconnect)


class Restartable:
    """A broker of the case's own, with a ReTCP port and a store that stay the same."""

    def __init__(self, bus: Bus, store: Path) -> None:
        self._bus = bus
        self.address = Address(LOOPBACK, free_port())
        self._flags = "--retcp-port", str(self.address.port), "--retcp-store", str(store)
        self.process: SpawnedServer | None = None

    async def start(self) -> None:
        launcher = self._bus.target.launcher
        assert launcher
        self.process = launcher.start(*self._flags)
        async with skipping_if_rejected(self._bus, self.process):
            await self.process.listening(launcher.start_seconds)
            self._bus.address = self.process.address
            # It may open its second port after its first, but it serves only once it has both.
            await (await self._bus.client("probe")).leave()

    async def kill_and_restart(self) -> None:
        assert self.process
        for link in self._bus.links:
            link.may_be_closed = True
        os.killpg(self.process.process.pid, signal.SIGKILL)
        await self.process.stop()
        await self.start()


@contextlib.asynccontextmanager
async def restartable(bus: Bus) -> AsyncIterator[Restartable]:
    with tempfile.TemporaryDirectory(prefix="tbus-conform-") as folder:
        broker = Restartable(bus, Path(folder, "sessions.db"))
        try:
            await broker.start()
            yield broker
        finally:
            bus.trace.verdict_at = len(bus.trace.events)
            bus.close()
            if broker.process:
                await broker.process.stop()


@case("RETCP-16", own_server=True)
async def sessions_survive_a_kill(bus: Bus) -> None:
    """Acknowledged messages arrive once and in order, subscriptions stay, and numbers go on."""
    async with restartable(bus) as broker:
        lasting = {"address": broker.address, "validity": _LONG_LIFE}
        subscriber = await connected(bus, "a", name="subscriber", **lasting)
        publisher = await connected(bus, name="publisher", **lasting)
        await subscriber.go_away()
        messages = [publisher.message("a") for _ in range(3)]
        for message in messages:
            frame = publisher.write_data(message)
            await publisher.settle()
        await broker.kill_and_restart()
        with judging():
            publisher, subscriber = await publisher.resume(), await subscriber.resume()
            await publisher.expect_ack()
            publisher.link.write_frames(frame)
            messages.append(await publisher.publish("a"))
            await subscriber.receive_in_order(messages)
            await subscriber.expect_no_copy(after=publisher)


@case("RETCP-16", own_server=True, inferred=True)
async def stored_items_survive_a_kill(bus: Bus) -> None:
    """A message that was still stored is delivered afterwards, and one that was taken is not."""
    async with restartable(bus) as broker:
        lasting = {"address": broker.address, "validity": _LONG_LIFE}
        publisher = await connected(bus, name="publisher", **lasting)
        kept = await publisher.publish("kept", timeout=_LONG_LIFE)
        taken = await publisher.publish("taken", timeout=_LONG_LIFE)
        await publisher.settle()
        taker = await connected(bus, "taken", name="taker", **lasting)
        with given("STORE-1"):
            await taker.receive(taken)
        await taker.unsubscribe("taken")
        await broker.kill_and_restart()
        with judging():
            publisher = await publisher.resume()
        subscriber = await bus.subscriber("kept", "taken")
        await subscriber.receive(kept)
        await subscriber.expect_nothing(after=publisher, because="the other one was delivered")
