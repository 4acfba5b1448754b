"""What a case is handed: the broker, with the plumbing out of sight."""

import asyncio
import contextlib
import errno
import os
import socket
import string
import time
from collections.abc import Awaitable, Iterable, Sequence
from typing import TypeVar

from tbus.codec import wire
from tbus.common.address import Address
from tbus.common.sockets import THIS_MACHINE
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, ServerFull, Skip, SkipCause, Symptom
from tbus.conformance.transport.dialing import dial
from tbus.conformance.transport.listener import Listener
from tbus.spec.protocols.tbus.rules import Profile

from ..registry import Feature
from .base import TBusHarness
from .client import Client
from .describe import describe
from .link import Link
from .target import TBusTarget
from .traffic import MESSAGE, Kind, Verbatim

T = TypeVar("T")

KEEP_ALIVE = 120
_ITEMS_A_ROUND = 100
_REFUSED = wire.ConnackReason


class OutsideProfile(Skip):
    """The case needs a mesh, and the broker does not claim one."""

    cause = SkipCause.ASKED

    def __init__(self) -> None:
        super().__init__("the core profile has no mesh")


class Bus(TBusHarness[Link]):
    def __init__(
        self, target: TBusTarget, *, careful: bool = False, extensions: tuple[str, ...] = ()
    ) -> None:
        super().__init__(target, careful=careful, extensions=extensions)
        self.address = target.address
        self.peers: list[Client] = []
        self.changed_memory_limit = False
        self._names: dict[str, int] = {}
        self._witness: Client | None = None

    @property
    def item_timeout(self) -> int:
        return self.target.item_timeout

    @property
    def short_timer(self) -> int:
        """The shortest keep-alive or Timeout that a case can stay ahead of over this network."""
        return 1 + int(self.careful) + int(8 * self.target.round_trip)

    @property
    def has_mesh(self) -> bool:
        return self.target.profile is Profile.FULL

    def client_id(self, name: str) -> str:
        return f"{self.namespace}-{name}"

    def _unique(self, name: str) -> str:
        self._names[name] = count = self._names.get(name, 0) + 1
        return name if count == 1 else f"{name}{count}"

    # Connections

    async def socket(self, name: str = "socket", client_id: str | None = None) -> Client:
        """A TCP connection on which nothing has been sent, and which the broker may close."""
        name = self._unique(name)
        link = Link(self, name)
        link.may_be_closed = True
        try:
            async with asyncio.timeout(self.target.timeout + self.slack + self.target.pace.backlog):
                await dial(link, self.address, self.target.tls, is_private=self.target.is_private)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL):
                raise Skip(f"this machine has no more sockets: {error.strerror}") from None
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
            with given("CONN-1"):
                raise Breach("a TCP connection", why or "no answer", Symptom.CLOSED) from None
        return self.adopt(link, self.client_id(name) if client_id is None else client_id)

    def adopt(self, link: Link, client_id: str) -> Client:
        self.peers.append(Client(self, link, client_id))
        return self.peers[-1]

    def connect_packet(
        self, client: Client, *, clean_start: bool = True, keep_alive: int = KEEP_ALIVE
    ) -> wire.Connect:
        return wire.Connect(
            clean_start=clean_start,
            broker_connect=client.is_neighbour,
            keep_alive=keep_alive,
            client_id=client.id,
        )

    async def try_connect(
        self,
        name: str = "client",
        client_id: str | None = None,
        *,
        clean_start: bool = True,
        keep_alive: int = KEEP_ALIVE,
        as_neighbour: bool = False,
    ) -> tuple[Client, wire.Connack]:
        """Send CONNECT, and give the answer whatever it is."""
        async with self.target.handshakes:
            client = await self.socket(name, client_id)
            client.link.is_neighbour = client.link.gets_all_traffic = as_neighbour
            await client.send(
                self.connect_packet(client, clean_start=clean_start, keep_alive=keep_alive)
            )
            client.connack = await client.expect(wire.Connack)
        client.link.may_be_closed = client.connack.reason != _REFUSED.SUCCESS
        return client, client.connack

    def check_accepted(self, client: Client, connack: wire.Connack) -> None:
        if connack.reason == _REFUSED.CLIENT_LIMIT_REACHED and not client.is_neighbour:
            raise ServerFull
        if connack.reason != _REFUSED.SUCCESS:
            raise Breach(f"{client.name} gets CONNACK reason=0 (Success)", describe(connack))

    async def expect_refusal(self, client: Client, reason: int) -> None:
        """CONNACK with this reason, then a close. `try_connect` may have read the CONNACK."""
        connack = client.connack or await client.expect(wire.Connack)
        if connack.reason != reason:
            if connack.reason == _REFUSED.CLIENT_LIMIT_REACHED:
                raise ServerFull
            expected = f"{client.name} gets {describe(wire.Connack(reason=reason))}"
            raise Breach(expected, describe(connack))
        await client.expect_close()

    async def client(
        self,
        name: str = "publisher",
        client_id: str | None = None,
        *,
        clean_start: bool = True,
        keep_alive: int = KEEP_ALIVE,
    ) -> Client:
        with given("CONN-1"):
            client, connack = await self.try_connect(
                name, client_id, clean_start=clean_start, keep_alive=keep_alive
            )
            self.check_accepted(client, connack)
        return client

    async def subscriber(self, *topic_filters: str, name: str = "subscriber") -> Client:
        client = await self.client(name)
        await client.subscribe(*topic_filters)
        return client

    async def pair(self, *topic_filters: str) -> tuple[Client, Client]:
        """A publisher and a subscriber."""
        publisher, subscriber = await together([self.client(), self.subscriber(*topic_filters)])
        return publisher, subscriber

    async def clients(self, *names: str) -> list[Client]:
        return await together(self.client(name) for name in names)

    async def reconnect(self, old: Client, *, clean_start: bool = False) -> Client:
        """Connect with the id of a client that has left, once the broker has freed it."""
        with given("CONN-6"):
            client, connack = await self.retry_connect(
                _REFUSED.CLIENT_ID_IN_USE,
                old.name.rstrip(string.digits),
                old.id,
                clean_start=clean_start,
            )
            if connack.reason == _REFUSED.CLIENT_ID_IN_USE:
                expected = f"the id of {old.name} is free within {wire.RELEASE_SECONDS} s"
                raise Breach(expected, describe(connack), Symptom.SILENCE)
            self.check_accepted(client, connack)
        return client

    async def retry_connect(
        self,
        not_reason: int,
        name: str,
        client_id: str | None = None,
        *,
        clean_start: bool = True,
        keep_alive: int = KEEP_ALIVE,
        as_neighbour: bool = False,
        longer: float = 0,
    ) -> tuple[Client, wire.Connack]:
        """Try again for as long as a broker may take to free an id or a client slot."""
        seconds = wire.RELEASE_SECONDS + longer + self.target.pace.backlog
        deadline = time.monotonic() + seconds + self.slack
        pause = 0.002
        while True:
            is_last = time.monotonic() >= deadline
            client, connack = await self.try_connect(
                name,
                client_id,
                clean_start=clean_start,
                keep_alive=keep_alive,
                as_neighbour=as_neighbour,
            )
            if connack.reason != not_reason or is_last:
                return client, connack
            client.link.close()
            await self.sleep_until(min(deadline, time.monotonic() + pause))
            pause = min(4 * pause, 0.4)

    async def listener(self, port: int = 0) -> Listener:
        """A port of the suite's, on the address by which the broker knows this machine."""
        return await self.target.listeners.open(local_address(self.address), port)

    async def neighbour(self, listener: Listener | None = None) -> Client:
        """Simulate another broker of the mesh."""
        if not self.has_mesh:
            raise OutsideProfile
        self.used.add(Feature.NEIGHBOURS)
        listener = listener or await self.listener()
        with given("MESH-1"):
            neighbour, connack = await self.try_connect(
                "neighbour", listener.broker_id, as_neighbour=True
            )
            self.check_accepted(neighbour, connack)
        self.used.add(Feature.FORWARDING)
        return neighbour

    async def send_hostile(self, client: Client, *data: wire.Packet | bytes) -> None:
        """Send what a broker should refuse, and may not survive."""
        client.link.may_be_closed = True

        async def send() -> None:
            await client.send(*data)
            await client.pause_for_close(0.02 + self.target.round_trip)

        await self.guard(send)

    # Order and storage

    async def settle(self, *senders: Client) -> None:
        """Return once the broker has dealt with all that `senders` sent so far."""
        await (await self.witness(*senders)).catch_up(*senders)

    async def witness(self, *apart_from: Client) -> Client:
        """Any connected client but these."""
        for each in (self._witness, *self.peers):
            is_usable = each and not (
                each.link.closed or each.link.may_be_closed or each.is_neighbour
            )
            if each and is_usable and each not in apart_from:
                self._witness = each
                return each
        self._witness = await self.client("witness")
        return self._witness

    async def store(
        self,
        publisher: Client,
        topic: str,
        payload: bytes | None = None,
        *,
        kind: Kind = MESSAGE,
        timeout: int | None = None,
        packet_id: int | None = None,
    ) -> wire.Publish:
        """Publish with a Timeout to nobody, and wait until the broker has dealt with it."""
        item = publisher.message(
            topic, payload, kind=kind, timeout=timeout or self.item_timeout, packet_id=packet_id
        )
        await self.store_all(publisher, [item])
        return item

    async def store_all(
        self, publisher: Client, items: Sequence[wire.Publish], *, at_once: bool = False
    ) -> None:
        self.used.add(Feature.STORAGE)
        if any(item.request for item in items):
            self.used.add(Feature.STORED_REQUESTS)
        # Storing gives no sign of progress, so each round gets a deadline of its own.
        size = self.target.pace.affordable(_ITEMS_A_ROUND, self.target.timeout / 6)
        size = max(size, len(items) * at_once)
        for start in range(0, len(items), size):
            await publisher.send(*items[start : start + size])
            await self.settle(publisher)

    async def set_memory_limit(self, client: Client, limit: int | str) -> None:
        await client.send(self.limit_message(client, limit))
        await self.settle(client)

    async def empty_store(self, client: Client, *, limit: int | str) -> None:
        """Set a limit, by way of 0: most brokers then drop what others have left behind."""
        await client.send(self.limit_message(client, 0))
        await self.set_memory_limit(client, limit)

    def limit_message(self, client: Client, limit: int | str | bytes) -> wire.Publish:
        self.changed_memory_limit = True
        payload = limit if isinstance(limit, bytes) else self.codec.encode_string(str(limit))
        return client.message(Verbatim(wire.MEMORY_LIMIT_TOPIC), payload)

    # The end

    async def clean_up(self, *, stored: bool) -> None:
        """Leave the broker as it was found, as far as it lets us."""
        if not (stored or self.changed_memory_limit):
            return
        for peer in self.peers:
            # The clean-up needs client slots too, and must not trip over an earlier fault.
            if peer.link.closed or peer.link.malformed or peer.link.may_be_closed:
                peer.link.may_be_closed = True
                peer.link.close()
        with contextlib.suppress(Breach, ServerFull, Skip):
            # MSG-8 lets a broker withhold a client's own items from it.
            collector = await self.witness(*(peer for peer in self.peers if peer.may_have_stored))
            if self.changed_memory_limit:
                await self.set_memory_limit(collector, self.target.memory_limit)
            await collector.subscribe(wire.WILDCARD)
            for client_id in sorted(self.offline_ids):
                if all(peer.link.closed for peer in self.peers if peer.id == client_id):
                    cleaner, _ = await self.try_connect("cleaner", client_id)
                    await cleaner.leave()

    def drop_closed(self) -> None:
        """Forget the connections that have ended as they should, as a long case must."""
        ended = {
            link
            for link in self.links
            if link.closed
            and not link.stays_open
            and (link.may_be_closed or not link.closed_by_server)
        }
        self.links[:] = [link for link in self.links if link not in ended]
        self.closed_by_server[:] = [link for link in self.closed_by_server if link not in ended]
        self.peers[:] = [peer for peer in self.peers if peer.link not in ended]

    def close(self) -> None:
        goodbye = self.codec.encode(wire.Disconnect(reason=wire.DisconnectReason.NORMAL))
        for link in self.links:
            if not link.may_be_closed:
                link.write(goodbye)
            link.close()

    def forget(self) -> None:
        """Let go of the packets at once: clients and links refer to each other."""
        self.published.clear()
        for peer in self.peers:
            peer.taken.clear()
            peer.link.forget()


async def together(steps: Iterable[Awaitable[T]]) -> list[T]:
    """Run steps side by side. The first to fail stops the others."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def local_address(broker: Address) -> str:
    if broker.is_unix:
        return THIS_MACHINE
    family, _, _, _, remote = socket.getaddrinfo(*broker, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(remote)  # picks a route, and sends nothing
        host: str = probe.getsockname()[0]
        return host
