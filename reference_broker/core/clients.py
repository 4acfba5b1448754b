"""Clients: connecting, subscribing and disconnecting."""

from collections.abc import Callable
from dataclasses import replace

from tbus.codec import wire

from .connection import Connection
from .context import Context
from .lifecycle import ConnectRefusal, Lifecycle
from .limits import RECORD_SIZE
from .mesh import KEEP_ALIVE_GRACE, Mesh
from .requests import Requests
from .topics import FilterIndex, is_valid_filter
from .watching import observed_filter


class Clients:
    def __init__(
        self, context: Context, lifecycle: Lifecycle, mesh: Mesh, requests: Requests
    ) -> None:
        self._context = context
        self._encode = context.codec.encode
        self._log = context.log
        self._lifecycle = lifecycle
        self._mesh = mesh
        self._requests = requests
        self._filters_size = 0
        # Hook: the filter with which a new subscription fetches stored items, here and from
        # neighbours. None means that it fetches nothing.
        self.fetched_by: Callable[[str], str | None] = lambda topic_filter: topic_filter
        # Hook: each gives a word for the ReasonString of a client's CONNACK, or none (WIRE-7).
        self.statements: list[Callable[[Connection], str | None]] = []
        if (limit := context.settings.max_packet) != wire.DEFAULT_MAX_PACKET:
            self.statements.append(lambda _: f"{wire.MAX_PACKET_REASON}{limit}")

    def admit(self, client: Connection, packet: wire.Connect, _: bytes) -> None:
        self._check_admission(packet.client_id)
        client.id = packet.client_id
        client.routes = self._context.routes.from_clients
        self._context.clients[client.id] = client
        self._lifecycle.expect_input(client, packet.keep_alive * KEEP_ALIVE_GRACE)
        words = " ".join(filter(None, (statement(client) for statement in self.statements)))
        connack = wire.Connack(reason=wire.ConnackReason.SUCCESS, reason_string=words or None)
        client.send_control(self._encode(connack))
        self._log.info(
            "client connected",
            id=client.id,
            peer=client.peer,
            keep_alive=packet.keep_alive,
            clean_start=packet.clean_start,
        )
        self._requests.requester_connected(client.id, clean_start=packet.clean_start)

    def _check_admission(self, client_id: str) -> None:
        clients, limit = self._context.clients, self._context.settings.client_limit
        if not client_id:
            raise ConnectRefusal(wire.ConnackReason.MALFORMED_PACKET, "the client id is empty")
        if excess := self._context.excess_of(client_id, has_levels=False):
            raise ConnectRefusal(wire.ConnackReason.MALFORMED_PACKET, f"the client id {excess}")
        if client_id in clients:  # before the limit: CONN-13
            raise ConnectRefusal(
                wire.ConnackReason.CLIENT_ID_IN_USE, f"the client id is in use: {client_id[:80]}"
            )
        if limit is not None and len(clients) >= limit:
            raise ConnectRefusal(
                wire.ConnackReason.CLIENT_LIMIT_REACHED,
                f"the limit of {limit} clients is reached",
                self._mesh.server_reference(),
            )

    def forget(self, client: Connection, why: str) -> None:
        """CONN-6. The client's requests stay open (REQ-6)."""
        assert client.id is not None
        del self._context.clients[client.id]
        for topic_filter in list(client.filters):
            self._set_subscribed(client, topic_filter, False)
        self._log.info("client disconnected", id=client.id, why=why)

    def subscribe(self, client: Connection, packet: wire.Subscribe, _: bytes) -> None:
        context, topic_filter = self._context, packet.topic_filter
        if objection := self.objection_to(client, topic_filter):
            reason, why = objection
            answer = wire.Suback(packet_id=packet.packet_id, reason=reason, reason_string=why)
            client.send_control(self._encode(answer))
            context.note_refusal("subscribe failed", id=client.id, filter=topic_filter, why=why)
            return
        if topic_filter not in client.filters:
            self._set_subscribed(client, topic_filter, True)
        answer = wire.Suback(packet_id=packet.packet_id, reason=wire.SubackReason.SUCCESS)
        if topic_filter.startswith(wire.WATCH_PREFIX):
            answer.reason_string = wire.WATCHING_REASON
        client.send_control(self._encode(answer))
        self._log.info("subscribed", id=client.id, filter=topic_filter)
        if observed_filter(topic_filter) is None and topic_filter != wire.LABELS_FILTER:
            self._fetch_stored(client, packet)

    def _fetch_stored(self, client: Connection, packet: wire.Subscribe) -> None:
        context = self._context
        if (fetched := self.fetched_by(packet.topic_filter)) is None:
            return
        is_listening = wire.LISTEN_PREFIX + packet.topic_filter in client.filters
        for item in context.store.match(fetched):
            if not (is_listening and item.packet.request):
                item.owner.restore(item, client)
        if context.neighbors:  # MESH-6
            frame = self._encode(replace(packet, topic_filter=fetched))
            for neighbor in context.neighbors.values():
                neighbor.send_control(frame)

    def is_plain(self, topic_filter: str) -> bool:
        """Whether it matches topics by its own text, and has no other meaning."""
        return observed_filter(topic_filter) is None and all(
            each.reads(topic_filter) is None for each in self._context.extensions
        )

    def objection_to(
        self, client: Connection, topic_filter: str
    ) -> tuple[wire.SubackReason, str] | None:
        settings, too_much = self._context.settings, wire.SubackReason.UNSPECIFIED_ERROR
        if not is_valid_filter(topic_filter):
            why = f"a filter must not be empty, and {wire.WILDCARD} must be its whole last level"
            return wire.SubackReason.INVALID_TOPIC_FILTER, why
        if (inner := observed_filter(topic_filter)) is not None and not (
            inner and self.is_plain(inner)
        ):
            why = "only a plain filter can be watched or listened to"
            return wire.SubackReason.INVALID_TOPIC_FILTER, why
        if topic_filter in client.filters:
            return None
        if excess := self._context.excess_of(topic_filter):
            return too_much, f"the filter {excess}"
        if len(client.filters) >= settings.max_subscriptions:
            return too_much, f"the limit of {settings.max_subscriptions} subscriptions is reached"
        # A client may take half of what the others leave, so that a newcomer finds room.
        size = RECORD_SIZE + len(topic_filter)
        if self._filters_size + client.filters_size + 2 * size > settings.max_total:
            return too_much, f"subscriptions are near their limit of {settings.max_total} bytes"
        return None

    def unsubscribe(self, client: Connection, packet: wire.Unsubscribe, _: bytes) -> None:
        topic_filter = packet.topic_filter
        was_held = topic_filter in client.filters
        reason = wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED
        if was_held:
            self._set_subscribed(client, topic_filter, False)
            reason = wire.UnsubackReason.SUCCESS
            self._log.info("unsubscribed", id=client.id, filter=topic_filter)
        elif topic_filter != wire.FLUSH_FILTER:  # CLI-7
            self._log.warn(
                "unsubscribe failed", id=client.id, filter=topic_filter, why="no such subscription"
            )
        # An UNSUBACK follows the filter's queued messages, so that the client knows when it has
        # them all (SHARE-11).
        overtakes = not was_held
        answer = wire.Unsuback(packet_id=packet.packet_id, reason=reason)
        client.send_control(self._encode(answer), overtakes)
        if was_held and (inner := self._listened_filter(client, topic_filter)):
            self._fetch_stored(client, wire.Subscribe(packet_id=1, topic_filter=inner))

    def _set_subscribed(self, client: Connection, topic_filter: str, is_subscribed: bool) -> None:
        """`$listen/FILTER` is in no index itself: it moves FILTER from one index to another."""
        indexed = topic_filter.removeprefix(wire.LISTEN_PREFIX)
        pattern = indexed.removeprefix(wire.WATCH_PREFIX)
        if indexed in client.filters:
            self._index(client, indexed).remove(pattern, client)
        (client.filters.add if is_subscribed else client.filters.remove)(topic_filter)
        if indexed in client.filters:
            self._index(client, indexed).add(pattern, client)
        size = (RECORD_SIZE + len(topic_filter)) * (1 if is_subscribed else -1)
        client.filters_size += size
        self._filters_size += size

    def _listened_filter(self, client: Connection, topic_filter: str) -> str | None:
        """FILTER, if this is `$listen/FILTER` and the client holds FILTER."""
        inner = topic_filter.removeprefix(wire.LISTEN_PREFIX)
        return inner if inner != topic_filter and inner in client.filters else None

    def _index(self, client: Connection, topic_filter: str) -> FilterIndex[Connection]:
        if topic_filter.startswith(wire.WATCH_PREFIX):
            return self._context.observers.watchers
        if wire.LISTEN_PREFIX + topic_filter in client.filters:
            return self._context.observers.listeners
        return self._context.subscribers
