"""Getting one filter's results to its subscribers, or notices of why there are none (OP-19)."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tbus.codec import wire
from tbus.spec.protocols.tbus.extensions.operators import NO_RESULT_PREFIX
from tbus.spec.protocols.tbus.extensions.operators.syntax import delivers

from ...core.connection import Connection
from ...core.context import Context
from ...core.labels import labelled, wants_labels
from ...core.timers import Timer
from .payloads import quoted

# A subscriber gets this many notices at once, and then one in each interval.
_NOTICE_BURST, _NOTICE_SECONDS = 20, 10
_MAX_UNDELIVERED = 64 * 1024  # bytes kept for an absent subscriber
_MESSAGE_OVERHEAD = 64
_INCOMPLETE = (
    "the statistic lacks the readings from before an interruption, such as a restart of the"
    " broker; wait until they no longer count, or unsubscribe and subscribe to do without them"
)


@dataclass(slots=True)
class _Message:
    topic: str
    payload: bytes
    frames: dict[bool, bytes] = field(default_factory=dict)  # by whether they have a label


@dataclass(slots=True, eq=False)
class Subscription:
    """One client id's subscription to a filter. It outlasts the connection for a while (OP-23)."""

    filter: str
    client_id: str
    client: Connection | None = None
    has_unsubscribed: bool = False
    expects_history: bool = False  # it is older than the computation
    # The client's other filters with these operators, and the last topic that none of them takes.
    overlapping: list[str] = field(default_factory=list)
    clear_topic: str | None = None
    undelivered: list[_Message] = field(default_factory=list)
    undelivered_size: int = 0
    is_overrun: bool = False
    has_result: bool = False  # the last thing that it got is one
    notices_until: float = 0.0  # when those sent so far would have ended, at one an interval
    held_notice: str = ""
    held_notices: int = 0
    timer: Timer | None = None


class Subscribers:
    def __init__(self, context: Context, topic_filter: str, notice_topic: str) -> None:
        self.present: dict[str, Subscription] = {}  # by client id
        self.absent: dict[str, Subscription] = {}
        self._context = context
        self._timers = context.timers
        self._filter = topic_filter
        self._notice_topic = notice_topic

    def join(self, subscription: Subscription, client: Connection) -> None:
        self.absent.pop(subscription.client_id, None)
        self.present[subscription.client_id] = subscription
        subscription.client, subscription.is_overrun = client, False
        if subscription.undelivered:
            self._flush_in(0, subscription)

    def leave(self, subscription: Subscription) -> None:
        self.absent[subscription.client_id] = self.present.pop(subscription.client_id)
        self._timers.cancel(subscription.timer)
        subscription.client = subscription.timer = None
        subscription.overlapping, subscription.held_notices = [], 0

    def pass_on(self, topic: str, payload: bytes) -> None:
        """An input that has passed the rules."""
        message = _Message(topic, payload)
        for each in self.present.values():
            self._send_result(each, message)

    def report(self, topic: str, payload: bytes, *, is_whole: bool, is_kept: bool = False) -> None:
        """A statistic. Unless `is_whole`, it began less than its window or period ago."""
        message = _Message(topic, payload)
        for each in self.present.values():
            if each.expects_history and not is_whole:
                self._explain(each, _INCOMPLETE)
                continue
            if each.timer:
                self._flush(each)  # a notice must not come behind the result that ends its cause
            each.has_result = self._send_result(each, message)
        for each in self.absent.values() if is_kept else ():
            is_withheld = each.expects_history and not is_whole
            self._keep_for(each, self._notice(_INCOMPLETE) if is_withheld else message)

    def explain(self, why: str) -> None:
        """A notice whose cause may come with every input."""
        for each in self.present.values():
            self._explain(each, why)

    def announce(self, why: str, to: Iterable[Subscription] | None = None) -> None:
        """A notice of something rare, which is also kept for absent subscribers."""
        notice = self._notice(why)
        for each in (*self.present.values(), *self.absent.values()) if to is None else to:
            self._keep_for(each, notice)
            if each.client:
                self._flush_in(0, each)

    def note_interruption(self, subscription: Subscription) -> None:
        subscription.expects_history = True
        self.announce(_INCOMPLETE, [subscription])

    def _explain(self, subscription: Subscription, why: str) -> None:
        subscription.held_notice = why
        subscription.held_notices += 1
        wait = subscription.notices_until - self._timers.now - (_NOTICE_BURST - 1) * _NOTICE_SECONDS
        # A statistic that no longer holds is taken back at once.
        if wait <= 0 or subscription.has_result:
            self._flush(subscription)
        elif not subscription.timer:
            self._flush_in(wait, subscription)

    def _flush_in(self, seconds: float, subscription: Subscription) -> None:
        self._timers.cancel(subscription.timer)
        subscription.timer = self._timers.start(seconds, self._flush, subscription)

    def _flush(self, subscription: Subscription) -> None:
        self._timers.cancel(subscription.timer)
        undelivered, subscription.undelivered, subscription.undelivered_size = (
            subscription.undelivered,
            [],
            0,
        )
        why, count = subscription.held_notice, subscription.held_notices
        subscription.timer, subscription.held_notices, subscription.has_result = None, 0, False
        for message in undelivered:
            is_notice = message.payload.startswith(NO_RESULT_PREFIX.encode())
            (self._send if is_notice else self._send_result)(subscription, message)
        if count:
            now = self._timers.now
            until = max(subscription.notices_until, now) + _NOTICE_SECONDS
            subscription.notices_until = min(until, now + _NOTICE_BURST * _NOTICE_SECONDS)
            more = f" (and {count - 1} more since the last notice)" if count > 1 else ""
            self._send(subscription, self._notice(why + more))

    def _keep_for(self, subscription: Subscription, message: _Message) -> None:
        if subscription.undelivered_size <= _MAX_UNDELIVERED:
            subscription.undelivered_size += (
                _MESSAGE_OVERHEAD + len(message.topic) + len(message.payload)
            )
            if subscription.undelivered_size > _MAX_UNDELIVERED:
                message = self._notice("more results fell due during the absence than are kept")
            subscription.undelivered.append(message)

    def _send_result(self, subscription: Subscription, message: _Message) -> bool:
        if subscription.overlapping and (other := _overlapping_filter(subscription, message.topic)):
            # OP-22
            why = (
                f"a result of {quoted(self._filter)} would be taken for one of {quoted(other)}:"
                " use a client with labels, or a connection for each"
            )
            self._explain(subscription, why)
            return False
        return self._send(subscription, message)

    def _send(self, subscription: Subscription, message: _Message) -> bool:
        context, client = self._context, subscription.client
        assert client is not None
        # Publishers are slowed at half of this, but results can be far larger than their inputs.
        most = 2 * context.settings.max_queued
        was_overrun, subscription.is_overrun = subscription.is_overrun, client.queued() > most
        if subscription.is_overrun:
            why = f"over {most} bytes are waiting"
            context.note_refusal("result dropped", id=client.id, why=why)
            if was_overrun:
                return False
            message = self._notice(f"results are dropped from here on, while {why} to be read")
        # Always labelled: it may still be on its way when the client adds a similar filter.
        has_label = wants_labels(client)
        if has_label not in message.frames:
            topic = labelled(message.topic, (self._filter,)) if has_label else message.topic
            packet = wire.Publish(topic=topic, payload=message.payload)
            message.frames[has_label] = context.codec.encode(packet)
        client.send(message.frames[has_label], False)
        if context.meter:
            context.meter.delivered(message.topic, (client,))
        return not subscription.is_overrun

    def _notice(self, why: str) -> _Message:
        return _Message(self._notice_topic, (NO_RESULT_PREFIX + why).encode())


def _overlapping_filter(subscription: Subscription, topic: str) -> str | None:
    """Another filter to which the client would give a result with this topic."""
    assert subscription.client is not None
    if topic == subscription.clear_topic or wants_labels(subscription.client):
        return None
    for other in subscription.overlapping:
        if delivers(other, topic):
            return other
    subscription.clear_topic = topic
    return None
