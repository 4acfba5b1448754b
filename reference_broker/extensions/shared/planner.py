"""Chooses who takes a PUBLISH for each group, and tells each recipient what its copy is for."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

from tbus.codec import wire
from tbus.spec.protocols.tbus.extensions.shared import Note, Verb

from ...core.broker import Broker
from ...core.connection import Connection
from ...core.delivery import Plan, Planner
from ...core.labels import labelled, wants_labels
from .groups import Group, Subscribers
from .jobs import Assignment, Job, Queued
from .peers import Instructions, Peers


@dataclass(eq=False)
class GroupPlan(Plan):
    codec: wire.Codec
    peers: Peers
    job: Job
    topic: str
    groups: tuple[Group, ...]  # all that match the topic
    assignments: list[Assignment]
    clients: tuple[Connection, ...] = ()
    neighbors: tuple[Connection, ...] = ()
    is_repeat: bool = False
    is_exclusive: bool = False  # plain subscribers of other brokers do not get it
    have_had_it: Collection[Connection] = ()  # by a plain filter
    # For a peer's request: its link, and its number for each group that is served here.
    link: Connection | None = None
    numbers: dict[str, int] = field(default_factory=dict)

    def frame_for(self, target: Connection, frame: bytes) -> bytes:
        own = [assignment for assignment in self.assignments if assignment.taker is target]
        if target.state == "neighbor":
            frame = self._notes_for(target, own) + frame if target in self.peers else frame
        elif wants_labels(target):
            frame = self._labelled(frame, own, for_plain=target not in self.have_had_it)
        if not own or self.job.request is not None:  # a request is kept anyway
            return frame
        queued = Queued(frame)
        queued.assignments = own
        return queued

    def _labelled(self, frame: bytes, own: list[Assignment], *, for_plain: bool) -> bytes:
        """A non-member gets labels too: its SUBSCRIBE or its UNSUBACK may be on the way."""
        if for_plain and len(own) == len(self.groups):
            return frame
        packet = cast(wire.Publish, self.codec.decode(frame))
        packet.topic = labelled(
            self.topic, (assignment.group for assignment in own), for_plain=for_plain
        )
        return self.codec.encode(packet)

    def _notes_for(self, link: Connection, own: list[Assignment]) -> bytes:
        notes, request = [self.peers.assign(assignment) for assignment in own], self.job.request
        if self.is_exclusive:
            notes.append(Note(Verb.ONLY))
        else:
            served = {assignment.group for assignment in own}
            notes += [
                Note(Verb.SKIP, 0, it.filter) for it in self.groups if it.filter not in served
            ]
        if link.id in request.forwarded_to if request else self.is_repeat:
            notes.append(Note(Verb.AGAIN))
        return self.peers.encode(*notes)


class GroupPlanner(Planner):
    def __init__(self, broker: Broker, subscribers: Subscribers, peers: Peers) -> None:
        self._context = broker.context
        self._subscribers = subscribers
        self._peers = peers
        self.instructions: Instructions | None = None  # for the PUBLISH that is being relayed
        self.load_of: Callable[[Connection], int] = lambda member: 0
        self.job_of: Callable[[wire.Publish], Job | None] = lambda request: None
        self.on_unsent: Callable[[Collection[str], wire.Publish], None] = lambda *_: None

    def plan(
        self, sender: Connection | None, packet: wire.Publish, subscribers: tuple[Connection, ...]
    ) -> GroupPlan | None:
        groups = self._subscribers.groups_for(packet.topic or "")
        if not groups and self.instructions is None:
            return None
        if sender is not None and sender.state == "neighbor":
            return self._plan_relayed(sender, packet, groups, subscribers)
        job = (sender is None and self.job_of(packet)) or Job(packet, self._context.timers.now)
        plan = self._plan(job, packet, groups, groups, subscribers, is_relayed=False)
        if packet.request:  # MESH-5, as if a member here had got it
            members = (member for group in groups for member in group.members)
            plan.is_exclusive = bool(subscribers) or any(
                self._accepts(job, packet, it) for it in members
            )
            if plan.assignments and not plan.is_exclusive:
                plan.neighbors = tuple(self._context.neighbors.values())
        return plan

    def plan_again(
        self,
        job: Job,
        packet: wire.Publish,
        names: Collection[str],
        recipients: tuple[Connection, ...] = (),
        *,
        is_relayed: bool = False,
    ) -> GroupPlan:
        """A plan for these groups alone: all other subscribers have had the PUBLISH."""
        matching = self._subscribers.groups_for(packet.topic or "")
        groups = [group for group in matching if group.filter in names]
        plan = self._plan(job, packet, matching, groups, recipients, is_relayed=is_relayed)
        takers = dict.fromkeys(assignment.taker for assignment in plan.assignments)
        plan.clients = tuple(
            each
            for each in takers
            if each.state != "neighbor" and (wants_labels(each) or each not in recipients)
        )
        plan.is_exclusive = plan.is_repeat = True
        plan.have_had_it = self._context.readers_of(plan.topic)
        return plan

    def prefix_for(self, neighbor: Connection, packet: wire.Publish, *, is_repeat: bool) -> bytes:
        if neighbor not in self._peers:
            return b""
        notes = [Note(Verb.SKIP)]  # SHARE-15: it is stored, and a group gets it from the store
        if not packet.timeout:
            groups = self._subscribers.groups_for(packet.topic or "")
            notes = [Note(Verb.SKIP, 0, group.filter) for group in groups]
        return self._peers.encode(*notes, *[Note(Verb.AGAIN)] * is_repeat)

    def set_away(self, client: Connection, is_away: bool) -> None:
        self._subscribers.set_away(client, is_away and client.state != "closed")

    def take_back(self, filters: Collection[str], packet: wire.Publish) -> None:
        self.on_unsent(filters, packet)

    def _accepts(self, job: Job, packet: wire.Publish, taker: Connection) -> bool:
        if taker.state == "neighbor":
            return taker not in job.refused
        may_answer = self._context.may_answer
        return not packet.request or may_answer is None or may_answer(taker, packet.topic or "")

    def _plan_relayed(
        self,
        link: Connection,
        packet: wire.Publish,
        groups: tuple[Group, ...],
        subscribers: tuple[Connection, ...],
    ) -> GroupPlan:
        instructions = self.instructions or Instructions({})
        subscribers = () if instructions.is_exclusive else subscribers
        is_numbered = packet.packet_id is not None and not packet.request  # MESH-3
        job = Job(
            replace(packet, packet_id=None) if is_numbered else packet, self._context.timers.now
        )
        wanted = [group for group in groups if instructions.is_for(group.filter)]
        plan = self._plan(job, packet, groups, wanted, subscribers, is_relayed=True)
        plan.is_repeat, plan.link = instructions.is_repeat, link
        if instructions.is_repeat and instructions.is_exclusive:
            plan.have_had_it = self._context.readers_of(plan.topic)
        for assignment in plan.assignments:
            if number := instructions.numbers.pop(assignment.group, 0):
                plan.numbers[assignment.group] = number
                if not packet.request:
                    self._peers.tell(link, Note(Verb.TOOK, number))
        self._peers.hand_back(link, instructions)  # now, ahead of an error reply
        return plan

    def _plan(
        self,
        job: Job,
        packet: wire.Publish,
        matching: tuple[Group, ...],
        groups: Sequence[Group],
        recipients: tuple[Connection, ...],
        *,
        is_relayed: bool,
    ) -> GroupPlan:
        """Choose for `groups`, which are among those `matching` the topic."""
        accepts = None
        if job.refused or (packet.request and self._context.may_answer):
            accepts = partial(self._accepts, job, packet)
        # SHARE-5: these run every handler that matches, so each stands for all of its groups.
        unlabelled = {each: None for each in recipients if not wants_labels(each)}
        if has_several := len(groups) > 1:
            # Small groups have least choice, and their member may serve a larger group too.
            groups = sorted(groups, key=Group.size)
        assignments: dict[Group, Assignment] = {}
        for group in groups:
            if unlabelled and (member := group.member_among(unlabelled)):
                assignments[group] = Assignment(job, group.filter, member)
            elif found := group.next_taker(accepts, self.load_of, is_relayed=is_relayed):
                assignments[group] = Assignment(job, group.filter, *found)
                if has_several and found[0].state != "neighbor" and not wants_labels(found[0]):
                    unlabelled[found[0]] = None
        clients = dict.fromkeys(recipients)
        links: dict[Connection, None] = {}
        for group, assignment in assignments.items():
            is_open = has_several and assignment.taker not in unlabelled  # to a later choice
            if is_open and (member := group.member_among(unlabelled)):
                assignment.taker, assignment.location = member, None
            (links if assignment.taker.state == "neighbor" else clients)[assignment.taker] = None
        codec, topic, chosen = self._context.codec, packet.topic or "", list(assignments.values())
        return GroupPlan(
            codec, self._peers, job, topic, matching, chosen, tuple(clients), tuple(links)
        )
