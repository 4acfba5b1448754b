"""A client's side of its store: the session, its name, and the messages not yet in a frame."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from ..._outbox import BATCH_BYTES, Outbox
from . import frames
from .inbox import ROW
from .session import Session
from .store import Store, StoreError


class Kept:
    """Each method may raise StoreError, after which the file has the last commit."""

    def __init__(self, path: str | os.PathLike[str] | None, client_id: str) -> None:
        self.store = store = Store(path or ":memory:", f"the client {client_id!r}")
        self.name: str = store.fact("name") or secrets.token_hex(frames.MIN_PEER_NAME_BYTES)
        [(last_draft,)] = store.read("SELECT coalesce(max(id), 0) FROM drafts")
        self.published: int = max(last_draft, store.fact("published", 0))
        self._has_drafts = bool(last_draft)
        self._is_torn = False  # Ctrl-C came between the outbox and the file
        # One that never got its CONNACK is begun again, which also frees the client id.
        self.is_connected = bool(store.read("SELECT id FROM sessions WHERE client IS NOT NULL"))
        self.session = Session.load(frames, store, ROW) if self.is_connected else None

    def begin(self) -> int:
        """Replace any session, and give the new one's first sequence number."""
        self.forget()
        first = secrets.randbelow(frames.SEQUENCE_MODULUS)
        self.store.set_fact("name", self.name)
        self.session = Session.begin(frames, self.store, ROW, b"", first)
        return first

    def mark_connected(self) -> None:
        self.is_connected = True
        self.store.update("sessions", ROW, client="{}")

    def forget(self) -> None:
        """The session, with whatever it has not sent."""
        self.session, self.is_connected = None, False
        for table in ("sessions", "frames", "filters"):
            self.store.write(f"DELETE FROM {table}")
        self.drop_drafts()

    def load_drafts(self, outbox: Outbox) -> None:
        for (packet,) in self.store.read("SELECT packet FROM drafts ORDER BY id"):
            outbox.add_publish(packet, 0)

    def add_draft(self, packet: bytes, outbox: Outbox) -> None:
        """Written at once, and synced with the frame that it will join."""
        self._check_whole()
        self._is_torn = self._has_drafts = True
        self._commit()
        self.store.commit_draft(packet)
        self.published += 1
        outbox.add_publish(packet, 0)
        self._is_torn = False

    def drop_drafts(self) -> None:
        if self._has_drafts:
            self._has_drafts = False
            self.store.drop_drafts()

    def spool(self, outbox: Outbox) -> None:
        """Turn all of the outbox into frames."""
        assert self.session is not None
        with self.whole():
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
    def whole(self) -> Iterator[None]:
        """Nothing is committed during the block, nor ever after if it does not end."""
        self._check_whole()
        self._is_torn = True
        yield
        self._is_torn = False

    def commit(self) -> None:
        self._check_whole()
        self._commit()

    def _commit(self) -> None:
        if self.session:
            self.session.save()
        self.store.commit()

    def _check_whole(self) -> None:
        if self._is_torn:
            raise StoreError("a write to the session store was interrupted: connect again")
