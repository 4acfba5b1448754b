"""The broker's sessions: their beginning, their bounds, their end, and the commit for them all."""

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
from .endpoint import Carrier
from .items import Items
from .refusals import return_refusals

if TYPE_CHECKING:
    from .logins import KeptLogins


class Bounds(NamedTuple):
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
        bounds: Bounds,
        logins: "KeptLogins | None",
        wall_clock: Callable[[], float],
        on_change: Callable[[], None],
    ) -> None:
        self._broker = broker
        self._timers, self._log = broker.context.timers, broker.context.log
        self._frames = frames
        self._store = store
        self._bounds = bounds
        self._wall_clock = wall_clock
        self._on_change = on_change
        self.by_key: dict[bytes, Carrier] = {}
        self._changed: dict[Carrier, None] = {}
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
            carrier = self._add(Session.load(self._frames, self._store, row), key)
            carrier.validity = validity
            carrier.facts = facts = json.loads(client or "{}")
            carrier.is_closed = carrier.session.is_closing or "ended" in facts
            carrier.client_id, carrier.is_extended = facts.get("id"), facts.get("extended", False)
            carrier.lapse = facts.get("lapse") if self._has_logins else None
            left = validity if expires is None else expires - self._wall_clock()
            if left <= 0:
                expired.append(carrier)
                continue
            self.start_expiry(carrier, min(left, validity))
            if client is not None and not carrier.is_closed:
                self.clients.restore(carrier)
                self._tell_presence(carrier)
        for carrier in expired:  # now that others can take their jobs
            self._expire(carrier)
        self._items.restore(needs_owner=self._has_logins)

    def begin(self, key: bytes, first_sequence: int) -> Carrier | None:
        """None if there is no room."""
        if older := self.by_key.get(key):
            self.end(older, "its client began afresh")  # RETCP-4
        if len(self.by_key) >= self._bounds.sessions:
            unused = [it for it in self.by_key.values() if it.client_id is None]
            if not unused:
                return None
            away_first = min(unused, key=lambda it: it.expiry is None)
            self.end(away_first, "it has no client, and its place is needed")
        row = next(self._rows)
        return self._add(Session.begin(self._frames, self._store, row, key, first_sequence), key)

    def extend(self, carrier: Carrier) -> None:
        """Its client keeps to RETCP-18 and the rules after it."""
        if carrier.facts and not carrier.is_extended:
            self.clients.note(carrier, extended=True)
        carrier.is_extended = True

    def grant(self, carrier: Carrier, validity: int) -> None:
        """It has a link, and does not expire while that lasts (RETCP-6)."""
        carrier.validity = min(validity or self._bounds.validity, self._bounds.validity)
        self._timers.cancel(carrier.expiry)
        carrier.expiry = None
        self._tell_presence(carrier)
        self._store.update("sessions", carrier.session.row, validity=carrier.validity, expires=None)
        self.note_change(carrier)

    def start_expiry(self, carrier: Carrier, seconds: float) -> None:
        self._timers.cancel(carrier.expiry)
        carrier.expiry = self._timers.start(seconds, self._expire, carrier)
        self._tell_presence(carrier)
        expires = self._wall_clock() + seconds
        self._store.update("sessions", carrier.session.row, expires=expires, sync=False)
        self.note_change(carrier)

    def end(self, carrier: Carrier, why: str, *, is_fault: bool = False) -> None:
        """At once, with whatever waits for it."""
        lost = carrier.session.backlog
        tell = self._log.error if is_fault else self._log.warn if lost else self._log.info
        tell("session ended", id=carrier.client_id, why=why, bytes_discarded=lost)
        carrier.session.discard()
        self.forget(carrier)
        carrier.hang_up(why, self._timers.now)
        self._hand_back_jobs(carrier)

    def forget(self, carrier: Carrier) -> None:
        if self.by_key.get(carrier.key) is carrier:
            del self.by_key[carrier.key]
        self._timers.cancel(carrier.expiry)
        self._set_full(carrier, False)

    def note_change(self, carrier: Carrier) -> None:
        self._changed[carrier] = None
        self._on_change()

    def consume(self, carrier: Carrier) -> None:
        """Handle the frames that are next, unless the core has paused this publisher."""
        session, now = carrier.session, self._timers.now
        self._items.is_from_session = True
        try:
            while session.has_input and not (carrier.is_paused or carrier.lapse):
                carrier.feed(session.take() or b"", now)
        finally:
            self._items.is_from_session = False
        if session.peer_is_closing and not (session.has_input or carrier.is_closed):
            carrier.hang_up("the client closed its session", now)

    def commit(self) -> list[Carrier]:
        """One transaction for all that has happened. Gives those that may have output."""
        changed: dict[Carrier, None] = {}
        self._broker.flow.flush()
        while self._changed:
            carrier, _ = self._changed.popitem()
            changed[carrier] = None
            if carrier.lapse and carrier.is_closed and not carrier.session.is_over:
                self.end(carrier, "it has lost both its token and its rights", is_fault=True)
            if not carrier.session.is_over:
                self.consume(carrier)
                self._broker.flow.flush()
                carrier.spool()
                self._check_backlog(carrier)
        for carrier in changed:
            if carrier.lapse != carrier.facts.get("lapse"):
                self.clients.note(carrier, lapse=carrier.lapse)
            carrier.session.save()
        self._items.save()
        self._store.commit()
        return list(changed)

    def _add(self, session: Session, key: bytes) -> Carrier:
        carrier = self.by_key[key] = Carrier(self._broker, session, key, self.note_change)
        return carrier

    def _tell_presence(self, carrier: Carrier) -> None:
        if carrier.connection and not carrier.is_closed:
            self._broker.context.dealer.set_away(carrier.connection, carrier.expiry is not None)

    def _hand_back_jobs(self, carrier: Carrier) -> None:
        """Other members of its groups get what it never acknowledged."""
        context = self._broker.context
        rows = self._store.rows("filters", "WHERE session = ?", carrier.session.row)
        if groups := [name for _, name, _ in rows if name.startswith(SHARE_PREFIX)]:
            payloads = (payload for _, payload in carrier.session.unacknowledged())
            for payload in itertools.chain(payloads, list(carrier.written)):
                for frame in packets_in(context.codec, payload):
                    packet = context.codec.decode(frame)
                    if isinstance(packet, wire.Publish) and not (packet.request or packet.response):
                        context.dealer.take_back(groups, packet)

    def _expire(self, carrier: Carrier) -> None:
        self.end(carrier, f"its validity of {carrier.validity} s ran out")

    def _check_backlog(self, carrier: Carrier) -> None:
        """RETCP-15."""
        backlog, bound = carrier.session.backlog, self._bounds.backlog
        # Stored items, timers and each new publisher's first bytes pass a pause.
        settings = self._broker.context.settings
        if backlog > 2 * bound + max(settings.max_packet, MIB) + settings.max_stored:
            self.end(carrier, f"its backlog is far over {bound} bytes", is_fault=True)
        else:
            self._set_full(carrier, backlog > bound and not carrier.is_closed)

    def _set_full(self, carrier: Carrier, is_full: bool) -> None:
        if carrier.connection is None or is_full == (carrier.stall is not None):
            return
        if is_full:
            self._broker.context.note_refusal(
                "session full", id=carrier.client_id, why="its publishers are paused"
            )
            self._broker.flow.overfull.add(carrier.connection)
            self._watch_stall(carrier)
        else:
            self._broker.flow.overfull.discard(carrier.connection)
            self._timers.cancel(carrier.stall)
            carrier.stall = None

    def _watch_stall(self, carrier: Carrier) -> None:
        carrier.acked_at_stall, carrier.has_read = carrier.session.acked, False
        carrier.stall = self._timers.start(self._bounds.stall, self._check_stall, carrier)

    def _check_stall(self, carrier: Carrier) -> None:
        if carrier.session.acked > carrier.acked_at_stall or carrier.has_read:
            self._watch_stall(carrier)
        else:
            why = f"it is full, and has taken nothing for {self._bounds.stall} s"
            self.end(carrier, why, is_fault=True)
