"""SUBSCRIBE and UNSUBSCRIBE, from the call to the acknowledgement."""

import math
from collections.abc import Container

from tbus.codec import wire

from ..errors import Refused, TBusError, TimedOut, explain
from ..wire_format import WireFormat
from .inbox import Handler, HandlerQueue, Inbox, handler_depth
from .log import Log
from .outbox import Outbox
from .outcome import Outcome
from .requests import LAST_ID
from .topics import is_plain_filter


class _Change(Outcome):
    """A SUBSCRIBE or an UNSUBSCRIBE that waits for its acknowledgement."""

    __slots__ = ("deadline", "is_from_handler", "packet")

    def __init__(self, packet: wire.Subscribe | wire.Unsubscribe, now: float) -> None:
        super().__init__()
        self.packet = packet
        self.deadline = now + wire.CLIENT_REPLY_SECONDS
        self.is_from_handler = bool(handler_depth.get())


class Subscriptions:
    def __init__(
        self,
        wire_format: WireFormat,
        inbox: Inbox,
        outbox: Outbox,
        log: Log,
        other_ids: Container[int],
    ) -> None:
        self._wire_format = wire_format
        self._inbox = inbox
        self._outbox = outbox
        self._log = log
        self._other_ids = other_ids
        self._changes: dict[int, _Change] = {}  # oldest first
        self._unconfirmed: dict[str, _Change] = {}
        self._retiring: dict[str, _Change] = {}  # their queues stay until the UNSUBACK
        self._hints: set[int] = set()  # ids of packets that a broker is free to refuse
        self._restoring: dict[int, str] = {}  # filters, by the id of their SUBSCRIBE
        self._not_restored: set[str] = set()  # filters that this broker has refused
        self._has_asked_for_labels = False
        self._extended_deadline = 0.0
        self._last_id = 0

    @property
    def has_room(self) -> bool:
        return len(self._changes) + len(self._hints) < LAST_ID // 2

    @property
    def is_waiting(self) -> bool:
        return bool(self._changes)

    @property
    def are_restored(self) -> bool:
        return not (self._restoring or self._not_restored)

    @property
    def next_deadline(self) -> float:
        if not self._changes:
            return math.inf
        return max(next(iter(self._changes.values())).deadline, self._extended_deadline)

    def note_progress(self, now: float, *, is_reading: bool) -> None:
        """A handler must not wait for ever for an answer that is stuck behind its own messages."""
        if is_reading or not any(each.is_from_handler for each in self._changes.values()):
            self._extended_deadline = now + wire.CLIENT_REPLY_SECONDS

    def subscribe(self, topic_filter: str, handler: Handler, now: float, answers: bool) -> Outcome:
        queue = self._inbox.queues.get(topic_filter)
        if queue is None:
            # The handler is in place first, for stored messages may come before the SUBACK.
            self._inbox.add(topic_filter, handler, answers)
            queue = self._inbox.queues[topic_filter]
        elif self._retiring.pop(topic_filter, None) or topic_filter in self._not_restored:
            queue.handler, queue.answers = handler, answers
        else:
            # A second SUBSCRIBE could make a second subscription: SUB-8 is only a SHOULD.
            was_listening, queue.handler, queue.answers = _is_listening(queue), handler, answers
            if was_listening != _is_listening(queue):
                kind = wire.Unsubscribe if was_listening else wire.Subscribe
                self._hint(kind, wire.LISTEN_PREFIX + topic_filter)
            return self._unconfirmed.get(topic_filter) or _done()
        self._announce(queue)
        packet = wire.Subscribe(packet_id=self.next_id(), topic_filter=topic_filter)
        change = self._unconfirmed[topic_filter] = self._send(packet, now)
        return change

    def take_over(self, earlier: HandlerQueue, answers: bool, *, is_granted: bool) -> None:
        """Before subscribing to a filter that an earlier run of a session has left."""
        if answers and _is_listening(earlier):
            self._hint(wire.Unsubscribe, wire.LISTEN_PREFIX + earlier.topic_filter)
        if is_granted:
            self._announce(self._inbox.queues[earlier.topic_filter])

    def unsubscribe(
        self, topic_filter: str, now: float, *, is_online: bool, retire: bool = False
    ) -> Outcome:
        """With `retire`, and for a group, the handler still gets all that the broker has sent."""
        if earlier := self._retiring.get(topic_filter):
            return earlier
        queue = self._inbox.queues.get(topic_filter)
        retire = queue is not None and (retire or queue.must_finish)
        self._unconfirmed.pop(topic_filter, None)
        if not (retire and is_online):
            self._inbox.remove(topic_filter, finish=retire)
        if not is_online:
            return _done()
        packet = wire.Unsubscribe(packet_id=self.next_id(), topic_filter=topic_filter)
        change = self._send(packet, now)
        if retire:
            self._retiring[topic_filter] = change
        if queue and _is_listening(queue):
            self._hint(wire.Unsubscribe, wire.LISTEN_PREFIX + topic_filter)
        return change

    def acknowledge(self, ack: wire.Suback | wire.Unsuback) -> None:
        if ack.packet_id in self._hints:
            return self._hints.remove(ack.packet_id)
        is_suback = isinstance(ack, wire.Suback)
        table = wire.SubackReason if is_suback else wire.UnsubackReason
        why = None
        if ack.reason != table.SUCCESS:
            why = explain(self._wire_format, table, ack.reason, ack.reason_string)
        restored = self._restoring.pop(ack.packet_id, None) if is_suback else None
        change = self._changes.get(ack.packet_id)
        if change is None or isinstance(change.packet, wire.Subscribe) != is_suback:
            if why and restored and restored in self._inbox.queues:
                self._not_restored.add(restored)
                self._log.error(f"the broker refused to restore {restored!r}: {why}")
            late = [it for it in self._retiring.values() if it.packet.packet_id == ack.packet_id]
            for change in late:
                self._end_retiring(change)
            return
        name, topic_filter = change.packet.NAME, change.packet.topic_filter
        is_watch = is_suback and topic_filter.startswith(wire.WATCH_PREFIX)
        self._end_retiring(change)
        if why:
            text = f"the broker refused {name} {topic_filter!r}: {why}"
            self._end(change, Refused(text, code=ack.reason, reason=ack.reason_string))
        elif is_watch and ack.reason_string != wire.WATCHING_REASON:
            self._hint(wire.Unsubscribe, topic_filter)
            self._end(change, Refused("this broker offers no subscription that only watches"))
        else:
            self._log.info(f"{name} {topic_filter!r} succeeded")
            self._end(change, None)

    def expire(self, now: float) -> None:
        while self.next_deadline <= now:
            change = next(iter(self._changes.values()))
            name, topic_filter = change.packet.NAME, change.packet.topic_filter
            if self._unconfirmed.get(topic_filter) is change:
                # Were it granted late, it would swallow messages that no handler gets.
                self._hint(wire.Unsubscribe, topic_filter)
            text = f"no answer to {name} {topic_filter!r} in {wire.CLIENT_REPLY_SECONDS} s"
            self._end(change, TimedOut(text))

    def suspend(self) -> None:
        """The connection is lost, and the broker has forgotten every subscription (CONN-6).

        So each UNSUBSCRIBE that still waits has had its effect.
        """
        self._forget_connection()
        for change in list(self._changes.values()):
            if self._unconfirmed.get(change.packet.topic_filter) is not change:
                self._end(change, None)

    def restore(self) -> None:
        self.suspend()
        for topic_filter, queue in self._inbox.queues.items():
            self._announce(queue)
            change = self._unconfirmed.get(topic_filter)
            if queue.meaning.resume_filter and not change:
                self._hint(wire.Subscribe, queue.meaning.resume_filter)
            packet_id = change.packet.packet_id if change else self.next_id()
            self._restoring[packet_id] = topic_filter
            self._queue_packet(wire.Subscribe(packet_id=packet_id, topic_filter=topic_filter))

    def abandon(self, error: TBusError) -> None:
        self._forget_connection()
        for change in list(self._changes.values()):
            self._end(change, error)
        self._inbox.forget_subscriptions()

    def next_id(self) -> int:
        while True:
            self._last_id = packet_id = self._last_id % LAST_ID + 1
            if not any(packet_id in ids for ids in (self._changes, self._hints, self._other_ids)):
                return packet_id

    def _announce(self, queue: HandlerQueue) -> None:
        """What the broker should know before it gets this queue's SUBSCRIBE."""
        if _is_listening(queue):  # SUB-11
            self._hint(wire.Subscribe, wire.LISTEN_PREFIX + queue.topic_filter)
        if queue.meaning.matches and not self._has_asked_for_labels:
            self._has_asked_for_labels = True
            self._hint(wire.Subscribe, wire.LABELS_FILTER)  # SUB-12

    def _hint(self, kind: type[wire.Subscribe | wire.Unsubscribe], topic_filter: str) -> None:
        """Send a packet whose answer nobody waits for."""
        packet = kind(packet_id=self.next_id(), topic_filter=topic_filter)
        if len(self._hints) < LAST_ID // 4:  # a broker that answers none must not use up the ids
            self._hints.add(packet.packet_id)
        self._queue_packet(packet)

    def _send(self, packet: wire.Subscribe | wire.Unsubscribe, now: float) -> _Change:
        change = self._changes[packet.packet_id] = _Change(packet, now)
        self._queue_packet(packet)
        return change

    def _queue_packet(self, packet: wire.Subscribe | wire.Unsubscribe) -> None:
        self._outbox.add_control(self._wire_format.codec.encode(packet))

    def _end(self, change: _Change, error: TBusError | None) -> None:
        topic_filter = change.packet.topic_filter
        del self._changes[change.packet.packet_id]
        self._not_restored.discard(topic_filter)
        if self._unconfirmed.get(topic_filter) is change:
            del self._unconfirmed[topic_filter]
            if error:
                if (queue := self._inbox.queues.get(topic_filter)) and _is_listening(queue):
                    self._hint(wire.Unsubscribe, wire.LISTEN_PREFIX + topic_filter)
                self._inbox.remove(topic_filter)
        change.finish(error)

    def _end_retiring(self, change: _Change) -> None:
        topic_filter = change.packet.topic_filter
        if self._retiring.get(topic_filter) is change:
            del self._retiring[topic_filter]
            self._inbox.remove(topic_filter, finish=True)

    def _forget_connection(self) -> None:
        for change in list(self._retiring.values()):
            self._end_retiring(change)
        for each in (self._hints, self._restoring, self._not_restored):
            each.clear()
        self._has_asked_for_labels = False


def _is_listening(queue: HandlerQueue) -> bool:
    return not queue.answers and is_plain_filter(queue.topic_filter)


def _done() -> Outcome:
    outcome = Outcome()
    outcome.finish()
    return outcome
