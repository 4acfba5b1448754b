"""The stored messages and open requests of sessions, copied to disk (RETCP-16)."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from tbus.codec import wire
from tbus.sessions.store import Store

from ...core.broker import Broker
from ...core.connection import Connection, Transport
from ...core.lifecycle import Action, Refusal
from ...core.request_table import Request
from ...core.store import Item
from ...core.topics import FilterIndex
from .endpoint import Endpoint


@dataclass(slots=True)
class _Record:
    row: int | None
    since: float
    packet: wire.Publish
    saved: tuple[str, tuple[Connection, ...]] | None = None  # the state and the recipients


class Items:
    def __init__(
        self,
        broker: Broker,
        store: Store,
        wall_clock: Callable[[], float],
        on_change: Callable[[], None],
    ) -> None:
        self._broker = broker
        self._context = context = broker.context
        self._encode = context.codec.encode
        self._store = store
        self._wall_clock = wall_clock
        self._on_change = on_change
        self.is_from_session = False  # whether the packets being handled are a session's
        self._messages: dict[Item, int] = {}
        self._requests: dict[Request, _Record] = {}
        self._last_row: int = store.read("SELECT coalesce(max(id), 0) FROM items")[0][0]
        self._restoring: int | None = None
        self._limit = context.store.limit = int(store.fact("memory_limit", context.store.limit))
        self._find = broker.requests.table.find
        self._no_sender = Connection(cast(Transport, None), "the session store", "closed", 0, {})
        context.store.on_added.append(self._on_added)
        context.store.on_discarded.append(self._on_discarded)
        broker.lifecycle.wrap("open_request", self._watch_requests)

    def save(self) -> None:
        """Add to the commit what has become of the requests."""
        if self._limit != self._context.store.limit:
            self._limit = self._context.store.limit
            self._store.set_fact("memory_limit", str(self._limit))
        changed = [
            (request, record)
            for request, record in self._requests.items()
            if record.saved != (request.state, request.recipients)
        ]
        for request, record in changed:
            if request.state != "ended":
                self._save_request(request, record)
                continue
            del self._requests[request]
            if record.row is not None:
                self._store.write("DELETE FROM items WHERE id = ?", record.row)

    def restore(self, *, needs_owner: bool) -> None:
        """Once the sessions are back. Each item gets what is left of its Timeout.

        With `needs_owner`, a request goes if its session has: anyone could claim its response.
        """
        timers = self._context.timers
        for row, since, data, described, response in self._store.rows("items", "ORDER BY id"):
            packet, facts = self._decode(data), json.loads(described or "{}")
            age = max(0, self._wall_clock() - since)
            left = (packet.timeout or wire.DEFAULT_REQUEST_TIMEOUT) - age
            is_orphan = needs_owner and facts and facts["origin"] not in self._context.clients
            self._restoring = row
            if left > 0 and not facts:
                now, timers.now = timers.now, timers.now - age
                self._restore_message(packet, data)
                timers.now = now
            elif left > 0 and not is_orphan:
                self._restoring = None
                self._restore_request(_Record(row, since, packet), facts, response, left)
            if self._restoring is not None:
                self._store.write("DELETE FROM items WHERE id = ?", row)
        self._restoring = None

    def _restore_message(self, packet: wire.Publish, data: bytes) -> None:
        observers = self._context.observers
        watchers, observers.watchers = observers.watchers, FilterIndex()  # they have seen it
        try:
            self._broker.messages.publish(self._no_sender, packet, data)
        except Refusal as refusal:  # a limit has been lowered
            self._context.log.error("stored message dropped", why=str(refusal))
        observers.watchers = watchers

    def _restore_request(
        self, record: _Record, facts: dict[str, Any], response: bytes | None, left: float
    ) -> None:
        requests, packet = self._broker.requests, record.packet
        assert packet.response_destination and packet.topic
        request = Request(facts["origin"], packet.response_destination, packet.topic, packet)
        requests.table.add(request)
        request.expiry = self._context.timers.start(left, requests.end, request)
        self._requests[request] = record
        if facts["state"] == "stored":
            return requests.reopen(request, packet)
        request.state, request.packet = "sent", None
        if response is not None:
            requests.respond(self._no_sender, self._decode(response), response)
            return
        for recipient in filter(None, map(self._context.clients.get, facts["recipients"])):
            with cast(Endpoint, recipient.transport).muted():  # its window has had it
                requests.hand_over(request, packet, recipient)

    def _decode(self, data: bytes) -> wire.Publish:
        return cast(wire.Publish, self._context.codec.decode(data))

    def _watch_requests(self, proceed: Action) -> Action:
        def open_request(client: Connection, packet: wire.Publish, frame: bytes) -> None:
            proceed(client, packet, frame)
            request = self._find(packet) if self.is_from_session else None
            if request and request.origin == client.id and request not in self._requests:
                self._requests[request] = _Record(None, self._wall_clock(), packet)

        return open_request

    def _save_request(self, request: Request, record: _Record) -> None:
        record.row = record.row or self._next_row()
        record.saved = request.state, request.recipients
        names = [it.id for it in request.recipients if isinstance(it.transport, Endpoint)]
        facts = {"origin": request.origin, "state": request.state, "recipients": names}
        response = request.packet if request.state == "answered" else None
        self._store.put(
            "items",
            record.row,
            record.since,
            self._encode(record.packet),
            json.dumps(facts),
            response and self._encode(response),
        )

    def _on_added(self, item: Item) -> None:
        if item.packet.request or item.packet.response:
            self._on_change()
        elif self._restoring is not None:
            self._messages[item], self._restoring = self._restoring, None
        elif self.is_from_session:
            row = self._messages[item] = self._next_row()
            self._store.put("items", row, self._wall_clock(), self._encode(item.packet), None, None)

    def _on_discarded(self, item: Item) -> None:
        if row := self._messages.pop(item, None):
            self._store.write("DELETE FROM items WHERE id = ?", row)
        if row or self._requests:
            self._on_change()

    def _next_row(self) -> int:
        self._last_row += 1
        return self._last_row
