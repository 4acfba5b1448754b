"""A small file beside a store that says how many commits the store has had.

SQLite takes a log that is cut, garbled or missing for one that a crash left unfinished, and opens
the state before it. That state is sound in itself, as an older copy is, so only a count that is
kept elsewhere shows the loss. The count is written after the commit, and so is never ahead of it.
"""

import contextlib
import os
import struct
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

SUFFIX = "-tally"
_FORMAT = struct.Struct("!B16sQQQI")
_VERSION = 1


class Count(NamedTuple):
    store_id: bytes
    synced: int
    written: int  # with the commits that a power cut may undo
    handled: int  # a row that has since left the inbox, or 0
    boot: int

    @property
    def is_of_this_boot(self) -> bool:
        """If so, no power cut can have undone a commit."""
        return self.boot != 0 and self.boot == _boot()


def read_count(store_path: str) -> Count | None:
    """None if there is no whole one: it is never synced."""
    with contextlib.suppress(FileNotFoundError), open(store_path + SUFFIX, "rb") as file:
        data, crc = file.read(_FORMAT.size), file.read(4)
        if crc == crc32(data).to_bytes(4) and len(data) == _FORMAT.size and data[0] == _VERSION:
            return Count(*_FORMAT.unpack(data)[1:])
    return None


class CountFile:
    def __init__(self, store_path: str, store_id: bytes) -> None:
        flags = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
        self._file = os.fdopen(os.open(store_path + SUFFIX, flags, 0o600), "wb", buffering=0)
        self._store_id = store_id
        self._synced = 0

    def note(self, commits: int, handled: int, *, is_synced: bool) -> None:
        if is_synced:
            self._synced = commits
        data = _FORMAT.pack(_VERSION, self._store_id, self._synced, commits, handled, _boot())
        data += crc32(data).to_bytes(4)
        if sys.platform == "win32":
            self._file.seek(0)
            self._file.write(data)
        else:
            os.pwrite(self._file.fileno(), data, 0)

    def close(self) -> None:
        self._file.close()


@cache
def _boot() -> int:
    """Changes when the machine starts again. 0 where the system does not say."""
    try:
        return crc32(Path("/proc/sys/kernel/random/boot_id").read_bytes())
    except OSError:
        return 0
