"""Messages that wait for their handlers."""

from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace

from ._extensions import matcher, rank
from ._extensions.constants import SHARE_PREFIX
from ._topics import matching
from .wire import LABEL_PREFIX, SYSTEM_TOPIC_PREFIX, WATCH_PREFIX, WILDCARD, Publish

# About what Python needs for a queued message, beside its topic and payload.
_OVERHEAD_BYTES = 256
_MAX_DEPTH = 16

# How many handlers deep the running code is: 0 outside any.
handler_depth = ContextVar("handler_depth", default=0)


class Message:
    """A message or a request, as its handler sees it."""

    __slots__ = ("_answer", "_answered", "_canceled", "_failure", "_handlers", "_open", "_packet")

    def __init__(self, packet: Publish, handlers: int = 0) -> None:
        self._packet = packet
        self._handlers = handlers  # that have yet to finish with it
        self._canceled = self._answered = False
        self._open: list[Lane] = []  # those of them that may answer
        self._answer: tuple[Lane, bytes] | None = None  # the best so far
        self._failure: str | None = None  # what to tell the requester if no handler answers

    @property
    def topic(self) -> str:
        return self._packet.topic or ""

    @property
    def payload(self) -> bytes:
        return self._packet.payload

    @property
    def priority(self) -> bool:
        return self._packet.priority

    @property
    def is_request(self) -> bool:
        return self._packet.request

    @property
    def canceled(self) -> bool:
        """Whether a response is no longer wanted. A handler that takes long can look, and stop."""
        return self._canceled

    def __repr__(self) -> str:
        return f"Message(topic={self.topic!r}, payload={self.payload!r})"


Handler = Callable[[Message], object]


class Lane:
    """A subscription's messages, which its handler gets one at a time, in order."""

    __slots__ = ("answers", "busy", "depth", "ended", "handler", "is_work", "queue", "topic_filter")

    def __init__(
        self, topic_filter: str, handler: Handler, depth: int = 1, *, answers: bool = True
    ) -> None:
        self.topic_filter = topic_filter
        self.handler = handler
        self.depth = depth
        self.answers = answers
        # Nobody else gets its messages, so they are handled even after it has ended.
        self.is_work = topic_filter.startswith(SHARE_PREFIX)
        self.queue: deque[Message] = deque()
        self.busy = self.ended = False


class Inbox:
    def __init__(self, max_bytes: int) -> None:
        self.lanes: dict[str, Lane] = {}
        # Lanes that have messages, and nobody to run them yet.
        self.ready: deque[Lane] = deque()
        # Requests with which no handler has any more to do, and for which there is an outcome.
        self.answers: deque[Message] = deque()
        self.size = 0
        self.unfinished_jobs = 0  # messages that nobody else will get
        self._max_bytes = max_bytes
        self._busy: set[Lane] = set()
        self._serving: dict[tuple[str | None, int | None], Message] = {}
        self._longest_filter = 0
        self._matchers: dict[str, Callable[[str], bool]] = {}  # for the filters of extensions
        self._last_match: tuple[str, list[Lane]] = ("", [])

    @property
    def is_full(self) -> bool:
        return self.size >= self._max_bytes

    @property
    def is_idle(self) -> bool:
        return not self._busy

    @property
    def needs_tick(self) -> bool:
        return bool(self.answers)

    def is_an_extensions(self, topic_filter: str) -> bool:
        return topic_filter in self._matchers

    def add(self, topic_filter: str, handler: Handler, answers: bool = True) -> None:
        if is_match := matcher(topic_filter):
            self._matchers[topic_filter] = is_match
        self.lanes[topic_filter] = Lane(topic_filter, handler, answers=answers)
        self._longest_filter = max(self._longest_filter, len(topic_filter))
        self._last_match = ("", [])

    def remove(self, topic_filter: str, *, finish: bool = False) -> None:
        """With `finish`, what has arrived is still handled."""
        if lane := self.lanes.pop(topic_filter, None):
            lane.ended = not (finish or lane.is_work)
        self._matchers.pop(topic_filter, None)
        self._last_match = ("", [])

    def forget_subscriptions(self) -> None:
        """What has arrived is still handled, but no response can be sent."""
        self.lanes.clear()
        self._matchers.clear()
        self._last_match = ("", [])
        for message in self._serving.values():
            message._canceled = True
        self._serving.clear()

    def drop_waiting(self) -> None:
        for lane in self._busy:
            lane.ended |= not lane.is_work

    def call(self, name: str, function: Callable[[], object]) -> None:
        """Run one of the application's callbacks as a handler is run, and without fail."""
        lane = Lane(name, lambda _: function())
        lane.is_work = True
        Inbox._enqueue(self, Publish(topic=name), [lane], 0)

    def deliver(self, packet: Publish, depth: int = 0) -> Message | None:
        """`depth` is that of our own handler which sent this request, if one did."""
        topic, lanes = self._last_match
        if topic != packet.topic:
            topic = packet.topic or ""
            if topic.startswith(LABEL_PREFIX):
                packet, lanes = self._match_label(packet)
            else:
                lanes = self._match(topic)
        if packet.request and packet.response_destination is None:  # SUB-11
            lanes = [lane for lane in lanes if not lane.answers]
        return self._enqueue(packet, lanes, depth) if lanes else None

    def _enqueue(self, packet: Publish, lanes: list[Lane], depth: int) -> Message | None:
        message = Message(packet, len(lanes))
        self.size += weight(packet)
        if packet.request and packet.response_destination is not None:
            # REQ-3: a response to the older request would be taken for this one's.
            self.cancel(packet.response_destination, packet.packet_id)
            self._serving[packet.response_destination, packet.packet_id] = message
        for lane in lanes:
            if lane.busy and 0 < depth < _MAX_DEPTH:
                # In line, it might wait for the very handler that waits for it.
                lane = Lane(lane.topic_filter, lane.handler, depth + 1, answers=lane.answers)
            self._line_up(lane, message)
            if not lane.busy:
                lane.busy = True
                self._busy.add(lane)
                self.ready.append(lane)
        return message

    def _line_up(self, lane: Lane, message: Message) -> None:
        lane.queue.append(message)
        if not message._packet.request:
            self.unfinished_jobs += lane.is_work
        elif lane.answers:
            message._open.append(lane)

    def _match(self, topic: str) -> list[Lane]:
        lanes = matching(self.lanes, topic, self._longest_filter)
        more = [self.lanes[name] for name, is_match in self._matchers.items() if is_match(topic)]
        if topic.startswith(SYSTEM_TOPIC_PREFIX if more else WATCH_PREFIX):  # SUB-9
            lanes = [lane for lane in lanes if lane.topic_filter != WILDCARD]
        self._last_match = (topic, list(dict.fromkeys(lanes + more)) if more else lanes)
        return self._last_match[1]

    def _match_label(self, packet: Publish) -> tuple[Publish, list[Lane]]:
        from ._extensions import labels

        filters, is_for_plain, topic = labels.split(packet.topic or "")
        lanes = [
            lane
            for lane in matching(self.lanes, topic, self._longest_filter)
            if is_for_plain
            and lane.topic_filter not in self._matchers
            and not (lane.topic_filter == WILDCARD and topic.startswith(SYSTEM_TOPIC_PREFIX))
        ]
        lanes += [self.lanes[name] for name in dict.fromkeys(filters) if name in self._matchers]
        return replace(packet, topic=topic), lanes

    def cancel(self, destination: str | None, packet_id: int | None) -> None:
        if message := self._serving.pop((destination, packet_id), None):
            message._canceled = True

    def next_message(self, lane: Lane) -> Message | None:
        """After None, the lane is no longer the caller's to run."""
        while lane.queue:
            message = lane.queue.popleft()
            if not (lane.ended or message._canceled):
                return message
            self.finish(lane, message, None)
        lane.busy = False
        self._busy.discard(lane)
        return None

    def finish(self, lane: Lane, message: Message, answer: bytes | None) -> None:
        """An answer counts once every more specific handler has ended without one."""
        packet = message._packet
        message._handlers -= 1
        if not message._handlers:
            self.size -= weight(packet)
        if not packet.request:
            self.unfinished_jobs -= lane.is_work
            return
        if message._canceled or message._answered or packet.response_destination is None:
            return
        if lane in message._open:
            message._open.remove(lane)
            best = message._answer
            if answer is not None and (best is None or _outranks(lane, best[0])):
                message._answer = lane, answer
        best = message._answer
        if not any(best is None or _outranks(each, best[0]) for each in message._open):
            message._answered = True
            del self._serving[packet.response_destination, packet.packet_id]
            if best or message._failure is not None:
                self.answers.append(message)


def _outranks(lane: Lane, other: Lane) -> bool:
    return rank(lane.topic_filter) > rank(other.topic_filter)


def weight(packet: Publish) -> int:
    texts = len(packet.topic or "") + len(packet.response_destination or "")
    return len(packet.payload) + texts + _OVERHEAD_BYTES
