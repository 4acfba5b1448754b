"""The packets of shared memory: the offer, tickets and envelopes.

The core is handed the PUBLISH that an envelope stands for, with a `Memory` as its payload and a
`Frame` as its bytes. Both have the true length, so every limit and counter holds. If anything would
look inside, the payload is copied first, and the packet is an ordinary one from there on.
"""

import contextlib
import os
import secrets
import socket
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, cast

from ...errors import CannotStart

if sys.platform != "linux":
    raise CannotStart("the extension local needs Linux")

from tbus.codec import wire
from tbus.codec.tbus.parcel import Parcel, open_envelope
from tbus.common.memory import BadMemory, Budget, Memory, Spare
from tbus.common.sockets import UNIX_PREFIX
from tbus.common.tokens import is_loopback
from tbus.spec.protocols.tbus.extensions.local import (
    CHANNEL_SUFFIX,
    LOCAL_TOPIC,
    TICKET_BYTES,
    Offer,
)

from ...core.broker import Broker
from ...core.connection import Connection
from ...core.lifecycle import Refusal
from ...core.settings import split_address
from ...launch import unix_place
from ...shell.extension import Extension, Host
from ...shell.link import Link
from ...shell.listening import listen_on_unix
from ...shell.process import descriptors_for_links
from .channels import Channels, Frame
from .reception import Reception

_DESCRIPTOR_SHARE = 4  # channels, and payloads, may each take one in so many of the descriptors


class Local(Extension):
    goes_by_filters = True
    _reception: Reception
    _channels: Channels

    def __init__(self, broker: Broker, flags: Mapping[str, Any]) -> None:
        super().__init__(broker, flags)
        most = descriptors_for_links() // _DESCRIPTOR_SHARE
        self._most_clients = min(flags["local_max_clients"], most)
        self._budget = Budget(min(flags["local_max_payloads"], most), flags["local_max_bytes"])
        self._unix = unix_place(flags)
        self._offer: Offer | None = None
        broker.clients.statements.append(self._offer_for)
        broker.intake.envelopes[LOCAL_TOPIC] = self._receive
        broker.requests.encode_with(self._encode)

    def capabilities(self) -> dict[str, Any]:
        return {
            "max_clients": self._most_clients,
            "max_payloads": self._budget.most_payloads,
            "max_bytes": self._budget.most_bytes,
        }

    def needs_payload(self, packet: wire.Publish) -> bool:
        """For the core, which reads a payload that is its own, or encodes the packet anew."""
        if (topic := packet.topic) is None:
            return False
        observers = self.context.observers
        is_observed = observers.watchers.match(topic) or observers.listeners.match(topic)
        is_numbered = packet.packet_id is not None and not packet.request
        return bool(is_observed) or is_numbered or topic.startswith(wire.SYSTEM_TOPIC_PREFIX)

    @contextlib.asynccontextmanager
    async def running(self, server: Host) -> AsyncIterator[None]:
        spare = Spare()
        self._channels = Channels(server, self._budget, spare, self.broker.writable)
        self.context.on_closed.append(self._channels.remove)
        with self._listen() as (listener, name):
            self._reception = Reception(server.loop, listener, spare)
            self._offer = Offer(os.geteuid(), name)
            with contextlib.closing(self._reception):
                yield

    @contextlib.contextmanager
    def _listen(self) -> Iterator[tuple[socket.socket, str]]:
        """Beside the broker's Unix socket and with its permissions, or else without a file."""
        if self._unix:
            path = self._unix.path + CHANNEL_SUFFIX
            with listen_on_unix(path, self._unix.mode, socket.SOCK_SEQPACKET) as listener:
                yield listener, os.path.abspath(path)
            return
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(name := f"\0tbus-{secrets.token_hex(8)}{CHANNEL_SUFFIX}")
            listener.listen(socket.SOMAXCONN)
            yield listener, name

    def _offer_for(self, client: Connection) -> str | None:
        """LOCAL-1. Memory would bypass TLS, and a session could not keep it."""
        host, _ = split_address(client.peer) or ("", 0)
        is_near = client.peer.startswith(UNIX_PREFIX) or is_loopback(host)
        return str(self._offer) if is_near and type(client.transport) is Link else None

    def _receive(
        self, sender: Connection, packet: wire.Publish
    ) -> tuple[wire.Publish, bytes] | None:
        if sender.id is None:
            raise Refusal(f"PUBLISH is not allowed in state {sender.state}")
        is_clients_message = sender.state == "client" and not packet.request
        if is_clients_message and sender in self._channels.open:
            return self._open(sender, packet.payload)
        if is_clients_message and len(packet.payload) == TICKET_BYTES and self._offer_for(sender):
            self._attach(sender, packet.payload)
        else:
            why = "only tickets and envelopes are sent there"  # LOCAL-3
            self.context.note_refusal("publish refused", id=sender.id, topic=packet.topic, why=why)
        return None

    def _attach(self, client: Connection, ticket: bytes) -> None:
        """LOCAL-2."""
        sock = self._reception.claim(ticket)
        if sock and len(self._channels.open) < self._most_clients:
            self._channels.add(client, sock)
            self.context.log.info("shared memory on", id=client.id)
        else:
            why = "--local-max-clients is reached" if sock else "its channel has not come"
            self.context.log.info("shared memory off", id=client.id, why=why)
            ticket = b""
            if sock:
                sock.close()
        client.send_control(self._encode(wire.Publish(topic=LOCAL_TOPIC, payload=ticket)))

    def _open(self, client: Connection, content: bytes) -> tuple[wire.Publish, bytes]:
        codec = self.context.codec
        try:
            number, size, packet = open_envelope(codec, content)
            if size > client.max_packet:  # before any of it is copied
                raise ValueError(f"{size} bytes are over the limit of {client.max_packet}")
            payload = self._channels.take(client, number, size)
        except (ValueError, BadMemory) as error:
            raise Refusal(f"a bad envelope: {error}") from None
        if (whole := len(Parcel(codec, packet, payload))) > client.max_packet:
            raise Refusal(f"a packet of {whole} bytes is over the limit of {client.max_packet}")
        client.read += size
        extensions = cast(list[Extension], self.context.extensions)
        is_needed = any(each.needs_payload(packet) for each in extensions)
        packet.payload = bytes(payload) if is_needed else cast(bytes, payload)
        return packet, self._encode(packet)

    def _encode(self, packet: wire.Packet) -> bytes:
        payload: object = getattr(packet, "payload", None)
        if isinstance(payload, Memory) and isinstance(packet, wire.Publish):
            return cast(bytes, Frame(self.context.codec, packet, payload, self._channels))
        return self.context.codec.encode(packet)


EXTENSION = Local
