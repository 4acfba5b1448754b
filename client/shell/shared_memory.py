"""The extension `local`: a channel to a broker on this machine, for large payloads."""

import contextlib
import os
import socket
from typing import cast

from tbus.codec import wire
from tbus.codec.tbus.parcel import Parcel, open_envelope
from tbus.common.memory import BadMemory, Budget, Channel, Memory, Spare
from tbus.common.sockets import credentials
from tbus.common.tokens import is_loopback
from tbus.spec.protocols.tbus.extensions import local

_BUDGET = Budget(local.CLIENT_MOST_PAYLOADS, local.CLIENT_MOST_BYTES)


class SharedMemory:
    """The core's `SideChannel`."""

    topic = local.LOCAL_TOPIC

    def __init__(self, codec: wire.Codec, sock: socket.socket) -> None:
        self.socket = sock
        self.is_settled = self._is_on = False
        self._codec = codec
        self._channel = Channel(sock, Spare(), local.MOST_SKIPPED_DESCRIPTORS)
        self._ticket = os.urandom(local.TICKET_BYTES)
        self.waiting: Memory | None = None  # for room in the channel
        sock.send(self._ticket, socket.MSG_NOSIGNAL)
        self.greeting = codec.encode(wire.Publish(topic=self.topic, payload=self._ticket))

    @classmethod
    def accept(
        cls, connack: wire.Connack, link: socket.socket, dialed: str, codec: wire.Codec
    ) -> "SharedMemory | None":
        """None unless the offer names a socket that the broker's user holds on this machine."""
        if not (offer := local.Offer.among(connack.reason_string)):
            return None
        with contextlib.suppress(OSError, ValueError):
            user, names = offer.user, [offer.socket]
            if link.family == socket.AF_UNIX:  # a container has other numbers, and other paths
                user, names = credentials(link)[1], [dialed + local.CHANNEL_SUFFIX, offer.socket]
            elif not is_loopback(link.getpeername()[0]):
                return None
            for name in names:
                with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as sock:
                    sock.setblocking(False)
                    if sock.connect_ex(name) == 0 and credentials(sock)[1] == user:
                        return cls(codec, sock.dup())
        return None

    def frame_for(self, packet: wire.Publish) -> bytes | None:
        payload = packet.payload
        if type(payload) is not bytes:
            if not isinstance(payload, bytes | bytearray | memoryview):
                return None  # the codec will say what is wrong with it
            payload = bytes(payload)  # the caller may change it once the call has returned
        if len(payload) < local.SMALLEST_SHARED_BYTES:
            return None
        return cast(bytes, Parcel(self._codec, packet, payload))

    def pass_on(self, parcel: Parcel) -> bytes:
        """What to write for it. Raises BlockingIOError until the channel has room."""
        data = None
        try:
            if self._is_on:
                self.waiting = self.waiting or Memory.of(bytes(parcel.payload))
                data = parcel.envelope(self._channel.send(self.waiting))
        except BlockingIOError:
            raise
        except OSError:
            pass  # no descriptor or memory is left, or too many descriptors are in flight
        self.waiting = None
        return data or bytes(parcel)

    def unwrap(self, payload: bytes) -> wire.Publish | None:
        if not self.is_settled:
            self.is_settled, self._is_on = True, payload == self._ticket  # LOCAL-2
            return None
        try:
            number, size, packet = open_envelope(self._codec, payload)
            packet.payload = cast(bytes, self._channel.take(number, size, _BUDGET.lease(size)))
        except (ValueError, BadMemory) as error:
            raise ValueError(f"a bad envelope: {error}") from None
        return packet
