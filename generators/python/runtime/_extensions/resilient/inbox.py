"""An inbox whose messages are on disk until their handlers have returned."""

from typing import cast

from ..._inbox import Handler, Inbox, Lane, Message, weight
from ...wire import CODEC, Publish
from .store import Store

ROW = 1  # a client's file has one session


class KeptInbox(Inbox):
    """A filter of an earlier run is parked until it has a handler again: its lane only fills."""

    def __init__(self, max_bytes: int, store: Store) -> None:
        super().__init__(max_bytes)
        self.store = store
        self.is_delivering = False  # if not, what arrives is only kept
        self.running = 0
        self._parked: dict[str, Lane] = {}
        self._granted: set[str] = set()
        self._rows: dict[Message, dict[str, int]] = {}  # by filter
        self._last_row = 0

    def load_filters(self) -> None:
        self.forget_subscriptions()
        [(last_row,)] = self.store.read("SELECT coalesce(max(id), 0) FROM inbox")
        self._last_row = max(self._last_row, last_row)
        for name, is_granted in self.store.read("SELECT filter, granted FROM filters"):
            super().add(name, _unset)
            self._park(self.lanes[name])
            if is_granted:
                self._granted.add(name)

    def load_messages(self) -> None:
        """They may be from a session that has ended, and then wait for a new subscription."""
        running = {row for rows in self._rows.values() for row in rows.values()}
        for row, name, data in self.store.read("SELECT id, filter, packet FROM inbox ORDER BY 1"):
            if row not in running:
                packet = cast(Publish, CODEC.decode(data))
                message = Message(packet, 1)
                self.size += weight(packet)
                self._rows[message] = {name: row}
                if packet.request:
                    self.cancel(packet.response_destination, packet.packet_id)
                    self._serving[packet.response_destination, packet.packet_id] = message
                (self._parked.get(name) or self._park(Lane(name, _unset))).queue.append(message)
        self.is_delivering = True

    def unload(self) -> None:
        """Start no more handlers. What waits for them stays on disk."""
        self.is_delivering = False
        for lane in (*self._busy, *self._parked.values()):
            self._empty(lane)

    def forget_subscriptions(self) -> None:
        self.unload()
        self._parked.clear()
        self._granted.clear()
        super().forget_subscriptions()

    def claim(self, topic_filter: str, handler: Handler, answers: bool) -> None:
        """Before subscribing. Unless the broker is known to have the filter, it is asked again."""
        if topic_filter in self._parked:
            if topic_filter in self._granted:
                self.add(topic_filter, handler, answers)
            else:
                super().remove(topic_filter)

    def add(self, topic_filter: str, handler: Handler, answers: bool = True) -> None:
        super().add(topic_filter, handler, answers)
        if topic_filter not in self._granted:
            self.store.put("filters", ROW, topic_filter, False)
        if (parked := self._parked.pop(topic_filter, None)) and parked.queue:
            lane = self.lanes[topic_filter]
            lane.busy = True
            for message in parked.queue:
                if parked in message._open:
                    message._open.remove(parked)
                self._line_up(lane, message)
            self._busy.add(lane)
            self.ready.append(lane)

    def grant(self, topic_filter: str) -> None:
        if topic_filter in self.lanes and topic_filter not in self._granted:
            self._granted.add(topic_filter)
            self.store.put("filters", ROW, topic_filter, True)

    def remove(self, topic_filter: str, *, finish: bool = False) -> None:
        super().remove(topic_filter, finish=finish)
        if self.is_delivering:  # not when the connection's end fails a SUBSCRIBE
            self._granted.discard(topic_filter)
            self.store.write("DELETE FROM filters WHERE filter = ?", topic_filter)

    def discard(self, topic_filter: str) -> None:
        """The messages that wait for this filter are not wanted."""
        self.store.write("DELETE FROM inbox WHERE filter = ?", topic_filter)
        if parked := self._parked.pop(topic_filter, None):
            self._empty(parked)

    def _enqueue(self, packet: Publish, lanes: list[Lane], depth: int) -> Message | None:
        data, rows = CODEC.encode(packet), {}
        for lane in lanes:
            rows[lane.topic_filter] = self._last_row = self._last_row + 1
            self.store.put("inbox", self._last_row, lane.topic_filter, data, 0)
            if lane.handler is _unset:
                depth = 0  # or it would be run out of line
        message = super()._enqueue(packet, lanes, depth) if self.is_delivering else None
        if message:
            self._rows[message] = rows
        return message

    def next_message(self, lane: Lane) -> Message | None:
        message = super().next_message(lane)
        self.running += message is not None
        return message

    def handled(self, lane: Lane, message: Message) -> None:
        self.running -= 1
        if row := self._rows[message].pop(lane.topic_filter, None):
            self._delete(row)

    def keep(self, lane: Lane, message: Message) -> None:
        """It stays on disk, for the next run."""
        self._rows[message].pop(lane.topic_filter, None)

    def finish(self, lane: Lane, message: Message, answer: bytes | None) -> None:
        if message._handlers == 1:
            for row in self._rows.pop(message).values():
                if message.canceled and self.is_delivering:
                    self._delete(row)
        super().finish(lane, message, answer)

    def _delete(self, row: int) -> None:
        self.store.write("DELETE FROM inbox WHERE id = ?", row, sync=False)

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
