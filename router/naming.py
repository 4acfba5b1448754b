"""The name of a router whose file gives none. Its sessions at the brokers go by it.

Every path to one file must give the same name, and so must a symbolic link that is pointed at the
next version of the file. So the name has the real path, and is remembered for each link.
"""

import os
import socket
from pathlib import Path

from tbus.sessions.paths import default_path


def default_name(path: Path) -> str:
    try:
        return os.fsdecode(_note_of(path).read_bytes()) or _by_real_path(path)
    except OSError:
        return _by_real_path(path)


def remember_name(path: Path) -> None:
    """Raises OSError."""
    if Path(os.path.abspath(path)) != path.resolve() and not _note_of(path).exists():
        _note_of(path).write_bytes(os.fsencode(_by_real_path(path)))


def _by_real_path(path: Path) -> str:
    return f"{socket.gethostname()}:{path.resolve()}"


def _note_of(path: Path) -> Path:
    note = default_path("router-name-v1", socket.gethostname(), os.path.abspath(path))
    return note.with_suffix(".txt")
