"""SUBSCRIBE and UNSUBSCRIBE, from the call to the acknowledgement."""

import math

from . import wire
from ._errors import Refused, TBusError, TimedOut, explain
from ._inbox import Handler, Inbox
from ._log import Log
from ._outbox import Outbox
from ._outcome import Outcome
from ._requests import LAST_ID


class _Change(Outcome):
    __slots__ = ("deadline", "packet")

    def __init__(self, packet: wire.Subscribe | wire.Unsubscribe, now: float) -> None:
        super().__init__()
        self.packet = packet
        self.deadline = now + wire.CLIENT_REPLY_SECONDS


class Subscriptions:
    def __init__(self, inbox: Inbox, outbox: Outbox, log: Log) -> None:
        self._inbox = inbox
        self._outbox = outbox
        self._log = log
        self._changes: dict[int, _Change] = {}  # oldest first
        self._unconfirmed: dict[str, _Change] = {}
        self._last_id = 0

    @property
    def has_room(self) -> bool:
        return len(self._changes) < LAST_ID // 2

    @property
    def next_deadline(self) -> float:
        return next(iter(self._changes.values())).deadline if self._changes else math.inf

    def subscribe(self, topic_filter: str, handler: Handler, now: float) -> Outcome:
        if lane := self._inbox.lanes.get(topic_filter):
            # A second SUBSCRIBE could make a second subscription: SUB-8 is only a SHOULD.
            lane.handler = handler
            return self._unconfirmed.get(topic_filter) or _done()
        # The handler is in place first, for stored messages may come before the SUBACK.
        self._inbox.add(topic_filter, handler)
        change = self._send(
            wire.Subscribe(packet_id=self.next_id(), topic_filter=topic_filter), now
        )
        self._unconfirmed[topic_filter] = change
        return change

    def unsubscribe(self, topic_filter: str, now: float, *, is_online: bool) -> Outcome:
        self._inbox.remove(topic_filter)
        self._unconfirmed.pop(topic_filter, None)
        if not is_online:
            return _done()
        return self._send(
            wire.Unsubscribe(packet_id=self.next_id(), topic_filter=topic_filter), now
        )

    def acknowledge(self, ack: wire.Suback | wire.Unsuback) -> None:
        is_suback = isinstance(ack, wire.Suback)
        table = wire.SubackReason if is_suback else wire.UnsubackReason
        why = explain(table, ack.reason, ack.reason_string) if ack.reason != table.SUCCESS else None
        change = self._changes.get(ack.packet_id)
        if change is None or isinstance(change.packet, wire.Subscribe) != is_suback:
            if why and is_suback:
                self._log.error(f"the broker refused to restore a subscription: {why}")
        elif why:
            text = f"the broker refused {change.packet.NAME} {change.packet.topic_filter!r}: {why}"
            self._end(change, Refused(text, code=ack.reason, reason=ack.reason_string))
        else:
            self._log.info(f"{change.packet.NAME} {change.packet.topic_filter!r} succeeded")
            self._end(change, None)

    def expire(self, now: float) -> None:
        while self.next_deadline <= now:
            change = next(iter(self._changes.values()))
            name, topic_filter = change.packet.NAME, change.packet.topic_filter
            if self._unconfirmed.get(topic_filter) is change:
                # Were it granted late, it would swallow messages that no handler gets.
                undo = wire.Unsubscribe(packet_id=self.next_id(), topic_filter=topic_filter)
                self._outbox.add(undo)
            text = f"no answer to {name} {topic_filter!r} in {wire.CLIENT_REPLY_SECONDS} s"
            self._end(change, TimedOut(text))

    def suspend(self) -> None:
        """The broker has forgotten every subscription (CONN-6), which is all that some asked."""
        for change in list(self._changes.values()):
            if self._unconfirmed.get(change.packet.topic_filter) is not change:
                self._end(change, None)

    def restore(self) -> None:
        self.suspend()
        for topic_filter in reversed(self._inbox.lanes):
            change = self._unconfirmed.get(topic_filter)
            packet_id = change.packet.packet_id if change else self.next_id()
            self._outbox.add_first(wire.Subscribe(packet_id=packet_id, topic_filter=topic_filter))

    def abandon(self, error: TBusError) -> None:
        for change in list(self._changes.values()):
            self._end(change, error)
        self._inbox.forget_subscriptions()

    def _send(self, packet: wire.Subscribe | wire.Unsubscribe, now: float) -> _Change:
        change = self._changes[packet.packet_id] = _Change(packet, now)
        self._outbox.add(packet)
        return change

    def _end(self, change: _Change, error: TBusError | None) -> None:
        topic_filter = change.packet.topic_filter
        del self._changes[change.packet.packet_id]
        if self._unconfirmed.get(topic_filter) is change:
            del self._unconfirmed[topic_filter]
            if error:
                self._inbox.remove(topic_filter)
        change.finish(error)

    def next_id(self) -> int:
        while True:
            self._last_id = self._last_id % LAST_ID + 1
            if self._last_id not in self._changes:
                return self._last_id


def _done() -> Outcome:
    outcome = Outcome()
    outcome.finish()
    return outcome
