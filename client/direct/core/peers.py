"""The connections that this node opens to others, and the signals that go out on them."""

import math
from collections import deque
from collections.abc import Callable, Container
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from tbus.codec import direct as wire
from tbus.spec.protocols.direct.constants import MAX_BODY_BYTES

from ...errors import InvalidPayload, InvalidTopic, TimedOut
from .errors import Ambiguous, Undelivered, log
from .link import Link, Reactor
from .routes import Remote, Route, Routes, Target
from .settings import MAX_PEERS, MAX_STREAMS, Settings
from .waiting import Budget, Changes, Steps, until

_POLL_SECONDS = 0.005  # no event says that bytes have reached a peer


def checked_body(body: object) -> bytes:
    if type(body) is not bytes:
        if not isinstance(body, bytes | bytearray | memoryview):
            raise InvalidPayload(f"a body must be bytes, not {type(body).__name__}")
        body = bytes(body)
    if len(body) > MAX_BODY_BYTES:
        raise InvalidPayload(f"a body has at most {MAX_BODY_BYTES:,} bytes, not {len(body):,}")
    return body


def check_recipients(route: Route, recipients: list[Target], exclusive: bool) -> None:
    if route.topic.wild:
        raise InvalidTopic(f"a message goes to one topic, so {route.topic} may have no *")
    if exclusive and len(recipients) > 1:
        raise Ambiguous(f"{route.topic} has {len(recipients)} recipients, and one was expected")


class Sent(NamedTuple):
    """The tag of a signal."""

    route: Route
    target: Target


class Peer:
    link: Link

    def __init__(self, address: str, is_for_streams: bool = False) -> None:
        self.address, self.is_for_streams = address, is_for_streams
        self.legs: dict[int, Any] = {}  # the requests that it owes an answer, by CorrID
        self.last_signal: Sent | None = None


class Peers:
    """One connection for each remote, so that what goes there keeps its order.

    A stream of replies gets a further one, since nothing behind it is read while its reader rests.
    """

    on_answer: Callable[[Peer, Any], None]
    on_loss: Callable[[Peer, str], None]

    def __init__(self, reactor: Reactor, routes: Routes, settings: Settings) -> None:
        self._reactor, self._routes, self._timeout = reactor, routes, settings.timeout
        self._peers: dict[tuple[Remote, int], Peer] = {}  # 0, or a number for streams
        self._budget = Budget(settings.max_out_bytes)
        self._line: deque[Changes] = deque()  # the signals that wait to be accepted
        self._lost, self._first_loss = 0, ""

    @property
    def links(self) -> list[Link]:
        return [each.link for each in self._peers.values()]

    def to(self, target: Target, is_stream: bool = False) -> Peer:
        """Once something is queued on a new peer's link, `dial_once` must follow."""
        key = target.remote, self._free_stream(target.remote) if is_stream else 0
        if peer := self._peers.get(key):
            peer.link.catch_up()  # a peer that has died has left only this word of it
            if peer.link.is_open:
                return peer
            return self.to(target, is_stream)
        if len(self._peers) >= MAX_PEERS:
            self._make_room()
        peer = self._peers[key] = Peer(target.address, is_stream)
        on_close = partial(self._closed, key)
        peer.link = Link(self._reactor, self._budget, partial(self.on_answer, peer), on_close)
        return peer

    def _free_stream(self, remote: Remote) -> int:
        for number in range(1, MAX_STREAMS):
            if not ((peer := self._peers.get((remote, number))) and peer.legs):
                return number
        return MAX_STREAMS

    def _make_room(self) -> None:
        for peer in self._peers.values():
            if not (peer.legs or peer.link.undelivered()):
                return peer.link.close()
        raise TimedOut(f"{MAX_PEERS:,} connections to other nodes are busy")

    def signal(
        self,
        topic: str,
        body: bytes,
        timeout: float | None,
        exclusive: bool,
        only: Container[int] | None,
    ) -> Steps[int]:  # NODE-9
        """With `only`, it goes to those SubIDs and no others."""
        body, line, ticket = checked_body(body), self._line, Changes()
        deadline = monotonic() + (timeout or self._timeout)
        if not self._routes.is_settled:  # it may be long, so those with a route do not wait for it
            yield from self._routes.known(topic, deadline)
        line.append(ticket)
        try:
            if len(line) > 1:
                self._routes.of(topic)  # so that its lookup runs beside those of the others
                yield from until(ticket, lambda: line[0] is ticket, deadline)
            has_room = self._budget.has_room
            if line[0] is not ticket or not (yield from until(self._budget, has_room, deadline)):
                raise TimedOut(f"a signal was not accepted, since {self._slowest()} is too slow")
            route = yield from self._routes.known(topic, deadline)
            targets = route.subscribers
            if only is not None:
                targets = [each for each in targets if each.sub_id in only]
            check_recipients(route, targets, exclusive)
            for target in targets:
                peer = self.to(target)
                peer.last_signal = Sent(route, target)
                message = wire.Signal(topic=route.elements, sub_id=target.sub_id, body=body)
                peer.link.send(message, peer.last_signal, deadline if timeout else math.inf)
                peer.link.dial_once(target.remote)
            return len(targets)
        finally:
            line.remove(ticket)
            if line:
                line[0].notify()

    def _slowest(self) -> str:
        busy = [each for each in self._peers.values() if each.link.undelivered()]
        slowest = max(busy, key=lambda each: each.link.undelivered(), default=None)
        return f"the node at {slowest.address}" if slowest else "the directory"

    def _closed(self, key: tuple[Remote, int], why: str) -> None:
        peer = self._peers.pop(key)
        if self._routes.directory:
            self._routes.directory.catch_up()
        tags = [each.tag for each in peer.link.queue if isinstance(each.tag, Sent)]
        if not tags and peer.link.was_reset and peer.last_signal:
            tags = [peer.last_signal]
        # A node that has left is owed nothing. The directory withdraws a dead one too.
        has_died = peer.link.was_broken_off
        owed = [each for each in tags if has_died or each.target.key in each.route.targets]
        self._lose(owed, f"the node at {peer.address}: {why}")
        for route, target in {*owed}:
            self._routes.unreachable(route, target)
        self.on_loss(peer, why)

    def _lose(self, signals: list[Sent], where: str) -> None:
        if signals and not self._lost:
            self._first_loss = f"the first was on {signals[0].route.topic}, for {where}"
            log.warning("signals are being lost; %s", self._first_loss)
        self._lost += len(signals)

    def flush(self, timeout: float | None) -> Steps[None]:
        """Without a timeout, it goes on for as long as there is progress."""
        limit = monotonic() + (timeout or self._timeout)
        least, pause = math.inf, _POLL_SECONDS
        while True:
            for link in self.links:
                link.catch_up()
            signalled = (each for each in self._peers.values() if each.last_signal)
            if not (left := sum(each.link.undelivered() for each in signalled)):
                break
            if left < least and not timeout:
                least, limit = left, monotonic() + self._timeout
            if monotonic() >= limit:
                raise TimedOut(f"{self._slowest()} has not taken all its signals")
            yield Changes(), monotonic() + pause
            pause = min(2 * pause, 10 * _POLL_SECONDS)
        for peer in self._peers.values():
            peer.last_signal = None
        self.report_losses()

    def report_losses(self) -> None:
        lost, self._lost = self._lost, 0
        if lost:
            raise Undelivered(f"signals may be lost ({lost:,} known of); {self._first_loss}")

    def tick(self, now: float) -> None:
        for peer in [*self._peers.values()]:
            late = [each.tag for each in peer.link.tick(now) if isinstance(each.tag, Sent)]
            self._lose(late, f"the node at {peer.address}: its time was up")

    def close(self) -> None:
        while self._peers:
            link = next(iter(self._peers.values())).link
            link.was_reset = link.undelivered() > 0
            link.close("this node closed before it had taken them")
        self._budget.notify()
