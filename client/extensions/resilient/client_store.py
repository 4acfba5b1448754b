"""What a client stores: its session, the session's secret name, and drafts.

A draft is a published message that is on disk, but not yet in a frame.
"""

import json
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tbus.codec import wire
from tbus.sessions.packets import dialect_sample
from tbus.sessions.paths import default_path
from tbus.sessions.session import Session
from tbus.sessions.store import Store, StoreError
from tbus.spec.protocols.retcp import constants as retcp

from ...core.options import Options
from ...core.outbox import BATCH_BYTES, Outbox
from ...wire_format import WireFormat
from .failures import Failures

ROW = 1  # a client's file has one session
_SAME_HOST = {"localhost": "127.0.0.1"}


def open_store(options: Options) -> Store:
    """By default, one file for each client id and first address."""
    path, (host, port) = options.session_store, options.address
    if path is None:
        host = host.lower().rstrip(".")
        path = default_path("client", options.client_id, _SAME_HOST.get(host, host), port)
    owner = f"the client {options.client_id!r}"
    store = Store(path, owner, is_default=options.session_store is None)
    try:
        store.check_dialect(dialect_sample(wire, options.wire_format.codec))
    except StoreError:
        store.close()
        raise
    return store


class ClientStore:
    """Each method may raise StoreError, after which the file has the last commit."""

    def __init__(self, store: Store, wire_format: WireFormat) -> None:
        self.db = store
        self.codec = wire_format.codec
        self._frames = wire_format.retcp
        self.failures = Failures(store, self.codec)
        self.name: str = store.fact("name") or secrets.token_hex(retcp.MIN_PEER_NAME_BYTES)
        self._has_drafts = bool(store.read("SELECT 1 FROM drafts LIMIT 1"))
        self._is_interrupted = False  # Ctrl-C came between the outbox and the file
        # A session that never got its CONNACK is begun again, which also frees the client id.
        connected = store.read("SELECT client FROM sessions WHERE client IS NOT NULL")
        self.is_connected = bool(connected)
        self.is_extended = any(json.loads(facts).get("extended") for (facts,) in connected)
        self.session = Session.load(self._frames, store, ROW) if self.is_connected else None

    def begin(self) -> int:
        """Replace any session, and give the new one's first sequence number."""
        self.forget()
        first = secrets.randbelow(retcp.SEQUENCE_MODULUS)
        self.db.set_fact("name", self.name)
        self.session = Session.begin(self._frames, self.db, ROW, b"", first)
        return first

    def mark_connected(self) -> None:
        self.is_connected = True
        self.db.update("sessions", ROW, client=json.dumps({"extended": self.is_extended}))

    def mark_extended(self) -> None:
        was_extended, self.is_extended = self.is_extended, True
        if self.is_connected and not was_extended:
            self.mark_connected()

    def seconds_missed(self) -> float:
        """How long ago a broker first said that it lacks the session, in this run or another."""
        if (since := self.db.fact("missed_since")) is None:
            self.db.set_fact("missed_since", since := time.time())
            self.commit()
        return float(time.time() - since)

    def mark_found(self) -> None:
        if self.db.fact("missed_since") is not None:
            self.db.set_fact("missed_since", None)

    def forget(self) -> None:
        """The session, with whatever it has not sent."""
        self.session, self.is_connected, self.is_extended = None, False, False
        for table in ("sessions", "frames", "filters"):
            self.db.write(f"DELETE FROM {table}")
        self.drop_drafts()

    def load_drafts(self, outbox: Outbox) -> None:
        for _, packet in self.db.rows("drafts", "ORDER BY id"):
            outbox.add_message(packet, 0)

    def add_draft(self, packet: bytes, outbox: Outbox) -> None:
        """It is written at once, and synced later with the frame that it joins."""
        self._check_not_interrupted()
        self._is_interrupted = self._has_drafts = True
        self._commit()
        self.db.commit_draft(packet)
        outbox.add_message(packet, 0)
        self._is_interrupted = False

    def drop_drafts(self) -> None:
        if self._has_drafts:
            self._has_drafts = False
            self.db.drop_drafts()

    def spool(self, outbox: Outbox) -> None:
        """Turn all of the outbox into frames."""
        assert self.session is not None
        if self.session.is_closing:
            return outbox.clear()
        with self.atomic():
            payload = b""
            while data := outbox.take():
                if payload and len(payload) + len(data) > BATCH_BYTES:
                    self.session.send(payload)
                    payload = b""
                payload += data
            if payload:
                self.session.send(payload)
            self.drop_drafts()

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Nothing is committed during the block. If it is interrupted, nothing ever is again."""
        self._check_not_interrupted()
        self._is_interrupted = True
        yield
        self._is_interrupted = False

    def commit(self) -> None:
        self._check_not_interrupted()
        self._commit()

    def _commit(self) -> None:
        if self.session:
            self.session.save()
        self.db.commit()

    def _check_not_interrupted(self) -> None:
        if self._is_interrupted:
            raise StoreError("a write to the session store was interrupted: connect again")
