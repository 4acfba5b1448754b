"""A file of lines, to which one process appends while another may rewrite it."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def locked(path: Path) -> Iterator[BinaryIO]:
    """The file that has this name now, open to read and to append. Only its owner may read it."""
    while True:
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield file
                return


def append(path: Path, lines: list[bytes]) -> None:
    """They are on the disk when this returns."""
    with locked(path) as file:
        size = file.seek(0, os.SEEK_END)
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":  # torn by a crash
            lines = [b"", *lines]
        data = memoryview(b"\n".join([*lines, b""]))
        try:
            while data:
                data = data[os.write(file.fileno(), data) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(size)
            raise
        if not size:
            sync_folder(path)


def sync_folder(path: Path) -> None:
    """Make the name of a new file last."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
