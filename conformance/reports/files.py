"""Writing a report so that nobody reads half of one."""

import contextlib
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

_STDOUT, _STDERR = 1, 2


def is_stdout(path: Path) -> bool:
    return _is_open_as(path, _STDOUT)


def is_stream(path: Path) -> bool:
    return is_stdout(path) or _is_open_as(path, _STDERR)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole. Pipes and devices are written to."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".tbus-{secrets.token_hex(6)}.tmp")
    if stream := _open_in_place(path, target):
        with stream:
            yield stream
        return
    try:
        with draft.open("xb") as file:
            if target.exists():
                with contextlib.suppress(OSError):  # some file systems have no modes
                    shutil.copymode(target, draft)
            yield file
        try:
            draft.replace(target)
        except OSError:  # a file mounted into a container can be written, but not replaced
            shutil.copyfile(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _open_in_place(path: Path, target: Path) -> IO[bytes] | None:
    for descriptor in (_STDOUT, _STDERR):
        if _is_open_as(path, descriptor):
            # Opening it anew would cut a log that the stream is redirected to.
            sys.stdout.flush()
            return os.fdopen(os.dup(descriptor), "wb")
    is_special = path.exists() and not target.is_file()
    return path.open("wb") if is_special or not os.access(target.parent, os.W_OK) else None


def _is_open_as(path: Path, descriptor: int) -> bool:
    try:
        is_same = os.path.samestat(path.stat(), os.fstat(descriptor))
    except OSError:
        return False
    return is_same
