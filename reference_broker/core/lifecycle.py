"""Runs the connection life cycle of the specification, and turns refusals into packets."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from tbus.codec import wire

from .connection import Connection, Route
from .context import Context

# Takes the connection, the packet or other cause, and the packet's bytes. It returns a route if
# any packet with the same key may take it, with no other effect.
Action = Callable[[Connection, Any, bytes], Route | None]
_A = TypeVar("_A")


class Refusal(Exception):
    """The peer erred: nothing in its packet is acted on, and its connection ends."""

    event = "violation"
    disconnect_reason: int = wire.DisconnectReason.UNSPECIFIED_ERROR


class ConnectRefusal(Refusal):
    """A refusal that is sent as a CONNACK."""

    event = "bad_connect"

    def __init__(self, reason: int, why: str, elsewhere: str | None = None) -> None:
        super().__init__(why)
        self.reason = reason
        self.elsewhere = elsewhere


def bind(
    rows: Mapping[tuple[str, str], wire.Transition], actions: Mapping[str, _A]
) -> dict[tuple[str, str], tuple[_A | None, str | None]]:
    """A dispatch table from (state, event) to (action, next state)."""
    return {
        key: (actions[row.action] if row.action else None, row.next_state)
        for key, row in rows.items()
    }


class Lifecycle:
    def __init__(self, context: Context, on_closed: Callable[[Connection, str], None]) -> None:
        self._context = context
        self._timers = context.timers
        self._on_closed = on_closed
        self.actions: dict[str, Action] = {}
        self._rows = dict(wire.CONNECTION_LIFECYCLE)
        self._table: dict[tuple[str, str], tuple[Action | None, str | None]] = {}

    def install(self, actions: Mapping[str, Action]) -> None:
        own: dict[str, Action] = {
            "send_connack": self._send_connack,
            "send_disconnect": self._send_disconnect,
            "send_keep_alive_timeout": self._send_keep_alive_timeout,
            "send_pingresp": self._send_pingresp,
        }
        self.actions = {**own, **actions}
        self._table = bind(self._rows, self.actions)

    def wrap(self, action: str, wrapper: Callable[[Action], Action]) -> None:
        """Replace an action of the table by `wrapper(action)`."""
        self.install({**self.actions, action: wrapper(self.actions[action])})

    def accept(self, packet: str, action: Action, state: str = "client") -> None:
        """Add a row for a packet that is refused in this state so far, such as an extension's."""
        if (state, packet) in self._rows:
            raise ValueError(f"{packet} has an action in the state {state} already; wrap that")
        name = f"{packet} from {state}"
        self._rows[state, packet] = wire.Transition(None, name, "")
        self.install({**self.actions, name: action})

    def fire(
        self, connection: Connection, event: str, cause: object, frame: bytes = b""
    ) -> Route | None:
        """Run the row for `event`. Only a packet, which has a `frame`, can be refused."""
        row = self._table.get((connection.state, event))
        if row is None:
            if frame and event != wire.Disconnect.NAME:
                raise Refusal(f"{event} is not allowed in state {connection.state}")
            return None
        if connection.disconnect_sent and event == wire.Subscribe.NAME:
            return None  # it would fetch stored items that can no longer be sent to it
        action, next_state = row
        route = action(connection, cause, frame) if action else None
        if next_state == "closed":
            self.close(connection, _describe(cause))
        elif next_state is not None:
            connection.state = next_state
            self._context.pending.pop(connection, None)
        return route

    def refuse(self, connection: Connection, refusal: Refusal) -> None:
        self._context.counts.refusals += 1
        if connection.dialed is None or connection.id is not None:  # the mesh logs failed dials
            self._context.log.warn(
                "refused", id=connection.id, peer=connection.peer, why=str(refusal)
            )
        self.fire(connection, refusal.event, refusal)
        self.close(connection, str(refusal))

    def disconnect(self, connection: Connection, reason: int, why: str) -> None:
        packet = wire.Disconnect(reason=reason, reason_string=why)
        connection.send(self._context.codec.encode(packet), False)

    def close(self, connection: Connection, why: str) -> None:
        if connection.state == "closed":
            return
        self._on_closed(connection, why)
        connection.state = "closed"
        connection.routes = {}
        connection.partial = bytearray()
        self._timers.cancel(connection.timer)
        if connection in self._context.unflushed:
            del self._context.unflushed[connection]
            connection.flush()
        connection.drain(everything=True)
        connection.transport.close()
        self._context.pending.pop(connection, None)
        self._context.counts.closed_bytes_in += connection.read
        self._context.counts.closed_bytes_out += connection.written

    def expect_input(self, connection: Connection, idle_timeout: float) -> None:
        """Fire `silence` once the peer has been quiet for `idle_timeout` seconds; 0 means never."""
        self._timers.cancel(connection.timer)
        connection.idle_timeout = idle_timeout
        connection.last_heard = self._timers.now
        if idle_timeout:
            connection.timer = self._timers.start(idle_timeout, self._check_silence, connection)

    def _check_silence(self, connection: Connection) -> None:
        # A handshake has a fixed deadline, which trickling bytes do not move (CONN-10).
        start = connection.since if connection.id is None else connection.last_heard
        if (left := start + connection.idle_timeout - self._timers.now) > 0:
            connection.timer = self._timers.start(left, self._check_silence, connection)
        elif connection.id is not None:
            self.fire(connection, "silence", "the keep-alive ran out")
        else:
            self.fire(connection, "silence", f"no handshake in {connection.idle_timeout:g} s")

    def _send_connack(self, connection: Connection, refusal: ConnectRefusal, _: bytes) -> None:
        packet = wire.Connack(
            reason=refusal.reason, reason_string=str(refusal), server_reference=refusal.elsewhere
        )
        connection.send_control(self._context.codec.encode(packet))

    def _send_disconnect(self, connection: Connection, refusal: Refusal, _: bytes) -> None:
        self.disconnect(connection, refusal.disconnect_reason, str(refusal))

    def _send_keep_alive_timeout(self, connection: Connection, why: str, _: bytes) -> None:
        self.disconnect(connection, wire.DisconnectReason.KEEP_ALIVE_TIMEOUT, why)

    def _send_pingresp(self, connection: Connection, _ping: wire.Pingreq, _: bytes) -> None:
        connection.pinged = self._timers.now
        connection.send_control(self._context.codec.encode(wire.Pingresp()))


def _describe(cause: object) -> str:
    if isinstance(cause, wire.Disconnect):
        return f"DISCONNECT {int(cause.reason)} {cause.reason_string or ''}".rstrip()
    return str(cause)
