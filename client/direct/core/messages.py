"""A subscription, a message that has arrived for it, and the queue in which that waits."""

import math
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any, Protocol

from tbus.codec import direct as wire
from tbus.spec.protocols.direct.topics import Topic

from .link import Link
from .settings import MAX_IN_BYTES
from .waiting import OVERHEAD, Changes


class Answerer(Protocol):
    def answer(self, message: "Message", body: bytes | None, more: bool, error: bool) -> Any: ...


class Message:
    """A signal or a request."""

    def __init__(
        self, inbox: Answerer, subscription: "Subscription", link: Link, topic: str, body: bytes
    ) -> None:
        self.topic: str = topic
        self.body: bytes = body
        self.multi: bool = False
        """Whether the requester takes more than one reply."""
        self._inbox, self._subscription, self._link = inbox, subscription, link
        self._corr_id, self._deadline, self._is_open = -1, math.inf, False

    @property
    def is_request(self) -> bool:
        return self._corr_id >= 0

    @property
    def is_canceled(self) -> bool:
        """Whether its requester has gone, or no longer waits."""
        return self.is_request and (not self._link.is_open or monotonic() >= self._deadline)

    def reply(self, body: bytes, *, more: bool = False) -> Any:
        """Answer a request. With `more`, which needs `multi`, further replies follow.

        It waits while the requester is behind; under asyncio, await it.
        """
        return self._inbox.answer(self, body, more, False)

    def decline(self, *, error: bool = False) -> Any:
        """Answer a request with NoReply. Under asyncio it may be awaited."""
        return self._inbox.answer(self, None, False, error)

    def __repr__(self) -> str:
        return f"Message(topic={self.topic!r}, body={self.body[:40]!r})"


Handler = Callable[[Message], Any]


class Lane(Changes):
    """The messages that wait for one handler. While it is full, their links are not read."""

    def __init__(self, handler: Handler | None, concurrency: int) -> None:
        super().__init__()
        self.handler, self.concurrency = handler, concurrency
        self.running = 0
        self.queue: deque[Message] = deque()
        self._bytes = 0
        self._held: set[Link] = set()

    def put(self, message: Message) -> None:
        self.queue.append(message)
        self._bytes += len(message.body) + OVERHEAD
        if self._bytes > MAX_IN_BYTES:
            self._held.add(message._link)
            message._link.hold(self, True)

    def take(self) -> Message:
        message = self.queue.popleft()
        self._bytes -= len(message.body) + OVERHEAD
        if self._held and self._bytes <= MAX_IN_BYTES // 2:
            self.release_links()
        return message

    def release_links(self) -> None:
        while self._held:
            self._held.pop().hold(self, False)


class Subscription:
    """What `subscribe` and `provide` return. One without a handler is a queue: see `receive`."""

    def __init__(self, asked: wire.Subscribe, lane: Lane) -> None:
        self._topic = Topic.from_wire(asked.topic)
        self.topic: str = str(self._topic)
        self.resumed: bool = False
        """Whether it took the place of one that the directory was holding."""
        self._asked, self._lane = asked, lane
        self._is_active = True
        self._answer: wire.SubAck | wire.SubErr | None = None  # the directory's latest
        self._changes = Changes()  # of those two

    def __repr__(self) -> str:
        return f"Subscription(topic={self.topic!r})"
