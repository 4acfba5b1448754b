"""The broker's sessions: how they begin and end, their limits, and their common commit."""

import itertools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from tbus.codec import wire
from tbus.sessions.packets import packets_in
from tbus.sessions.session import Session
from tbus.sessions.store import Store
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX

from ...core.broker import Broker
from ...core.limits import MIB
from .clients import Clients
from .endpoint import Endpoint
from .items import Items
from .refusals import return_refusals

if TYPE_CHECKING:
    from .logins import SessionLogins


class SessionLimits(NamedTuple):
    """Each is described by its flag."""

    sessions: int
    validity: int
    backlog: int
    stall: int


class Sessions:
    """Everything changes in memory first. `commit` comes between the core's calls, never inside
    one, so the file always holds a state that the broker was in.
    """

    def __init__(
        self,
        broker: Broker,
        frames: Any,
        store: Store,
        limits: SessionLimits,
        logins: "SessionLogins | None",
        wall_clock: Callable[[], float],
        on_change: Callable[[], None],
    ) -> None:
        self._broker = broker
        self._timers, self._log = broker.context.timers, broker.context.log
        self._frames = frames
        self._store = store
        self._limits = limits
        self._wall_clock = wall_clock
        self._on_change = on_change
        self.by_key: dict[bytes, Endpoint] = {}
        self._changed: dict[Endpoint, None] = {}
        self._items = Items(broker, store, wall_clock, on_change)
        self.clients = Clients(broker, store, logins)
        return_refusals(broker)
        self._has_logins = logins is not None
        [(last_row,)] = store.read("SELECT coalesce(max(id), 0) FROM sessions")
        self._rows = itertools.count(last_row + 1)

    def restore(self) -> None:
        """RETCP-16."""
        rows = self._store.read("SELECT id, key, validity, expires, client FROM sessions")
        expired = []
        for row, key, validity, expires, client in rows:
            endpoint = self._add(Session.load(self._frames, self._store, row), key)
            endpoint.validity = validity
            endpoint.client_state = facts = json.loads(client or "{}")
            endpoint.is_closed = endpoint.session.is_closing or "ended" in facts
            endpoint.client_id, endpoint.is_extended = facts.get("id"), facts.get("extended", False)
            endpoint.token_problem = facts.get("lapse") if self._has_logins else None
            left = validity if expires is None else expires - self._wall_clock()
            if left <= 0:
                expired.append(endpoint)
                continue
            self.start_expiry(endpoint, min(left, validity))
            if client is not None and not endpoint.is_closed:
                self.clients.restore(endpoint)
                self._tell_presence(endpoint)
        for endpoint in expired:  # now that others can take their jobs
            self._expire(endpoint)
        self._items.restore(needs_owner=self._has_logins)

    def begin(self, key: bytes, first_sequence: int) -> Endpoint | None:
        """None if there is no room."""
        if older := self.by_key.get(key):
            self.end(older, "its client began afresh")  # RETCP-4
        if len(self.by_key) >= self._limits.sessions:
            unused = [it for it in self.by_key.values() if it.client_id is None]
            if not unused:
                return None
            away_first = min(unused, key=lambda it: it.expiry is None)
            self.end(away_first, "it has no client, and its place is needed")
        row = next(self._rows)
        return self._add(Session.begin(self._frames, self._store, row, key, first_sequence), key)

    def extend(self, endpoint: Endpoint) -> None:
        """Its client keeps to RETCP-18 and the rules after it."""
        if endpoint.client_state and not endpoint.is_extended:
            self.clients.note(endpoint, extended=True)
        endpoint.is_extended = True

    def grant(self, endpoint: Endpoint, validity: int) -> None:
        """It has a link, and does not expire while that lasts (RETCP-6)."""
        endpoint.validity = min(validity or self._limits.validity, self._limits.validity)
        self._timers.cancel(endpoint.expiry)
        endpoint.expiry = None
        self._tell_presence(endpoint)
        self._store.update(
            "sessions", endpoint.session.row, validity=endpoint.validity, expires=None
        )
        self.note_change(endpoint)

    def start_expiry(self, endpoint: Endpoint, seconds: float) -> None:
        self._timers.cancel(endpoint.expiry)
        endpoint.expiry = self._timers.start(seconds, self._expire, endpoint)
        self._tell_presence(endpoint)
        expires = self._wall_clock() + seconds
        self._store.update("sessions", endpoint.session.row, expires=expires, sync=False)
        self.note_change(endpoint)

    def end(self, endpoint: Endpoint, why: str, *, is_fault: bool = False) -> None:
        """At once, with whatever waits for it."""
        lost = endpoint.session.backlog
        tell = self._log.error if is_fault else self._log.warn if lost else self._log.info
        tell("session ended", id=endpoint.client_id, why=why, bytes_discarded=lost)
        endpoint.session.discard()
        self.forget(endpoint)
        endpoint.disconnect(why, self._timers.now)
        self._hand_back_jobs(endpoint)

    def forget(self, endpoint: Endpoint) -> None:
        if self.by_key.get(endpoint.key) is endpoint:
            del self.by_key[endpoint.key]
        self._timers.cancel(endpoint.expiry)
        self._set_full(endpoint, False)

    def note_change(self, endpoint: Endpoint) -> None:
        self._changed[endpoint] = None
        self._on_change()

    def consume(self, endpoint: Endpoint) -> None:
        """Handle the frames that are next, unless the core has paused this publisher."""
        session, now = endpoint.session, self._timers.now
        self._items.is_from_session = True
        try:
            while session.has_input and not (endpoint.is_paused or endpoint.token_problem):
                endpoint.feed(session.take() or b"", now)
        finally:
            self._items.is_from_session = False
        if session.peer_is_closing and not (session.has_input or endpoint.is_closed):
            endpoint.disconnect("the client closed its session", now)

    def commit(self) -> list[Endpoint]:
        """One transaction for all that has happened. Gives those that may have output."""
        changed: dict[Endpoint, None] = {}
        self._broker.flow.flush()
        while self._changed:
            endpoint, _ = self._changed.popitem()
            changed[endpoint] = None
            if endpoint.token_problem and endpoint.is_closed and not endpoint.session.is_over:
                self.end(endpoint, "it has lost both its token and its rights", is_fault=True)
            if not endpoint.session.is_over:
                self.consume(endpoint)
                self._broker.flow.flush()
                endpoint.queue_frames()
                self._check_backlog(endpoint)
        for endpoint in changed:
            if endpoint.token_problem != endpoint.client_state.get("lapse"):
                self.clients.note(endpoint, lapse=endpoint.token_problem)
            endpoint.session.save()
        self._items.save()
        self._store.commit()
        return list(changed)

    def _add(self, session: Session, key: bytes) -> Endpoint:
        endpoint = self.by_key[key] = Endpoint(self._broker, session, key, self.note_change)
        return endpoint

    def _tell_presence(self, endpoint: Endpoint) -> None:
        if endpoint.connection and not endpoint.is_closed:
            self._broker.context.planner.set_away(endpoint.connection, endpoint.expiry is not None)

    def _hand_back_jobs(self, endpoint: Endpoint) -> None:
        """Other members of its groups get what it never acknowledged."""
        context = self._broker.context
        rows = self._store.rows("filters", "WHERE session = ?", endpoint.session.row)
        if groups := [name for _, name, _ in rows if name.startswith(SHARE_PREFIX)]:
            payloads = (payload for _, payload in endpoint.session.unacknowledged())
            for payload in itertools.chain(payloads, list(endpoint.written)):
                for frame in packets_in(context.codec, payload):
                    packet = context.codec.decode(frame)
                    if isinstance(packet, wire.Publish) and not (packet.request or packet.response):
                        context.planner.take_back(groups, packet)

    def _expire(self, endpoint: Endpoint) -> None:
        self.end(endpoint, f"its validity of {endpoint.validity} s ran out")

    def _check_backlog(self, endpoint: Endpoint) -> None:
        """RETCP-15."""
        backlog, bound = endpoint.session.backlog, self._limits.backlog
        # Stored items, timers and each new publisher's first bytes pass a pause.
        settings = self._broker.context.settings
        if backlog > 2 * bound + max(settings.max_packet, MIB) + settings.max_stored:
            self.end(endpoint, f"its backlog is far over {bound} bytes", is_fault=True)
        else:
            self._set_full(endpoint, backlog > bound and not endpoint.is_closed)

    def _set_full(self, endpoint: Endpoint, is_full: bool) -> None:
        if endpoint.connection is None or is_full == (endpoint.stall is not None):
            return
        if is_full:
            self._broker.context.note_refusal(
                "session full", id=endpoint.client_id, why="its publishers are paused"
            )
            self._broker.flow.overfull.add(endpoint.connection)
            self._watch_stall(endpoint)
        else:
            self._broker.flow.overfull.discard(endpoint.connection)
            self._timers.cancel(endpoint.stall)
            endpoint.stall = None

    def _watch_stall(self, endpoint: Endpoint) -> None:
        endpoint.acked_at_stall, endpoint.has_read = endpoint.session.acked, False
        endpoint.stall = self._timers.start(self._limits.stall, self._check_stall, endpoint)

    def _check_stall(self, endpoint: Endpoint) -> None:
        if endpoint.session.acked > endpoint.acked_at_stall or endpoint.has_read:
            self._watch_stall(endpoint)
        else:
            why = f"it is full, and has taken nothing for {self._limits.stall} s"
            self.end(endpoint, why, is_fault=True)
