"""`$watch/` and `$listen/` subscriptions, which get copies and affect nobody (SUB-10, SUB-11)."""

from collections.abc import Callable, Collection
from dataclasses import replace

from tbus.codec import wire

from .connection import Connection
from .meter import Meter
from .routes import RouteCache
from .topics import FilterIndex


def observed_filter(topic_filter: str) -> str | None:
    """FILTER, if this is `$watch/FILTER` or `$listen/FILTER`."""
    if topic_filter.startswith(wire.WATCH_PREFIX):
        return topic_filter.removeprefix(wire.WATCH_PREFIX)
    if topic_filter.startswith(wire.LISTEN_PREFIX):
        return topic_filter.removeprefix(wire.LISTEN_PREFIX)
    return None


class Observers:
    """Clients that see traffic, but do not count as its recipients."""

    def __init__(
        self, encode: Callable[[wire.Packet], bytes], meter: Meter | None, routes: RouteCache
    ) -> None:
        self._encode = encode
        self._meter = meter
        self.watchers: FilterIndex[Connection] = FilterIndex(routes.note_filter)
        # To a message, these are subscribers like any other.
        self.listeners: FilterIndex[Connection] = FilterIndex(routes.note_filter)

    def show_message(self, topic: str, packet: wire.Publish) -> bool:
        """Whether anyone watches this topic."""
        return bool(self.watchers) and self._show(topic, packet, None)

    def show_request(self, topic: str, packet: wire.Publish, taken: Collection[Connection]) -> None:
        if self.watchers:
            self._show(topic, packet, packet.packet_id)
        if self.listeners and (listeners := self.listeners.match(topic)):
            frame = self._encode(replace(packet, response_destination=None))
            self._send(topic, frame, packet.priority, set(listeners).difference(taken))

    def _show(self, topic: str, packet: wire.Publish, packet_id: int | None) -> bool:
        if watchers := self.watchers.match(topic):
            copy = replace(  # which keeps what an extension has added
                packet,
                topic=wire.WATCH_PREFIX + topic,
                request=False,
                packet_id=packet_id,
                response_destination=None,
                timeout=None,
            )
            self._send(topic, self._encode(copy), packet.priority, watchers)
        return bool(watchers)

    def _send(self, topic: str, frame: bytes, priority: bool, to: Collection[Connection]) -> None:
        for observer in to:
            observer.send(frame, priority)
        if self._meter:
            self._meter.delivered(topic, to)
