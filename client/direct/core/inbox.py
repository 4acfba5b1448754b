"""This node's subscriptions, and the signals and requests that arrive for them."""

import itertools
import secrets
from collections.abc import Hashable
from functools import lru_cache
from time import monotonic
from typing import Any, Protocol
from weakref import WeakValueDictionary

from tbus.codec import direct as wire
from tbus.spec.protocols.direct.constants import FAREWELL, MAX_MESSAGE_BYTES, TICKS_PER_SECOND
from tbus.spec.protocols.direct.topics import Topic

from ...errors import Disconnected, Refused, TimedOut
from .errors import log
from .link import Link, Reactor, Violation
from .messages import Handler, Lane, Message, Subscription
from .peers import checked_body
from .settings import MAX_SUBSCRIPTIONS, Settings
from .waiting import Budget, Changes, Steps, deadline_after, until

_MOST_STALL_SECONDS = 60  # for which a requester that does not read can hold up a handler


class Runner(Protocol):
    """The threaded node or the asyncio node."""

    def _perform(self, steps: Steps[Any]) -> Any:
        """Begins the steps now. Returns their result, or an awaitable of it."""

    def _start_handler(self, lane: Lane) -> None:
        """Later, it calls the handler with each `Inbox.next_message`, and `Inbox.finish`."""


@lru_cache(maxsize=4096)
def _named(elements: tuple[str, ...]) -> tuple[Topic, str]:
    topic = Topic.from_wire(elements)
    if topic.wild:
        raise ValueError("a message's topic has no *")
    return topic, str(topic)


class Inbox:
    def __init__(self, reactor: Reactor, runner: Runner, settings: Settings) -> None:
        self._reactor, self._runner, self._limit = reactor, runner, settings.max_out_bytes
        self.subscriptions: dict[int, Subscription] = {}
        self._lanes: WeakValueDictionary[Handler, Lane] = WeakValueDictionary()
        self.links: dict[Link, int] = {}  # each with the number of its unanswered requests
        self.running = 0  # handlers
        self.idle = Changes()
        self.is_closing = False
        # They begin anywhere, so that an old route to this port is unlikely to fit. NODE-8
        self._sub_ids = itertools.count(secrets.randbits(31))

    def new_sub_id(self) -> int:
        if len(self.subscriptions) >= MAX_SUBSCRIPTIONS:
            raise Refused(f"a node has at most {MAX_SUBSCRIPTIONS:,} subscriptions")
        while (sub_id := next(self._sub_ids) & 0xFFFFFFFF) in self.subscriptions:
            pass
        return sub_id

    def lane_for_signals(self, handler: Handler | None) -> Lane:
        """A handler of several subscriptions gets the signals of all in their order of arrival."""
        lane = Lane(handler, 1)
        if handler is None or not isinstance(handler, Hashable):
            return lane
        return self._lanes.setdefault(handler, lane)

    def new_link(self) -> Link:
        """For a connection on which messages arrive."""
        link: Link = Link(
            self._reactor,
            Budget(self._limit),
            lambda arrived: self._receive(link, arrived),
            lambda _: self._forget(link),
        )
        self.links[link] = 0
        return link

    def _forget(self, link: Link) -> None:
        del self.links[link]

    def _receive(self, link: Link, arrived: wire.Packet) -> None:  # NODE-5, NODE-7, NODE-8
        if not isinstance(arrived, wire.Signal | wire.Request):
            raise Violation(f"a {arrived.NAME} is not allowed here")
        subscription, text = self._addressee(arrived)
        self.links[link] += isinstance(arrived, wire.Request)
        if isinstance(arrived, wire.Request) and (self.is_closing or not subscription):
            return self._answer(link, wire.NoReply(no_sub=True, corr_id=arrived.corr_id))
        if not subscription:
            return
        message = Message(self, subscription, link, text, arrived.body)
        if isinstance(arrived, wire.Request):
            message.multi, message._corr_id, message._is_open = arrived.multi, arrived.corr_id, True
            if arrived.timeout:
                message._deadline = monotonic() + arrived.timeout / TICKS_PER_SECOND
        lane = subscription._lane
        lane.put(message)
        if lane.handler is None:
            lane.notify()
        elif lane.running < lane.concurrency:
            lane.running += 1
            self.running += 1
            self._runner._start_handler(lane)

    def _addressee(self, arrived: wire.Signal | wire.Request) -> tuple[Subscription | None, str]:
        try:
            topic, text = _named(tuple(arrived.topic))
        except ValueError:
            return None, ""
        found = self.subscriptions.get(arrived.sub_id)
        fits = found and found._asked.request == isinstance(arrived, wire.Request)
        return (found if found and fits and found._topic.covers(topic) else None), text

    def _answer(self, link: Link, answer: wire.Reply | wire.NoReply) -> None:
        if link.budget.used > 2 * self._limit + MAX_MESSAGE_BYTES:
            link.close()  # those who could not wait for room have gone too far
        if link.is_open:
            self.links[link] -= isinstance(answer, wire.NoReply) or answer.last
            link.send(answer)

    def next_message(self, lane: Lane) -> Message | None:
        while lane.queue:
            message = lane.take()
            if message.is_canceled:
                self._answer(message._link, wire.NoReply(error=True, corr_id=message._corr_id))
            elif message._subscription._is_active or lane.handler is None:
                return message
        return None

    def receive(self, subscription: Subscription, seconds: float | None) -> Steps[Message]:
        lane, deadline = subscription._lane, deadline_after(seconds)
        if lane.handler is not None:
            raise ValueError(f"the messages of {subscription.topic} go to its handler")
        while (message := self.next_message(lane)) is None:
            if not subscription._is_active:
                raise Disconnected(f"the subscription to {subscription.topic} has ended")
            if monotonic() >= deadline:
                raise TimedOut(f"nothing came on {subscription.topic} in {seconds:g} s")
            yield lane, deadline
        return message

    def finish(self, message: Message, result: object) -> Steps[None]:  # NODE-6
        """After a handler has returned or raised `result`. Every request is answered by now."""
        try:
            if isinstance(result, BaseException):
                raise result
            if message._is_open:
                yield from self._reply(message, result, False)
        except GeneratorExit:
            raise
        except BaseException as error:  # even sys.exit() must not stop the queue for good
            if not (message.is_canceled and isinstance(error, Disconnected)):
                log.error("the handler of %s failed", message.topic, exc_info=error)
            if message._is_open:
                yield from self._reply(message, None, False, error=True)

    def handler_ended(self, lane: Lane) -> None:
        lane.running -= 1
        self.running -= 1
        self.idle.notify()

    def answer(self, message: Message, body: bytes | None, more: bool, error: bool) -> Any:
        return self._runner._perform(self._reply(message, body, more, error))

    def _reply(
        self, message: Message, body: object, more: bool, error: bool = False
    ) -> Steps[None]:
        if not message._is_open:
            raise ValueError(f"this message on {message.topic} is a signal, or has its last reply")
        if more and not message.multi:
            raise ValueError(f"this request on {message.topic} takes only one reply")
        if more and message.is_canceled:
            raise Disconnected(f"the requester of {message.topic} no longer waits")
        link, corr_id = message._link, message._corr_id
        if body is None and not more:
            self._answer(link, wire.NoReply(error=error, corr_id=corr_id))
        else:
            self._answer(link, wire.Reply(last=not more, corr_id=corr_id, body=checked_body(body)))
        message._is_open = more
        if not link.budget.has_room():
            deadline = min(message._deadline, monotonic() + _MOST_STALL_SECONDS)
            if not (yield from until(link.budget, link.budget.has_room, deadline)):
                link.close()

    def remove(self, subscription: Subscription) -> None:
        """Its waiting requests are sent back. Its signals are dropped, or left for `receive`."""
        self.subscriptions.pop(subscription._asked.sub_id, None)
        subscription._is_active, lane = False, subscription._lane
        while lane.queue and subscription._asked.request:
            message = lane.take()
            self._answer(message._link, wire.NoReply(no_sub=True, corr_id=message._corr_id))
        if lane.handler is None:
            lane.release_links()
        lane.notify()
        subscription._changes.notify()

    def close(self) -> None:
        for subscription in [*self.subscriptions.values()]:
            self.remove(subscription)
        for link, unanswered in [*self.links.items()]:
            link.close() if unanswered else link.refuse(FAREWELL)
