"""Answers to lookups, and the updates that keep them true."""

import math

from tbus.codec import direct as wire
from tbus.codec.direct_stream import ticks
from tbus.spec.protocols.direct.constants import TICKS_PER_SECOND
from tbus.spec.protocols.direct.topics import Topic
from tbus.spec.protocols.direct.trie import Trie

from .connection import Connection, Refusal
from .context import Context
from .entries import Node, Subscription, WaitingLookup, Watch

_MOST_MATCHES = 0xFFFF  # what SubN can count


class Lookups:
    def __init__(self, context: Context, table: Trie[Subscription]) -> None:
        self._settings, self._timers, self._table = context.settings, context.timers, table
        self._watches: Trie[Watch] = Trie()
        self._waiting: Trie[WaitingLookup] = Trie()
        self._watch_count = 0

    def look_up(self, node: Node, asked: wire.Lookup) -> None:  # DIR-18, DIR-20
        topic, seconds = _valid(asked.topic), self._settings.cache_seconds
        expire = ticks(seconds) if self.watch(node, topic, topic, seconds) else 0  # DIR-31
        cache = wire.Cache(topic=asked.topic, expire=expire)
        node.connection.send(*self.listing(node, topic, expire), cache)

    def listing(self, node: Node, topic: Topic, expire: int) -> list[wire.RplSub]:
        found = self._table.overlapping(topic)
        return [each.announcement(node.connection, expire) for each in found]

    def watch(self, node: Node, key: Topic | int, topic: Topic, seconds: float) -> bool:
        """Begins or renews a watch, unless the table is full."""
        if (watch := node.watches.get(key)) is None:
            is_full = self._watches.places >= self._settings.max_trie_places
            if is_full or self._watch_count >= self._settings.max_watches:
                return False
            watch = node.watches[key] = Watch(node, key, topic, 0)
            self._watches.add(topic, watch)
            self._watch_count += 1
        self._timers.cancel(watch.timer)
        watch.expires = self._timers.now + seconds
        if seconds < math.inf:
            watch.timer = self._timers.start(seconds, self.unwatch, watch)
        return True

    def unwatch(self, watch: Watch) -> None:
        self._timers.cancel(watch.timer)
        self._watches.remove(watch.topic, watch)
        self._watch_count -= 1
        del watch.node.watches[watch.key]

    def began(self, subscription: Subscription) -> list[Connection]:  # DIR-21
        """Tells those who watch it, and returns them."""
        watchers = self._watchers(subscription.topic)
        for watcher, expires in watchers.items():
            watcher.send(subscription.announcement(watcher, ticks(expires - self._timers.now)))
        self._review(subscription.topic)
        return [*watchers]

    def ended(self, subscription: Subscription) -> None:
        for watcher in self._watchers(subscription.topic):
            watcher.send(subscription.withdrawal(watcher))
        self._review(subscription.topic)

    def _watchers(self, topic: Topic) -> dict[Connection, float]:
        """Each once, with the time at which the last of its watches expires."""
        found: dict[Connection, float] = {}
        for watch in self._watches.overlapping(topic):
            watcher = watch.node.connection
            found[watcher] = max(watch.expires, found.get(watcher, 0))
        return found

    def look_up_exactly(self, node: Node, asked: wire.LookupExact) -> None:  # DIR-24, DIR-25
        lookup = WaitingLookup(node, _valid(asked.topic), asked)
        if lookup.topic.wild:
            raise Refusal("a LookupExact takes no *")
        has_room = len(node.waiting_lookups) < self._settings.max_waiting
        has_room &= self._waiting.places < self._settings.max_trie_places
        if asked.timeout and has_room and self._has_only_held(lookup):
            node.waiting_lookups.add(lookup)
            self._waiting.add(lookup.topic, lookup)
            seconds = asked.timeout / TICKS_PER_SECOND
            lookup.timer = self._timers.start(seconds, self._answer, lookup)
        else:
            self._answer(lookup)

    def _matching(self, lookup: WaitingLookup) -> list[Subscription]:
        found, asked = self._table.overlapping(lookup.topic), lookup.asked
        if asked.signal == asked.request:
            return found
        return [each for each in found if each.asked.request == asked.request]

    def _has_only_held(self, lookup: WaitingLookup) -> bool:
        found = self._matching(lookup)
        return bool(found) and not any(each.node for each in found)

    def _review(self, topic: Topic) -> None:
        for lookup in self._waiting.overlapping(topic):
            if not self._has_only_held(lookup):
                self._answer(lookup)

    def _answer(self, lookup: WaitingLookup) -> None:
        self._stop_waiting(lookup)
        asked, asker = lookup.asked, lookup.node.connection
        live = (each for each in self._matching(lookup) if each.node)
        best = sorted(live, key=_rank)[: asked.max or _MOST_MATCHES]  # DIR-26
        matches = [each.match(asker) for each in best]
        asker.send(
            wire.ReplyExact(topic=asked.topic, expire=0, corr_id=asked.corr_id, matches=matches)
        )

    def _stop_waiting(self, lookup: WaitingLookup) -> None:
        if lookup in lookup.node.waiting_lookups:
            lookup.node.waiting_lookups.remove(lookup)
            self._waiting.remove(lookup.topic, lookup)
            self._timers.cancel(lookup.timer)

    def forget(self, node: Node) -> None:
        for watch in [*node.watches.values()]:
            self.unwatch(watch)
        for lookup in [*node.waiting_lookups]:
            self._stop_waiting(lookup)


def _rank(subscription: Subscription) -> tuple[int, int, bool]:
    return -subscription.asked.priority, -len(subscription.topic.key), subscription.topic.wild


def _valid(elements: list[str]) -> Topic:
    try:
        return Topic.from_wire(elements)
    except ValueError as error:
        raise Refusal(str(error)) from None
