"""Messages, requests and subscriptions over a connection: the core of both clients, without I/O."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from . import wire
from ._connection import Connection, Options, State
from ._errors import Disconnected, InvalidPayload, RequestCanceled, RequestEvicted, TBusError
from ._extensions.constants import SESSION_SCHEME
from ._failed import FailedMessage
from ._inbox import Handler, Inbox, Lane, Message, handler_depth
from ._outcome import Outcome
from ._receipts import Barrier, Receipts, messages_among
from ._requests import Request, Requests
from ._subscriptions import Subscriptions
from ._topics import check_filter, check_topic
from .wire import CODEC

if TYPE_CHECKING:
    from ._extensions.errors import ErrorReplies

_NO_FAULT = (None, wire.DisconnectReason.NORMAL, wire.DisconnectReason.KEEP_ALIVE_TIMEOUT)


class Session(Connection):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.inbox = Inbox(options.max_queued_bytes)
        self._queue_message: Callable[[bytes, float], None] = self.outbox.add_publish
        self._encode: Callable[[wire.Publish], bytes] = CODEC.encode
        self.requests = Requests(options.max_queued_bytes)
        is_wanted = options.reconnect or options.on_unconfirmed is not None
        self.receipts = Receipts(keeps_copies=is_wanted and not options.has_session)
        if self.receipts.keeps_copies:
            self.outbox.on_taken = self.receipts.note_written
        self._subscriptions = self._new_subscriptions()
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
        raise self._without_store()

    def failed_messages(self) -> list[FailedMessage]:
        raise self._without_store()

    def replay_failed(self, ids: Iterable[int] | None) -> int:
        raise self._without_store()

    def discard_failed(self, ids: Iterable[int] | None) -> int:
        raise self._without_store()

    # A caller waits until the one of these that it needs is true. Once the connection has ended
    # they all are, so that the call goes on to raise.

    def may_publish(self) -> bool:
        return self.outbox.size < self.options.max_queued_bytes or not self.is_usable

    def may_request(self) -> bool:
        return (self.may_publish() and self.requests.has_room) or not self.is_usable

    def may_subscribe(self) -> bool:
        return self._subscriptions.has_room

    def may_flush(self) -> bool:
        return (self.state is State.OPEN and not self.outbox.is_blocked) or not self.is_usable

    def is_drained(self) -> bool:
        return self.inbox.is_idle and not (self.is_usable and self.requests.open)

    def is_settled(self, barrier: Barrier) -> bool:
        """A handler must not wait for an answer that is stuck behind its own messages."""
        return barrier.done or (bool(handler_depth.get()) and not self.is_reading)

    def wants_data(self) -> bool:
        if self.state is not State.OPEN or not self.inbox.is_full:
            return True
        is_reply_due = self._subscriptions.is_waiting or bool(self.receipts.barriers)
        return is_reply_due and self.inbox.size < 2 * self.options.max_queued_bytes

    def is_kept(self, keep_session: bool) -> bool:
        """Whether such a `disconnect` leaves the subscriptions and their messages for later."""
        return False

    def start(self, clean_start: bool, keep_alive: int) -> None:
        super().start(clean_start, keep_alive)
        self.requests.begin(clean_start)
        self.receipts.note_told()

    def stop(self, code: int, reason: str, now: float, keep_session: bool = False) -> None:
        super().stop(code, reason, now)
        self.inbox.drop_waiting()

    def close(self, error: TBusError | None) -> None:
        if not self.options.has_session and (unsent := [*messages_among(self.outbox.frames())]):
            self.receipts.refusal = error
            self._tell_of(unsent, "were never sent")
        super().close(error)
        self.receipts.lose_socket(self.why_unusable())
        self.receipts.settle()
        self._subscriptions.abandon(self.why_unusable())
        self.outbox.clear()
        # They stay open, for a connection without CleanStart may yet bring their responses.
        for request in self.requests.open.values():
            request.wake()

    def subscribe(
        self, topic_filter: str, handler: Handler, now: float, answers: bool = True
    ) -> Outcome:
        check_filter(topic_filter)
        self.check_usable()
        return self._subscriptions.subscribe(topic_filter, handler, now, answers)

    def unsubscribe(self, topic_filter: str, now: float) -> Outcome:
        check_filter(topic_filter)
        self.check_usable()
        is_online = self.state is State.OPEN
        return self._subscriptions.unsubscribe(topic_filter, now, is_online=is_online)

    def retire(self, topic_filter: str, now: float) -> Outcome:
        """Unsubscribe, and still handle all that the broker has sent."""
        is_online = self.state is State.OPEN
        return self._subscriptions.unsubscribe(topic_filter, now, is_online=is_online, retire=True)

    def flush(self, now: float) -> Barrier:
        self.check_usable()
        barrier = self.receipts.new_barrier(self._subscriptions.next_id(), now)
        self.outbox.add_unpaused(barrier.frame)
        self._ping_at = min(self._ping_at, now + wire.CLIENT_REPLY_SECONDS)
        return barrier

    def publish(
        self, topic: str, payload: bytes, priority: bool, timeout: float, now: float
    ) -> bool:
        """Says whether the caller must see to its being sent."""
        check_topic(topic)
        seconds = _whole_seconds(timeout) if timeout else None
        packet = wire.Publish(topic=topic, payload=payload, priority=priority, timeout=seconds)
        self.check_usable()
        self._queue_message(self._encode(packet), now)
        self.receipts.published += 1
        return True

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
        self.check_usable()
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
        self._queue_request(self._encode(packet), now)
        self.requests.add(request)
        return request

    def find(self, packet_id: int, now: float) -> Request:
        return self.requests.find(packet_id, now)

    def collect(self, request: Request) -> bytes:
        """The response, for a caller whose wait is over."""
        if not request.done:
            self.receipts.note_told()
            raise self.why_unusable()
        self.requests.forget(request)
        return request.result()

    def cancel(self, packet_id: int, now: float) -> None:
        try:
            request = self.find(packet_id, now)
        except LookupError:
            if self.requests.was_used(packet_id):
                return  # another thread has just collected it
            raise
        if not request.done:
            self.check_usable()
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
        if lane.is_work and (lost := sum(not it.is_request for it in (message, *lane.queue))):
            self.log.error(f"the loop ended with {lost} messages of {lane.topic_filter!r} to do")

    def finish(self, lane: Lane, message: Message, result: object, now: float) -> bool:
        """Take what a handler returned, and say whether that queued a response."""
        answer = None
        if result is not None and message.is_request:
            if isinstance(result, bytes | bytearray | memoryview):
                answer = bytes(result)
            elif not message._canceled:
                why = f"a response must be bytes, not {type(result).__name__}"
                self.log.error(f"the handler of {lane.topic_filter!r} cannot respond: {why}")
                message._failure = TypeError.__name__
        self.inbox.finish(lane, message, answer)
        return bool(self.inbox.answers) and self._send_answers(now)

    def next_deadline(self) -> float:
        outbox = self.outbox
        return min(
            super().next_deadline(),
            self.requests.next_deadline,
            self._subscriptions.next_deadline,
            self.receipts.barrier_due if self.state is State.OPEN else math.inf,
            outbox.held_until or math.inf,
            outbox.paused_until or math.inf,
        )

    def tick(self, now: float) -> None:
        super().tick(now)
        self.outbox.tick(now)
        self.requests.expire(now)
        self._subscriptions.expire(now)
        self._send_answers(now)
        if self.state is not State.OPEN:
            return
        if now >= self.receipts.barrier_due:
            barrier = self.receipts.new_barrier(self._subscriptions.next_id(), now, unsent=True)
            self.outbox.add_ahead(barrier.frame)
        if self.receipts.barriers:  # it has no deadline, so pings must show a broker that hangs
            self._ping_at = min(self._ping_at, now + wire.CLIENT_REPLY_SECONDS)

    def check_usable(self) -> None:
        if not self.is_usable:
            self.receipts.note_told()
            raise self.why_unusable()

    def _new_subscriptions(self) -> Subscriptions:
        return Subscriptions(self.inbox, self.outbox, self.log, self.receipts.barriers)

    def _queue_request(self, frame: bytes, now: float) -> None:
        """It need not wait for subscribers to come back, but overtakes no message."""
        if self.outbox.paused_until is None or self.outbox.is_blocked:
            self.outbox.add_publish(frame, now)
        else:
            self.outbox.add_ahead(frame)

    def _send_answers(self, now: float) -> bool:
        answers, has_sent = self.inbox.answers, False
        while answers:
            message = answers.popleft()
            has_sent |= self.is_usable and self._answer(message, now)
        return has_sent

    def _answer(self, message: Message, now: float) -> bool:
        request = message._packet
        if message._answer is None:
            return self._report(message, message._failure or "")
        lane, payload = message._answer
        response = wire.Publish(  # CLI-3
            response=True,
            priority=request.priority,
            packet_id=request.packet_id,
            response_destination=request.response_destination,
            payload=payload,
        )
        try:
            frame = self._encode(response)
        except (wire.InvalidPacket, InvalidPayload) as error:
            self._cannot_respond(lane, message, error)
            return self._report(message, type(error).__name__)
        if self.outbox.paused_until is None:
            self.outbox.add_publish(frame, now)
        else:
            self.outbox.add_ahead(frame)
        return True

    def _cannot_respond(self, lane: Lane, message: Message, error: Exception) -> None:
        self.log.error(f"the handler of {lane.topic_filter!r} cannot respond: {error}")

    def _without_store(self) -> TBusError:
        return TBusError(f"only a client with a {SESSION_SCHEME} host has a session store")

    def _report(self, message: Message, reason: str) -> bool:
        replies = self._error_replies
        if not (replies and replies.is_confirmed and self.may_publish()):
            return False
        self.outbox.add_unpaused(replies.report(message._packet, reason))
        return True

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

    def _awaits_reply(self) -> bool:
        return super()._awaits_reply() or self._subscriptions.is_waiting

    def _awaits_close(self) -> bool:
        return self.receipts.has_unconfirmed and not self.options.has_session

    def _on_progress(self, now: float, *, is_pingresp: bool = False) -> None:
        super()._on_progress(now)
        if not is_pingresp and self._subscriptions.is_waiting:
            self._subscriptions.note_progress(now, is_reading=self.is_reading)

    def _on_loss(self, error: TBusError) -> None:
        receipts = self.receipts
        unconfirmed = receipts.lose_socket(error)
        if receipts.keeps_copies:
            is_refusal = bool(unconfirmed) and error.code not in _NO_FAULT
        else:
            is_cut = self._was_reset or error.code or self._progress.measure().backlog
            is_refusal = bool(is_cut) and receipts.has_unconfirmed
        if is_refusal:
            receipts.refusal = error
        if unconfirmed:
            text = self._tell_of(unconfirmed, "may not have reached the broker")
            if text:
                receipts.doubt = Disconnected(f"{text}: {error}", code=error.code)

    def _tell_of(self, messages: list[wire.Publish], fate: str) -> str | None:
        """Gives what was logged, if the application has no callback for them."""
        if callback := self.options.on_unconfirmed:
            self.inbox.call("on_unconfirmed", lambda: callback([*map(Message, messages)]))
            return None
        topics = [*dict.fromkeys(repr(each.topic)[:80] for each in messages)]
        some = ", ".join(topics[:3]) + (" and more" if topics[3:] else "")
        text = f"messages to {some}, {len(messages)} in all, {fate}"
        self.log.error(text)
        return text

    def _resume(self, now: float) -> None:
        """CLI-8: subscribers that are not back yet would miss what is sent now."""
        outbox, queued = self.outbox, self.outbox.frames()
        outbox.clear()
        outbox.paused_until = self.route.others_back_at(now)
        self._on_open()
        self._subscriptions.restore()
        for frame in queued:
            try:
                packet = CODEC.decode(frame)
            except wire.MalformedPacket:
                continue  # an extension's, which this broker may not have
            if isinstance(packet, wire.Reqack):
                if packet.request_state == wire.RequestState.CANCELED:
                    outbox.add_ahead(frame)  # its request was sent before the break, or is dropped
            elif not isinstance(packet, wire.Publish):
                continue
            elif packet.response:
                outbox.add_ahead(frame)
            elif not packet.request:
                outbox.add_publish(frame, now)
            elif packet.packet_id in self.requests.open:
                self._queue_request(frame, now)

    def _on_open(self) -> None:
        if self._error_replies:
            opt_in = self._error_replies.opt_in(self._subscriptions.next_id())
            self.outbox.add_ahead(CODEC.encode(opt_in))
            self._on_packet[wire.Publish] = self._on_publish_while_opting_in

    def _on_publish_while_opting_in(self, packet: wire.Publish, now: float) -> None:
        if not (self._error_replies and self._error_replies.take_confirmation(packet)):
            self._on_publish(packet, now)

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
        elif packet.packet_id in self.receipts.barriers and isinstance(packet, wire.Unsuback):
            self.receipts.confirm(packet.packet_id)
        else:
            self._subscriptions.acknowledge(packet)


class Inherited(Session):
    """Stands in, in the child of a fork, for a session that is the parent's."""

    def __init__(self, options: Options) -> None:
        super().__init__(replace(options, error_replies=False))
        self._why_unusable = Disconnected(
            "this client belongs to the parent process: after fork(), make a new one"
        )
        self.closed.finish(self._why_unusable)

    def start(self, clean_start: bool, keep_alive: int) -> None:
        raise self.why_unusable()

    def find(self, packet_id: int, now: float) -> Request:
        raise self.why_unusable()

    def _without_store(self) -> TBusError:
        return self.why_unusable()


def session_for(options: Options) -> Session:
    if not options.has_session:
        return Session(options)
    from ._extensions.resilient.client import Resilient  # so a plain client needs no SQLite

    return Resilient(options)


def _whole_seconds(timeout: float) -> int:
    if not 0 <= timeout < math.inf:
        raise ValueError(f"a timeout must be a number of seconds from 0, not {timeout}")
    return math.ceil(timeout)
