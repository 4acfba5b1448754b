"""The requests that this node has made. Each provider that is asked is one *leg* of a call."""

import itertools
import math
from collections import deque
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import NamedTuple

from tbus.codec import direct as wire
from tbus.codec.direct_stream import ticks

from ...errors import Disconnected, NoResponder, ResponderGone, TBusError, TimedOut
from .errors import NoReply
from .link import Link, Violation
from .peers import Peer, Peers, check_recipients, checked_body
from .routes import Key, Route, Routes, Target
from .settings import MAX_IN_BYTES, Settings
from .waiting import OVERHEAD, Changes, Steps, until


class Reply(NamedTuple):
    body: bytes
    provider: Target
    is_last: bool  # of those from this provider


class Call(Changes):
    def __init__(
        self, topic: str, body: bytes, seconds: float, multi_target: bool, multi_result: bool
    ) -> None:
        super().__init__()
        self.topic, self.body = topic, checked_body(body)
        self.seconds, self.deadline = seconds, monotonic() + seconds
        self.multi_target, self.multi_result = multi_target, multi_result
        self.legs: dict[int, Peer] = {}
        self.tried: set[Key] = set()
        self.replies: deque[Reply] = deque()
        self.has_replies = False
        self.unread = 0  # bytes
        self.held: set[Link] = set()  # until those are read
        self.error: TBusError | None = None
        self.is_done = False
        self.is_attended = False  # its caller will read the reply from the socket
        self.on_done: Callable[[Call], None] | None = None

    def abandon(self) -> None:
        """It ends at the next tick. The garbage collector may call this, in any thread."""
        self.deadline = -math.inf


class _Leg(NamedTuple):
    call: Call
    route: Route
    target: Target


class Calls:
    def __init__(self, routes: Routes, peers: Peers, settings: Settings) -> None:
        self._routes, self._peers, self._settings = routes, peers, settings
        self.open: dict[Call, None] = {}
        self._bytes = 0  # of their bodies, which are kept for another provider
        self._room = Changes()
        self._corr_ids = itertools.count(1)
        peers.on_answer, peers.on_loss = self._answered, self._lost

    def _has_room(self) -> bool:
        most = self._settings
        return len(self.open) < most.max_requests and self._bytes < most.max_out_bytes

    def start(self, call: Call, exclusive: bool) -> Steps[None]:
        try:
            while True:
                route = yield from self._routes.known(call.topic, call.deadline)
                if self._has_room():
                    return self._send(call, route, exclusive)
                if not (yield from until(self._room, self._has_room, call.deadline)):
                    raise TimedOut(f"a request was not sent, as {len(self.open):,} are unanswered")
        finally:
            self._offer_room()

    def _offer_room(self) -> None:
        if self._room.wakers and self._has_room():
            self._room.notify_first()

    def _send(self, call: Call, route: Route, exclusive: bool) -> None:
        check_recipients(route, route.providers, exclusive)
        if not route.providers:
            raise NoResponder(f"nobody provides {call.topic}")
        self.open[call] = None
        self._bytes += len(call.body)
        if call.multi_target:
            call.legs[0] = Peer("")  # a stand-in, so that it does not end before all are asked
            for target in route.providers:
                self._ask(call, route, target)
            call.legs.pop(0, None)
            self._go_on(call, route)
        else:
            self._ask(call, route, _best(route, route.providers))
        call.is_attended = False

    def _ask(self, call: Call, route: Route, target: Target) -> None:
        call.tried.add(target.key)
        try:
            peer = self._peers.to(target, call.multi_result)
        except TimedOut as error:
            return self.end(call, error)
        if call.is_done:
            return peer.link.dial_once(target.remote)
        while not (corr_id := next(self._corr_ids) & 0xFFFFFFFF) or corr_id in peer.legs:
            pass
        peer.legs[corr_id], call.legs[corr_id] = _Leg(call, route, target), peer
        request = wire.Request(
            multi=call.multi_result,
            topic=route.elements,
            sub_id=target.sub_id,
            corr_id=corr_id,
            timeout=ticks(call.deadline - monotonic()) or 1 if call.seconds < math.inf else 0,
            body=call.body,
        )
        peer.link.send(request, corr_id, call.deadline)
        peer.link.dial_once(target.remote)
        if not call.is_attended:
            peer.link.watch()

    def _answered(self, peer: Peer, answer: wire.Packet) -> None:  # NODE-11
        if not isinstance(answer, wire.Reply | wire.NoReply):
            raise Violation(f"a {answer.NAME} is no answer")
        if (leg := peer.legs.get(answer.corr_id)) is None:
            return  # its time was up
        call = leg.call
        if isinstance(answer, wire.NoReply):
            del peer.legs[answer.corr_id], call.legs[answer.corr_id]
            return self._declined(leg, answer)
        is_last = answer.last or not call.multi_result
        call.replies.append(Reply(answer.body, leg.target, is_last))
        call.has_replies = True
        call.unread += len(answer.body) + OVERHEAD
        if not is_last and call.unread > MAX_IN_BYTES:
            call.held.add(peer.link)
            peer.link.hold(call, True)
        if is_last:
            del peer.legs[answer.corr_id], call.legs[answer.corr_id]
            self._served(call)
        call.notify()

    def _served(self, call: Call) -> None:
        if not call.legs:
            self.end(call, call.error if call.multi_target else None)

    def _declined(self, leg: _Leg, answer: wire.NoReply) -> None:
        call, route, target = leg
        if call.multi_result and not (answer.no_sub or answer.error):
            return self._served(call)  # it has nothing more
        how = "no longer serves" if answer.no_sub else "gave no reply to"
        how = "failed on" if answer.error else how
        why = f"the provider at {target.address} {how} {call.topic}"
        error = NoReply(why, no_sub=answer.no_sub, error=answer.error)
        if call.multi_target:
            call.error = call.error or error
            self._go_on(call, route)
        elif answer.no_sub and not call.has_replies:  # it has done nothing, so another may
            call.error = error
            self._routes.unreachable(route, target)
            self._go_on(call, route)
            if not (call.legs or call.is_done):
                self._routes.ask_who_is_live(route.topic, partial(self._end_unless_held, leg))
        else:
            self.end(call, error)

    def _end_unless_held(self, leg: _Leg, live: list[wire.Match]) -> None:
        """A provider that is restarting has no subscription for a while, and is worth a wait."""
        if not leg.call.legs and any(each.sub_id == leg.target.sub_id for each in live):
            self.end(leg.call, leg.call.error)

    def _lost(self, peer: Peer, why: str) -> None:  # NODE-15
        unsent = {*peer.legs} if peer.link.said_farewell else {it.tag for it in peer.link.queue}
        while peer.legs:
            corr_id, (call, route, target) = peer.legs.popitem()
            del call.legs[corr_id]
            how = "cannot be reached" if corr_id in unsent else "has gone"
            error = ResponderGone(f"the provider of {call.topic} at {peer.address} {how}: {why}")
            if call.multi_target:
                call.error = call.error or error
            elif corr_id not in unsent:  # it may have been served, so it is not sent again
                self.end(call, error)
                continue
            else:
                call.error = error
            self._routes.unreachable(route, target)
            self._go_on(call, route)

    def _go_on(self, call: Call, route: Route) -> None:
        """After a leg has ended. A call that is left open with no leg is tried at each tick."""
        if call.legs or call.is_done:
            return
        untried = [each for each in route.providers if each.key not in call.tried]
        if untried and not call.multi_target and not self._routes.is_closed:
            return self._ask(call, route, _best(route, untried))
        # A provider that the directory still lists is held, and may come back. DIR-15
        if call.multi_target or not (route.providers and self._routes.directory):
            self.end(call, call.error)

    def tick(self, now: float) -> None:
        self._offer_room()
        for call in [*self.open]:
            if now >= call.deadline:
                self._time_out(call)
            elif not call.legs and not call.is_done:
                call.tried.clear()
                self._go_on(call, self._routes.of(call.topic))

    def _time_out(self, call: Call) -> None:
        why = f"no {'further ' * call.has_replies}reply to {call.topic} came in {call.seconds:g} s"
        self.end(call, TimedOut(f"{why}; {call.error}" if call.error else why))

    def next_reply(self, call: Call) -> Steps[Reply | None]:
        """None after the last. An error comes after all the replies that did arrive."""
        while not call.replies:
            if call.is_done:
                if call.error:
                    raise call.error
                return None
            if monotonic() >= call.deadline:
                self._time_out(call)
            else:
                yield call, call.deadline
        reply = call.replies.popleft()
        if call.held and not call.replies:
            self._release(call)
        call.unread -= len(reply.body) + OVERHEAD
        return reply

    def only_reply(self, call: Call) -> Steps[bytes]:
        try:
            reply = yield from self.next_reply(call)
        finally:
            self.end(call, None)  # if the wait was interrupted
        assert reply
        return reply.body

    def _release(self, call: Call) -> None:
        while call.held:
            call.held.pop().hold(call, False)

    def end(self, call: Call, error: TBusError | None) -> None:
        if call.is_done:
            return
        call.is_done, call.error = True, error
        while call.legs:
            corr_id, peer = call.legs.popitem()
            peer.legs.pop(corr_id, None)
            if peer.is_for_streams and not peer.legs:
                peer.link.close()  # the only way to tell its provider to stop
        self._release(call)
        del self.open[call]
        self._bytes -= len(call.body)
        self._offer_room()
        call.notify()
        if call.on_done:
            call.on_done(call)

    def close(self) -> None:
        for call in [*self.open]:
            self.end(call, Disconnected(f"the node closed before {call.topic} had answered"))


def _best(route: Route, providers: list[Target]) -> Target:
    """Those that are equally good take turns."""
    if len(providers) == 1:
        return providers[0]
    equals = [each for each in providers if each.rank == providers[0].rank]
    route.turn += 1
    return equals[route.turn % len(equals)]
