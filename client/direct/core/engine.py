"""The parts of a node, put together."""

import inspect
import math
from contextvars import ContextVar
from socket import socket
from time import monotonic

from tbus.codec import direct as wire
from tbus.codec.direct_stream import ticks

from ...errors import Disconnected, TimedOut
from .calls import Call, Calls
from .errors import Undelivered
from .inbox import Inbox, Runner
from .link import Reactor
from .messages import Handler, Lane, Subscription
from .peers import Peers
from .registration import Registration
from .routes import Routes, Target, parsed
from .settings import TICK_SECONDS, Endpoint, Settings, checked_seconds
from .waiting import Changes, Steps, deadline_after, until

handling: ContextVar["Engine | None"] = ContextVar("handling", default=None)  # in a handler


class Engine:
    """It serves one connection, from `connect` to `close`."""

    def __init__(self, settings: Settings, reactor: Reactor, runner: Runner) -> None:
        self._settings = settings
        self.routes = Routes(str(settings.directory))
        self.peers = Peers(reactor, self.routes, settings)
        self.calls = Calls(self.routes, self.peers, settings)
        self.inbox = Inbox(reactor, runner, settings)
        self.registration = Registration(reactor, settings, self.routes, self.inbox)
        self.ended = Changes()

    def connect(self, endpoints: list[Endpoint]) -> Steps[None]:
        try:
            yield from self.registration.connect(endpoints)
        except BaseException:
            self.abort()
            raise

    def sockets(self) -> list[socket]:
        links = *self.registration.links, *self.peers.links, *self.inbox.links
        dialled = (each.sock for each in links if hasattr(each, "sock"))
        return [*self.registration.listeners.sockets, *dialled]

    def tick(self) -> None:
        now = monotonic()
        self.registration.tick(now)
        self.routes.tick(now)
        self.peers.tick(now)
        self.calls.tick(now)
        for link in [*self.inbox.links]:
            link.tick(now)

    def signal(
        self, topic: str, body: bytes, timeout: float | None, exclusive: bool, local: bool
    ) -> Steps[int]:
        only = self.inbox.subscriptions if local else None
        return self.peers.signal(topic, body, _checked(timeout), exclusive, only)

    def call(
        self,
        topic: str,
        body: bytes,
        timeout: float | None,
        multi_target: bool = False,
        multi_result: bool = False,
    ) -> Call:
        seconds = _checked(timeout) or self._settings.timeout
        return Call(topic, body, seconds, multi_target, multi_result)

    def lookup(self, topic: str) -> Steps[list[Target]]:
        route = yield from self.routes.known(topic, monotonic() + self._settings.timeout)
        return [*route.providers, *route.subscribers]

    def subscribe(
        self,
        topic: str,
        handler: Handler | None,
        *,
        request: bool,
        exclusive: bool,
        no_subtopics: bool,
        priority: int = 0,
        persist: float = 0,
        concurrency: int = 1,
    ) -> Steps[Subscription]:
        is_generator = inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler)
        if handler is not None and (is_generator or not callable(handler)):
            raise TypeError("a handler is a function that takes a message, and not a generator")
        if not self._settings.listens:
            raise ValueError("a node with listen=False cannot subscribe")
        if not (isinstance(priority, int) and -(1 << 15) <= priority < 1 << 15):
            raise ValueError(f"a priority is a whole number from -32768 to 32767, not {priority!r}")
        if not (persist >= 0 and concurrency >= 1):
            raise ValueError("persist must be at least 0, and concurrency at least 1")
        if self.inbox.is_closing:
            raise Disconnected("the node is not connected")
        asked = wire.Subscribe(
            exclusive=exclusive,
            no_subtopic=no_subtopics,
            request=request,
            topic=parsed(topic).to_wire(),
            sub_id=self.inbox.new_sub_id(),
            priority=priority,
            timeout=ticks(persist),
        )
        lane = Lane(handler, concurrency) if request else self.inbox.lane_for_signals(handler)
        subscription = Subscription(asked, lane)
        yield from self.registration.subscribe(subscription)
        return subscription

    def wait_closed(self, timeout: float | None) -> Steps[bool]:
        return until(self.ended, lambda: self.routes.is_closed, deadline_after(timeout))

    def close(self, timeout: float | None) -> Steps[None]:
        """Leaves, finishes what has arrived, and then sends what is queued."""
        if self.inbox.is_closing:
            if handling.get() is not self:
                yield from self.wait_closed(None)
            return
        seconds = _checked(timeout) or self._settings.timeout
        try:
            self.inbox.is_closing = True
            yield from self.registration.leave()
            yield from self._finish_work(seconds, is_strict=timeout is not None)
            yield from self.peers.flush(timeout)
            yield from self.registration.leave_relay()
        except TimedOut:
            pass  # it is counted below
        finally:
            unfinished = self.abort()
        self.peers.report_losses()
        if unfinished:
            raise Undelivered(f"the node closed with {unfinished:,} messages not handled")

    def _finish_work(self, seconds: float, is_strict: bool) -> Steps[None]:
        """Unless it is strict, the time begins again whenever there is less left than ever."""
        inbox, least, limit = self.inbox, math.inf, monotonic() + seconds
        own = handling.get() is self  # a handler that closes cannot wait for itself
        while monotonic() < limit:
            for link in [*inbox.links]:
                link.catch_up()
            left = inbox.running - own + sum(bool(each.on_done) for each in self.calls.open)
            left += sum(link.undelivered() for link in inbox.links)
            if not left:
                return
            if (left := left + self._unhandled()) < least and not is_strict:
                least, limit = left, monotonic() + seconds
            yield inbox.idle, min(limit, monotonic() + TICK_SECONDS / 5)

    def _unhandled(self) -> int:
        lanes = {each._lane for each in self.inbox.subscriptions.values()}
        return sum(len(lane.queue) for lane in lanes if lane.handler is not None)

    def abort(self) -> int:
        """Returns how many messages were left for handlers."""
        own = handling.get() is self
        unfinished = 0 if own else self._unhandled() + self.inbox.running
        self.routes.is_closed = self.inbox.is_closing = True
        self.calls.close()
        self.inbox.close()
        self.peers.close()
        self.registration.close()
        self.routes.set_directory(None)
        self.ended.notify()
        return unfinished


def _checked(timeout: float | None) -> float | None:
    return None if timeout is None else checked_seconds(timeout)
