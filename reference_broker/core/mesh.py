"""Neighbours: joining the mesh, and keeping one link to each of its brokers."""

from collections.abc import Callable

from tbus.codec import wire

from .connection import Connection
from .context import Context, LostNeighbor, WantedNeighbor
from .lifecycle import ConnectRefusal, Lifecycle, Refusal
from .log import Level
from .settings import split_address
from .topics import is_valid_filter

KEEP_ALIVE_GRACE = 1.25  # CONN-8 allows 1 to 1.5
_KEEP_ALIVE = 10  # MESH-11
_FIRST_RETRY = 0.25
_SLOWEST_RETRY = 2.0
_ADDED_PROPERTIES_SIZE = 1024
_MAX_TARGETS = 1024
_LONGEST_KEPT = 300  # of a lost neighbour's id, which is more than any address has
_NORMAL_DISCONNECT = [wire.Disconnect.NAME, f"{wire.DisconnectReason.NORMAL:d}"]
# In the ReasonString of a CONNACK, before the id of a broker that may be dialed under another.
_ANNOUNCEMENT = "this is broker "
# An invalid filter: no client can have it forwarded, and to other brokers it matches nothing.
_INTRODUCTION = "$mesh/#/"


class Mesh:
    def __init__(self, context: Context, lifecycle: Lifecycle, dial: Callable[[str], None]) -> None:
        self._context = context
        self._neighbors = context.neighbors
        self._timers = context.timers
        self._encode = context.codec.encode
        self._log = context.log
        self._lifecycle = lifecycle
        self._dial = dial
        self._targets = context.wanted_neighbors
        self._handshakes: dict[str, Connection] = {}
        # Hooks: additions to this broker's CONNECT, and a reason not to dial an address that a
        # neighbour has told us of.
        self.extend_connect: Callable[[Connection, wire.Connect], wire.Packet] = lambda _, it: it
        self.objection_to: Callable[[str], str | None] = lambda _: None
        self.on_dialed: list[Callable[[Connection], None]] = []  # right after the CONNECT

    def join(self, address: str) -> None:
        if address not in self._targets and address != self._context.broker_id:
            self._targets[address] = WantedNeighbor(address)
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
            link.send_control(self._encode(self.extend_connect(link, packet)))
            for observer in self.on_dialed:
                observer(link)

    def admit(self, link: Connection, packet: wire.Connect, _: bytes) -> None:
        own_id, broker_id = self._context.broker_id, packet.client_id
        excess = self._context.excess_of(broker_id, has_levels=False)
        if excess or not broker_id:
            why = f"the broker id {excess or 'is empty'}"
            raise ConnectRefusal(wire.ConnackReason.MALFORMED_PACKET, why)
        announcement = _ANNOUNCEMENT + own_id if self._context.settings.announces_id else None
        # When two brokers dial each other at once, both keep the link that the lower id opened.
        own_link = self._handshakes.get(broker_id)
        if broker_id == own_id or broker_id in self._neighbors or (own_link and own_id < broker_id):
            why = "; ".join(
                filter(None, (f"the broker id is in use: {broker_id[:80]}", announcement))
            )
            raise ConnectRefusal(wire.ConnackReason.CLIENT_ID_IN_USE, why)
        answer = wire.Connack(
            reason=wire.ConnackReason.SUCCESS,
            server_reference=self.server_reference(),
            reason_string=announcement,
        )
        link.send_control(self._encode(answer))
        self._register(link, broker_id, packet.keep_alive * KEEP_ALIVE_GRACE)
        if own_link:
            self._lifecycle.close(own_link, "there is a link already")

    def complete_handshake(self, link: Connection, packet: wire.Connack, _: bytes) -> None:
        assert link.dialed is not None
        is_announced, announced = (packet.reason_string or "").rpartition(_ANNOUNCEMENT)[1:]
        broker_id = announced if is_announced and split_address(announced) else link.peer
        self._targets[link.dialed].broker_id = broker_id
        if packet.reason != wire.ConnackReason.SUCCESS:
            raise Refusal(f"CONNACK {int(packet.reason)} {packet.reason_string or ''}".rstrip())
        # If both dialed at once, at addresses other than their ids, that shows only now.
        if other := self._neighbors.get(broker_id):
            if other.dialed is not None or broker_id < self._context.broker_id:
                raise Refusal("there is a link already")
            self._lifecycle.close(other, "both brokers dialed at once")
        del self._handshakes[link.peer]
        self._targets[link.dialed].failures = 0
        listed = set((packet.server_reference or "").split(wire.SERVER_REFERENCE_SEPARATOR))
        self._introduce(broker_id, [each for each in self._neighbors if each not in listed])
        self._register(link, broker_id, _KEEP_ALIVE)
        self._timers.start(_KEEP_ALIVE / 2, self._ping, link)
        for address in sorted(listed):  # MESH-1
            self._learn_of(address)

    def offer_stored(self, link: Connection, packet: wire.Subscribe, _: bytes) -> None:
        if is_valid_filter(packet.topic_filter):
            for item in self._context.store.match(packet.topic_filter):
                if link.queued() > self._context.settings.max_queued:
                    self._context.note_refusal(
                        "offer cut short", id=link.id, why="its queue is full"
                    )
                    break
                item.owner.offer(item, link)
        elif packet.topic_filter.startswith(_INTRODUCTION):
            self._learn_of(packet.topic_filter.removeprefix(_INTRODUCTION))

    def _introduce(self, newcomer: str, others: list[str]) -> None:
        """Tell older neighbours of `newcomer`, which was not in the CONNACK that they got."""
        frame = self._encode(wire.Subscribe(packet_id=1, topic_filter=_INTRODUCTION + newcomer))
        for other in others:
            self._neighbors[other].send_control(frame)

    def _learn_of(self, address: str) -> None:
        known = (target.broker_id for target in self._targets.values())
        if split_address(address) and address not in self._neighbors and address not in known:
            if why := self.objection_to(address):
                self._context.note_refusal("neighbor ignored", address=address, why=why)
            elif len(self._targets) < _MAX_TARGETS:
                self.join(address)
            else:
                why = f"{_MAX_TARGETS} brokers are known already"
                self._context.note_refusal("neighbor ignored", address=address, why=why)

    def forget(self, link: Connection, why: str) -> None:
        """Handle the end of a link, or of a dialed connection whose handshake failed."""
        if link.id is None:
            assert link.dialed is not None
            if self._handshakes.get(link.peer) is link:
                del self._handshakes[link.peer]
            self.dial_failed(link.dialed, why)
            return
        del self._neighbors[link.id]
        self._context.routes.clear()
        self._log.warn("neighbor disconnected", id=link.id, why=why)
        if self._context.meter:
            self._note_loss(link, link.id, why)
        if link.dialed is not None:
            self._retry_later(link.dialed)

    def _note_loss(self, link: Connection, broker_id: str, why: str) -> None:
        lost, has_left = self._context.lost_neighbors, why.split()[:2] == _NORMAL_DISCONNECT
        lost[broker_id[:_LONGEST_KEPT]] = LostNeighbor(
            link.peer, self._timers.now, why[:_LONGEST_KEPT], link.dialed is not None, has_left
        )
        if len(lost) > _MAX_TARGETS:
            del lost[next(iter(lost))]

    def dial_failed(self, address: str, why: str) -> None:
        target = self._targets[address]
        if target.broker_id == self._context.broker_id:
            self._log.warn("neighbor ignored", address=address, why=why)
            return
        if target.broker_id not in self._neighbors:
            level = Level.DEBUG if target.failures else Level.WARN
            self._log.emit(
                level, "neighbor unreachable, will keep trying", {"address": address, "why": why}
            )
            target.failures += 1
        self._retry_later(address)

    def _register(self, link: Connection, broker_id: str, idle_timeout: float) -> None:
        link.id = broker_id
        link.routes = self._context.routes.from_neighbors
        # A neighbour adds properties, a client's id among them, to packets of the largest size.
        link.max_packet = 2 * link.max_packet + _ADDED_PROPERTIES_SIZE
        self._neighbors[broker_id] = link
        self._context.lost_neighbors.pop(broker_id[:_LONGEST_KEPT], None)
        self._context.routes.clear()
        self._lifecycle.expect_input(link, idle_timeout)
        self._log.info("neighbor connected", id=broker_id)

    def _retry_later(self, address: str) -> None:
        target = self._targets[address]
        is_linked = target.broker_id in self._neighbors
        delay = _FIRST_RETRY * 2 ** min(max(target.failures - 1, 0), 8)
        self._timers.start(
            _SLOWEST_RETRY if is_linked else min(delay, _SLOWEST_RETRY), self._try, address
        )

    def _try(self, address: str) -> None:
        if self._targets[address].broker_id in self._neighbors:
            self._retry_later(address)  # linked the other way round, for now
        else:
            self._dial(address)

    def _ping(self, link: Connection) -> None:
        if link.state != "closed":
            link.send_control(self._encode(wire.Pingreq()))
            self._timers.start(_KEEP_ALIVE / 2, self._ping, link)
