"""The connection to the directory, which is made again whenever it is lost. NODE-16"""

import math
import random
from time import monotonic

from tbus.codec import direct as wire
from tbus.spec.protocols.direct.constants import FAREWELL, ID_NAMESPACE, VERSION
from tbus.spec.protocols.direct.topics import Topic

from ...errors import Disconnected, TimedOut
from .errors import SubscriptionRefused, log
from .inbox import Inbox
from .link import Link, Reactor, Violation, endpoints_of
from .listeners import Listeners
from .messages import Subscription
from .routes import Answer, Routes
from .settings import CONNECT_SECONDS, Endpoint, Settings
from .waiting import Budget, Changes, Steps, until

_RETRY_SECONDS = 0.1, 0.5  # the pause is drawn from these, so that not all nodes come at once
_REFUSED_SECONDS = 1  # before a subscription that was not restored is asked for again
_LEAVING_SECONDS = 1
_MOST_BACKLOG = 128 << 20


class Registration:
    def __init__(self, reactor: Reactor, settings: Settings, routes: Routes, inbox: Inbox) -> None:
        self._reactor, self._settings, self._routes, self._inbox = reactor, settings, routes, inbox
        self.listeners = Listeners(reactor, inbox, settings)
        self.id = ""
        self._wire_id: list[str] = []
        self._endpoints: list[Endpoint] = []
        self._link: Link | None = None
        self._relay: Link | None = None
        self._changes = Changes()
        self._why_lost = ""
        self._due = math.inf  # for the next attempt, for the SetID, or to ask again
        self._refused: set[Subscription] = set()
        self._in_force: set[Subscription] = set()  # those that `subscribe` has returned

    def connect(self, endpoints: list[Endpoint]) -> Steps[None]:
        self._endpoints, name = endpoints, self._settings.directory
        self.listeners.open()
        self._dial()
        deadline = monotonic() + self._settings.timeout
        self._due = math.inf
        if not (yield from until(self._changes, lambda: self.id or not self._link, deadline)):
            raise TimedOut(f"nothing at {name} answers as a directory does")
        if not self.id:
            raise Disconnected(f"cannot connect to a directory at {name}: {self._why_lost}")

    def _dial(self) -> None:
        self._due = monotonic() + 2 * CONNECT_SECONDS
        link = self._link = Link(self._reactor, Budget(_MOST_BACKLOG), self._receive, self._lost)
        link.send(wire.ClientHello(version=VERSION, self_id=self._settings.self_id))
        link.dial_once(self._endpoints)

    def _receive(self, message: wire.Packet) -> None:
        is_greeted = self._routes.directory is not None
        if isinstance(message, wire.SetId) and not is_greeted:
            self._greeted(message)
        elif isinstance(message, Answer) and is_greeted:
            self._routes.receive(message)
        elif isinstance(message, wire.SubAck | wire.SubErr) and is_greeted:
            self._answered(message)
        elif isinstance(message, wire.ReverseRelay) and is_greeted:  # NODE-4
            if self._relay:
                self._relay.close()
            self._relay = self._inbox.new_link()
            self._relay.send(wire.RelayHello(client_id=self._wire_id, relay_id=message.relay_id))
            self._relay.dial_once(endpoints_of(message.relay_address))
        else:
            raise Violation(f"a {message.NAME} is not allowed here")

    def _greeted(self, greeting: wire.SetId) -> None:
        assert self._link
        if greeting.version < VERSION:
            raise Violation(f"it speaks version {greeting.version}")
        if self.id:
            log.info("the directory at %s is back", self._settings.directory)
        self._wire_id, self._due = greeting.client_id, math.inf
        self.id = ".".join(greeting.client_id[:-1]) or self._settings.self_id
        if self._settings.listens:
            self._link.send(self.listeners.announcement(self._link.sock))
        for subscription in self._inbox.subscriptions.values():
            self._link.send(subscription._asked)
        self._routes.set_directory(self._link)
        self._changes.notify()

    def _lost(self, why: str) -> None:
        if self._routes.directory:
            self._routes.set_directory(None)
            if why and not self._inbox.is_closing:
                log.warning("lost the directory at %s: %s", self._settings.directory, why)
        self._link, self._why_lost = None, why
        self._due = monotonic() + random.uniform(*_RETRY_SECONDS) if self.id and why else math.inf
        self._refused.clear()
        self._changes.notify()

    def subscribe(self, subscription: Subscription) -> Steps[None]:
        asked, deadline = subscription._asked, monotonic() + self._settings.timeout
        self._inbox.subscriptions[asked.sub_id] = subscription
        self._send(asked)
        try:
            yield from until(
                subscription._changes,
                lambda: subscription._answer or not subscription._is_active,
                deadline,
            )
            if isinstance(subscription._answer, wire.SubErr):
                raise SubscriptionRefused(subscription.topic, subscription._answer)
            if not subscription._answer:
                kind = TimedOut if self._routes.directory else Disconnected
                name = self._settings.directory
                raise kind(f"the directory at {name} has not granted {subscription.topic}")
        except BaseException:
            self.unsubscribe(subscription)
            raise
        self._in_force.add(subscription)

    def _answered(self, answer: wire.SubAck | wire.SubErr) -> None:
        if subscription := self._inbox.subscriptions.get(answer.sub_id):
            if isinstance(answer, wire.SubAck):
                subscription.resumed = answer.resumed
            elif subscription in self._in_force:
                if not isinstance(subscription._answer, wire.SubErr):
                    log.error("%s; trying on", SubscriptionRefused(subscription.topic, answer))
                self._refused.add(subscription)
                self._due = monotonic() + _REFUSED_SECONDS
            subscription._answer = answer
            subscription._changes.notify()

    def unsubscribe(self, subscription: Subscription) -> None:
        if self._inbox.subscriptions.get(subscription._asked.sub_id) is subscription:
            self._in_force.discard(subscription)
            self._refused.discard(subscription)
            self._withdraw(subscription._asked, 0)
            self._inbox.remove(subscription)

    def _withdraw(self, asked: wire.Subscribe, timeout: int) -> None:
        self._send(wire.Unsubscribe(topic=asked.topic, sub_id=asked.sub_id, timeout=timeout))

    def _send(self, message: wire.Packet) -> None:
        if directory := self._routes.directory:
            directory.send(message)

    def leave(self) -> Steps[None]:
        """Ends or hands over the subscriptions, and waits until senders have been told."""
        for subscription in self._inbox.subscriptions.values():
            self._withdraw(subscription._asked, subscription._asked.timeout)
        if self._inbox.subscriptions and self._routes.directory:
            # An Unsubscribe has no answer, so a lookup behind it stands in for one.
            told = self._changes  # a loss of the directory ends the wait too
            self._routes.ask_who_is_live(Topic.parse(ID_NAMESPACE), lambda _: told.notify())
            yield told, monotonic() + _LEAVING_SECONDS
        self.listeners.close()

    def leave_relay(self) -> Steps[None]:
        """A busy relay would write to a closed socket, and fail before it has read the farewell."""
        if (relay := self._relay) and self._inbox.links.get(relay) == 0:
            relay.hold(self, True)
            relay.send(wire.Error(message=FAREWELL))
            deadline = monotonic() + _LEAVING_SECONDS
            yield from until(self._changes, lambda: not self._routes.directory, deadline)
            relay.close()

    def tick(self, now: float) -> None:
        self.listeners.tick()
        if link := self._link:
            link.tick(now)
            if not link.budget.has_room():
                link.close("it does not read")
        if now < self._due or self._inbox.is_closing:
            return
        if not self._link:
            self._dial()
        elif not self._routes.directory:
            self._link.close("it does not answer")
        else:
            self._due = math.inf
            while self._refused:
                self._send(self._refused.pop()._asked)

    @property
    def links(self) -> list[Link]:
        return [self._link] if self._link else []

    def close(self) -> None:
        self.listeners.close()
        if self._link:
            self._link.close()
