"""Messages, requests and subscriptions over a connection: the core of both clients, without I/O."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import wire
from ._connection import Connection, Options, State
from ._errors import RequestCanceled, RequestEvicted, TBusError
from ._inbox import Handler, Inbox, Lane, Message, handler_depth
from ._outcome import Outcome
from ._requests import Request, Requests
from ._subscriptions import Subscriptions
from ._topics import check_filter, check_topic
from .wire import CODEC

if TYPE_CHECKING:
    from ._extensions.errors import ErrorReplies

# A message that follows the last within this time has company, and is worth joining to it.
BURST_SECONDS = 25e-6
# How long `disconnect` lets handlers finish, so that their responses are sent.
HANDLER_GRACE_SECONDS = 1.0


class Session(Connection):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.inbox = Inbox(options.max_queued_bytes)
        self._queue_message: Callable[[bytes, float], None] = self.outbox.add_publish
        self.requests = Requests(options.max_queued_bytes)
        self._subscriptions = Subscriptions(self.inbox, self.outbox, self.log)
        self._on_packet |= {
            wire.Publish: self._on_publish,
            wire.Reqack: self._on_reqack,
            wire.Suback: self._on_acknowledgement,
            wire.Unsuback: self._on_acknowledgement,
        }
        self._error_replies: ErrorReplies | None = None
        if options.error_replies:
            from ._extensions import errors

            self._decoder = self._error_replies = errors.ErrorReplies()
            self._on_packet[self._error_replies.REQACK] = self._on_reqack

    @property
    def published(self) -> int:
        raise TBusError("only a client with a session counts what it has published")

    # A caller waits until the one of these that it needs is true. Once the connection has ended
    # they all are, so that the call goes on to raise.

    def may_publish(self) -> bool:
        return self.outbox.size < self.options.max_queued_bytes or not self.is_usable

    def may_request(self) -> bool:
        return (self.may_publish() and self.requests.has_room) or not self.is_usable

    def may_subscribe(self) -> bool:
        return self._subscriptions.has_room

    def wants_data(self) -> bool:
        return self.state is not State.OPEN or not self.inbox.is_full

    def start(self, clean_start: bool, keep_alive: int) -> None:
        super().start(clean_start, keep_alive)
        self.requests.begin(clean_start)

    def stop(self, code: int, reason: str, now: float, keep_session: bool = False) -> None:
        super().stop(code, reason, now)
        self.inbox.drop_waiting()

    def close(self, error: TBusError | None) -> None:
        super().close(error)
        self._subscriptions.abandon(self.why_unusable())
        # They stay open, for a connection without CleanStart may yet bring their responses.
        for request in self.requests.open.values():
            request.wake()

    def subscribe(self, topic_filter: str, handler: Handler, now: float) -> Outcome:
        check_filter(topic_filter)
        self._check_usable()
        return self._subscriptions.subscribe(topic_filter, handler, now)

    def unsubscribe(self, topic_filter: str, now: float) -> Outcome:
        check_filter(topic_filter)
        self._check_usable()
        is_online = self.state is State.OPEN
        return self._subscriptions.unsubscribe(topic_filter, now, is_online=is_online)

    def publish(
        self, topic: str, payload: bytes, priority: bool, timeout: float, now: float
    ) -> None:
        check_topic(topic)
        seconds = _whole_seconds(timeout) if timeout else None
        packet = wire.Publish(topic=topic, payload=payload, priority=priority, timeout=seconds)
        self._check_usable()
        self._queue_message(CODEC.encode(packet), now)

    def request(
        self,
        topic: str,
        payload: bytes,
        priority: bool,
        timeout: float,
        now: float,
        store: bool = True,
    ) -> Request:
        check_topic(topic)
        timeout = timeout or wire.DEFAULT_REQUEST_TIMEOUT  # CLI-4
        seconds = _whole_seconds(timeout)
        self._check_usable()
        request = Request(self.requests.next_id(), topic, timeout, now)
        request.depth = handler_depth.get()
        packet = wire.Publish(
            request=True,
            topic=topic,
            payload=payload,
            priority=priority,
            timeout=seconds if store else 0,
            packet_id=request.packet_id,
        )
        self.outbox.add_publish(CODEC.encode(packet), now)
        self.requests.add(request)
        return request

    def collect(self, request: Request) -> bytes:
        """The response, for a caller whose wait is over."""
        if not request.done:
            raise self.why_unusable()
        self.requests.forget(request)
        return request.result()

    def cancel(self, packet_id: int, now: float) -> None:
        try:
            request = self.requests.find(packet_id, now)
        except LookupError:
            if self.requests.was_used(packet_id):
                return  # another thread has just collected it
            raise
        if not request.done:
            self._check_usable()
        self._cancel(request)

    def abandon(self, request: Request) -> None:
        """Nobody else knows this request's id, and its caller has stopped waiting."""
        if not request.done:
            self._cancel(request)
        self.requests.forget(request)

    def handler_raised(self, lane: Lane, message: Message, error: BaseException) -> None:
        """Comes before `finish`, and needs no lock."""
        replies = self._error_replies
        if replies and message.is_request:
            message._failure = replies.reason_for(error)
            if replies.is_confirmed and replies.is_deliberate(error):
                return
        self.log.error(f"the handler of {lane.topic_filter!r} raised", error)

    def handler_cut_short(self, lane: Lane, message: Message) -> None:
        """Its task was canceled. Comes before `finish`."""
        lane.ended = True  # what is left is dropped, and the task ends

    def finish(self, lane: Lane, message: Message, result: object, now: float) -> bool:
        """Take what a handler returned, and say whether that queued a response."""
        try:
            response = self.inbox.finish(message, result)
            if response is None or not self.is_usable:
                return message._failure is not None and self._report_failure(message)
            self.outbox.add_publish(CODEC.encode(response), now)
        except (TypeError, wire.InvalidPacket) as error:
            self.log.error(f"the handler of {lane.topic_filter!r} cannot respond: {error}")
            return self._report(message, type(error).__name__)
        return True

    def _report_failure(self, message: Message) -> bool:
        """Not while another of this client's handlers may yet answer."""
        is_due = not (message._handlers or message._answered or message._canceled)
        return is_due and self._report(message, message._failure or "")

    def _report(self, message: Message, reason: str) -> bool:
        replies = self._error_replies
        if not (replies and replies.is_confirmed and self.is_usable and self.may_publish()):
            return False
        self.outbox.add_frame(replies.report(message._packet, reason))
        return True

    def next_deadline(self) -> float:
        deadline = min(
            super().next_deadline(), self.requests.next_deadline, self._subscriptions.next_deadline
        )
        held_until = self.outbox.held_until
        return deadline if held_until is None else min(deadline, held_until)

    def tick(self, now: float) -> None:
        super().tick(now)
        self.outbox.tick(now)
        self.requests.expire(now)
        self._subscriptions.expire(now)

    def _check_usable(self) -> None:
        if not self.is_usable:
            raise self.why_unusable()

    def _cancel(self, request: Request) -> None:
        state = wire.RequestState.CANCELED
        if self.is_usable and not request.done:
            self.outbox.add(
                wire.Reqack(  # REQ-4
                    packet_id=request.packet_id,
                    request_state=state,
                    response_destination=self.options.client_id,
                    topic=request.topic,
                )
            )
        error = RequestCanceled(f"request {request.packet_id} was canceled", code=state)
        self.requests.cancel(request, error)

    def _leave_socket(self, state: State) -> None:
        super()._leave_socket(state)
        if self._error_replies:
            self._error_replies.forget_connection()
        if state is State.DIALING:
            self._subscriptions.suspend()

    def _resume(self) -> None:
        self.outbox.keep_only(self._is_still_due)
        self._subscriptions.restore()

    def _on_open(self) -> None:
        if self._error_replies:
            self.outbox.add_first(self._error_replies.opt_in(self._subscriptions.next_id()))
            self._on_packet[wire.Publish] = self._on_publish_while_opting_in

    def _on_publish_while_opting_in(self, packet: wire.Publish, now: float) -> None:
        if not (self._error_replies and self._error_replies.take_confirmation(packet)):
            self._on_publish(packet, now)

    def _is_still_due(self, packet: wire.Packet) -> bool:
        if isinstance(packet, wire.Publish):
            return not packet.request or packet.packet_id in self.requests.open
        return (
            isinstance(packet, wire.Reqack) and packet.request_state == wire.RequestState.CANCELED
        )

    def _on_publish(self, packet: wire.Publish, now: float) -> None:
        if packet.response:
            packet_id = packet.packet_id or 0
            if packet_id in self.requests.open or self.requests.inherit(packet_id, now):
                self.requests.end(packet_id, None, packet.payload)
        elif packet.request:
            own = self.requests.open.get(packet.packet_id or 0)
            self.inbox.deliver(packet, own.depth if own and own.topic == packet.topic else 0)
        else:
            self.inbox.deliver(packet)

    def _on_reqack(self, packet: wire.Reqack, now: float) -> None:
        state = packet.request_state
        if state == wire.RequestState.CANCELED:
            self.inbox.cancel(packet.response_destination, packet.packet_id)
        elif state == wire.RequestState.DELETED_FROM_STORAGE:
            text = f"the broker dropped request {packet.packet_id} from its full store"
            self.requests.end(packet.packet_id, RequestEvicted(text, code=state))
        elif self._error_replies:
            packet_id = packet.packet_id
            request = self.requests.open.get(packet_id)
            error = self._error_replies.failure(packet, request.topic if request else None)
            if error and (request or self.requests.inherit(packet_id, now)):
                self.requests.end(packet_id, error)

    def _on_acknowledgement(self, packet: wire.Suback | wire.Unsuback, now: float) -> None:
        replies = self._error_replies
        if replies and packet.packet_id == replies.awaited_id and isinstance(packet, wire.Suback):
            self._on_packet[wire.Publish] = self._on_publish
            stray = replies.take_suback(packet)
            if stray and stray not in self.inbox.lanes:
                self._subscriptions.unsubscribe(stray, now, is_online=True)
        else:
            self._subscriptions.acknowledge(packet)


def session_for(options: Options) -> Session:
    if not options.has_session:
        return Session(options)
    from ._extensions.resilient.client import Resilient  # so a plain client needs no SQLite

    return Resilient(options)


def _whole_seconds(timeout: float) -> int:
    if not 0 <= timeout < math.inf:
        raise ValueError(f"a timeout must be a number of seconds from 0, not {timeout}")
    return math.ceil(timeout)
