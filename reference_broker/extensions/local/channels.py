"""The clients' channels, and how a payload in memory leaves a connection's queue."""

import socket
from collections import deque
from collections.abc import Callable
from functools import cached_property

from tbus.codec import wire
from tbus.codec.tbus.parcel import Parcel
from tbus.common.memory import Budget, Channel, Lease, Memory, Spare, datagram_size
from tbus.spec.protocols.tbus.extensions.local import MOST_SKIPPED_DESCRIPTORS

from ...core.connection import Connection, Deferred
from ...shell.extension import Host


class Channels:
    def __init__(
        self, server: Host, budget: Budget, spare: Spare, on_room: Callable[[Connection], None]
    ) -> None:
        self._server, self._budget, self._spare, self._on_room = server, budget, spare, on_room
        self.open: dict[Connection, Channel] = {}
        # A payload counts against the budget until its last reader has taken it.
        self._unread: dict[Channel, deque[tuple[int, Lease | None]]] = {}

    def add(self, client: Connection, sock: socket.socket) -> None:
        self.open[client] = Channel(sock, self._spare, MOST_SKIPPED_DESCRIPTORS)

    def remove(self, client: Connection) -> None:
        if channel := self.open.pop(client, None):
            self._unread.pop(channel, None)
            self._server.loop.remove_writer(channel.socket.fileno())
            channel.socket.close()

    def take(self, client: Connection, number: int, size: int) -> Memory | bytes:
        if not (lease := self._budget.lease(size)):
            for channel in [*self._unread]:
                self._forget_what_was_read(channel)
        return self.open[client].take(number, size, lease or self._budget.lease(size))

    def send(self, client: Connection, memory: Memory) -> int:
        """Like `Channel.send`. After BlockingIOError, `on_room` is called."""
        channel = self.open[client]
        try:
            number = channel.send(memory)
        except BlockingIOError:
            self._server.loop.add_writer(channel.socket.fileno(), self._has_room, client)
            raise
        self._unread.setdefault(channel, deque()).append((datagram_size(len(memory)), memory.lease))
        self._forget_what_was_read(channel)
        return number

    def _has_room(self, client: Connection) -> None:
        self._server.loop.remove_writer(self.open[client].socket.fileno())
        self._server.act(lambda: self._on_room(client))

    def _forget_what_was_read(self, channel: Channel) -> None:
        sent = self._unread[channel]
        surplus = sum(size for size, _ in sent) - channel.unread()
        while sent and surplus > 0:
            surplus -= sent.popleft()[0]
        if not sent:
            del self._unread[channel]


class Frame(Parcel, Deferred):
    """An envelope for a client that has a channel, and the ordinary packet for anyone else."""

    def __init__(
        self, codec: wire.Codec, packet: wire.Publish, memory: Memory, channels: Channels
    ) -> None:
        super().__init__(codec, packet, memory)
        self._memory, self._channels = memory, channels

    @cached_property
    def _copy(self) -> bytes:
        return bytes(self)

    def __radd__(self, prefix: bytes) -> bytes:
        return prefix + self._copy

    def bytes_for(self, connection: Connection) -> bytes | None:
        if connection in self._channels.open:
            try:
                return self.envelope(self._channels.send(connection, self._memory))
            except BlockingIOError:
                return None
            except OSError:
                pass  # LOCAL-10: the channel is closed, or too many descriptors are in flight
        return self._copy
