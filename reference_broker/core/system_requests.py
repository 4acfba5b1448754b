"""Requests that the broker answers itself, with JSON, and passes to nobody."""

import json
from collections.abc import Callable

from tbus.codec import wire

from .connection import Connection, Route
from .context import Context
from .lifecycle import Action


class SystemRequests:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.by_topic: dict[str | None, Callable[[], object]] = {wire.STORE_ROOM_TOPIC: self._room}

    def _room(self) -> dict[str, int]:
        """STORE-11."""
        store = self._context.store
        return {"free_items": store.limit - len(store), "free_bytes": store.byte_limit - store.size}

    def intercept(self, proceed: Action) -> Action:
        def open_request(client: Connection, packet: wire.Publish, frame: bytes) -> Route | None:
            answer = self.by_topic.get(packet.topic)
            if answer is None:
                return proceed(client, packet, frame)
            response = wire.Publish(
                response=True,
                priority=packet.priority,
                response_destination=client.id,
                packet_id=packet.packet_id,
                payload=json.dumps(answer()).encode(),
            )
            client.send(self._context.codec.encode(response), packet.priority)
            return None

        return open_request
