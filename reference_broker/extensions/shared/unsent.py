"""Messages that never reached their member: another gets them, or they wait for one (SHARE-16)."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import groupby

from tbus.codec import wire
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX

from ...core.broker import Broker
from ...core.connection import Connection
from ...core.labels import unlabelled
from ...core.store import Item
from ...core.timers import Timer
from ...core.topics import FilterIndex
from .groups import inner_filter
from .jobs import Job, Share
from .planner import GroupDeal, GroupDealer


@dataclass(slots=True)
class _Stored:
    group: str
    job: Job
    expiry: Timer


class Unsent:
    """Also the keeper of such messages in the store, where they are for their group alone."""

    def __init__(self, broker: Broker, dealer: GroupDealer) -> None:
        self._broker = broker
        self._context = broker.context
        self._dealer = dealer
        self._stored: dict[Item, _Stored] = {}

    def returned(self, shares: Iterable[Share]) -> None:
        for job, own in groupby(shares, key=lambda share: share.job):
            self._pass_on(job, [share.group for share in own])

    def take_back(self, filters: Collection[str], packet: wire.Publish) -> None:
        topic, listed = unlabelled(packet.topic or "")
        index: FilterIndex[str] = FilterIndex()
        for each in filters if listed is None else listed:
            if each.startswith(SHARE_PREFIX):
                index.add(inner_filter(each), each)
        if topic and (groups := index.match(topic)):
            self._pass_on(Job(replace(packet, topic=topic), self._context.timers.now), groups)

    def deal_stored(self, item: Item, group: str) -> None:
        """Give a stored message to a group that has a new member."""
        own = self._stored.get(item)
        if own is not None and own.group != group:
            return
        job = Job(item.packet, own.job.since if own else item.since)
        deal = self._dealer.deal_again(job, item.packet, (group,))
        if deal.shares:
            (self.evicted if own else self._broker.messages.take)(item)
            self.send(deal)

    def send(self, deal: GroupDeal) -> None:
        context, packet = self._context, deal.job.packet
        assert packet is not None
        if packet.timeout and deal.neighbors:  # there, it is counted from its arrival
            packet = replace(packet, timeout=max(0, math.ceil(self._time_left(deal.job))))
        frame, targets = context.codec.encode(packet), deal.clients + deal.neighbors
        for target in targets:
            target.send(deal.frame_for(target, frame), packet.priority)
            context.log.debug("message delivered", topic=deal.topic, to=target.id)
        if context.meter:
            context.meter.delivered(deal.topic, targets)

    def restore(self, item: Item, subscriber: Connection) -> None:
        """A plain subscriber has had its chance."""

    def offer(self, item: Item, neighbor: Connection) -> None:
        """A neighbour gets it when it tells of a member."""

    def evicted(self, item: Item) -> None:
        self._context.timers.cancel(self._stored.pop(item).expiry)
        self._context.store.discard(item)

    def _pass_on(self, job: Job, groups: Collection[str]) -> None:
        context, packet = self._context, job.packet
        assert packet is not None
        deal = self._dealer.deal_again(job, packet, groups)
        self.send(deal)
        for group in set(groups).difference(share.group for share in deal.shares):
            if (left := self._time_left(job)) > 0:
                item = context.store.add(packet, self)
                expiry = context.timers.start(left, self.evicted, item)
                self._stored[item] = _Stored(group, job, expiry)
                context.store.trim()
            else:
                why = "its group has no member left, and it has no Timeout to wait in"
                context.note_refusal("message dropped", topic=deal.topic, group=group, why=why)

    def _time_left(self, job: Job) -> float:
        assert job.packet is not None
        return job.since + (job.packet.timeout or 0) - self._context.timers.now
