"""Which computations run, and for whom.

A statistic goes on for a while when its subscriber leaves (OP-23). One that has only absent
subscribers gives way as soon as its place or its bytes are needed, and they are told when back.
"""

from collections import OrderedDict
from collections.abc import Mapping

from tbus.spec.protocols.tbus.extensions.operators.expression import Expression

from ...core.connection import Connection
from ...core.timers import Timer
from .buffers import Buffer
from .computation import Computation, Environment, start
from .inputs import Inputs
from .subscribers import Subscription

_MAX_ABSENT = 16_384
_MAX_GIVEN_UP = 65_536


class Registry:
    def __init__(self, environment: Environment, inputs: Inputs, absence_seconds: int) -> None:
        self.computations: dict[str, Computation] = {}
        self._environment = environment
        self._timers = environment.context.timers
        self._inputs = inputs
        self._absence_seconds = absence_seconds
        self._held: dict[Connection, dict[str, Subscription]] = {}
        self._absent: OrderedDict[Subscription, Timer] = OrderedDict()  # oldest first
        self._unattended: dict[Computation, None] = {}  # likewise
        # By a hash of client id and filter: until when it matters that its statistic was not kept.
        self._given_up: OrderedDict[int, float] = OrderedDict()
        environment.room.make_room = self._make_room

    def held_by(self, client: Connection) -> Mapping[str, Subscription]:
        return self._held.get(client, {})

    def make_place(self, topic_filter: str, most: int) -> bool:
        """Whether this filter can run, with at most `most` running."""
        if topic_filter in self.computations or len(self.computations) < most:
            return True
        if self._unattended:
            self._give_up_all(next(iter(self._unattended)))
        return len(self.computations) < most

    def join(
        self, client: Connection, topic_filter: str, expression: Expression, *, is_resumed: bool
    ) -> None:
        assert client.id is not None
        if topic_filter not in self.computations:
            self.computations[topic_filter] = start(topic_filter, expression, self._environment)
            self._inputs.add(self.computations[topic_filter])
        computation = self.computations[topic_filter]
        self._unattended.pop(computation, None)
        kept = computation.subscribers.absent.get(client.id)
        subscription = kept or Subscription(topic_filter, client.id)
        computation.subscribers.join(subscription, client)
        was_given_up = self._given_up.pop(hash((client.id, topic_filter)), 0) > self._timers.now
        if kept:
            self._timers.cancel(self._absent.pop(kept))
            kept.expects_history &= is_resumed
        elif is_resumed or was_given_up:
            computation.resume(subscription, is_certain=is_resumed)
        held = self._held.setdefault(client, {})
        for other in held.values():
            if other.filter.startswith(expression.block + "/"):
                subscription.overlapping.append(other.filter)
                other.overlapping.append(topic_filter)
                other.clear_topic = subscription.clear_topic = None
        held[topic_filter] = subscription

    def leave(self, client: Connection, topic_filter: str, *, has_unsubscribed: bool) -> None:
        computation, held = self.computations[topic_filter], self._held[client]
        subscription = held.pop(topic_filter)
        if not held:
            del self._held[client]
        for other_filter in subscription.overlapping:
            held[other_filter].overlapping.remove(topic_filter)
        subscription.has_unsubscribed = has_unsubscribed
        computation.subscribers.leave(subscription)
        if not computation.subscribers.present:
            self._unattended[computation] = None
        timer = self._timers.start(self._absence_seconds, self._give_up, subscription)
        self._absent[subscription] = timer
        if not computation.buffer:
            self._give_up(subscription)
        elif len(self._absent) > _MAX_ABSENT:
            self._give_up(next(iter(self._absent)))

    def note_restart(self) -> None:
        """Every present subscription is older than this process."""
        for computation in self.computations.values():
            for subscription in computation.subscribers.present.values():
                if not subscription.undelivered:  # or it has been told
                    computation.resume(subscription, is_certain=True)

    def _make_room(self, asker: Buffer) -> bool:
        holders = [each for each in self._unattended if each.buffer and each.buffer.used]
        if not holders or any(each.buffer is asker for each in self._unattended):
            return False
        self._give_up_all(holders[0])
        return True

    def _give_up_all(self, computation: Computation) -> None:
        for subscription in list(computation.subscribers.absent.values()):
            self._give_up(subscription)

    def _give_up(self, subscription: Subscription) -> None:
        self._timers.cancel(self._absent.pop(subscription))
        computation = self.computations[subscription.filter]
        subscribers = computation.subscribers
        del subscribers.absent[subscription.client_id]
        if computation.buffer and not subscription.has_unsubscribed:
            key = hash((subscription.client_id, subscription.filter))
            self._given_up[key] = self._timers.now + computation.seconds
            if len(self._given_up) > _MAX_GIVEN_UP:
                self._given_up.popitem(last=False)
        if not (subscribers.present or subscribers.absent):
            del self.computations[computation.filter], self._unattended[computation]
            self._inputs.remove(computation)
            computation.stop()
