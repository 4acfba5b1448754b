"""An inbox whose messages are on disk until their handlers have returned, or have failed for good.

A message whose handler raised goes back to the head of its lane, which rests for a while: those
behind it wait, and keep their order. A handler may also end its process. Then its message is the
head of its lane in the next run, so the head's attempts are counted on disk before each begins.
"""

import math
from collections.abc import Callable
from typing import cast

from ..._inbox import Handler, Inbox, Lane, Message, weight
from ...wire import CODEC, Publish
from .kept import ROW, Kept

_GRANTED, _LISTENING = 1, 2  # the bits of a filter's state on disk
_FIRST_REST_SECONDS, _REST_FACTOR, _LONGEST_REST_SECONDS = 0.02, 3, 30.0


class KeptInbox(Inbox):
    """A filter of an earlier run is parked until it has a handler again: its lane only fills."""

    def __init__(
        self,
        max_bytes: int,
        kept: Kept,
        most_attempts: int,
        commit: Callable[[], None],
        tell: Callable[[str], None],
    ) -> None:
        super().__init__(max_bytes)
        self.kept = kept
        self.is_delivering = False  # if not, what arrives is only kept
        self.running = 0
        self._most_attempts = most_attempts
        self._commit = commit
        self._tell = tell
        self._parked: dict[str, Lane] = {}
        self._granted: set[str] = set()
        self._rows: dict[Message, dict[str, int]] = {}  # by filter
        self._last_row = 0
        self._heads: dict[int, int] = {}  # by row: the attempts of earlier runs
        self._failures: dict[Lane, int] = {}  # of the message at its head
        self._tired: dict[Lane, float] = {}  # until when to rest, once its runner has let go
        self._resting: dict[Lane, float] = {}

    @property
    def needs_tick(self) -> bool:
        return super().needs_tick or bool(self._resting)

    @property
    def next_retry(self) -> float:
        return min(self._resting.values()) if self._resting else math.inf

    @property
    def unclaimed(self) -> list[str]:
        """The filters whose messages have no handler."""
        return [name for name, lane in self._parked.items() if lane.queue]

    def load_filters(self) -> None:
        self.forget_subscriptions()
        [(last_row,)] = self.kept.store.read("SELECT coalesce(max(id), 0) FROM inbox")
        self._last_row = max(self._last_row, last_row)
        for _, name, state in self.kept.store.rows("filters"):
            super().add(name, _unset, not state & _LISTENING)
            self._park(self.lanes[name])
            if state & _GRANTED:
                self._granted.add(name)

    def load_messages(self) -> None:
        """They may be from a session that has ended, and then wait for a new subscription."""
        running = {row for rows in self._rows.values() for row in rows.values()}
        message, last_data = None, b""
        for row, name, data, attempts in self.kept.store.rows("inbox", "ORDER BY id"):
            if row in running:
                continue
            if message is None or data != last_data or name in self._rows[message]:
                message, last_data = self._restored(cast(Publish, CODEC.decode(data))), data
            lane = self._parked_lane(name)
            if not lane.queue:
                self._heads[row] = attempts
            message._handlers += 1
            self._rows[message][name] = row
            self._line_up(lane, message)
        self.is_delivering = True

    def unload(self) -> None:
        """Start no more handlers. What waits for them stays on disk."""
        self.is_delivering = False
        for lane in (*self._busy, *self._parked.values()):
            self._empty(lane)
        for lane in self._resting:
            super().next_message(lane)
        for state in (self._resting, self._tired, self._failures):
            state.clear()

    def forget_subscriptions(self) -> None:
        self.unload()
        self._parked.clear()
        self._granted.clear()
        super().forget_subscriptions()

    def claim(self, topic_filter: str, handler: Handler, answers: bool) -> bool:
        """Before subscribing. Unless the broker is known to have the filter, it is asked again.

        Says whether that is known.
        """
        if topic_filter not in self._parked:
            return False
        if topic_filter in self._granted:
            self.add(topic_filter, handler, answers)
            return True
        super().remove(topic_filter)
        return False

    def add(self, topic_filter: str, handler: Handler, answers: bool = True) -> None:
        super().add(topic_filter, handler, answers)
        if (parked := self._parked.pop(topic_filter, None)) and parked.queue:
            lane = self.lanes[topic_filter]
            lane.busy = True
            for message in parked.queue:
                if parked in message._open:
                    message._open.remove(parked)
                self._line_up(lane, message)
            self._busy.add(lane)
            self.ready.append(lane)

    def save_filter(self, topic_filter: str, *, is_granted: bool | None = None) -> None:
        if lane := self.lanes.get(topic_filter):
            if is_granted is not None:
                (self._granted.add if is_granted else self._granted.discard)(topic_filter)
            state = _GRANTED * (topic_filter in self._granted) | _LISTENING * (not lane.answers)
            self.kept.store.put("filters", ROW, topic_filter, state)

    def remove(self, topic_filter: str, *, finish: bool = False) -> None:
        super().remove(topic_filter, finish=finish)
        if self.is_delivering:  # not when the connection's end fails a SUBSCRIBE
            self._granted.discard(topic_filter)
            self.kept.store.write("DELETE FROM filters WHERE filter = ?", topic_filter)

    def discard(self, topic_filter: str) -> None:
        """The messages that wait for this filter are not wanted."""
        self.kept.store.write("DELETE FROM inbox WHERE filter = ?", topic_filter)
        if parked := self._parked.pop(topic_filter, None):
            self._empty(parked)

    def replay(self, topic_filter: str, packet: Publish) -> None:
        self._enqueue(packet, [self.lanes.get(topic_filter) or self._parked_lane(topic_filter)], 0)

    def next_message(self, lane: Lane) -> Message | None:
        if lane in self._tired:
            self._resting[lane] = self._tired.pop(lane)
            return None
        while (message := super().next_message(lane)) and self._has_killed_too_often(lane, message):
            self.finish(lane, message, None)
        if message is None:
            self._failures.pop(lane, None)
        self.running += message is not None
        return message

    def handled(self, lane: Lane, message: Message) -> None:
        self.running -= 1
        self._failures.pop(lane, None)
        if row := self._rows[message].pop(lane.topic_filter, None):
            self._delete(row)

    def attempts(self, lane: Lane) -> int:
        """At the message that is running, with this one."""
        return self._failures.get(lane, 0) + 1

    def retry(self, lane: Lane, message: Message, now: float) -> None:
        """In place of `handled` and `finish`."""
        self.running -= 1
        count = self._failures[lane] = self.attempts(lane)
        rest = _FIRST_REST_SECONDS * _REST_FACTOR ** min(count - 1, 10)
        self._tired[lane] = now + min(rest, _LONGEST_REST_SECONDS)
        lane.queue.appendleft(message)

    def wake_rested(self, now: float) -> None:
        for lane in [lane for lane, until in self._resting.items() if until <= now]:
            del self._resting[lane]
            self.ready.append(lane)

    def give_up(self, lane: Lane, message: Message, why: str) -> None:
        """It joins the failed ones, in the commit that deletes it here."""
        number = self.kept.failures.add(lane.topic_filter, message._packet, why)
        self._tell(f"a message to {message.topic[:200]!r} is kept as failed, id {number}: {why}")

    def keep(self, lane: Lane, message: Message) -> None:
        """It stays on disk, for the next run. A run that ends in good order was not killed."""
        row = self._rows[message].pop(lane.topic_filter, 0)
        if self._heads.pop(row, 0) < 0:
            self.kept.store.update("inbox", row, attempts=0, sync=False)

    def finish(self, lane: Lane, message: Message, answer: bytes | None) -> None:
        if message._handlers == 1:
            for row in self._rows.pop(message, {}).values():
                if message.canceled and self.is_delivering:
                    self._delete(row)
        super().finish(lane, message, answer)

    def _enqueue(self, packet: Publish, lanes: list[Lane], depth: int) -> Message | None:
        data, rows = CODEC.encode(packet), {}
        for lane in lanes:
            rows[lane.topic_filter] = self._last_row = self._last_row + 1
            self.kept.store.put("inbox", self._last_row, lane.topic_filter, data, 0)
            if lane.handler is _unset:
                depth = 0  # or it would be run out of line
        message = super()._enqueue(packet, lanes, depth) if self.is_delivering else None
        if message:
            self._rows[message] = rows
        return message

    def _restored(self, packet: Publish) -> Message:
        message = Message(packet)
        self.size += weight(packet)
        self._rows[message] = {}
        if packet.request and packet.response_destination is not None:
            self.cancel(packet.response_destination, packet.packet_id)
            self._serving[packet.response_destination, packet.packet_id] = message
        return message

    def _has_killed_too_often(self, lane: Lane, message: Message) -> bool:
        """If it has not, and may have killed at all, this attempt is counted."""
        if not self._heads:
            return False
        row = self._rows[message].get(lane.topic_filter, 0)
        if (attempts := self._heads.get(row, -1)) < 0:
            return False
        if is_spent := attempts >= self._most_attempts:
            self.give_up(lane, message, "the process ended in its handler, again and again")
            self._delete(self._rows[message].pop(lane.topic_filter))
        else:
            self._heads[row] = -1  # this run is counted
            self.kept.store.update("inbox", row, attempts=attempts + 1, sync=False)
        self._commit()
        return is_spent

    def _delete(self, row: int) -> None:
        self._heads.pop(row, None)
        self.kept.store.drop_handled(row)

    def _parked_lane(self, topic_filter: str) -> Lane:
        return self._parked.get(topic_filter) or self._park(Lane(topic_filter, _unset))

    def _park(self, lane: Lane) -> Lane:
        lane.busy, lane.is_work = True, False  # so it is never ready, nor waited for
        self._parked[lane.topic_filter] = lane
        return lane

    def _empty(self, lane: Lane) -> None:
        while lane.queue:
            message = lane.queue.popleft()
            self.keep(lane, message)
            self.finish(lane, message, None)


def _unset(_: Message) -> None:
    raise AssertionError("a parked lane was run")
