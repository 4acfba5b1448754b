"""The core's interface: the shell reports events with their time, and the core writes packets."""

from collections.abc import Callable

from tbus.codec import wire

from .clients import Clients
from .connection import Connection, Transport
from .context import Context
from .early_pingresp import EarlyPingresp
from .flow import Flow
from .intake import Intake
from .lifecycle import ConnectRefusal, Lifecycle, Refusal
from .log import Log
from .mesh import Mesh
from .messages import Messages
from .requests import Requests
from .settings import Settings
from .system_requests import SystemRequests

_HANDSHAKE_SECONDS = 5  # CONN-10
_SHUTTING_DOWN = "the broker is shutting down"


class Broker:
    """A TBus broker without I/O.

    `now` is in seconds on any clock that never goes back. After each call, `next_wake` says when
    to call `wake`. `dial(address)` asks the shell to connect to another broker, and to answer
    later with `dialed` or `dial_failed`.
    """

    def __init__(
        self, broker_id: str, settings: Settings, log: Log, dial: Callable[[str], None]
    ) -> None:
        self.context = context = Context(broker_id, settings, log)
        self._timers = context.timers
        self._connections: set[Connection] = set()
        self.is_stopping = False
        self.on_stopping: list[Callable[[], None]] = []  # before any connection is closed
        self.lifecycle = lifecycle = Lifecycle(context, self._forget)
        self._early_pingresp = EarlyPingresp(context)
        self.flow = Flow(context, self._early_pingresp, self._drop_slow_reader)
        self.intake = Intake(context, lifecycle)
        self.mesh = Mesh(context, lifecycle, dial)
        self.messages = messages = Messages(context)
        self.requests = requests = Requests(context)
        self.clients = Clients(context, lifecycle, self.mesh, requests)
        self.system_requests = SystemRequests(context)
        lifecycle.install(
            {
                "admit_client": self.clients.admit,
                "subscribe": self.clients.subscribe,
                "unsubscribe": self.clients.unsubscribe,
                "admit_neighbor": self.mesh.admit,
                "join_mesh": self.mesh.complete_handshake,
                "offer_stored": self.mesh.offer_stored,
                "publish": messages.publish,
                "relay_message": messages.relay,
                "delete_message": messages.delete,
                "open_request": self.system_requests.intercept(requests.open),
                "relay_request": requests.open_for_neighbor,
                "respond": requests.respond,
                "relay_response": requests.respond_for_neighbor,
                "cancel_request": requests.cancel,
                "update_request": requests.update,
                "unpack": self.intake.unpack,
            }
        )

    def accepted(self, transport: Transport, peer: str, now: float) -> Connection:
        connection = self._open(transport, peer, "accepted", now)
        pending, limit = self.context.pending, self.context.settings.max_pending
        pending[connection] = None
        if len(pending) > limit:
            self.drop_oldest_pending(
                f"{limit} connections have sent no CONNECT, and this is the oldest", now
            )
        return connection

    def drop_oldest_pending(self, why: str, now: float) -> None:
        """Refuse the connection that has gone longest without sending CONNECT."""
        self._timers.now = now
        refusal = ConnectRefusal(wire.ConnackReason.CLIENT_LIMIT_REACHED, why)
        if oldest := next(iter(self.context.pending), None):
            self.lifecycle.refuse(oldest, refusal)

    def refuse(self, connection: Connection, why: str, now: float) -> None:
        """End a connection for a fault that the shell has found, such as a failed TLS handshake."""
        self._timers.now = now
        self.lifecycle.refuse(connection, Refusal(why))

    def join(self, address: str, now: float) -> None:
        """Become, and stay, part of the mesh of the broker at `address`."""
        self._timers.now = now
        self.mesh.join(address)

    def dialed(self, address: str, transport: Transport, peer: str, now: float) -> Connection:
        """The connection to `address` is open. `peer` is that address with its host resolved."""
        connection = self._open(transport, peer, "dialed", now)
        connection.dialed = address
        self.mesh.greet(connection)
        self.flow.flush()
        return connection

    def dial_failed(self, address: str, why: str, now: float) -> None:
        self._timers.now = now
        self.mesh.dial_failed(address, why)

    def received(
        self, connection: Connection, data: bytes, now: float, has_more: bool = False
    ) -> None:
        """`has_more` says that the broker is too busy to keep up with this sender."""
        if connection.state != "closed":
            connection.last_heard = self._timers.now = now
            connection.read += len(data)
            connection.added_bytes = 0
            self.intake.receive(connection, data)
            if connection.partial or has_more or connection.backed_up:
                self._early_pingresp.note_read(connection, has_more)
            self.flow.flush(connection)

    def writable(self, connection: Connection) -> None:
        """The transport of a congested connection has room again."""
        connection.congested = False
        connection.drain()

    def lost(self, connection: Connection, why: str, now: float) -> None:
        self._timers.now = now
        self.lifecycle.fire(connection, "lost", why)
        self.flow.flush()

    def next_wake(self) -> float | None:
        return None if self.is_stopping else self._timers.next_due()

    def wake(self, now: float) -> None:
        self._timers.now = now
        self._timers.run_due()
        self.flow.flush()

    def note_freeze(self, seconds: float, now: float) -> None:
        """The process did not run for `seconds`. That time does not count against any peer."""
        self._timers.now = now
        for connection in self._connections:
            connection.last_heard = min(connection.last_heard + seconds, now)
            if connection.id is None:
                connection.since = min(connection.since + seconds, now)
        for observer in self.context.after_freeze:
            observer(seconds)

    def act(self, action: Callable[[], None], now: float) -> None:
        """Run an extension's action that no packet and no timer has caused."""
        self._timers.now = now
        action()
        self.flow.flush()

    def disconnect_early(self, client: Connection) -> None:
        """Before `stop`, send DISCONNECT to a client without subscriptions, and keep reading.

        The messages that it has sent by then still find their subscribers connected.
        """
        if client.state == "client" and not client.filters:
            self.lifecycle.disconnect(client, wire.DisconnectReason.NORMAL, _SHUTTING_DOWN)
            self.flow.flush()
            client.disconnect_sent = True

    def stop(self) -> None:
        """Send DISCONNECT to every peer that is connected, and close every connection."""
        self.is_stopping = True
        for observer in self.on_stopping:
            observer()
        why = _SHUTTING_DOWN
        for connection in list(self._connections):
            if connection.id is not None:
                self.lifecycle.disconnect(connection, wire.DisconnectReason.NORMAL, why)
            self.lifecycle.close(connection, why)

    def _open(self, transport: Transport, peer: str, state: str, now: float) -> Connection:
        context = self.context
        self._timers.now = now
        connection = Connection(
            transport, peer, state, context.settings.max_packet, context.unflushed
        )
        connection.since = connection.pinged = now
        context.counts.connections += 1
        self._connections.add(connection)
        self.lifecycle.expect_input(connection, _HANDSHAKE_SECONDS)
        context.log.trace("connection opened", peer=peer)
        return connection

    def _forget(self, connection: Connection, why: str) -> None:
        self._connections.remove(connection)
        self.intake.forget(connection)
        if connection.state == "client":
            self.clients.forget(connection, why)
        elif connection.state == "accepted":
            self.context.log.info("closed unconnected", peer=connection.peer, why=why)
        else:
            self.mesh.forget(connection, why)
        for observer in self.context.on_closed:
            observer(connection)

    def _drop_slow_reader(self, reader: Connection) -> None:
        backlog = reader.backlog()
        self.context.log.warn("backlog discarded", id=reader.id, size=backlog)
        reader.drop_backlog()
        why = f"stopped reading or reads too slowly, and its queue is full at {backlog} bytes"
        self.lifecycle.refuse(reader, Refusal(why))
