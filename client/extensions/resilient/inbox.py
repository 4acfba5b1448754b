"""An inbox whose messages are on disk until their handlers have returned, or have failed for good.

A message whose handler raised goes back to the head of its queue, and is tried again after a
backoff. The messages behind it wait, and keep their order. A handler may also crash its process.
Its message is then the head of its queue in the next run. So before a head from an earlier run is
handled, the attempt is counted on disk.
"""

import math
from collections.abc import Callable, Iterable
from typing import cast

from tbus.codec.wire import Publish

from ...core.hooks import FilterMeaning
from ...core.inbox import Handler, HandlerQueue, Inbox, Message
from .client_store import ROW, ClientStore

_GRANTED, _LISTENING = 1, 2  # the bits of a filter's state on disk
_FIRST_BACKOFF_SECONDS, _BACKOFF_FACTOR, _LONGEST_BACKOFF_SECONDS = 0.02, 3, 30.0


class DurableInbox(Inbox):
    """A filter of an earlier run is unclaimed until it has a handler. Its queue only fills."""

    def __init__(
        self,
        max_bytes: int,
        read_filter: Callable[[str], FilterMeaning],
        store: ClientStore,
        most_attempts: int,
        commit: Callable[[], None],
        log: Callable[[str], None],
    ) -> None:
        super().__init__(max_bytes, read_filter)
        self.store = store
        self.is_delivering = False  # if not, what arrives is only kept
        self.running = 0
        self._most_attempts = most_attempts
        self._commit = commit
        self._log_error = log
        self._unclaimed: dict[str, HandlerQueue] = {}
        self._granted: set[str] = set()
        self._rows: dict[Message, dict[str, int]] = {}  # by filter
        self._last_row = 0
        self._earlier_attempts: dict[int, int] = {}  # by row, for the head of each queue
        self._failed_attempts: dict[HandlerQueue, int] = {}  # of the message at its head
        # When each backoff ends. A queue moves from the first to the second once it stops running.
        self._backoff_due: dict[HandlerQueue, float] = {}
        self._backing_off: dict[HandlerQueue, float] = {}

    @property
    def needs_tick(self) -> bool:
        return super().needs_tick or bool(self._backing_off)

    @property
    def next_retry(self) -> float:
        return min(self._backing_off.values()) if self._backing_off else math.inf

    @property
    def unclaimed(self) -> list[str]:
        """The filters whose messages have no handler."""
        return [name for name, queue in self._unclaimed.items() if queue.messages]

    def load_filters(self) -> None:
        self.forget_subscriptions()
        [(last_row,)] = self.store.db.read("SELECT coalesce(max(id), 0) FROM inbox")
        self._last_row = max(self._last_row, last_row)
        for _, name, state in self.store.db.rows("filters"):
            super().add(name, _no_handler, not state & _LISTENING)
            self._mark_unclaimed(self.queues[name])
            if state & _GRANTED:
                self._granted.add(name)

    def load_messages(self) -> None:
        """They may be from a session that has ended, and then wait for a new subscription."""
        running = {row for rows in self._rows.values() for row in rows.values()}
        message, last_data = None, b""
        for row, name, data, attempts in self.store.db.rows("inbox", "ORDER BY id"):
            if row in running:
                continue
            if message is None or data != last_data or name in self._rows[message]:
                packet = cast(Publish, self.store.codec.decode(data))
                message, last_data = self._restored(packet), data
            queue = self._unclaimed_queue(name)
            if not queue.messages:
                self._earlier_attempts[row] = attempts
            message._handlers += 1
            self._rows[message][name] = row
            self._append(queue, message)
        self.is_delivering = True

    def unload(self) -> None:
        """Start no more handlers. What waits for them stays on disk."""
        self.is_delivering = False
        for queue in (*self._busy, *self._unclaimed.values()):
            if not queue.is_callback:
                self._empty(queue)
        for queue in self._backing_off:
            super().next_message(queue)
        for state in (self._backing_off, self._backoff_due, self._failed_attempts):
            state.clear()

    def forget_subscriptions(self) -> None:
        self.unload()
        self._unclaimed.clear()
        self._granted.clear()
        super().forget_subscriptions()

    def claim(self, topic_filter: str, handler: Handler, answers: bool) -> bool:
        """Call this before subscribing. It says whether the broker is known to have the filter.

        If that is not known, the subscription that follows asks the broker again.
        """
        if topic_filter not in self._unclaimed:
            return False
        if topic_filter in self._granted:
            self.add(topic_filter, handler, answers)
            return True
        super().remove(topic_filter)
        return False

    def add(self, topic_filter: str, handler: Handler, answers: bool = True) -> None:
        super().add(topic_filter, handler, answers)
        if (unclaimed := self._unclaimed.pop(topic_filter, None)) and unclaimed.messages:
            queue = self.queues[topic_filter]
            queue.busy = True
            for message in unclaimed.messages:
                if message.is_request and unclaimed in message._open:
                    message._open.remove(unclaimed)
                self._append(queue, message)
            self._busy.add(queue)
            self.ready.append(queue)

    def save_filter(self, topic_filter: str, *, is_granted: bool | None = None) -> None:
        if queue := self.queues.get(topic_filter):
            if is_granted is not None:
                (self._granted.add if is_granted else self._granted.discard)(topic_filter)
            state = _GRANTED * (topic_filter in self._granted) | _LISTENING * (not queue.answers)
            self.store.db.put("filters", ROW, topic_filter, state)

    def remove(self, topic_filter: str, *, finish: bool = False) -> None:
        super().remove(topic_filter, finish=finish)
        if self.is_delivering:  # not when the connection's end fails a SUBSCRIBE
            self._granted.discard(topic_filter)
            self.store.db.write("DELETE FROM filters WHERE filter = ?", topic_filter)

    def discard(self, topic_filter: str) -> None:
        """The messages that wait for this filter are not wanted."""
        self.store.db.write("DELETE FROM inbox WHERE filter = ?", topic_filter)
        if unclaimed := self._unclaimed.pop(topic_filter, None):
            self._empty(unclaimed)

    def replay(self, topic_filter: str, packet: Publish) -> None:
        self._enqueue(
            packet, [self.queues.get(topic_filter) or self._unclaimed_queue(topic_filter)], 0
        )

    def next_message(self, queue: HandlerQueue) -> Message | None:
        if queue.is_callback:
            return super().next_message(queue)
        if queue in self._backoff_due:
            self._backing_off[queue] = self._backoff_due.pop(queue)
            return None
        while (message := super().next_message(queue)) and self._has_crashed_too_often(
            queue, message
        ):
            self.finish(queue, message, None)
        if message is None:
            self._failed_attempts.pop(queue, None)
        self.running += message is not None
        return message

    def handled(self, queue: HandlerQueue, message: Message) -> None:
        self.running -= 1
        self._failed_attempts.pop(queue, None)
        if row := self._rows[message].pop(queue.topic_filter, None):
            self._delete(row)

    def hold(self, message: Message, topic_filter: str) -> int:
        """The row that `handled` would delete is left to `release`."""
        return self._rows[message].pop(topic_filter)

    def release(self, rows: Iterable[int]) -> None:
        for row in rows:
            self._delete(row)

    def attempts(self, queue: HandlerQueue) -> int:
        """How often the running message has been tried, including this time."""
        return self._failed_attempts.get(queue, 0) + 1

    def retry(self, queue: HandlerQueue, message: Message, now: float) -> None:
        """In place of `handled` and `finish`."""
        self.running -= 1
        count = self._failed_attempts[queue] = self.attempts(queue)
        backoff = _FIRST_BACKOFF_SECONDS * _BACKOFF_FACTOR ** min(count - 1, 10)
        self._backoff_due[queue] = now + min(backoff, _LONGEST_BACKOFF_SECONDS)
        queue.messages.appendleft(message)

    def end_backoffs(self, now: float) -> None:
        for queue in [queue for queue, until in self._backing_off.items() if until <= now]:
            del self._backing_off[queue]
            self.ready.append(queue)

    def give_up(self, queue: HandlerQueue, message: Message, why: str) -> None:
        """Move it to the failed messages, in the commit that deletes it from the inbox."""
        number = self.store.failures.add(queue.topic_filter, message._packet, why)
        self._log_error(
            f"a message to {message.topic[:200]!r} is kept as failed, id {number}: {why}"
        )

    def keep(self, queue: HandlerQueue, message: Message) -> None:
        """Leave it on disk for the next run. This run did not crash, so the count is reset."""
        row = self._rows[message].pop(queue.topic_filter, 0)
        if self._earlier_attempts.pop(row, 0) < 0:
            self.store.db.update("inbox", row, attempts=0, sync=False)

    def finish(self, queue: HandlerQueue, message: Message, answer: bytes | None) -> None:
        if message._handlers == 1:
            for row in self._rows.pop(message, {}).values():
                if message.canceled and self.is_delivering:
                    self._delete(row)
        super().finish(queue, message, answer)

    def _enqueue(self, packet: Publish, queues: list[HandlerQueue], depth: int) -> Message | None:
        data, rows = self.store.codec.encode(packet), {}
        for queue in queues:
            rows[queue.topic_filter] = self._last_row = self._last_row + 1
            self.store.db.put("inbox", self._last_row, queue.topic_filter, data, 0)
            if queue.handler is _no_handler:
                depth = 0  # a request to ourselves would otherwise be run at once
        message = super()._enqueue(packet, queues, depth) if self.is_delivering else None
        if message:
            self._rows[message] = rows
        return message

    def _restored(self, packet: Publish) -> Message:
        message = Message(packet)
        self.size += message._size
        self._rows[message] = {}
        if packet.request and packet.response_destination is not None:
            self.cancel(packet.response_destination, packet.packet_id)
            self._serving[packet.response_destination, packet.packet_id] = message
        return message

    def _has_crashed_too_often(self, queue: HandlerQueue, message: Message) -> bool:
        """If so, give it up. If not, and it is a head from an earlier run, count this attempt."""
        if not self._earlier_attempts:
            return False
        row = self._rows[message].get(queue.topic_filter, 0)
        if (attempts := self._earlier_attempts.get(row, -1)) < 0:
            return False
        if is_exhausted := attempts >= self._most_attempts:
            self.give_up(queue, message, "the process ended in its handler, again and again")
            self._delete(self._rows[message].pop(queue.topic_filter))
        else:
            self._earlier_attempts[row] = -1  # this run is counted
            self.store.db.update("inbox", row, attempts=attempts + 1, sync=False)
        self._commit()
        return is_exhausted

    def _delete(self, row: int) -> None:
        self._earlier_attempts.pop(row, None)
        self.store.db.drop_handled(row)

    def _unclaimed_queue(self, topic_filter: str) -> HandlerQueue:
        return self._unclaimed.get(topic_filter) or self._mark_unclaimed(
            self._new_queue(topic_filter, _no_handler)
        )

    def _mark_unclaimed(self, queue: HandlerQueue) -> HandlerQueue:
        queue.busy, queue.must_finish = True, False  # so it is never ready, nor waited for
        self._unclaimed[queue.topic_filter] = queue
        return queue

    def _empty(self, queue: HandlerQueue) -> None:
        while queue.messages:
            message = queue.messages.popleft()
            self.keep(queue, message)
            self.finish(queue, message, None)


def _no_handler(_: Message) -> None:
    raise AssertionError("an unclaimed queue was run")
