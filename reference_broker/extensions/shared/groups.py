"""The groups, and whose turn it is."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import chain

from tbus.codec import wire
from tbus.spec.protocols.tbus.extensions.shared import NOT_IN_GROUP_NAMES, SHARE_PREFIX

from ...core.connection import Connection
from ...core.topics import FilterIndex, is_valid_filter


def inner_filter(topic_filter: str) -> str:
    """What a filter matches by: itself, unless it is a shared one."""
    if not topic_filter.startswith(SHARE_PREFIX):
        return topic_filter
    return topic_filter.removeprefix(SHARE_PREFIX).partition(wire.LEVEL_SEPARATOR)[2]


def why_invalid(shared_filter: str) -> str | None:
    """SHARE-2."""
    name, _, inner = shared_filter.removeprefix(SHARE_PREFIX).partition(wire.LEVEL_SEPARATOR)
    if not name or any(character in name for character in NOT_IN_GROUP_NAMES):
        return f"a group's name must not be empty, nor hold {' or '.join(NOT_IN_GROUP_NAMES)}"
    if not is_valid_filter(inner) or inner.startswith(SHARE_PREFIX):
        return f"a shared filter is {SHARE_PREFIX}GROUP/FILTER, with a valid FILTER, not shared too"
    return None


@dataclass(slots=True, eq=False)
class Location:
    """The members that a group has on one broker."""

    link: Connection | None  # None for this broker
    count: int = 0  # those that are present or, if none is, those that are away
    is_away: bool = False
    open_requests: int = 0  # that this broker gave them
    turns: int = 0  # that they have had in this round


class Group:
    """A broker is chosen first, and has as many turns in a row as it has members.

    The members here take turns apart from that, so that the jobs which other brokers send here
    do not change where this broker's own go.
    """

    def __init__(self, shared_filter: str, away: Collection[Connection]) -> None:
        self.filter = shared_filter
        self._away = away
        # In both, whoever has waited longest for a turn comes first.
        self.members: OrderedDict[Connection, None] = OrderedDict()
        self.locations: OrderedDict[Connection | None, Location] = OrderedDict()

    def size(self) -> int:
        return sum(location.count for location in self.locations.values())

    def member_among(self, clients: Collection[Connection]) -> Connection | None:
        members: Collection[Connection] = self.members
        few, many = (members, clients) if len(members) < len(clients) else (clients, members)
        return next((client for client in few if client in many), None)

    def next_taker(
        self,
        accepts: Callable[[Connection], bool] | None,
        load_of: Callable[[Connection], int],
        *,
        is_relayed: bool,
    ) -> tuple[Connection, Location | None] | None:
        """SHARE-4, SHARE-13: a member, or the link to one. This uses up its turn."""
        member = self._least_busy(accepts, load_of)
        location = None if is_relayed else self._next_location(accepts, member)
        if location is not None and location.link is not None:
            return location.link, location
        if member is None:
            return None
        self.members.move_to_end(member)
        return member, location

    def _least_busy(
        self, accepts: Callable[[Connection], bool] | None, load_of: Callable[[Connection], int]
    ) -> Connection | None:
        best, least = None, None
        for member in filter(accepts, self.members):
            load = member in self._away, load_of(member)
            if load == (False, 0):
                return member
            if least is None or load < least:
                best, least = member, load
        return best

    def _next_location(
        self, accepts: Callable[[Connection], bool] | None, member: Connection | None
    ) -> Location | None:
        if len(self.locations) == 1 and None in self.locations:
            return self.locations[None]
        able = (
            it
            for it in self.locations.values()
            if (member if it.link is None else accepts is None or accepts(it.link))
        )
        location = min(
            able, key=lambda it: (it.is_away, it.open_requests // it.count), default=None
        )
        if location is not None:
            location.turns += 1
            if location.turns >= location.count:
                location.turns = 0
                self.locations.move_to_end(location.link)
        return location


class Subscribers(FilterIndex[Connection]):
    """Plain subscribers, and the groups of the whole mesh, each known by its whole filter."""

    def __init__(self, on_change: Callable[[str, int], None]) -> None:
        super().__init__(on_change)
        self.groups: dict[str, Group] = {}
        self.on_recounted: list[Callable[[str, Location], None]] = []  # of the members here
        self._by_filter: FilterIndex[Group] = FilterIndex(on_change)
        self._away: set[Connection] = set()

    def __len__(self) -> int:
        return super().__len__() + sum(bool(each.members) for each in self.groups.values())

    def items(self) -> Iterable[tuple[str, Collection[Connection]]]:
        groups = ((each.filter, each.members) for each in self.groups.values() if each.members)
        return chain(super().items(), groups)

    def add(self, topic_filter: str, holder: Connection) -> None:
        if not topic_filter.startswith(SHARE_PREFIX):
            return super().add(topic_filter, holder)
        group = self._group(topic_filter)
        group.members[holder] = None
        self._recount(group)

    def remove(self, topic_filter: str, holder: Connection) -> None:
        if not topic_filter.startswith(SHARE_PREFIX):
            return super().remove(topic_filter, holder)
        group = self.groups[topic_filter]
        del group.members[holder]
        self._recount(group)

    def set_away(self, client: Connection, is_away: bool) -> None:
        if is_away != (client in self._away):
            self._away ^= {client}
            for name in client.filters & self.groups.keys():
                self._recount(self.groups[name])

    def set_location(
        self, name: str, link: Connection | None, count: int, is_away: bool
    ) -> Location:
        group = self._group(name)
        location = group.locations.setdefault(link, Location(link))
        location.count, location.is_away = count, is_away
        if not count:
            del group.locations[link]
        if not group.locations:
            del self.groups[name]
            self._by_filter.remove(inner_filter(name), group)
        return location

    def groups_for(self, topic: str) -> tuple[Group, ...]:
        return self._by_filter.match(topic) if self.groups else ()

    def match(self, topic: str) -> tuple[Connection, ...]:
        """With every member: each of them is subscribed, whoever gets the next PUBLISH."""
        members = (group.members for group in self.groups_for(topic))
        return tuple(dict.fromkeys(chain(self.takers(topic), *members)))

    def _group(self, name: str) -> Group:
        if name not in self.groups:
            self.groups[name] = Group(name, self._away)
            self._by_filter.add(inner_filter(name), self.groups[name])
        return self.groups[name]

    def _recount(self, group: Group) -> None:
        away = sum(client in group.members for client in self._away)
        present = len(group.members) - away
        location = self.set_location(
            group.filter, None, present or away, is_away=away > 0 and not present
        )
        for observer in self.on_recounted:
            observer(group.filter, location)
