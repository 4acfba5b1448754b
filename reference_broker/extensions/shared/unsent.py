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
from .jobs import Assignment, Job
from .planner import GroupPlan, GroupPlanner


@dataclass(slots=True)
class _Stored:
    group: str
    job: Job
    expiry: Timer


class Unsent:
    """Also the owner of such messages in the store, where they are for their group alone."""

    def __init__(self, broker: Broker, planner: GroupPlanner) -> None:
        self._broker = broker
        self._context = broker.context
        self._planner = planner
        self._stored: dict[Item, _Stored] = {}

    def returned(self, assignments: Iterable[Assignment]) -> None:
        for job, own in groupby(assignments, key=lambda assignment: assignment.job):
            self._pass_on(job, [assignment.group for assignment in own])

    def take_back(self, filters: Collection[str], packet: wire.Publish) -> None:
        topic, listed = unlabelled(packet.topic or "")
        index: FilterIndex[str] = FilterIndex()
        for each in filters if listed is None else listed:
            if each.startswith(SHARE_PREFIX):
                index.add(inner_filter(each), each)
        if topic and (groups := index.match(topic)):
            self._pass_on(Job(replace(packet, topic=topic), self._context.timers.now), groups)

    def deliver_stored(self, item: Item, group: str) -> None:
        """Give a stored message to a group that has a new member."""
        own = self._stored.get(item)
        if own is not None and own.group != group:
            return
        job = Job(item.packet, own.job.since if own else item.since)
        plan = self._planner.plan_again(job, item.packet, (group,))
        if plan.assignments:
            (self.evicted if own else self._broker.messages.take)(item)
            self.send(plan)

    def send(self, plan: GroupPlan) -> None:
        context, packet = self._context, plan.job.packet
        assert packet is not None
        if packet.timeout and plan.neighbors:  # there, it is counted from its arrival
            packet = replace(packet, timeout=max(0, math.ceil(self._time_left(plan.job))))
        frame, targets = context.codec.encode(packet), plan.clients + plan.neighbors
        for target in targets:
            target.send(plan.frame_for(target, frame), packet.priority)
            context.log.debug("message delivered", topic=plan.topic, to=target.id)
        if context.meter:
            context.meter.delivered(plan.topic, targets)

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
        plan = self._planner.plan_again(job, packet, groups)
        self.send(plan)
        for group in set(groups).difference(assignment.group for assignment in plan.assignments):
            if (left := self._time_left(job)) > 0:
                item = context.store.add(packet, self)
                expiry = context.timers.start(left, self.evicted, item)
                self._stored[item] = _Stored(group, job, expiry)
                context.store.trim()
            else:
                why = "its group has no member left, and it has no Timeout to wait in"
                context.note_refusal("message dropped", topic=plan.topic, group=group, why=why)

    def _time_left(self, job: Job) -> float:
        assert job.packet is not None
        return job.since + (job.packet.timeout or 0) - self._context.timers.now
