"""Messages that wait for their handlers."""

from collections import deque
from collections.abc import Callable
from contextvars import ContextVar

from ._extensions import matcher
from ._topics import matching
from .wire import SYSTEM_TOPIC_PREFIX, WILDCARD, Publish

# About what Python needs for a queued message, beside its topic and payload.
_OVERHEAD_BYTES = 256
_MAX_DEPTH = 16

# How many handlers deep the running code is: 0 outside any.
handler_depth = ContextVar("handler_depth", default=0)


class Message:
    """A message or a request, as its handler sees it."""

    __slots__ = ("_answered", "_canceled", "_failure", "_handlers", "_packet")

    def __init__(self, packet: Publish, handlers: int) -> None:
        self._packet = packet
        self._handlers = handlers  # that have yet to finish with it
        self._canceled = self._answered = False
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

    __slots__ = ("busy", "depth", "ended", "handler", "queue", "topic_filter")

    def __init__(self, topic_filter: str, handler: Handler, depth: int = 1) -> None:
        self.topic_filter = topic_filter
        self.handler = handler
        self.depth = depth
        self.queue: deque[Message] = deque()
        self.busy = self.ended = False


class Inbox:
    def __init__(self, max_bytes: int) -> None:
        self.lanes: dict[str, Lane] = {}
        # Lanes that have messages, and nobody to run them yet.
        self.ready: deque[Lane] = deque()
        self.size = 0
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

    def add(self, topic_filter: str, handler: Handler) -> None:
        if is_match := matcher(topic_filter):
            self._matchers[topic_filter] = is_match
        self.lanes[topic_filter] = Lane(topic_filter, handler)
        self._longest_filter = max(self._longest_filter, len(topic_filter))
        self._last_match = ("", [])

    def remove(self, topic_filter: str) -> None:
        if lane := self.lanes.pop(topic_filter, None):
            lane.ended = True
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
            lane.ended = True

    def deliver(self, packet: Publish, depth: int = 0) -> Message | None:
        """`depth` is that of our own handler which sent this request, if one did."""
        topic, lanes = self._last_match
        if topic != packet.topic:
            lanes = self._match(packet.topic or "")
        if not lanes:
            return None
        message = Message(packet, len(lanes))
        self.size += weight(packet)
        if packet.request:
            # REQ-3: a response to the older request would be taken for this one's.
            self.cancel(packet.response_destination, packet.packet_id)
            self._serving[packet.response_destination, packet.packet_id] = message
        for lane in lanes:
            if lane.busy and 0 < depth < _MAX_DEPTH:
                # In line, it might wait for the very handler that waits for it.
                lane = Lane(lane.topic_filter, lane.handler, depth + 1)
            lane.queue.append(message)
            if not lane.busy:
                lane.busy = True
                self._busy.add(lane)
                self.ready.append(lane)
        return message

    def _match(self, topic: str) -> list[Lane]:
        lanes = matching(self.lanes, topic, self._longest_filter)
        if self._matchers:
            lanes = self._with_extensions(lanes, topic)
        self._last_match = (topic, lanes)
        return lanes

    def _with_extensions(self, lanes: list[Lane], topic: str) -> list[Lane]:
        more = [self.lanes[name] for name, is_match in self._matchers.items() if is_match(topic)]
        if more and topic.startswith(SYSTEM_TOPIC_PREFIX):  # SUB-9, as in `matching`
            lanes = [lane for lane in lanes if lane.topic_filter != WILDCARD]
        return list(dict.fromkeys(lanes + more))

    def cancel(self, destination: str | None, packet_id: int | None) -> None:
        if message := self._serving.pop((destination, packet_id), None):
            message._canceled = True

    def next_message(self, lane: Lane) -> Message | None:
        """After None, the lane is no longer the caller's to run."""
        while lane.queue:
            message = lane.queue.popleft()
            if not (lane.ended or message._canceled):
                return message
            self.finish(message, None)
        lane.busy = False
        self._busy.discard(lane)
        return None

    def finish(self, message: Message, result: object) -> Publish | None:
        """Take a handler's result, and give the response to send, if one is due (CLI-3)."""
        packet = message._packet
        message._handlers -= 1
        if not message._handlers:
            self.size -= weight(packet)
        if not packet.request or message._canceled or message._answered:
            return None
        if result is not None or not message._handlers:
            del self._serving[packet.response_destination, packet.packet_id]
        if result is None:
            return None
        message._answered = True
        if not isinstance(result, bytes | bytearray | memoryview):
            raise TypeError(f"a response must be bytes, not {type(result).__name__}")
        return Publish(
            response=True,
            priority=packet.priority,
            packet_id=packet.packet_id,
            response_destination=packet.response_destination,
            payload=bytes(result),
        )


def weight(packet: Publish) -> int:
    texts = len(packet.topic or "") + len(packet.response_destination or "")
    return len(packet.payload) + texts + _OVERHEAD_BYTES
