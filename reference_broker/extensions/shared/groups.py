"""The groups, and whose turn it is."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping, Sized
from itertools import chain

from tbus.spec.extensions.shared import NOT_IN_GROUP_NAMES, SHARE_PREFIX

from ... import wire
from ...core.connection import Connection
from ...core.topics import FilterIndex, is_valid_filter


def inner_filter(topic_filter: str) -> str:
    """What a filter matches by: itself, unless it is a shared one."""
    if not topic_filter.startswith(SHARE_PREFIX):
        return topic_filter
    return topic_filter.removeprefix(SHARE_PREFIX).partition(wire.LEVEL_SEPARATOR)[2]


def fault_of(shared_filter: str) -> str | None:
    """SHARE-2."""
    name, _, inner = shared_filter.removeprefix(SHARE_PREFIX).partition(wire.LEVEL_SEPARATOR)
    if not name or any(character in name for character in NOT_IN_GROUP_NAMES):
        return f"a group's name is not empty, and has no {' or '.join(NOT_IN_GROUP_NAMES)}"
    if not is_valid_filter(inner) or inner.startswith(SHARE_PREFIX):
        return f"a shared filter is {SHARE_PREFIX}GROUP/FILTER, with a valid FILTER, not shared too"
    return None


class Subscribers(FilterIndex[Connection]):
    """Plain subscribers and groups. A group is known by its whole filter, prefix and all."""

    def __init__(self, open_requests: Mapping[Connection, Sized]) -> None:
        super().__init__()
        self._open_requests = open_requests
        self._groups: FilterIndex[str] = FilterIndex()
        # Whoever has waited longest for a turn comes first.
        self._members: dict[str, OrderedDict[Connection, None]] = {}

    def __len__(self) -> int:
        return super().__len__() + len(self._members)

    def items(self) -> Iterable[tuple[str, Collection[Connection]]]:
        return chain(super().items(), self._members.items())

    def add(self, topic_filter: str, holder: Connection) -> None:
        if not topic_filter.startswith(SHARE_PREFIX):
            return super().add(topic_filter, holder)
        if topic_filter not in self._members:
            self._members[topic_filter] = OrderedDict()
            self._groups.add(inner_filter(topic_filter), topic_filter)
        self._members[topic_filter][holder] = None

    def remove(self, topic_filter: str, holder: Connection) -> None:
        if not topic_filter.startswith(SHARE_PREFIX):
            return super().remove(topic_filter, holder)
        del self._members[topic_filter][holder]
        if not self._members[topic_filter]:
            del self._members[topic_filter]
            self._groups.remove(inner_filter(topic_filter), topic_filter)

    def groups_for(self, topic: str) -> tuple[str, ...]:
        return self._groups.match(topic) if self._members else ()

    def match(self, topic: str) -> tuple[Connection, ...]:
        """With every member: each of them is subscribed, whoever gets the next PUBLISH."""
        members = (self._members[group] for group in self.groups_for(topic))
        return tuple(dict.fromkeys(chain(super().match(topic), *members)))

    def choose(self, topic: str) -> tuple[Connection, ...]:
        plain = super().match(topic)
        if not (groups := self.groups_for(topic)):
            return plain
        chosen = dict.fromkeys(plain)
        # Small groups have least choice, and their member may serve a larger group too.
        for group in sorted(groups, key=lambda each: len(self._members[each])):
            if member := self.member_among(group, chosen) or self.next_member(group):
                chosen[member] = None
        return tuple(chosen)

    def member_among(self, group: str, clients: Collection[Connection]) -> Connection | None:
        """SHARE-5: a member that has the PUBLISH anyway stands for its group."""
        members: Collection[Connection] = self._members.get(group, ())
        few, many = (members, clients) if len(members) < len(clients) else (clients, members)
        for client in few:
            if client in many:
                return client
        return None

    def next_member(self, group: str) -> Connection | None:
        """SHARE-4. This uses up the member's turn."""
        if (members := self._members.get(group)) is None:
            return None
        best = next(iter(members))
        fewest = len(self._open_requests.get(best, ()))
        for member in members:
            if not fewest:
                break
            if (count := len(self._open_requests.get(member, ()))) < fewest:
                best, fewest = member, count
        members.move_to_end(best)
        return best
