"""The stand-in for the listener of a node that cannot be reached. DIR-29"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tbus.codec import direct as wire
from tbus.spec.protocols.direct.constants import FAREWELL, MAX_MESSAGE_BYTES, TICKS_PER_SECOND

from ...core.timers import Timer
from .connection import Connection
from .context import Context, Link


@dataclass(slots=True)
class _Open:
    """A request that has been passed on."""

    sender: Connection
    corr_id: int  # the sender's
    multi: bool
    timer: Timer | None = None


class Relay:
    """It has a port of its own, so a slow node holds up only those who send to it."""

    def __init__(self, context: Context, node: Connection, on_close: Callable[[], None]) -> None:
        self._context, self._node, self._on_close = context, node, on_close
        self.port, self._close_port = context.network.open_port(self._accept)
        self._senders: dict[Connection, set[int]] = {}  # each with its keys in `_open`
        self._open: dict[int, _Open] = {}
        self._corr_ids = itertools.count(1)
        self._is_full = False
        node.stream.max_packet = MAX_MESSAGE_BYTES
        node.receivers = {wire.Reply: self._answer, wire.NoReply: self._answer}
        node.on_full, node.on_close = self._hold_senders, self._closed

    def close(self) -> None:
        self._node.close()

    def _accept(self, link: Link) -> Connection:
        sender = Connection(self._context, link, MAX_MESSAGE_BYTES)
        self._senders[sender] = set()
        sender.receivers = {wire.Signal: self._node.send, wire.Request: partial(self._ask, sender)}
        sender.on_close = partial(self._forget, sender)
        sender.hold("relay", self._is_full)
        if not self._node.is_open:
            self._dismiss(sender)
        return sender

    def _hold_senders(self, is_full: bool) -> None:
        self._is_full = is_full
        for sender in self._senders:
            sender.hold("relay", is_full)

    def _ask(self, sender: Connection, request: wire.Request) -> None:
        if len(self._open) >= self._context.settings.max_relayed_requests:
            sender.send(wire.NoReply(error=True, corr_id=request.corr_id))
            return
        while (key := next(self._corr_ids) & 0xFFFFFFFF) in self._open:
            pass
        opened = self._open[key] = _Open(sender, request.corr_id, request.multi)
        self._senders[sender].add(key)
        if request.timeout:
            seconds = request.timeout / TICKS_PER_SECOND
            opened.timer = self._context.timers.start(seconds, self._finish, key)
        self._node.send(replace(request, corr_id=key))

    def _answer(self, answer: wire.Reply | wire.NoReply) -> None:
        if opened := self._open.get(answer.corr_id):
            if isinstance(answer, wire.NoReply) or answer.last or not opened.multi:
                self._finish(answer.corr_id)
            opened.sender.send(replace(answer, corr_id=opened.corr_id))

    def _finish(self, key: int) -> None:
        opened = self._open.pop(key)
        self._context.timers.cancel(opened.timer)
        self._senders[opened.sender].remove(key)

    def _forget(self, sender: Connection) -> None:
        for key in [*self._senders[sender]]:
            self._finish(key)
        del self._senders[sender]

    def _closed(self) -> None:
        """To its senders, this looks like the end of any other peer."""
        self._on_close()
        self._close_port()
        for sender in [*self._senders]:
            self._dismiss(sender)

    def _dismiss(self, sender: Connection) -> None:
        if self._node.said_farewell:
            sender.send(wire.Error(message=FAREWELL))
        sender.close()
