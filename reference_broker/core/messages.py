"""Plain messages: delivery, storage, and their acknowledgement between brokers."""

import itertools
from dataclasses import dataclass, replace

from tbus.codec import wire

from .connection import Connection, Route
from .context import Context
from .delivery import Plan
from .lifecycle import Refusal
from .store import Item
from .timers import Timer
from .topics import is_valid_topic

_RESERVED_PREFIXES = (wire.WATCH_PREFIX, wire.LISTEN_PREFIX, wire.LABEL_PREFIX)
_MESSAGE_IDS = 0xFFFF
_MESSAGE_ID_TRIES = 16
_LIMIT_DIGITS = 18  # a longer number is as good as no limit


def topic_to_route(context: Context, sender: Connection, packet: wire.Publish) -> str | None:
    """The topic of a message or request, or None if it was meant for the broker itself."""
    topic = packet.topic
    if topic is None or not is_valid_topic(topic):
        raise Refusal(f"a topic must not be empty, nor hold {wire.WILDCARD}")
    if excess := context.excess_of(topic):
        raise Refusal(f"a topic {excess}")
    if topic == wire.MEMORY_LIMIT_TOPIC:
        _set_memory_limit(context, sender, packet.payload)
        return None
    if topic.startswith(_RESERVED_PREFIXES) or topic == wire.LABELS_FILTER:
        if sender.state == "neighbor":
            return None  # to another broker it is an ordinary topic
        raise Refusal(f"the topic {topic[:80]} is reserved for the broker")
    return topic


def _set_memory_limit(context: Context, sender: Connection, payload: bytes) -> None:
    """STORE-4, STORE-9."""
    try:
        text, length = context.codec.decode_string(payload)
    except wire.MalformedPacket:
        text, length = "", 0
    if length != len(payload) or not (text.isascii() and text.isdigit()):
        context.log.warn("memory limit unchanged", id=sender.id, why="not a string of digits")
        return
    context.store.limit = int(text.lstrip("0")[: _LIMIT_DIGITS + 1] or "0")
    context.log.info("memory limit set", id=sender.id, limit=context.store.limit)
    context.store.trim()


@dataclass(slots=True)
class _Stored:
    topic: str
    expiry: Timer
    message_id: int = 0  # given when a neighbour first needs one


class Messages:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._encode = context.codec.encode
        self._log = context.log
        self._meter = context.meter
        self._stored: dict[Item, _Stored] = {}
        self._numbered: dict[tuple[int, str], Item] = {}
        self._counter = itertools.count()

    def publish(self, client: Connection, packet: wire.Publish, frame: bytes) -> Route | None:
        topic = topic_to_route(self._context, client, packet)
        if topic is None:
            return None
        is_watched = self._context.observers.show_message(topic, packet)
        unchanged = packet.packet_id is None
        if not unchanged:  # MSG-8
            packet = replace(packet, packet_id=None)
            frame = self._encode(packet)
        subscribers, plan = self._takers(client, topic, packet)
        if packet.timeout and not subscribers and plan is None:
            self._keep(topic, packet, packet.timeout, frame)
            return None
        route = Route((*subscribers, *self._context.neighbors.values()), packet.priority, topic)
        for target in route.targets:
            target.send(plan.frame_for(target, frame) if plan else frame, packet.priority)
        if self._meter:
            self._meter.delivered(topic, route.targets)
        return route if unchanged and not is_watched and plan is None else None

    def relay(self, neighbor: Connection, packet: wire.Publish, frame: bytes) -> Route | None:
        topic = topic_to_route(self._context, neighbor, packet)
        if topic is None:
            return None
        subscribers, plan = self._takers(neighbor, topic, packet)
        is_watched = self._context.observers.show_message(topic, packet)
        if packet.packet_id is not None and subscribers:  # MESH-4
            frame = self._encode(replace(packet, packet_id=None))
            answer = wire.Msgack(message_id=packet.packet_id, topic=topic)
            neighbor.send_control(self._encode(answer))
        for subscriber in subscribers:
            subscriber.send(plan.frame_for(subscriber, frame) if plan else frame, packet.priority)
        if self._meter:
            self._meter.delivered(topic, subscribers)
        if plan or is_watched or packet.packet_id is not None:
            return None
        return Route(subscribers, packet.priority, topic)

    def delete(self, neighbor: Connection, packet: wire.Msgack, _: bytes) -> None:
        item = self._numbered.get((packet.message_id, packet.topic))
        if item is not None:
            self._remove(item, "message acknowledged", by=neighbor.id)

    def restore(self, item: Item, subscriber: Connection) -> None:
        self._remove(item, "message restored", to=subscriber.id)
        subscriber.send(self._encode(item.packet), item.packet.priority)
        if self._meter:
            self._meter.delivered(item.packet.topic, (subscriber,))

    def offer(self, item: Item, neighbor: Connection) -> None:
        prefix = self._context.planner.prefix_for(neighbor, item.packet, is_repeat=False)
        neighbor.send(prefix + self._numbered_frame(item), item.packet.priority)
        if self._meter:
            self._meter.delivered(item.packet.topic, (neighbor,))

    def take(self, item: Item) -> None:
        """For an extension that delivers a stored message itself."""
        self._remove(item, "message restored")

    def evicted(self, item: Item) -> None:
        self._remove(item, "message evicted")

    def _expire(self, item: Item) -> None:
        self._remove(item, "message expired")

    def _keep(self, topic: str, packet: wire.Publish, timeout: int, frame: bytes) -> None:
        item = self._store.add(packet, self)
        self._stored[item] = _Stored(topic, self._context.timers.start(timeout, self._expire, item))
        self._log.debug("message stored", topic=topic, timeout=timeout)
        self._store.trim()
        is_stored, planner = item in self._stored, self._context.planner
        if self._context.neighbors and is_stored:  # MESH-3
            frame = self._numbered_frame(item)
        for neighbor in self._context.neighbors.values():
            prefix = planner.prefix_for(neighbor, packet, is_repeat=False) if is_stored else b""
            neighbor.send(prefix + frame if prefix else frame, packet.priority)
        if self._meter:
            self._meter.delivered(topic, self._context.neighbors.values())

    def _remove(self, item: Item, event: str, **fields: object) -> None:
        stored = self._stored.pop(item)
        self._store.discard(item)
        self._context.timers.cancel(stored.expiry)
        self._numbered.pop((stored.message_id, stored.topic), None)
        self._log.debug(event, topic=stored.topic, **fields)

    def _numbered_frame(self, item: Item) -> bytes:
        stored = self._stored[item]
        if not stored.message_id:
            for _ in range(_MESSAGE_ID_TRIES):
                stored.message_id = next(self._counter) % _MESSAGE_IDS + 1
                holder = self._numbered.get((stored.message_id, stored.topic))
                if holder is None:
                    break
            if holder is not None:
                # The topic is out of numbers. This one's MSGACK is long overdue: take it over.
                self._stored[holder].message_id = 0
            self._numbered[stored.message_id, stored.topic] = item
        return self._encode(replace(item.packet, packet_id=stored.message_id))

    def _takers(
        self, sender: Connection, topic: str, packet: wire.Publish
    ) -> tuple[tuple[Connection, ...], Plan | None]:
        subscribers = self._context.readers_of(topic)
        if plan := self._context.planner.plan(sender, packet, subscribers):
            subscribers = plan.clients
        if self._log.debugging:
            self._log.debug("message received", id=sender.id, topic=topic, size=len(packet.payload))
            for subscriber in subscribers:
                self._log.debug("message delivered", topic=topic, to=subscriber.id)
        return subscribers, plan
