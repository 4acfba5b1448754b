"""Keeps each request that a member has, to give it to another if that one disconnects."""

from collections import Counter
from dataclasses import dataclass

from ... import wire
from ...core.broker import Broker
from ...core.connection import Connection
from ...core.limits import RECORD_SIZE
from ...core.request_table import Request, Watcher
from .groups import Subscribers

_GROUP_SIZE = 64


@dataclass(slots=True)
class _Kept:
    packet: wire.Publish
    size: int
    members: dict[str, Connection | None]  # by group; None while a group is owed the request
    has_failed: bool = False  # a recipient has tried it, and given up


class Redelivery(Watcher):
    def __init__(self, broker: Broker, subscribers: Subscribers) -> None:
        self._broker = broker
        self._context = broker.context
        self._requests = broker.requests
        self._subscribers = subscribers
        self._kept: dict[Request, _Kept] = {}
        self._size = 0
        self._size_by_origin: Counter[str] = Counter()

    def delivered(self, request: Request, packet: wire.Publish) -> None:
        if request in self._kept or not (groups := self._subscribers.groups_for(request.topic)):
            return
        size = RECORD_SIZE + len(request.topic) + len(packet.payload) + _GROUP_SIZE * len(groups)
        limit = self._context.settings.max_total
        # A requester may take half of what the others leave, so that a newcomer finds room.
        if self._size + self._size_by_origin[request.origin] + 2 * size > limit:
            why = f"requests kept for redelivery are near their limit of {limit} bytes"
            self._context.note_refusal(
                "request not kept", id=request.origin, topic=request.topic, why=why
            )
            return
        recipients = dict.fromkeys(request.recipients)
        members = {group: self._subscribers.member_among(group, recipients) for group in groups}
        self._kept[request] = _Kept(packet, size, members)
        self._count(request.origin, size)

    def released(self, request: Request, recipient: Connection, *, is_gone: bool) -> None:
        if (kept := self._kept.get(request)) is None:
            return
        kept.has_failed |= not is_gone
        for group in [group for group, member in kept.members.items() if member is recipient]:
            if is_gone:
                kept.members[group] = None
            else:
                del kept.members[group]

    def reconsider(self, request: Request) -> None:
        kept = self._kept.get(request)
        # A broker that wants no waking is shutting down, and the other members are next.
        if kept is None or self._broker.next_wake() is None:
            return
        for group in [group for group, member in kept.members.items() if member is None]:
            member = self._subscribers.member_among(group, request.recipients)
            if member is None and (member := self._subscribers.next_member(group)):  # SHARE-8
                self._requests.hand_over(request, kept.packet, member)
            kept.members[group] = member
        if not request.recipients:
            self.settled(request)
            if request.state == "sent" and not kept.has_failed:  # SHARE-9
                self._requests.reopen(request, kept.packet)

    def settled(self, request: Request) -> None:
        if kept := self._kept.pop(request, None):
            self._count(request.origin, -kept.size)

    def _count(self, origin: str, size: int) -> None:
        self._size += size
        self._size_by_origin[origin] += size
        if not self._size_by_origin[origin]:
            del self._size_by_origin[origin]
