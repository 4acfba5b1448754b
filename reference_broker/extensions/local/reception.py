"""The socket at which clients open their channels, and those that have yet to be claimed."""

import asyncio
import contextlib
import hmac
import socket

from tbus.common.memory import Spare
from tbus.spec.protocols.tbus.extensions.local import TICKET_BYTES

_MOST_UNCLAIMED = 64
_UNCLAIMED_SECONDS = 5


class Reception:
    def __init__(
        self, loop: asyncio.AbstractEventLoop, listener: socket.socket, spare: Spare
    ) -> None:
        self._loop, self._listener, self._spare = loop, listener, spare
        self._unclaimed: dict[socket.socket, asyncio.TimerHandle] = {}  # oldest first
        listener.setblocking(False)
        loop.add_reader(listener.fileno(), self._accept)

    def claim(self, ticket: bytes) -> socket.socket | None:
        """The channel on which this ticket was sent. That was before now, so nothing is awaited."""
        found = next((each for each in self._unclaimed if _has_ticket(each, ticket)), None)
        for _ in range(socket.SOMAXCONN):
            if found or not (new := self._accept()):
                break
            found = new if _has_ticket(new, ticket) else None
        if found:
            self._unclaimed.pop(found).cancel()
            found.recv(TICKET_BYTES)
        return found

    def close(self) -> None:
        self._loop.remove_reader(self._listener.fileno())
        for each in [*self._unclaimed]:
            self._drop(each)

    def _accept(self) -> socket.socket | None:
        try:
            channel, _ = self._listener.accept()
        except BlockingIOError:
            return None
        except OSError:  # no descriptor is left; unless it is turned away, it wakes us for ever
            self._spare.give_up()
            with contextlib.suppress(OSError):
                self._listener.accept()[0].close()
            self._spare.regain()
            return None
        channel.setblocking(False)
        self._unclaimed[channel] = self._loop.call_later(_UNCLAIMED_SECONDS, self._drop, channel)
        if len(self._unclaimed) > _MOST_UNCLAIMED:
            self._drop(next(iter(self._unclaimed)))
        return channel

    def _drop(self, channel: socket.socket) -> None:
        self._unclaimed.pop(channel).cancel()
        channel.close()


def _has_ticket(channel: socket.socket, ticket: bytes) -> bool:
    try:
        return hmac.compare_digest(channel.recv(TICKET_BYTES + 1, socket.MSG_PEEK), ticket)
    except OSError:
        return False
