"""The SQLite file of one broker or one client. Writes gather, and are committed together."""

import contextlib
import os
import sqlite3
import weakref
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from . import commit_count
from .schema import COLUMNS, VERSION, checksum, fault_in, upgrade

MEMORY = ":memory:"
_APPLICATION_ID = int.from_bytes(b"RTCP")
_LOG_PAGES = 4000  # between checkpoints, each of which syncs twice
_LOG_BYTES_KEPT = 20 << 20
_IN_USE = "it is in use"
_PUT = {name: f"REPLACE INTO {name} VALUES ({'?, ' * len(it)}?)" for name, it in COLUMNS.items()}
_open_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


class StoreError(Exception):
    """The message is one sentence for the user."""


class Store:
    """Not thread-safe. Rows go in by `put` and `update`, with their checksums."""

    def __init__(
        self, path: str | os.PathLike[str], owner: str, *, is_default: bool = False
    ) -> None:
        """`owner` completes "it belongs to": a file serves only the one that it was made for.

        A default file gets its folder made, and is deleted when it closes with nothing in it.
        """
        self.is_on_disk = path != MEMORY
        self.name = "the session store" + (f" {os.fspath(path)}" if self.is_on_disk else "")
        self.warning: str | None = None  # of what a power cut has undone
        self.drafted = 0  # the number of the last draft: a client's message not yet in a frame
        self.path = os.path.abspath(path) if self.is_on_disk else ""  # no name is special then
        self._is_default = is_default
        self._writes: list[tuple[str, tuple[object, ...]]] = []
        self._must_sync = False
        self._is_syncing = True
        self._is_closed = False
        self._failure: str | None = None
        self._interrupted = f"a write to {self.name} was interrupted"
        self._commits = 0
        self._handled = 0  # the row of the inbox that the next commit deletes
        self._count_file: commit_count.CountFile | None = None
        with self._explained():
            if is_default:
                self._make_folder(Path(path).parent)
            file = self._find_file() if self.is_on_disk else None
            self._db = sqlite3.connect(
                self.path, timeout=0, isolation_level=None, check_same_thread=False
            )
            _open_stores.add(self)
            try:
                self._prepare(owner, file)
            except BaseException:
                self._is_default = False
                self.close()
                raise

    def write(self, statement: str, *values: object, sync: bool = True) -> None:
        """With `sync` off, the commit outlives the process but perhaps not a power cut."""
        self._writes.append((statement, values))
        self._must_sync |= sync

    def put(self, table: str, *row: object, sync: bool = True) -> None:
        self.write(_PUT[table], *row, checksum(*row), sync=sync)

    def update(self, table: str, row_id: int, *, sync: bool = True, **changes: object) -> None:
        self.write(_update_statement(table, *changes), *changes.values(), row_id, sync=sync)

    def read(self, query: str, *values: object) -> list[Any]:
        """What has been committed."""
        if self._is_closed:
            raise StoreError(self._failure)
        with self._explained():
            return self._db.execute(query, values).fetchall()

    def rows(self, table: str, condition: str = "", *values: object) -> list[Any]:
        """Whole rows, checked again: the file may have been damaged since it was opened."""
        rows = self.read(f"SELECT * FROM {table} {condition}", *values)
        if any(checksum(*row[:-1]) != row[-1] for row in rows):
            raise self.damaged(f"a checksum in its table of {table} is wrong")
        return [row[:-1] for row in rows]

    def fact(self, name: str, default: Any = None) -> Any:
        rows = self.rows("facts", "WHERE name = ?", name)
        return rows[0][1] if rows else default

    def set_fact(self, name: str, value: object) -> None:
        self.put("facts", name, value)

    def check_dialect(self, sample: bytes) -> None:
        """`sample` differs between dialects. Packets would be misread in any but their own."""
        if (known := self.fact("dialect")) != sample:
            if known is not None and not self._is_empty():
                raise self._unusable("it was written in another dialect")
            self.set_fact("dialect", sample)

    def commit_draft(self, packet: bytes) -> None:
        """The draft's number stands in for the commit count, which saves writing a second page."""
        self.commit()
        self.drafted += 1
        self.put("drafts", self.drafted, packet, sync=False)
        self._commit()

    def drop_handled(self, row: int) -> None:
        """Alone in a commit, it is not counted either. The count file notes the row instead."""
        self.write("DELETE FROM inbox WHERE id = ?", row, sync=False)
        self._handled = row

    def drop_drafts(self) -> None:
        self.write("DELETE FROM drafts")
        self.set_fact("published", self.drafted)

    def commit(self) -> None:
        """All that was written, or none of it. After one failure, every commit fails."""
        if self._failure:
            raise StoreError(self._failure)
        if not self._writes:
            return
        if len(self._writes) > 1 or not self._handled:
            self._commits, self._handled = self._commits + 1, 0
            self.put("facts", "commits", self._commits, sync=False)
        self._commit()

    def close(self) -> None:
        """What was not committed is dropped."""
        if self._is_closed:
            return
        is_deleted = False
        with contextlib.suppress(StoreError, sqlite3.Error):
            if self._is_default and not self._failure and self._is_empty():
                self._db.execute("PRAGMA journal_mode = OFF")  # which deletes the log
                is_deleted = True
        self._is_closed, self._failure = True, f"{self.name} is closed"
        if self._count_file:
            self._count_file.close()
        if is_deleted and os.name == "nt":
            self._db.close()  # there, a file that anyone has open cannot be deleted
        if is_deleted:
            with contextlib.suppress(OSError):
                os.unlink(self.path + commit_count.SUFFIX)
                os.unlink(self.path)
        self._db.close()

    def _commit(self) -> None:
        execute, writes = self._db.execute, self._writes
        # Memory is ahead of the file from here, so Ctrl-C too must leave the store unusable.
        self._failure = self._interrupted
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
            if self._count_file:
                commits = self._commits + self.drafted
                self._count_file.note(commits, self._handled, is_synced=self._must_sync)
        except (sqlite3.Error, OSError) as error:
            self._failure = f"cannot write to {self.name}: {error}"
            raise StoreError(self._failure) from None
        self._writes, self._must_sync, self._handled, self._failure = [], False, 0, None

    def _is_empty(self) -> bool:
        tables = (name for name in COLUMNS if name != "facts")
        return not any(self.read(f"SELECT 1 FROM {name} LIMIT 1") for name in tables)

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_absolute():
            raise self._unusable("there is no home folder", is_about_place=True)
        folder.mkdir(0o700, parents=True, exist_ok=True)

    def _find_file(self) -> os.stat_result:
        # Never open one that exists: closing it would release this process's lock on it.
        if not os.path.lexists(self.path):
            Path(self.path + commit_count.SUFFIX).unlink(missing_ok=True)
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        file = os.stat(self.path)
        if not file.st_size and commit_count.read_count(self.path):
            raise self.damaged("it is empty")
        return file

    def _prepare(self, owner: str, file: os.stat_result | None) -> None:
        execute = self._db.execute
        self._db.create_function("checksum", -1, checksum, deterministic=True)
        execute("PRAGMA locking_mode = EXCLUSIVE")  # the lock ends with the process
        execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync leaves data in the drive's cache
        version = self._inspect(file)
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = FULL")
        execute("PRAGMA secure_delete = FAST")
        execute(f"PRAGMA journal_size_limit = {_LOG_BYTES_KEPT}")
        execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
        execute("BEGIN EXCLUSIVE")
        if file and not os.path.samestat(file, os.stat(self.path)):
            raise self._unusable(_IN_USE)  # its last user has just deleted it
        if version:
            [(found,)] = self.read("SELECT max(value) FROM facts WHERE name = 'owner'")
            if found != owner:
                raise self._unusable(f"it belongs to {found}, not to {owner}")
        if version < VERSION:
            upgrade(self._db, version)
            execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            for fact in (("owner", owner), ("id", os.urandom(16))):
                execute(_PUT["facts"], (*fact, checksum(*fact)))
        execute("COMMIT")
        [(last_draft,)] = self.read("SELECT coalesce(max(id), 0) FROM drafts")
        self.drafted = max(last_draft, self.fact("published", 0))
        self._commits = self.fact("commits", 0)
        if self.is_on_disk:
            self._check_commit_count(self.fact("id"), self._commits + self.drafted)

    def _inspect(self, file: os.stat_result | None) -> int:
        """Its version, if it is ours and sound. Nothing has been written to it yet."""
        mark, version, page_size, tables = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version, pragma_page_size"
        ).fetchone()
        if file and file.st_size % page_size and (mark == _APPLICATION_ID or not tables):
            raise self.damaged("it is cut short")
        if not (mark or version or tables):
            return 0
        if mark != _APPLICATION_ID:
            raise self._foreign("it is another program's database")
        if version > VERSION:
            raise self._unusable(
                f"it has version {version}, and this release reads up to {VERSION}"
            )
        if fault := "it has no version" if version < 1 else fault_in(self._db, version):
            raise self.damaged(fault)
        return int(version)

    def _check_commit_count(self, store_id: bytes, commits: int) -> None:
        count = commit_count.read_count(self.path)
        if count and count.store_id == store_id and (loss := self._loss_by(count, commits)):
            if count.is_of_this_boot or commits < count.synced:
                raise self._unusable(
                    f"it is damaged, and {loss} (its -wal file is cut, garbled or missing, or it is"
                    f" an older copy); delete {self.path}{commit_count.SUFFIX} to go on with what"
                    " is left"
                )
            self.warning = f"{self.name} {loss}, which were not synced when the machine went down"
        # A killed process may have left a commit that it had not synced, and we will act on it.
        self._db.execute("PRAGMA wal_checkpoint(FULL)")
        self._count_file = commit_count.CountFile(self.path, store_id)
        self._count_file.note(commits, 0, is_synced=True)

    def _loss_by(self, count: commit_count.Count, commits: int) -> str | None:
        if commits < count.written:
            return f"has lost the last {count.written - commits} of its {count.written} commits"
        query = "SELECT 1 FROM inbox WHERE id = ?"
        if commits == count.written and self.read(query, count.handled):
            return "has lost its last commits"
        return None

    def _unusable(self, why: str, *, is_about_place: bool = False) -> StoreError:
        if is_about_place and self._is_default:
            why += f"; set XDG_STATE_HOME, or give a file or {MEMORY} as the store"
        return StoreError(f"cannot use {self.name}: {why}")

    def damaged(self, fault: str) -> StoreError:
        return self._unusable(f"it is damaged ({fault}); move it away to begin again without it")

    def _foreign(self, why: str) -> StoreError:
        was_ours = self.is_on_disk and os.path.exists(self.path + commit_count.SUFFIX)
        return self.damaged("its header is wrong") if was_ours else self._unusable(why)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._unusable(str(error.strerror).lower(), is_about_place=True) from None
        except (UnicodeDecodeError, MemoryError):  # how sqlite3 reports some garbled rows
            raise self.damaged("a row cannot be read") from None
        except sqlite3.Error as error:
            kind = getattr(error, "sqlite_errorname", "SQLITE_ERROR").split("_")[1]
            if kind == "NOTADB":
                raise self._foreign("it is another kind of file") from None
            if kind in ("CORRUPT", "ERROR", "TOOBIG"):
                raise self.damaged("SQLite cannot read it") from None
            why = _IN_USE if kind == "BUSY" else str(error)
            raise self._unusable(why, is_about_place=kind != "BUSY") from None

    def _abandon(self) -> None:
        """In a forked child, where closing the connection would delete the parent's log."""
        if not self._is_closed:
            import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._db))  # not even at exit
            self._is_closed, self._failure = True, f"{self.name} belongs to the parent process"
            if self._count_file:
                self._count_file.close()


@cache
def _update_statement(table: str, *changed: str) -> str:
    new = {name: f"?{number}" for number, name in enumerate(changed, 1)}
    settings = ", ".join(f"{name} = {value}" for name, value in new.items())
    row = ", ".join(new.get(name, name) for name in COLUMNS[table])
    return f"UPDATE {table} SET {settings}, crc = checksum({row}) WHERE id = ?{len(new) + 1}"


def _abandon_all() -> None:
    for store in list(_open_stores):
        store._abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_all)
