"""How busy each member is (SHARE-4)."""

from collections import Counter
from collections.abc import Mapping, Sized

from tbus.codec import wire

from ...core.connection import Connection
from ...core.labels import wants_labels
from ...core.request_table import Request, RequestObserver
from .planner import GroupPlan


class Loads(RequestObserver):
    """Open requests, without the plain copies of what a group works on.

    A member that also reads the group's topic has a copy of every request, so by those it would
    always be the busiest.
    """

    def __init__(self, open_requests: Mapping[Connection, Sized]) -> None:
        self._open_requests = open_requests
        self._readers: dict[Request, set[Connection]] = {}
        self._copies: Counter[Connection] = Counter()

    def of(self, member: Connection) -> int:
        return len(self._open_requests.get(member, ())) - self._copies.get(member, 0)

    def delivered(self, request: Request, packet: wire.Publish) -> None:
        if not isinstance(plan := request.plan, GroupPlan):
            return
        takers = {assignment.taker for assignment in plan.assignments}
        for client in filter(wants_labels, plan.clients):
            self._forget(request, client)
            if client not in takers:
                self._readers.setdefault(request, set()).add(client)
                self._copies[client] += 1

    def released(self, request: Request, recipient: Connection, *, is_gone: bool) -> None:
        self._forget(request, recipient)

    def settled(self, request: Request) -> None:
        for client in list(self._readers.get(request, ())):
            self._forget(request, client)
        self._readers.pop(request, None)

    def _forget(self, request: Request, client: Connection) -> None:
        if client in self._readers.get(request, ()):
            self._readers[request].remove(client)
            self._copies[client] -= 1
            if not self._copies[client]:
                del self._copies[client]
