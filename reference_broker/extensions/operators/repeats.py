"""Telling a neighbour's new message from one that it sends again from its store (OP-16, MESH-6).

The two look the same, so every numbered message is remembered, whether or not a filter reads it
yet. An equal one is new only where the neighbour is using the number again: after it has restarted,
or when its count has come round.
"""

from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

from tbus.codec import wire

from ...core.connection import Connection
from ...core.context import Context

_NUMBERS = 0xFFFF
_MAX_REMEMBERED = 2 * _NUMBERS
_LONGEST_STEP = 1024  # a neighbour skips the numbers that it gives to others


@dataclass(slots=True)
class _Link:
    count: int = 0  # of new messages
    number: int = 0  # of the latest


class _Seen(NamedTuple):
    until: float
    link: _Link
    serial: int  # the link's count by then
    is_acknowledged: bool


class Repeats:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._links: dict[Connection, _Link] = {}
        self._seen: OrderedDict[int, _Seen] = OrderedDict()

    def is_repeat(self, neighbor: Connection, topic: str, packet: wire.Publish) -> bool:
        if packet.packet_id is None:
            return False
        now, link = self._context.timers.now, self._links.setdefault(neighbor, _Link())
        while self._seen and next(iter(self._seen.values())).until < now:
            self._seen.popitem(last=False)
        key = hash((neighbor.id, packet.packet_id, topic, packet.payload))
        is_read = bool(self._context.subscribers.match(topic)) or bool(
            self._context.observers.listeners.match(topic)
        )
        seen = self._seen.pop(key, None)
        if seen and seen.until >= now and _is_same(seen, link, packet.packet_id, is_read):
            serial = seen.serial if seen.link is link else link.count
            self._seen[key] = _Seen(seen.until, link, serial, is_read)
            return True
        link.count, link.number = link.count + 1, packet.packet_id
        until = now + packet.timeout + 1 if packet.timeout else float("inf")
        self._seen[key] = _Seen(until, link, link.count, is_read)
        if len(self._seen) > _MAX_REMEMBERED:
            self._seen.popitem(last=False)
        return False

    def forget(self, neighbor: Connection) -> None:
        self._links.pop(neighbor, None)


def _is_same(seen: _Seen, link: _Link, number: int, is_read: bool) -> bool:
    if seen.link is not link:
        # It comes again only if it is still stored, and a subscriber here has asked for it.
        return is_read and not seen.is_acknowledged
    is_next = 0 < (number - link.number) % _NUMBERS <= _LONGEST_STEP
    return not (is_next and link.count - seen.serial > _NUMBERS // 2)
