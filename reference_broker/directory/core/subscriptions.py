"""The life of a subscription: granted or refused, held, resumed and ended."""

import math
from typing import NamedTuple

from tbus.codec import direct as wire
from tbus.spec.protocols.direct.constants import MAX_TICKS, TICKS_PER_SECOND, UPDATE_SECONDS
from tbus.spec.protocols.direct.topics import Topic
from tbus.spec.protocols.direct.trie import Trie

from .connection import Connection
from .context import Context
from .entries import Node, Subscription
from .lookups import Lookups

_POLL_SECONDS = 0.01  # no event says that bytes have reached a peer
_FULL = "the directory is full"


class _Declined(Exception):
    def __init__(self, why: str, **flags: bool) -> None:
        self.why, self.flags = why, flags


class _Acknowledgement(NamedTuple):
    to: Connection
    message: wire.SubAck
    awaited: dict[Connection, int]  # each watcher, with the bytes that end with its update
    deadline: float


class Subscriptions:
    def __init__(self, context: Context) -> None:
        self._settings, self._timers = context.settings, context.timers
        self._log = context.log
        self._table: Trie[Subscription] = Trie()
        self._claims: Trie[Subscription] = Trie()  # the few that keep others out
        self._held: dict[tuple[str, Topic, bool], dict[Subscription, None]] = {}
        self._count = 0
        self.lookups = Lookups(context, self._table)

    def subscribe(self, node: Node, asked: wire.Subscribe) -> None:  # DIR-8
        try:
            topic = _checked(node, asked)
            (self._watch if asked.subsub else self._add)(node, topic, asked)
        except _Declined as no:
            node.connection.send(wire.SubErr(sub_id=asked.sub_id, message=no.why, **no.flags))

    def _watch(self, node: Node, topic: Topic, asked: wire.Subscribe) -> None:  # DIR-30
        if not self.lookups.watch(node, asked.sub_id, topic, math.inf):
            raise _Declined(_FULL, server_fail=True)
        listing = self.lookups.listing(node, topic, MAX_TICKS)
        node.connection.send(*listing, wire.SubAck(sub_id=asked.sub_id))

    def _add(self, node: Node, topic: Topic, asked: wire.Subscribe) -> None:
        if node.place is None:  # DIR-9
            raise _Declined("the node cannot be reached", no_listen=True)
        self._check_claims(node, topic, asked)
        new = Subscription(node, node.self_id, topic, asked, node.place)
        held = next(iter(self._held.get(_identity(new), ())), None) if node.self_id else None
        is_full = self._count >= self._settings.max_subscriptions
        if not held and (is_full or self._table.places >= self._settings.max_trie_places):
            raise _Declined(_FULL, server_fail=True)
        node.subscriptions[asked.sub_id] = new
        self._count += 1
        self._table.add(topic, new)
        if asked.exclusive or asked.no_subtopic:
            self._claims.add(topic, new)
        self._log.info("subscribed", id=str(node.id), topic=str(topic), resumed=bool(held) or None)
        watchers = self.lookups.began(new)
        if held:  # DIR-16. It goes after the new one has come, so that no cache is ever empty.
            self._remove(held)
            if (held.place, held.asked.sub_id) != (new.place, asked.sub_id):
                self.lookups.ended(held)
        awaited = {each: each.written for each in watchers if each is not node.connection}
        message = wire.SubAck(resumed=bool(held), sub_id=asked.sub_id)
        deadline = self._timers.now + UPDATE_SECONDS
        self._acknowledge(_Acknowledgement(node.connection, message, awaited, deadline))

    def _check_claims(self, node: Node, topic: Topic, asked: wire.Subscribe) -> None:
        rivals = (self._table if asked.exclusive else self._claims).at(topic)
        for rival in rivals:  # DIR-11
            if (asked.exclusive or rival.asked.exclusive) and not rival.belongs_to(node):
                why = f"another node subscribes to {rival.topic}, and one of the two is exclusive"
                raise _Declined(why, conflict=True)
        for rival in self._claims.above(topic):  # DIR-12
            if rival.asked.no_subtopic and not rival.belongs_to(node):
                raise _Declined(f"another node allows no subtopic of {rival.topic}", subtopic=True)
        for rival in self._table.below(topic) if asked.no_subtopic else ():
            if not rival.belongs_to(node):
                raise _Declined(f"another node subscribes to {rival.topic}", subtopic=True)

    def _acknowledge(self, ack: _Acknowledgement) -> None:  # DIR-22, DIR-23
        late = {each: count for each, count in ack.awaited.items() if not each.has_delivered(count)}
        if late and self._timers.now < ack.deadline:
            self._timers.start(_POLL_SECONDS, self._acknowledge, ack._replace(awaited=late))
            return
        for watcher in late:
            watcher.close(f"it has left an update waiting for {UPDATE_SECONDS} s")
        ack.to.send(ack.message)

    def unsubscribe(self, node: Node, asked: wire.Unsubscribe) -> None:  # DIR-13, DIR-17
        subscription, watch = node.subscriptions.get(asked.sub_id), node.watches.get(asked.sub_id)
        if subscription and subscription.asked.topic == asked.topic:
            self._release(node, subscription, asked.timeout)
        elif watch and watch.topic.to_wire() == asked.topic:
            self.lookups.unwatch(watch)

    def forget(self, node: Node) -> None:  # DIR-14, DIR-15
        self.lookups.forget(node)
        for subscription in [*node.subscriptions.values()]:
            self._release(node, subscription, subscription.asked.timeout)

    def _release(self, node: Node, subscription: Subscription, timeout: int) -> None:
        del node.subscriptions[subscription.asked.sub_id]
        if not timeout:
            self._end(subscription)
            return
        subscription.node = None
        self._held.setdefault(_identity(subscription), {})[subscription] = None
        subscription.timer = self._timers.start(timeout / TICKS_PER_SECOND, self._end, subscription)

    def _end(self, subscription: Subscription) -> None:
        self._remove(subscription)
        self.lookups.ended(subscription)

    def _remove(self, subscription: Subscription) -> None:
        self._count -= 1
        self._table.remove(subscription.topic, subscription)
        if subscription.asked.exclusive or subscription.asked.no_subtopic:
            self._claims.remove(subscription.topic, subscription)
        if subscription.node is None:
            self._timers.cancel(subscription.timer)
            alike = self._held[key := _identity(subscription)]
            del alike[subscription]
            if not alike:
                del self._held[key]


def _identity(subscription: Subscription) -> tuple[str, Topic, bool]:
    """What a Subscribe must have in common with it, to resume it."""
    return subscription.self_id, subscription.topic, subscription.asked.request


def _checked(node: Node, asked: wire.Subscribe) -> Topic:  # DIR-10
    if asked.sub_id in node.subscriptions or asked.sub_id in node.watches:
        raise _Declined(f"SubID {asked.sub_id} is in use")
    try:
        return Topic.from_wire(asked.topic)
    except ValueError as error:
        raise _Declined(str(error)) from None
