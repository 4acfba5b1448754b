"""The tables of a store, the checksum that ends each row, and upgrades from older versions."""

import sqlite3
from zlib import crc32

VERSION = 2

# A change here needs a new VERSION, and a step in `upgrade`.
# Frame numbers do not wrap on disk. Times are seconds since 1970.
TABLES = {
    "facts": "name TEXT PRIMARY KEY, value",
    "sessions": "id INTEGER PRIMARY KEY, key BLOB, sent INTEGER, acked INTEGER, received INTEGER,"
    " closing INTEGER, validity INTEGER, expires REAL, client TEXT, reach INTEGER",
    "frames": "session INTEGER, number INTEGER, payload BLOB",
    "filters": "session INTEGER, filter TEXT, granted INTEGER",
    # A broker's: stored messages and open requests.
    "items": "id INTEGER PRIMARY KEY, since REAL, packet BLOB, request TEXT, response BLOB",
    # A client's: messages that are in no frame yet, those that wait for a filter's handler, and
    # those that a handler failed on or, with no filter, that could not be published.
    "drafts": "id INTEGER PRIMARY KEY, packet BLOB",
    "inbox": "id INTEGER PRIMARY KEY, filter TEXT, packet BLOB, attempts INTEGER",
    "failed": "id INTEGER PRIMARY KEY, since REAL, filter TEXT, packet BLOB, why TEXT, due INTEGER",
}
COLUMNS = {name: [each.split()[0] for each in text.split(",")] for name, text in TABLES.items()}
_KEYS = {"frames": ", PRIMARY KEY (session, number)", "filters": ", PRIMARY KEY (session, filter)"}
STATEMENTS = {
    name: f"CREATE TABLE {name} ({text}, crc INTEGER{_KEYS.get(name, '')})"
    + " WITHOUT ROWID" * (name == "facts")
    for name, text in TABLES.items()
}
_ADDED_IN_2 = {"reach": "NULL", "attempts": "0"}


def checksum(*values: object) -> int:
    """SQLite checks no page of the main file. An int and the equal float are one value to it."""
    crc = 0
    for value in values:
        if isinstance(value, bytes):
            crc = crc32(value, crc32(b"b%d:" % len(value), crc))
        elif isinstance(value, (int, float)):
            crc = crc32(b"n%.17g:" % value, crc)
        elif isinstance(value, str):
            crc = crc32(value.encode(), crc32(b"s%d:" % len(value), crc))
        else:
            crc = crc32(b"-", crc)
    return crc


def upgrade(db: sqlite3.Connection, version: int) -> None:
    """Inside a transaction. Version 0 is an empty file, and version 1 had no checksums."""
    for name, statement in STATEMENTS.items():
        is_copied = version == 1 and name != "failed"
        if is_copied:
            db.execute(f"ALTER TABLE {name} RENAME TO old")
        db.execute(statement)
        if is_copied:
            values = ", ".join(_ADDED_IN_2.get(each, each) for each in COLUMNS[name])
            db.execute(f"INSERT INTO {name} SELECT {values}, checksum({values}) FROM old")
            db.execute("DROP TABLE old")
    db.execute(f"PRAGMA user_version = {VERSION}")


def fault_in(db: sqlite3.Connection, version: int) -> str | None:
    """Reads the whole file."""
    if db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
        return "its pages do not fit together"
    if version == VERSION:
        found = dict(db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))
        if found != STATEMENTS:
            return "its tables are not the right ones"
        for name, columns in COLUMNS.items():
            query = f"SELECT 1 FROM {name} WHERE crc IS NOT checksum({', '.join(columns)})"
            if db.execute(query).fetchone():
                return f"a checksum in its table of {name} is wrong"
    count = "SELECT count(*) FROM frames WHERE session = sessions.id"
    if db.execute(f"SELECT 1 FROM sessions WHERE sent - acked != ({count})").fetchone():
        return "frames are missing"
    return None
