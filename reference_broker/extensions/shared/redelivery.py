"""Keeps each request that a group has, to give it to another member if that one is gone.

The broker of the requester does so for the whole mesh. A peer tries its own members, and hands
the request back when it has none left, because a response can cross only one link.
"""

from collections import Counter
from dataclasses import dataclass, field

from tbus.codec import wire
from tbus.spec.protocols.tbus.extensions.shared import Note, Verb

from ...core.broker import Broker
from ...core.connection import Connection
from ...core.limits import RECORD_SIZE
from ...core.request_table import Request, RequestObserver
from .groups import Subscribers
from .jobs import Assignment, Job
from .peers import Instructions, Peers
from .planner import GroupPlan, GroupPlanner

_ASSIGNMENT_SIZE = 128


@dataclass(slots=True)
class _Kept:
    job: Job
    size: int = 0
    assignments: dict[str, Assignment] = field(default_factory=dict)
    unassigned: set[str] = field(default_factory=set)  # the groups in which nobody has it
    has_failed: bool = False  # a recipient has tried it, and given up
    is_reopened: bool = False  # and nobody here has got it since
    link: Connection | None = None  # of a peer that has chosen this broker
    numbers: dict[str, int] = field(default_factory=dict)  # that peer's, by group


class Redelivery(RequestObserver):
    def __init__(
        self, broker: Broker, subscribers: Subscribers, planner: GroupPlanner, peers: Peers
    ) -> None:
        self._broker = broker
        self._context = broker.context
        self._requests = broker.requests
        self._subscribers = subscribers
        self._planner = planner
        self._peers = peers
        self._kept: dict[Request, _Kept] = {}
        self._unassigned: dict[str, dict[Request, None]] = {}  # by group, oldest first
        self._size = 0
        self._size_by_origin: Counter[str] = Counter()

    # Events from the core.

    def delivered(self, request: Request, packet: wire.Publish) -> None:
        plan, kept = request.plan, self._kept.get(request)
        if not isinstance(plan, GroupPlan):
            return self._assign_existing(request, packet)
        plan.job.request = request
        if plan.assignments:
            kept = kept or self._keep(request, plan.job)
            kept.link = plan.link or kept.link
            kept.numbers |= plan.numbers
        if kept is not None:
            kept.is_reopened = False
            for assignment in plan.assignments:
                self._assign(request, kept, assignment)

    def released(self, request: Request, recipient: Connection, *, is_gone: bool) -> None:
        if (kept := self._kept.get(request)) is None:
            return
        kept.has_failed |= not is_gone
        for assignment in [each for each in kept.assignments.values() if each.taker is recipient]:
            self._withdraw(kept, assignment)
            if is_gone:
                self._mark_unassigned(request, kept, assignment.group)
            else:
                self._report(kept, assignment.group, Verb.TOOK)

    def reconsider(self, request: Request) -> None:
        kept = self._kept.get(request)
        if kept is None or request.state == "stored" or self._broker.is_stopping:
            return
        packet = kept.job.packet
        if packet is not None and kept.unassigned:  # SHARE-8
            is_relayed = request.state == "relayed"
            plan = self._planner.plan_again(
                kept.job, packet, kept.unassigned, request.recipients, is_relayed=is_relayed
            )
            if plan.assignments:
                self._requests.deliver_by_plan(request, packet, plan)
        for group in kept.unassigned & kept.numbers.keys():  # SHARE-14
            self._clear_unassigned(request, kept, group)
            self._report(kept, group, Verb.BACK)
        if request.recipients or kept.assignments or kept.is_reopened:
            return
        if packet is not None and request.state == "sent" and not kept.has_failed:  # SHARE-9
            kept.is_reopened = True
            self._requests.reopen(request, packet)
        else:
            self.settled(request)

    def expects_response(self, request: Request) -> bool:
        return request in self._kept and bool(self._kept[request].assignments)

    def settled(self, request: Request) -> None:
        if kept := self._kept.pop(request, None):
            self._count(request.origin, -kept.size)
            for assignment in list(kept.assignments.values()):
                self._withdraw(kept, assignment)
            for group in list(kept.unassigned):
                self._clear_unassigned(request, kept, group)

    # Events from members and peers.

    def job_of(self, packet: wire.Publish) -> Job | None:
        request = self._requests.table.find(packet)
        return self._kept[request].job if request in self._kept else None

    def joined(self, group: str, link: Connection | None = None) -> None:
        """A group has a new member, here or behind a link."""
        for request in list(self._unassigned.get(group, ())):
            if kept := self._kept.get(request):
                kept.job.refused.discard(link)
                self.reconsider(request)

    def deliver_stored(self, packet: wire.Publish, since: float, group: str) -> None:
        if request := self._requests.table.find(packet):
            job = self.job_of(packet) or Job(packet, since)
            if (plan := self._planner.plan_again(job, packet, (group,))).assignments:
                self._requests.deliver_by_plan(request, packet, plan)

    def failed_elsewhere(self, assignment: Assignment) -> None:
        if assignment.job.request and (kept := self._kept.get(assignment.job.request)):
            kept.has_failed = True
            self._withdraw(kept, assignment)
            self.reconsider(assignment.job.request)

    def returned(self, assignments: list[Assignment]) -> None:
        requests = {}
        for assignment in assignments:
            if (request := assignment.job.request) and (kept := self._kept.get(request)):
                self._withdraw(kept, assignment)
                self._mark_unassigned(request, kept, assignment.group)
                requests[request] = kept
        for request in requests:
            self._requests.reconsider(request)

    def extend(self, link: Connection, packet: wire.Publish, instructions: Instructions) -> bool:
        """Serve more groups with a request that clients here still have. False if none has."""
        request = self._requests.table.find(packet)
        if not (request and request.recipients and request.origin == link.id):
            return False
        state, destination = wire.RequestState.DELIVERED, request.destination
        answer = wire.Reqack(
            packet_id=request.packet_id,
            request_state=state,
            response_destination=destination,
            topic=request.topic,
        )
        link.send_control(self._context.codec.encode(answer))
        if instructions.numbers:
            job = Job(packet, self._context.timers.now, request)
            kept = self._kept.get(request) or self._keep(request, job)
            if kept.link is not link:  # each link has numbers of its own
                kept.link, kept.numbers = link, {}
            while instructions.numbers:
                group, kept.numbers[group] = instructions.numbers.popitem()
                if group not in kept.assignments:
                    self._mark_unassigned(request, kept, group)
            self.reconsider(request)
        return True

    def _assign_existing(self, request: Request, packet: wire.Publish) -> None:
        """Delivered without a plan, as after a restart, it counts for its recipient's groups."""
        kept, newest = self._kept.get(request), request.recipients[-1:]
        for group in self._subscribers.groups_for(request.topic):
            if (member := group.member_among(newest)) and not (
                kept and group.filter in kept.assignments
            ):
                kept = kept or self._keep(request, Job(packet, self._context.timers.now, request))
                self._assign(request, kept, Assignment(kept.job, group.filter, member))
        if kept is not None:
            kept.is_reopened = False

    def _keep(self, request: Request, job: Job) -> _Kept:
        assert job.packet is not None
        kept = self._kept[request] = _Kept(job)
        size = RECORD_SIZE + len(request.topic) + len(job.packet.payload)
        limit = self._context.settings.max_total
        # A requester may take half of what the others leave, so that a newcomer finds room.
        if self._size + self._size_by_origin[request.origin] + 2 * size > limit:
            why = f"requests kept for redelivery are near their limit of {limit} bytes"
            self._context.note_refusal(
                "request not kept", id=request.origin, topic=request.topic, why=why
            )
            job.packet = None
        else:
            kept.size = size
            self._count(request.origin, size)
        return kept

    def _assign(self, request: Request, kept: _Kept, assignment: Assignment) -> None:
        self._clear_unassigned(request, kept, assignment.group)
        kept.assignments[assignment.group] = assignment
        self._requests.table.charge(request, _ASSIGNMENT_SIZE)
        if assignment.location is not None:
            assignment.location.open_requests += 1

    def _withdraw(self, kept: _Kept, assignment: Assignment) -> None:
        assert kept.job.request is not None
        del kept.assignments[assignment.group]
        self._requests.table.charge(kept.job.request, -_ASSIGNMENT_SIZE)
        self._peers.forget(assignment)
        if assignment.location is not None:
            assignment.location.open_requests -= 1

    def _mark_unassigned(self, request: Request, kept: _Kept, group: str) -> None:
        kept.unassigned.add(group)
        self._unassigned.setdefault(group, {})[request] = None

    def _clear_unassigned(self, request: Request, kept: _Kept, group: str) -> None:
        if group in kept.unassigned:
            kept.unassigned.remove(group)
            del self._unassigned[group][request]
            if not self._unassigned[group]:
                del self._unassigned[group]

    def _report(self, kept: _Kept, group: str, verb: Verb) -> None:
        if (number := kept.numbers.pop(group, None)) and kept.link is not None:
            self._peers.tell(kept.link, Note(verb, number))

    def _count(self, origin: str, size: int) -> None:
        self._size += size
        self._size_by_origin[origin] += size
        if not self._size_by_origin[origin]:
            del self._size_by_origin[origin]
