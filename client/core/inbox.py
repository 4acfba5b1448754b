"""Messages that wait for their handlers."""

from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from tbus.codec.wire import LABEL_PREFIX, SYSTEM_TOPIC_PREFIX, WATCH_PREFIX, WILDCARD, Publish

from .additions import properties_of
from .hooks import FilterMeaning
from .topics import matching

# About what Python needs for a queued message, beside its topic and payload.
_OVERHEAD_BYTES = 256
_MAX_DEPTH = 16

# How many handlers deep the running code is: 0 outside any.
handler_depth = ContextVar("handler_depth", default=0)


class Message:
    """A message or a request, as its handler sees it."""

    __slots__ = (
        "_answer",
        "_answered",
        "_canceled",
        "_failure",
        "_handlers",
        "_open",
        "_packet",
        "_size",
    )

    def __init__(self, packet: Publish, handlers: int = 0) -> None:
        self._packet = packet
        texts = len(packet.topic or "") + len(packet.response_destination or "")
        self._size = len(packet.payload) + texts + _OVERHEAD_BYTES
        self._handlers = handlers  # that have yet to finish with it
        self._canceled = self._answered = False
        if packet.request:  # a list for each message would burden the garbage collector
            self._open: list[HandlerQueue] = []  # those of them that may answer
        self._answer: tuple[HandlerQueue, bytes] | None = None  # the best so far
        self._failure: str | None = None  # what to tell the requester if no handler answers

    @property
    def topic(self) -> str:
        return self._packet.topic or ""

    @property
    def payload(self) -> bytes:
        packet = self._packet
        if type(packet.payload) is not bytes:  # shared memory, which is let go with this copy
            packet.payload = bytes(packet.payload)
        return packet.payload

    @property
    def view(self) -> memoryview:
        """The payload, read-only. If it came as shared memory, it is mapped and not copied."""
        payload: Any = self._packet.payload
        return memoryview(payload) if isinstance(payload, bytes) else payload.view()

    @property
    def priority(self) -> bool:
        return self._packet.priority

    @property
    def is_request(self) -> bool:
        return self._packet.request

    @property
    def properties(self) -> dict[str, Any]:
        """The properties and flags of vendors' extensions that it carries, by name."""
        return properties_of(self._packet)

    @property
    def canceled(self) -> bool:
        """Whether a response is no longer wanted. A handler that takes long can look, and stop."""
        return self._canceled

    def __repr__(self) -> str:
        return f"Message(topic={self.topic!r}, payload={self.payload!r})"


Handler = Callable[[Message], object]


class HandlerQueue:
    """A subscription's messages, which its handler gets one at a time, in order."""

    __slots__ = (
        "answers",
        "busy",
        "depth",
        "ended",
        "handler",
        "is_callback",
        "meaning",
        "messages",
        "must_finish",
        "topic_filter",
    )

    def __init__(
        self,
        topic_filter: str,
        meaning: FilterMeaning,
        handler: Handler,
        answers: bool,
        depth: int = 1,
    ) -> None:
        self.topic_filter = topic_filter
        self.meaning = meaning
        self.handler = handler
        self.answers = answers  # whether the handler's result may answer a request
        self.depth = depth
        # Its messages are jobs that nobody else gets, so they are handled even after it has ended.
        self.must_finish = meaning.is_shared
        self.is_callback = False  # it serves an option of the client, and no subscription
        self.messages: deque[Message] = deque()
        self.busy = False  # it is ready to be run, or is being run
        self.ended = False  # its remaining messages are dropped


class Inbox:
    def __init__(self, max_bytes: int, read_filter: Callable[[str], FilterMeaning]) -> None:
        self._read_filter = read_filter
        self.queues: dict[str, HandlerQueue] = {}
        # Filters whose messages join another's queue, so that they come once and in one order.
        self.lanes: dict[str, str] = {}
        # Queues that have messages, and no thread or task to run them yet.
        self.ready: deque[HandlerQueue] = deque()
        # Requests whose response or failure is settled, and has yet to be sent.
        self.answers: deque[Message] = deque()
        self.size = 0
        self.unfinished_jobs = 0  # messages that nobody else will get
        self._max_bytes = max_bytes
        self._busy: set[HandlerQueue] = set()
        self._serving: dict[tuple[str | None, int | None], Message] = {}
        self._longest_filter = 0
        self._matchers: dict[str, Callable[[str], bool]] = {}  # for the filters of extensions
        self._last_match: tuple[str, list[HandlerQueue]] = ("", [])

    @property
    def is_full(self) -> bool:
        return self.size >= self._max_bytes

    @property
    def is_idle(self) -> bool:
        return not self._busy

    @property
    def needs_tick(self) -> bool:
        return bool(self.answers)

    def add(self, topic_filter: str, handler: Handler, answers: bool = True) -> None:
        queue = self.queues[topic_filter] = self._new_queue(topic_filter, handler, answers)
        if queue.meaning.matches:
            self._matchers[topic_filter] = queue.meaning.matches
        self._longest_filter = max(self._longest_filter, len(topic_filter))
        self._last_match = ("", [])

    def remove(self, topic_filter: str, *, finish: bool = False) -> None:
        """With `finish`, what has arrived is still handled."""
        if queue := self.queues.pop(topic_filter, None):
            queue.ended = not (finish or queue.must_finish)
        self._matchers.pop(topic_filter, None)
        self._last_match = ("", [])

    def forget_subscriptions(self) -> None:
        """What has arrived is still handled, but no response can be sent."""
        self.queues.clear()
        self._matchers.clear()
        self._last_match = ("", [])
        for message in self._serving.values():
            message._canceled = True
        self._serving.clear()

    def drop_waiting(self) -> None:
        for queue in self._busy:
            queue.ended |= not (queue.must_finish or queue.is_callback)

    def callback_queue(self, name: str, handler: Handler) -> HandlerQueue:
        """For one of the application's callbacks, which runs as a handler does, even at the end."""
        queue = self._new_queue(name, handler)
        queue.must_finish = queue.is_callback = True
        return queue

    def post(self, queue: HandlerQueue, data: bytes = b"") -> None:
        """Have a callback queue's handler called. Not even a session stores this."""
        Inbox._enqueue(self, Publish(topic=queue.topic_filter, payload=data), [queue], 0)

    def deliver(self, packet: Publish, depth: int = 0) -> Message | None:
        """`depth` is that of our own handler which sent this request, if one did."""
        topic, queues = self._last_match
        if topic != packet.topic:
            topic = packet.topic or ""
            if topic.startswith(LABEL_PREFIX):
                packet, queues = self._match_label(packet)
            else:
                queues = self._match(topic)
        if packet.request and packet.response_destination is None:  # SUB-11
            queues = [queue for queue in queues if not queue.answers]
        if self.lanes:
            queues = list(dict.fromkeys(map(self._lane_of, queues)))
        return self._enqueue(packet, queues, depth) if queues else None

    def _lane_of(self, queue: HandlerQueue) -> HandlerQueue:
        return self.queues.get(self.lanes.get(queue.topic_filter, ""), queue)

    def _new_queue(self, topic_filter: str, handler: Handler, answers: bool = True) -> HandlerQueue:
        return HandlerQueue(topic_filter, self._read_filter(topic_filter), handler, answers)

    def _enqueue(self, packet: Publish, queues: list[HandlerQueue], depth: int) -> Message | None:
        message = Message(packet, len(queues))
        self.size += message._size
        if packet.request and packet.response_destination is not None:
            # REQ-3: a response to the older request would be taken for this one's.
            self.cancel(packet.response_destination, packet.packet_id)
            self._serving[packet.response_destination, packet.packet_id] = message
        for queue in queues:
            if queue.busy and 0 < depth < _MAX_DEPTH:
                # Its own queue, or it might wait behind the very handler that waits for it.
                queue = HandlerQueue(
                    queue.topic_filter, queue.meaning, queue.handler, queue.answers, depth + 1
                )
            self._append(queue, message)
            if not queue.busy:
                queue.busy = True
                self._busy.add(queue)
                self.ready.append(queue)
        return message

    def _append(self, queue: HandlerQueue, message: Message) -> None:
        queue.messages.append(message)
        if not message._packet.request:
            self.unfinished_jobs += queue.must_finish
        elif queue.answers:
            message._open.append(queue)

    def _match(self, topic: str) -> list[HandlerQueue]:
        queues = matching(self.queues, topic, self._longest_filter)
        more = [self.queues[name] for name, is_match in self._matchers.items() if is_match(topic)]
        if topic.startswith(SYSTEM_TOPIC_PREFIX if more else WATCH_PREFIX):  # SUB-9
            queues = [queue for queue in queues if queue.topic_filter != WILDCARD]
        self._last_match = (topic, list(dict.fromkeys(queues + more)) if more else queues)
        return self._last_match[1]

    def _match_label(self, packet: Publish) -> tuple[Publish, list[HandlerQueue]]:
        from . import labels  # late, because it needs urllib

        filters, is_for_plain, topic = labels.split(packet.topic or "")
        queues = [
            queue
            for queue in matching(self.queues, topic, self._longest_filter)
            if is_for_plain
            and queue.topic_filter not in self._matchers
            and not (queue.topic_filter == WILDCARD and topic.startswith(SYSTEM_TOPIC_PREFIX))
        ]
        queues += [self.queues[name] for name in dict.fromkeys(filters) if name in self._matchers]
        return replace(packet, topic=topic), queues

    def cancel(self, destination: str | None, packet_id: int | None) -> None:
        if message := self._serving.pop((destination, packet_id), None):
            message._canceled = True

    def next_message(self, queue: HandlerQueue) -> Message | None:
        """Once this returns None, the caller must stop running the queue."""
        while queue.messages:
            message = queue.messages.popleft()
            if not (queue.ended or message._canceled):
                return message
            self.finish(queue, message, None)
        queue.busy = False
        self._busy.discard(queue)
        return None

    def finish(self, queue: HandlerQueue, message: Message, answer: bytes | None) -> None:
        """An answer counts once every more specific handler has ended without one."""
        packet = message._packet
        message._handlers -= 1
        if not message._handlers:
            self.size -= message._size
        if not packet.request:
            self.unfinished_jobs -= queue.must_finish
            return
        if message._canceled or message._answered or packet.response_destination is None:
            return
        if queue in message._open:
            message._open.remove(queue)
            best = message._answer
            if answer is not None and (best is None or _outranks(queue, best[0])):
                message._answer = queue, answer
        best = message._answer
        for each in message._open:
            if best is None or _outranks(each, best[0]):
                return
        message._answered = True
        del self._serving[packet.response_destination, packet.packet_id]
        if best or message._failure is not None:
            self.answers.append(message)


def _outranks(queue: HandlerQueue, other: HandlerQueue) -> bool:
    return queue.meaning.rank > other.meaning.rank
