"""Neighbours: joining the mesh, and keeping one link to each of its brokers."""

from collections.abc import Callable
from dataclasses import dataclass

from .. import wire
from .connection import Connection
from .context import Context
from .lifecycle import ConnectRefusal, Lifecycle, Refusal
from .log import Level
from .settings import split_address
from .topics import is_valid_filter

KEEP_ALIVE_GRACE = 1.25  # CONN-8 allows 1 to 1.5
_KEEP_ALIVE = 10  # MESH-11
_FIRST_RETRY = 0.25
_SLOWEST_RETRY = 2.0
_ADDED_PROPERTIES_SIZE = 1024


@dataclass(slots=True)
class _Target:
    """An address that this broker keeps itself linked to."""

    broker_id: str  # the address, with its host resolved once that is known
    retry: float = _FIRST_RETRY
    failing: bool = False


class Mesh:
    def __init__(self, context: Context, lifecycle: Lifecycle, dial: Callable[[str], None]) -> None:
        self._context = context
        self._neighbors = context.neighbors
        self._timers = context.timers
        self._encode = context.codec.encode
        self._log = context.log
        self._lifecycle = lifecycle
        self._dial = dial
        self._targets: dict[str, _Target] = {}
        self._handshakes: dict[str, Connection] = {}

    def join(self, address: str) -> None:
        if address not in self._targets and address != self._context.broker_id:
            self._targets[address] = _Target(address)
            self._try(address)

    def server_reference(self) -> str | None:
        return wire.SERVER_REFERENCE_SEPARATOR.join(filter(split_address, self._neighbors)) or None

    def greet(self, link: Connection) -> None:
        """Start the handshake on a connection that this broker opened."""
        assert link.dialed is not None
        self._targets[link.dialed].broker_id = link.peer
        if link.peer == self._context.broker_id:
            self._lifecycle.close(link, "that is this broker's own address")
        elif link.peer in self._neighbors or link.peer in self._handshakes:
            self._lifecycle.close(link, "there is a link already")
        else:
            self._handshakes[link.peer] = link
            packet = wire.Connect(
                clean_start=False,
                broker_connect=True,
                keep_alive=_KEEP_ALIVE,
                client_id=self._context.broker_id,
            )
            link.send_control(self._encode(packet))

    def admit(self, link: Connection, packet: wire.Connect, _: bytes) -> None:
        own_id, broker_id = self._context.broker_id, packet.client_id
        if not broker_id:
            raise ConnectRefusal(wire.ConnackReason.MALFORMED_PACKET, "the broker id is empty")
        # When two brokers dial each other at once, the call of the lower id wins on both sides.
        own_call = self._handshakes.get(broker_id)
        if broker_id == own_id or broker_id in self._neighbors or (own_call and own_id < broker_id):
            raise ConnectRefusal(
                wire.ConnackReason.CLIENT_ID_IN_USE, f"the broker id is in use: {broker_id[:80]}"
            )
        answer = wire.Connack(
            reason=wire.ConnackReason.SUCCESS, server_reference=self.server_reference()
        )
        link.send_control(self._encode(answer))
        self._register(link, broker_id, packet.keep_alive * KEEP_ALIVE_GRACE)
        if own_call:
            self._lifecycle.close(own_call, "there is a link already")

    def complete_handshake(self, link: Connection, packet: wire.Connack, _: bytes) -> None:
        if packet.reason != wire.ConnackReason.SUCCESS:
            raise Refusal(f"CONNACK {int(packet.reason)} {packet.reason_string or ''}".rstrip())
        assert link.dialed is not None
        del self._handshakes[link.peer]
        self._targets[link.dialed] = _Target(link.peer)
        self._register(link, link.peer, _KEEP_ALIVE)
        self._timers.start(_KEEP_ALIVE / 2, self._ping, link)
        for address in (packet.server_reference or "").split(
            wire.SERVER_REFERENCE_SEPARATOR
        ):  # MESH-1
            if split_address(address) and address not in self._neighbors:
                self.join(address)

    def offer_stored(self, link: Connection, packet: wire.Subscribe, _: bytes) -> None:
        if is_valid_filter(packet.topic_filter):
            for item in self._context.store.match(packet.topic_filter):
                item.keeper.offer(item, link)

    def forget(self, link: Connection, why: str) -> None:
        """Handle the end of a link, or of a call that never became one."""
        if link.id is None:
            assert link.dialed is not None
            if self._handshakes.get(link.peer) is link:
                del self._handshakes[link.peer]
            self.dial_failed(link.dialed, why)
            return
        del self._neighbors[link.id]
        self._context.routes.clear()
        self._log.warn("neighbor disconnected", id=link.id, why=why)
        if link.dialed is not None:
            self._retry_later(link.dialed)

    def dial_failed(self, address: str, why: str) -> None:
        target = self._targets[address]
        if target.broker_id == self._context.broker_id:
            self._log.warn("neighbor ignored", address=address, why=why)
            return
        if target.broker_id not in self._neighbors:
            level = Level.DEBUG if target.failing else Level.WARN
            self._log.emit(
                level, "neighbor unreachable, will keep trying", {"address": address, "why": why}
            )
            target.failing = True
        self._retry_later(address)

    def _register(self, link: Connection, broker_id: str, patience: float) -> None:
        link.id = broker_id
        link.routes = self._context.routes.from_neighbors
        # A neighbour adds properties, a client's id among them, to packets of the largest size.
        link.max_packet = 2 * link.max_packet + _ADDED_PROPERTIES_SIZE
        self._neighbors[broker_id] = link
        self._context.routes.clear()
        self._lifecycle.expect_input(link, patience)
        self._log.info("neighbor connected", id=broker_id)

    def _retry_later(self, address: str) -> None:
        target = self._targets[address]
        self._timers.start(target.retry, self._try, address)
        target.retry = min(2 * target.retry, _SLOWEST_RETRY)

    def _try(self, address: str) -> None:
        if self._targets[address].broker_id in self._neighbors:
            self._retry_later(address)  # linked the other way round, for now
        else:
            self._dial(address)

    def _ping(self, link: Connection) -> None:
        if link.state != "closed":
            link.send_control(self._encode(wire.Pingreq()))
            self._timers.start(_KEEP_ALIVE / 2, self._ping, link)
