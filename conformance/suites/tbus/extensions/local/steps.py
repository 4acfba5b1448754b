"""A client with a channel, and memory files that are right or wrong."""

import contextlib
import itertools
import os
import socket
from collections.abc import AsyncIterator
from dataclasses import replace

from tbus.codec import wire
from tbus.common.sockets import credentials
from tbus.common.tokens import is_loopback
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Skip
from tbus.spec.protocols.tbus.extensions.local import (
    CHANNEL_SUFFIX,
    ENVELOPE,
    LOCAL_TOPIC,
    SMALLEST_SHARED_BYTES,
    TICKET_BYTES,
    Offer,
)

from ...harness.bus import Bus
from ...harness.client import Client
from ...harness.describe import describe
from ...harness.traffic import Verbatim

LOCAL = Verbatim(LOCAL_TOPIC)
SEALS = {"shrink": 2, "grow": 4, "write": 8}  # as in Linux's fcntl.h
ALL_SEALS = sum(SEALS.values())
_FUTURE_WRITE = 16
WRITABLE_BY_OLD_MAPPINGS = ALL_SEALS - SEALS["write"] + _FUTURE_WRITE


def large() -> bytes:
    return os.urandom(16) * (SMALLEST_SHARED_BYTES // 16)


def offer_to(bus: Bus, client: Client) -> Offer:
    is_near = is_loopback(client.link.ends.subject.host) and hasattr(os, "memfd_create")
    if not is_near or bus.target.tls:
        raise Skip("shared memory needs Linux, and a broker on loopback without TLS")
    assert client.connack
    if offer := Offer.among(client.connack.reason_string):
        return offer
    with given("LOCAL-1"):
        raise Breach("a CONNACK with an offer", describe(client.connack))


class Near:
    """A client and its channel."""

    def __init__(self, bus: Bus, client: Client, stack: contextlib.ExitStack) -> None:
        self.client, self._bus, self._stack = client, bus, stack
        self.channel = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self.channel.setblocking(False)
        self.ticket = os.urandom(TICKET_BYTES)
        self._numbers = itertools.count(1)
        offer = offer_to(bus, client)
        name = bus.address.host + CHANNEL_SUFFIX if bus.address.is_unix else offer.socket
        if self.channel.connect_ex(name) and self.channel.connect_ex(offer.socket):
            raise Skip("the offered socket is out of reach, as behind a tunnel or in a container")
        self.owner = credentials(self.channel)[1]
        self.channel.send(self.ticket)

    async def show(self, ticket: bytes) -> bytes:
        """The broker's answer."""
        await self.client.send(self._bus.codec.encode(self.client.message(LOCAL, ticket)))
        return (await self.client.expect(wire.Publish, topic=LOCAL_TOPIC)).payload

    def file(self, content: bytes, seals: int = ALL_SEALS) -> int:
        import fcntl  # which not every system has

        descriptor = os.memfd_create("case", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        self._stack.callback(os.close, descriptor)
        os.write(descriptor, content)
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, seals)
        return descriptor

    def hand_over(self, *descriptors: int) -> int:
        number = next(self._numbers)
        with contextlib.suppress(ConnectionError):  # the connection will show it
            socket.send_fds(self.channel, [number.to_bytes(4)], descriptors)
        return number

    def envelope(self, packet: wire.Publish, number: int, size: int | None = None) -> bytes:
        bus, size = self._bus, len(packet.payload) if size is None else size
        self.client.encode(packet)  # so that the harness expects it, and its bytes, back
        bus.bytes_sent += size
        content = ENVELOPE.pack(number, size) + bus.codec.encode(replace(packet, payload=b""))
        outer = wire.Publish(topic=LOCAL_TOPIC, priority=packet.priority, payload=content)
        return bus.codec.encode(outer)

    async def share(self, packet: wire.Publish) -> os.stat_result:
        """Send it with its payload in memory, and say which file that is."""
        file = self.file(packet.payload)
        await self.client.send(self.envelope(packet, self.hand_over(file)))
        return os.fstat(file)

    async def receive(self, sent: wire.Publish) -> tuple[wire.Publish, os.stat_result | None]:
        """The next PUBLISH, which must be `sent`, and its file if it came in an envelope."""
        got, file = await self.client.expect(wire.Publish), None
        if got.topic == LOCAL_TOPIC:
            with given("LOCAL-4"):
                got, file = self._open(got.payload)
        if (got.topic, got.request, got.payload) != (sent.topic, sent.request, sent.payload):
            raise Breach(f"{self.client.name} next gets {describe(sent)}", describe(got))
        return got, file

    def _open(self, content: bytes) -> tuple[wire.Publish, os.stat_result]:
        import fcntl

        try:
            packet = self._bus.codec.decode(content[ENVELOPE.size :])
            number, size = ENVELOPE.unpack_from(content)
            data = b""
            while data != number.to_bytes(4):
                data, [file], *_ = socket.recv_fds(self.channel, 4, 1)
                self._stack.callback(os.close, file)
            is_sealed = fcntl.fcntl(file, fcntl.F_GET_SEALS) & ALL_SEALS == ALL_SEALS
            if not (isinstance(packet, wire.Publish) and is_sealed):
                raise ValueError("it holds no PUBLISH, or its file is not sealed")
            return replace(packet, payload=os.pread(file, size + 1, 0)), os.fstat(file)
        except (OSError, ValueError) as error:
            raise Breach("an envelope, after its descriptor", str(error)) from None


class Machine:
    """Makes such clients, and closes their channels and files at the end."""

    def __init__(self, bus: Bus, stack: contextlib.ExitStack) -> None:
        self._bus, self._stack = bus, stack
        bus.claimed.add(LOCAL_TOPIC)

    async def unattached(self, name: str = "publisher", *filters: str) -> Near:
        return Near(self._bus, await self._bus.subscriber(*filters, name=name), self._stack)

    async def attached(self, name: str = "publisher", *filters: str) -> Near:
        near = await self.unattached(name, *filters)
        with given("LOCAL-2"):
            if (answer := await near.show(near.ticket)) == b"":
                raise Skip("the broker takes no channel from this client, or no further one")
            if answer != near.ticket:
                raise Breach("the ticket in answer", answer[:32].hex())
        return near


@contextlib.asynccontextmanager
async def machine_of(bus: Bus) -> AsyncIterator[Machine]:
    with contextlib.ExitStack() as stack:
        yield Machine(bus, stack)
