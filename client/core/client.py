"""Messages, requests and subscriptions over a connection: the core of both clients, without I/O."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from tbus.codec import wire

from ..errors import (
    InvalidPayload,
    InvalidTopic,
    ProtocolError,
    RequestCanceled,
    RequestEvicted,
    TBusError,
)
from .additions import Properties, added_packet, added_packets, with_properties
from .confirmations import Barrier, Confirmations
from .connection import Connection, State
from .failed import FailedMessage
from .hooks import Hooks, SideChannel
from .inbox import Handler, HandlerQueue, Inbox, Message, handler_depth
from .losses import Losses
from .notices import Notices
from .options import SESSION_SCHEME, Options
from .outcome import Outcome
from .requests import Request, Requests
from .subscriptions import Subscriptions
from .topics import check_filter, check_topic


class ClientCore(Connection):
    def __init__(self, options: Options, hooks: Hooks) -> None:
        super().__init__(options, hooks)
        self.inbox = Inbox(options.max_queued_bytes, hooks.read_filter)
        self._queue_message: Callable[[bytes, float], None] = self.outbox.add_message
        self.notices = Notices(options, self.inbox)
        self.requests = Requests(options.max_queued_bytes)
        is_wanted = options.reconnect or options.on_unconfirmed is not None
        self.confirmations = Confirmations(
            self.codec, keeps_copies=is_wanted and not options.has_session
        )
        if self.confirmations.keeps_copies:
            self.outbox.on_taken = self.confirmations.note_written
        self._subscriptions = self._new_subscriptions()
        self._on_packet |= {
            wire.Publish.TYPE: self._on_publish,
            wire.Reqack.TYPE: self._on_reqack,
            wire.Suback.TYPE: self._on_acknowledgement,
            wire.Unsuback.TYPE: self._on_acknowledgement,
        }
        if options.on_packet:
            added = added_packets(self.codec).values()
            self._on_packet |= {each.TYPE: self._on_added_packet for each in added}

    @property
    def published(self) -> int:
        raise self._without_store()

    def failed_messages(self) -> list[FailedMessage]:
        raise self._without_store()

    def replay_failed(self, ids: Iterable[int] | None) -> int:
        raise self._without_store()

    def discard_failed(self, ids: Iterable[int] | None) -> int:
        raise self._without_store()

    def hold(self, message: Message, topic_filter: str) -> int:
        raise self._without_store()

    def release(self, ids: Iterable[int]) -> None:
        raise self._without_store()

    # A caller waits for one of these conditions. They are all true once the connection has ended,
    # so that the call goes on and raises.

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
        is_reply_due = self._subscriptions.is_waiting or bool(self.confirmations.barriers)
        return is_reply_due and self.inbox.size < 2 * self.options.max_queued_bytes

    def is_kept(self, keep_session: bool) -> bool:
        """Whether such a `disconnect` leaves the subscriptions and their messages for later."""
        return False

    def start(self, clean_start: bool, keep_alive: int) -> None:
        super().start(clean_start, keep_alive)
        self.notices = Notices(self.options, self.inbox)
        self.requests.begin(clean_start)
        self.confirmations.clear_errors()

    def stop(self, code: int, reason: str, now: float, keep_session: bool = False) -> None:
        super().stop(code, reason, now)
        self.inbox.drop_waiting()

    def close(self, error: TBusError | None) -> None:
        if not self.options.has_session:  # which keeps them
            self._losses.never_sent(self.outbox.frames(), error)
        super().close(error)
        self.confirmations.lose_socket(self.why_unusable())
        self.confirmations.settle()
        self._subscriptions.abandon(self.why_unusable())
        self.outbox.clear()
        # They stay open, for a connection without CleanStart may yet bring their responses.
        for request in self.requests.open.values():
            request.wake()

    def subscribe(
        self, topic_filter: str, handler: Handler, now: float, answers: bool = True
    ) -> Outcome:
        self._check_new_filter(topic_filter)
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
        barrier = self.confirmations.new_barrier(self._subscriptions.next_id(), now)
        self.outbox.add_control(barrier.frame)
        self._ping_at = min(self._ping_at, now + wire.CLIENT_REPLY_SECONDS)
        return barrier

    def publish(
        self,
        topic: str,
        payload: bytes,
        priority: bool,
        timeout: float,
        now: float,
        properties: Properties = None,
    ) -> bool:
        """Queue a message, and say whether the caller must start sending it."""
        check_topic(topic)
        seconds = _whole_seconds(timeout) if timeout else None
        packet = wire.Publish(topic=topic, payload=payload, priority=priority, timeout=seconds)
        if properties:
            packet = with_properties(self.codec, packet, properties)
        if not self.is_usable:  # tested here first, because this path is hot
            self.check_usable()
        self._queue_message(self._encode(packet), now)
        self.confirmations.published += 1
        return True

    def request(
        self,
        topic: str,
        payload: bytes,
        priority: bool,
        timeout: float,
        now: float,
        store: bool = True,
        properties: Properties = None,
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
        if properties:
            packet = with_properties(self.codec, packet, properties)
        self.outbox.add_request(self._encode(packet), now)
        self.requests.add(request)
        return request

    def send_packet(self, name: str, values: Mapping[str, Any]) -> None:
        frame = self.packet_limit.check(self.codec.encode(added_packet(self.codec, name, values)))
        self.check_usable()
        self.outbox.add_control(frame)

    def find(self, packet_id: int, now: float) -> Request:
        return self.requests.find(packet_id, now)

    def collect(self, request: Request) -> bytes:
        """The response, for a caller whose wait is over."""
        if not request.done:
            self.confirmations.clear_errors()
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

    def handler_raised(self, queue: HandlerQueue, message: Message, error: BaseException) -> None:
        """Comes before `finish`, and needs no lock."""
        self.log.error(f"the handler of {queue.topic_filter!r} raised", error)

    def handler_canceled(self, queue: HandlerQueue, message: Message) -> None:
        """Its task was canceled. Comes before `finish`."""
        queue.ended = True  # what is left is dropped, and the task ends
        if queue.must_finish and (
            lost := sum(not it.is_request for it in (message, *queue.messages))
        ):
            self.log.error(f"the loop ended with {lost} messages of {queue.topic_filter!r} to do")

    def finish(self, queue: HandlerQueue, message: Message, result: object, now: float) -> bool:
        """Take what a handler returned, and say whether that queued a response."""
        answer = None
        if result is not None and message._packet.request:
            if isinstance(result, bytes | bytearray | memoryview):
                answer = bytes(result)
            elif not message._canceled:
                why = f"a response must be bytes, not {type(result).__name__}"
                self.log.error(f"the handler of {queue.topic_filter!r} cannot respond: {why}")
                message._failure = TypeError.__name__
        self.inbox.finish(queue, message, answer)
        return bool(self.inbox.answers) and self._send_answers(now)

    def next_deadline(self) -> float:
        outbox = self.outbox
        return min(
            self._ping_at,
            self._give_up_at,
            self._progress.sample_at,
            self.requests.next_deadline,
            self._subscriptions.next_deadline,
            self.confirmations.barrier_due if self.state is State.OPEN else math.inf,
            outbox.held_until or math.inf,
            outbox.paused_until or math.inf,
        )

    def tick(self, now: float) -> None:
        super().tick(now)
        self.outbox.tick(now)
        self.requests.expire(now)
        self._subscriptions.expire(now)
        if self.inbox.answers:
            self._send_answers(now)
        if self.state is not State.OPEN:
            return
        if self.notices.is_down and self._subscriptions.are_restored:
            self.notices.restored(self.dial_plan.address)
        if now >= self.confirmations.barrier_due:
            barrier = self.confirmations.new_barrier(
                self._subscriptions.next_id(), now, unsent=True
            )
            self.outbox.add_express(barrier.frame)
        # A barrier has no deadline, so pings must show a broker that hangs.
        if self.confirmations.barriers:
            self._ping_at = min(self._ping_at, now + wire.CLIENT_REPLY_SECONDS)

    def check_usable(self) -> None:
        if not self.is_usable:
            self.confirmations.clear_errors()
            raise self.why_unusable()

    def _new_subscriptions(self) -> Subscriptions:
        wire_format, barriers = self.options.wire_format, self.confirmations.barriers
        return Subscriptions(wire_format, self.inbox, self.outbox, self.log, barriers)

    def _encode(self, packet: wire.Publish) -> bytes:
        frame = self.side.frame_for(packet) if self.side else None
        return self.packet_limit.check(frame or self.codec.encode(packet))

    def _check_new_filter(self, topic_filter: str) -> None:
        check_filter(topic_filter)
        longest = wire.Subscribe(packet_id=1, topic_filter=wire.LISTEN_PREFIX + topic_filter)
        self.packet_limit.check(self.codec.encode(longest))
        for name in self.hooks.read_filter(topic_filter).extensions:
            if name not in self.options.wire_format.extensions:
                raise InvalidTopic(f"{topic_filter!r} needs {name!r} among the client's extensions")

    def _send_answers(self, now: float) -> bool:
        answers, has_sent = self.inbox.answers, False
        while answers:
            message = answers.popleft()
            has_sent |= self.is_usable and self._answer(message, now)
        return has_sent

    def _answer(self, message: Message, now: float) -> bool:
        request = message._packet
        if message._answer is None:
            return self._report_failure(message, message._failure or "")
        queue, payload = message._answer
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
            self._cannot_respond(queue, message, error)
            return self._report_failure(message, type(error).__name__)
        self.outbox.add_response(frame, now)
        return True

    def _cannot_respond(self, queue: HandlerQueue, message: Message, error: Exception) -> None:
        self.log.error(f"the handler of {queue.topic_filter!r} cannot respond: {error}")

    def _without_store(self) -> TBusError:
        return TBusError(f"only a client with a {SESSION_SCHEME} host has a session store")

    def _report_failure(self, message: Message, reason: str) -> bool:
        """Tell a requester that no response will come, and say whether that queued a packet."""
        return False  # plain TBus has no way

    def _cancel(self, request: Request) -> None:
        state = wire.RequestState.CANCELED
        if self.is_usable and not request.done:
            reqack = wire.Reqack(  # REQ-4
                packet_id=request.packet_id,
                request_state=state,
                response_destination=self.options.client_id,
                topic=request.topic,
            )
            self.outbox.add_last(self.codec.encode(reqack))
        error = RequestCanceled(f"request {request.packet_id} was canceled", code=state)
        self.requests.cancel(request, error)

    def _leave_socket(self, state: State) -> None:
        super()._leave_socket(state)
        if state is State.DIALING:
            self._subscriptions.suspend()

    def _awaits_reply(self) -> bool:
        return self._give_up_at < math.inf or self._subscriptions.is_waiting

    def _awaits_close(self) -> bool:
        return self.confirmations.has_unconfirmed and not self.options.has_session

    def _on_progress(self, now: float, *, is_pingresp: bool = False) -> None:
        super()._on_progress(now)
        if not is_pingresp and self._subscriptions.is_waiting:
            self._subscriptions.note_progress(now, is_reading=self.is_reading)

    @cached_property
    def _losses(self) -> Losses:
        return Losses(self.options, self.confirmations, self.requests, self.inbox, self.log)

    def _on_loss(self, error: TBusError) -> None:
        is_abrupt = bool(self._was_reset or error.code or self._progress.measure().backlog)
        self._losses.socket_lost(error, is_abrupt=is_abrupt)

    def _on_outage(self, error: TBusError) -> None:
        self.notices.lost(error)

    def _resume(self, now: float) -> None:
        """CLI-8: subscribers that are not back yet would miss what is sent now."""
        outbox, queued = self.outbox, self.outbox.frames()
        outbox.clear()
        outbox.paused_until = self.dial_plan.pause_until(now)
        self._on_open()
        self._subscriptions.restore()
        limit = self.packet_limit
        self._losses.oversize([each for each in queued if len(each) > limit.size], limit)
        for frame in queued:
            if len(frame) <= limit.size:
                self._queue_again(frame, now)

    def _queue_again(self, frame: bytes, now: float) -> None:
        try:
            packet = self.codec.decode(frame)
        except wire.MalformedPacket:
            return  # an extension's, which this broker may not have
        if isinstance(packet, wire.Publish):
            if packet.response:
                self.outbox.add_response(frame, now)
            elif not packet.request:
                self.outbox.add_message(frame, now)
            elif packet.packet_id in self.requests.open:
                self.outbox.add_request(frame, now)
        elif isinstance(packet, wire.Reqack) and packet.request_state == wire.RequestState.CANCELED:
            self.outbox.add_express(frame)  # its request was sent before the break, or is dropped

    def _on_publish(self, packet: wire.Publish, now: float) -> None:
        if packet.response:
            packet_id = packet.packet_id or 0
            if packet_id in self.requests.open or self.requests.inherit(packet_id, now):
                self.requests.end(packet_id, None, bytes(packet.payload))
        elif packet.request:
            own = self.requests.open.get(packet.packet_id or 0)
            self.inbox.deliver(packet, own.depth if own and own.topic == packet.topic else 0)
        elif self.side and packet.topic == self.side.topic:
            self._on_side_channel(self.side, packet.payload, now)
        else:
            self.inbox.deliver(packet)

    def _on_side_channel(self, side: SideChannel, payload: bytes, now: float) -> None:
        try:
            packet = side.unwrap(payload)
        except ValueError as error:
            return self._fail(ProtocolError(f"{self.dial_plan.address} sent {error}"), now)
        if packet:
            self._on_publish(packet, now)

    def _on_added_packet(self, packet: wire.Packet, now: float) -> None:
        # As bytes, which the inbox can count.
        self.inbox.post(self._on_packet_queue, self.codec.encode(packet))

    @cached_property
    def _on_packet_queue(self) -> HandlerQueue:
        callback = self.options.on_packet
        assert callback
        return self.inbox.callback_queue(
            "on_packet", lambda it: callback(self.codec.decode(it.payload))
        )

    def _on_reqack(self, packet: wire.Reqack, now: float) -> None:
        state = packet.request_state
        if state == wire.RequestState.CANCELED:
            self.inbox.cancel(packet.response_destination, packet.packet_id)
        elif state == wire.RequestState.DELETED_FROM_STORAGE:
            text = f"the broker dropped request {packet.packet_id} from its full store"
            self.requests.end(packet.packet_id, RequestEvicted(text, code=state))

    def _on_acknowledgement(self, packet: wire.Suback | wire.Unsuback, now: float) -> None:
        if packet.packet_id in self.confirmations.barriers and isinstance(packet, wire.Unsuback):
            self.confirmations.confirm(packet.packet_id)
        else:
            self._subscriptions.acknowledge(packet)


def _whole_seconds(timeout: float) -> int:
    if not 0 <= timeout < math.inf:
        raise ValueError(f"a timeout must be a number of seconds from 0, not {timeout}")
    return math.ceil(timeout)
