"""A node's connection after its ClientHello, and the search for a way to reach that node."""

from collections import deque
from collections.abc import Callable
from functools import partial

from tbus.codec import direct as wire
from tbus.codec.direct_stream import address, ips_of
from tbus.spec.protocols.direct.constants import RELAY_SECONDS

from ...core.timers import Timer
from .connection import Connection, Refusal
from .context import Context
from .entries import Node, Place
from .relay import Relay
from .subscriptions import Subscriptions

_LAST_WORDS_SECONDS = 0.5  # a node's last replies may be read after the end of its session


class Session:
    def __init__(self, context: Context, subscriptions: Subscriptions, node: Node) -> None:
        self._context, self._subscriptions, self.node = context, subscriptions, node
        self._has_listened = False
        # While it is not known how the node is reached, its Subscribes and Unsubscribes wait.
        self._waiting: deque[Callable[[], None]] | None = None
        self._relay_id: int | None = None  # while the relay is on offer
        self._offer: Timer | None = None
        self._relay: Relay | None = None
        node.connection.receivers = {
            wire.Listen: self._listen,
            wire.Subscribe: lambda it: self._in_turn(partial(subscriptions.subscribe, node, it)),
            wire.Unsubscribe: lambda it: self._in_turn(
                partial(subscriptions.unsubscribe, node, it)
            ),
            wire.Lookup: partial(subscriptions.lookups.look_up, node),
            wire.LookupExact: partial(subscriptions.lookups.look_up_exactly, node),
        }

    def _in_turn(self, action: Callable[[], None]) -> None:  # DIR-28
        if self._waiting is None:
            action()
            return
        self._waiting.append(action)
        is_full = len(self._waiting) >= self._context.settings.max_waiting
        self.node.connection.hold("waiting", is_full)

    def _listen(self, listen: wire.Listen) -> None:  # DIR-27
        if self._has_listened:
            raise Refusal("a node sends one Listen")
        self._has_listened, self._waiting = True, deque()
        connection = self.node.connection
        place, seen = Place.of(listen, connection), connection.link.peer_ip
        stated = ips_of(listen.self_address) if listen.self_address else []
        stated = [each for each in stated if seen and not each.is_unspecified]
        if listen.port is None:
            self._settle(place if listen.unix_path else None)
        elif not place.port or (stated and seen not in stated):
            self._offer_relay()
        elif (stated or not seen) and place.ip:
            self._context.network.probe(place.ip, place.port, partial(self._probed, place))
        else:  # a node that does not name its own machine is not let to choose a port to test
            self._settle(place)

    def _probed(self, place: Place, has_accepted: bool) -> None:
        if self.node.connection.is_open:
            self._settle(place) if has_accepted else self._offer_relay()

    def _offer_relay(self) -> None:
        network, connection = self._context.network, self.node.connection
        self._relay_id = network.secret()
        self._offer = self._context.timers.start(RELAY_SECONDS, self._settle, None)
        relay = address(connection.link.own_ip, network.port)
        connection.send(wire.ReverseRelay(relay_address=relay, relay_id=self._relay_id))

    def join_relay(self, connection: Connection, relay_id: int) -> bool:
        """Whether that is what the node was offered."""
        if relay_id != self._relay_id:
            return False
        lost = partial(self._lose_relay, connection)
        try:
            self._relay = Relay(self._context, connection, lost)
        except OSError:
            raise Refusal("the relay has no free port") from None
        self._context.log.info("relaying", id=str(self.node.id), port=self._relay.port)
        self._settle(Place(None, self._relay.port))
        return True

    def _lose_relay(self, relay: Connection) -> None:
        """A node without its relay starts again, so that nobody keeps a route to nowhere."""
        why = "" if relay.said_farewell else "its connection to the relay has ended"
        self.node.connection.close(why)

    def _settle(self, place: Place | None) -> None:
        self._context.timers.cancel(self._offer)
        waiting, self._waiting = self._waiting, None
        self.node.place, self._relay_id = place, None
        for action in waiting or ():
            action()
        self.node.connection.hold("waiting", False)

    def end(self) -> None:
        self._context.timers.cancel(self._offer)
        self._subscriptions.forget(self.node)
        if self._relay:
            self._context.timers.start(_LAST_WORDS_SECONDS, Relay.close, self._relay)
