"""The cache of who takes which topic.

While the directory is away, a route is used however old it is. When the directory is back, its
first answers lack the nodes that have not yet returned. So what a route had before is *inherited*
until those nodes have had their time (NODE-16). A new topic has nothing to inherit, so its lookup
waits until the directory has *settled*.
"""

import math
from collections import deque
from collections.abc import Callable
from functools import cached_property
from time import monotonic
from typing import NamedTuple

from tbus.codec import direct as wire
from tbus.spec.protocols.direct.constants import RETURN_SECONDS, TICKS_PER_SECOND
from tbus.spec.protocols.direct.topics import Topic
from tbus.spec.protocols.direct.trie import Trie

from ...errors import Disconnected, InvalidTopic, TimedOut
from .link import Link, Violation, endpoints_of
from .settings import MAX_ROUTES, Endpoint
from .waiting import Changes, Steps

_PATIENCE_SECONDS = 1  # with a silent directory, if there is an old route to go by
_SETTLING_SECONDS = 1  # our nodes try again at least every 0.6 s

Answer = wire.RplSub | wire.RplUnsub | wire.Cache | wire.ReplyExact
Remote = tuple[Endpoint, ...]
Key = tuple[Topic, int, Remote]


class Target(NamedTuple):
    """Some node's subscription."""

    topic: Topic
    sub_id: int
    remote: Remote
    is_provider: bool
    priority: int

    @property
    def key(self) -> Key:
        return self[:3]

    @property
    def rank(self) -> tuple[int, int, bool]:
        """The lowest is the best. NODE-10"""
        return -self.priority, -len(self.topic.key), self.topic.wild

    @property
    def address(self) -> str:
        return str(self.remote[-1]) if self.remote else "no address"


def parsed(text: str) -> Topic:
    if not isinstance(text, str):
        raise InvalidTopic(f"a topic must be a str, not {type(text).__name__}")
    try:
        return Topic.parse(text)
    except ValueError as error:
        raise InvalidTopic(str(error)) from None


class Route(Changes):
    def __init__(self, topic: Topic) -> None:
        super().__init__()
        self.topic, self.elements = topic, topic.to_wire()
        self.targets: dict[Key, Target] = {}
        self.answers = 0
        self.valid_until = -math.inf
        self.asked_at: float | None = None  # while an answer is on its way
        self.unconfirmed: set[Key] = set()  # by that answer, so far
        self.inherited: dict[tuple[Topic, int], set[Key]] = {}  # by topic and SubID
        self.turn = 0  # among equal providers

    @cached_property
    def subscribers(self) -> list[Target]:
        return [each for each in self.targets.values() if not each.is_provider]

    @cached_property
    def providers(self) -> list[Target]:
        found = (each for each in self.targets.values() if each.is_provider)
        return sorted(found, key=lambda each: each.rank)

    def put(self, key: Key, target: Target | None) -> None:
        if target:
            self.targets[key] = target
        else:
            self.targets.pop(key, None)
        self.unconfirmed.discard(key)
        for name in "subscribers", "providers":
            vars(self).pop(name, None)


class Routes:
    def __init__(self, directory_name: str) -> None:
        self.directory: Link | None = None  # while it is there
        self._name = directory_name
        self._routes: dict[str, Route] = {}  # the oldest first
        self._trie: Trie[Route] = Trie()
        self._asked: deque[Route] = deque()
        self._inherit_until = -math.inf
        self._asked_exactly: deque[Callable[[list[wire.Match]], object]] = deque()
        self._settles_at = -math.inf
        self.is_settled = self.is_closed = False

    def of(self, text: str) -> Route:
        """As current as it can be without waiting. If it has expired, the directory is asked."""
        if self.directory:
            self.directory.catch_up()  # NODE-12
        route = (isinstance(text, str) and self._routes.get(text)) or self._add(text)
        is_due = route.asked_at is None and route.valid_until <= (now := monotonic())
        if is_due and self.directory and (route.answers or self.is_settled):
            route.asked_at, route.unconfirmed = now, {*route.targets}
            self._asked.append(route)
            self.directory.send(wire.Lookup(topic=route.elements))
        return route

    def _add(self, text: str) -> Route:
        route = Route(parsed(text))
        if len(self._routes) >= MAX_ROUTES:
            idle = (it for it, each in self._routes.items() if each.asked_at is None)
            if (oldest := next(idle, None)) is None:
                raise TimedOut(f"the directory has left {MAX_ROUTES:,} lookups unanswered")
            gone = self._routes.pop(oldest)
            self._trie.remove(gone.topic, gone)
            gone.notify()
        self._routes[text] = route
        self._trie.add(route.topic, route)
        return route

    def known(self, text: str, deadline: float) -> Steps[Route]:  # NODE-13
        while True:
            if self.is_closed:
                raise Disconnected("the node is not connected")
            route = self.of(text)
            limit, answers = deadline, route.answers
            if answers and route.asked_at is None:
                return route
            if answers and route.asked_at is not None:
                if monotonic() >= (limit := min(deadline, route.asked_at + _PATIENCE_SECONDS)):
                    return route
            elif monotonic() >= deadline:
                if self.directory:
                    raise TimedOut(f"the directory at {self._name} did not say who takes {text}")
                raise Disconnected(f"the directory at {self._name} is away, and {text} is new")
            yield route, limit
            if route.answers > answers and route.valid_until <= monotonic() and not self.is_closed:
                return route  # an answer for one use

    def ask_who_is_live(self, topic: Topic, then: Callable[[list[wire.Match]], object]) -> None:
        """Which providers are not held. `then` is not called if the directory is lost."""
        if self.directory:
            self._asked_exactly.append(then)
            self.directory.send(
                wire.LookupExact(request=True, corr_id=0, topic=topic.to_wire(), timeout=0, max=0)
            )

    def receive(self, message: Answer) -> None:
        if isinstance(message, wire.ReplyExact):
            if self._asked_exactly:
                self._asked_exactly.popleft()(message.matches)
            return
        try:
            topic = Topic.from_wire(message.topic)
        except ValueError as error:
            raise Violation(str(error)) from None
        if isinstance(message, wire.Cache):
            # Answers come in order. One that covers more than was asked counts only for that.
            if self._asked and topic.covers(self._asked[0].topic):
                self._answered(self._asked.popleft(), message.expire / TICKS_PER_SECOND)
            return
        key = topic, message.sub_id, endpoints_of(message.remote)
        target = None
        if isinstance(message, wire.RplSub):
            target = Target(*key, message.request, message.priority)
        for route in self._trie.overlapping(topic):
            alike = route.inherited.get(key[:2], set())
            if target and len(alike) == 1:  # the same node, perhaps on a new port of the relay
                route.put(alike.pop(), None)
            alike.discard(key)
            route.put(key, target)

    def _answered(self, route: Route, seconds: float) -> None:
        route.valid_until = (route.asked_at or 0) + seconds
        if monotonic() >= self._inherit_until:
            route.inherited = {}
        elif route.inherited:
            route.valid_until = min(route.valid_until, self._inherit_until)
        for key in route.unconfirmed - set().union(*route.inherited.values()):
            route.put(key, None)
        route.answers, route.asked_at = route.answers + 1, None
        route.notify()

    def unreachable(self, route: Route, target: Target) -> None:
        """No update will ever withdraw an inherited target, so a failure to reach it does."""
        if self.directory and target.key in (alike := route.inherited.get(target.key[:2], set())):
            alike.remove(target.key)
            route.put(target.key, None)

    def set_directory(self, directory: Link | None) -> None:
        self.directory, self._inherit_until = directory, monotonic() + RETURN_SECONDS
        self.is_settled = bool(directory) and self._settles_at == -math.inf  # the first time
        self._settles_at = monotonic() + _SETTLING_SECONDS if directory else math.inf
        self._asked.clear()
        self._asked_exactly.clear()
        for route in self._routes.values():
            route.valid_until, route.asked_at = -math.inf, None
            route.inherited = {}
            for key in route.targets:
                route.inherited.setdefault(key[:2], set()).add(key)
            route.notify()

    def tick(self, now: float) -> None:
        if self.directory and not self.is_settled and now >= self._settles_at:
            self.is_settled = True
            for route in self._routes.values():
                route.notify()
