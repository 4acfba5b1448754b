"""The open requests, and which of them must go when there are too many."""

from collections.abc import Callable

from tbus.codec import wire

from .connection import Connection
from .context import Context
from .delivery import Plan
from .limits import RECORD_SIZE
from .store import Item
from .timers import Timer

_SHARE_KEPT = 0.9  # of the limit, when it is passed
_HOLDING_SIZE = 96


class Request:
    """An open request, known by its ResponseDestination and PacketId."""

    __slots__ = (
        "destination",
        "expiry",
        "forwarded_to",
        "has_timeout",
        "item",
        "origin",
        "packet",
        "packet_id",
        "plan",
        "priority",
        "recipients",
        "size",
        "state",
        "topic",
    )  # fmt: skip

    def __init__(self, origin: str, destination: str, topic: str, packet: wire.Publish) -> None:
        assert packet.packet_id is not None
        self.state = "new"
        self.origin = origin  # the id of the client or neighbour that sent it
        self.destination = destination
        self.packet_id = packet.packet_id
        self.topic = topic
        self.size = RECORD_SIZE + len(topic) + len(destination)
        self.priority = packet.priority
        self.has_timeout = bool(packet.timeout)
        self.packet: wire.Publish | None = packet  # the request, or later its response, until sent
        self.plan: Plan | None = None  # while it is being delivered
        self.item: Item | None = None
        self.expiry: Timer | None = None
        self.recipients: tuple[Connection, ...] = ()
        self.forwarded_to: tuple[str, ...] = ()


class RequestObserver:
    """The events of a request that an extension can follow: see `Requests.observe`."""

    def delivered(self, request: Request, packet: wire.Publish) -> None:
        """It has new recipients, or a plan that names neighbours."""

    def forwarding(self, request: Request, neighbor: Connection) -> None:
        """It is about to be sent to a neighbour."""

    def released(self, request: Request, recipient: Connection, *, is_gone: bool) -> None:
        """A recipient will not answer. Do not act yet: `reconsider` is called next."""

    def reconsider(self, request: Request) -> None:
        """It found no subscriber, or lost a recipient. An earlier watcher may have acted."""

    def expects_response(self, request: Request) -> bool:
        """Whether it has given the request to a neighbour, and will hear what becomes of it."""
        return False

    def reports_unstorable(self, request: Request) -> bool:
        """The store had no room for it. Whether the requester was told, in place of REQACK 10."""
        return False

    def settled(self, request: Request) -> None:
        """No response is due any more. This may be called twice."""


class RequestTable:
    """`settle` brings in those of `QuickRequests`: of a destination and a PacketId, or all."""

    def __init__(self, context: Context, settle: Callable[[str | None, int | None], None]) -> None:
        self._context = context
        self._settle = settle
        self._counts = context.counts
        self.settled: dict[str, dict[int, Request]] = {}
        self.room = context.settings.max_total
        # What each client has yet to answer, oldest first. Kept only while there is a watcher.
        self.held: dict[Connection, dict[Request, None]] = {}

    @property
    def by_destination(self) -> dict[str, dict[int, Request]]:
        self._settle(None, None)
        return self.settled

    def of(self, destination: str) -> dict[int, Request]:
        self._settle(destination, None)
        return self.settled.get(destination, {})

    def add(self, request: Request) -> None:
        own = self.settled.get(request.destination)
        if own is None:
            own = self.settled[request.destination] = {}
        elif older := own.get(request.packet_id):  # it is answered, and waits for its requester
            self.room += older.size
            self._counts.open_requests -= 1
        own[request.packet_id] = request
        self.room -= request.size
        self._counts.open_requests += 1

    def find(self, packet: wire.Publish | wire.Reqack) -> Request | None:
        return self.get(packet.response_destination or "", packet.packet_id)

    def get(self, destination: str, packet_id: int | None) -> Request | None:
        if packet_id is None:
            return None
        self._settle(destination, packet_id)
        own = self.settled.get(destination)
        return own.get(packet_id) if own else None

    def remove(self, request: Request) -> None:
        own = self.settled.get(request.destination)
        if own and own.get(request.packet_id) is request:
            del own[request.packet_id]
            self.room += request.size
            self._counts.open_requests -= 1
            if not own:
                del self.settled[request.destination]

    def charge(self, request: Request, size: int) -> None:
        """Count more bytes, or fewer, for a request whose response is due."""
        request.size += size
        self.room -= size

    def hold(self, request: Request, recipients: tuple[Connection, ...]) -> None:
        self.charge(request, _HOLDING_SIZE * len(recipients))
        for recipient in recipients:
            self.held.setdefault(recipient, {})[request] = None

    def let_go(self, request: Request, recipients: tuple[Connection, ...]) -> None:
        self.charge(request, -_HOLDING_SIZE * len(recipients))
        for recipient in recipients:
            del self.held[recipient][request]
            if not self.held[recipient]:
                del self.held[recipient]
        gone = set(recipients)
        request.recipients = tuple(each for each in request.recipients if each not in gone)

    def surplus(self) -> list[Request]:
        """The requests to drop: first of absent requesters, then of those that use most memory."""
        clients, limit = self._context.clients, self._context.settings.max_total
        holders = [list(own.values()) for own in self.by_destination.values()]
        holders.sort(key=lambda own: (own[0].origin in clients, -sum(each.size for each in own)))
        excess, chosen = limit * (1 - _SHARE_KEPT) - self.room, []
        for request in (each for own in holders for each in own):
            if excess <= 0:
                break
            chosen.append(request)
            excess -= request.size
        return chosen
