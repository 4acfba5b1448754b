"""A bounded cache of where messages went, so that later ones with the same head skip decoding."""

from .connection import Route

_BUDGET = 32 * 1024 * 1024
_ENTRY_SIZE = 200
_TARGET_SIZE = 8


class RouteCache:
    """Routes by the raw bytes before the payload, separate for each kind of sender.

    A head is remembered only after a packet with it was decoded and passed on unchanged, so a
    hit also proves that the packet is well-formed and legal. Senders with other rights get a dict
    of their own as `Connection.routes`, which is counted and cleared with the rest.
    """

    def __init__(self) -> None:
        self.from_clients: dict[bytes, Route] = {}
        self.from_neighbors: dict[bytes, Route] = {}
        self._filled: dict[int, dict[bytes, Route]] = {}
        self._size = 0

    def remember(self, routes: dict[bytes, Route], head: bytes, route: Route) -> None:
        size = _ENTRY_SIZE + len(head) + _TARGET_SIZE * len(route.targets)
        if self._size + size > _BUDGET:
            self.clear()
        self._size += size
        self._filled[id(routes)] = routes
        routes[head] = route

    def clear(self) -> None:
        """Call this whenever a subscription or a neighbour comes or goes."""
        while self._filled:
            self._filled.popitem()[1].clear()
        self._size = 0
