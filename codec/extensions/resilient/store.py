"""The SQLite file of one broker or one client. Writes gather, and are committed together."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from typing import Any

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"RTCP")
_LOG_PAGES = 4000  # between checkpoints, each of which syncs twice
_LOG_BYTES_KEPT = 20 << 20

# A change here needs a new VERSION, and a step that brings older files up to it.
# Frame numbers do not wrap on disk. Times are seconds since 1970.
_SCHEMA = (
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID",
    """CREATE TABLE sessions (
        id INTEGER PRIMARY KEY, key BLOB NOT NULL, sent INTEGER NOT NULL, acked INTEGER NOT NULL,
        received INTEGER NOT NULL, closing INTEGER NOT NULL DEFAULT 0,
        validity INTEGER NOT NULL DEFAULT 0, expires REAL, client TEXT)""",
    """CREATE TABLE frames (
        session INTEGER, number INTEGER, payload BLOB NOT NULL, PRIMARY KEY (session, number))""",
    """CREATE TABLE filters (
        session INTEGER, filter TEXT, granted INTEGER NOT NULL, PRIMARY KEY (session, filter))""",
    # A broker's: stored messages and open requests.
    """CREATE TABLE items (
        id INTEGER PRIMARY KEY, since REAL NOT NULL, packet BLOB NOT NULL, request TEXT,
        response BLOB)""",
    # A client's: messages that are in no frame yet, and those that wait for a filter's handler.
    "CREATE TABLE drafts (id INTEGER PRIMARY KEY, packet BLOB NOT NULL)",
    "CREATE TABLE inbox (id INTEGER PRIMARY KEY, filter TEXT NOT NULL, packet BLOB NOT NULL)",
)


class StoreError(Exception):
    """The message is one sentence for the user."""


class Store:
    """Its user makes one call at a time. Without a path, it ends with the process."""

    def __init__(self, path: str | os.PathLike[str] | None, owner: str) -> None:
        """`owner` completes "it belongs to": a file serves only the one that it was made for."""
        self._name = "the session store" + ("" if path is None else f" {os.fspath(path)}")
        self._writes: list[tuple[str, tuple[object, ...]]] = []
        self._must_sync = False
        self._is_syncing = True
        self._failure: str | None = None
        with self._explained():
            if path is not None:
                path = os.path.abspath(path)  # so that no name is special to SQLite
                _create_private(path)
            self._db = sqlite3.connect(
                path or "", timeout=0, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare(owner)
            except BaseException:
                self._db.close()
                raise

    def write(self, statement: str, *values: object, sync: bool = True) -> None:
        """With `sync` off, the commit outlives the process but perhaps not a power cut."""
        self._writes.append((statement, values))
        self._must_sync |= sync

    def read(self, query: str, *values: object) -> list[Any]:
        """What has been committed."""
        with self._explained():
            return self._db.execute(query, values).fetchall()

    def fact(self, name: str, default: Any = None) -> Any:
        rows = self.read("SELECT value FROM facts WHERE name = ?", name)
        return rows[0][0] if rows else default

    def set_fact(self, name: str, value: object) -> None:
        self.write("REPLACE INTO facts VALUES (?, ?)", name, value)

    def commit(self) -> None:
        """All that was written, or none of it. After one failure, every commit fails."""
        if self._failure:
            raise StoreError(self._failure)
        if not (writes := self._writes):
            return
        execute = self._db.execute
        # Memory is ahead of the file from here, so Ctrl-C too must leave the store unusable.
        self._failure = f"a write to {self._name} was interrupted"
        try:
            if self._must_sync != self._is_syncing:
                execute(f"PRAGMA synchronous = {'FULL' if self._must_sync else 'NORMAL'}")
                self._is_syncing = self._must_sync
            if len(writes) == 1:
                execute(*writes[0])
            else:
                execute("BEGIN")
                for statement, values in writes:
                    execute(statement, values)
                execute("COMMIT")
        except sqlite3.Error as error:
            self._failure = f"cannot write to {self._name}: {error}"
            raise StoreError(self._failure) from None
        self._writes, self._must_sync, self._failure = [], False, None

    def close(self) -> None:
        """What was not committed is dropped."""
        self._failure = f"{self._name} is closed"
        self._db.close()

    def _prepare(self, owner: str) -> None:
        execute = self._db.execute
        execute("PRAGMA locking_mode = EXCLUSIVE")  # the lock ends with the process
        mark, version, tables = execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        is_new = not (mark or version or tables)
        if not is_new and mark != _APPLICATION_ID:
            raise StoreError(f"cannot use {self._name}: it is another program's database")
        if version > VERSION:
            raise StoreError(
                f"cannot use {self._name}: it has version {version}, "
                f"and this release reads up to {VERSION}"
            )
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = FULL")
        execute("PRAGMA secure_delete = FAST")
        execute(f"PRAGMA journal_size_limit = {_LOG_BYTES_KEPT}")
        execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
        execute("BEGIN EXCLUSIVE")
        if is_new:
            for statement in _SCHEMA:
                execute(statement)
            execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            execute(f"PRAGMA user_version = {VERSION}")
            execute("INSERT INTO facts VALUES ('owner', ?)", (owner,))
        execute("COMMIT")
        if (found := self.fact("owner")) != owner:
            raise StoreError(f"cannot use {self._name}: it belongs to {found}, not to {owner}")
        # A killed process may have left a commit that it had not synced, and we will act on it.
        execute("PRAGMA wal_checkpoint(FULL)")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"cannot use {self._name}: {str(error.strerror).lower()}") from None
        except sqlite3.Error as error:
            known = {"SQLITE_BUSY": "it is in use", "SQLITE_NOTADB": "it is another kind of file"}
            why = known.get(getattr(error, "sqlite_errorname", ""), error)
            raise StoreError(f"cannot use {self._name}: {why}") from None


def _create_private(path: str) -> None:
    # Never open one that exists: closing it would release this process's lock on it.
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
