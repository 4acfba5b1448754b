"""Putting a whole draft in the place of an earlier result.

No file system changes several names in one step. So a journal is written first, every step can be
taken twice, and nothing of the earlier result is deleted until all of the new one is in place.
After an error the steps are undone. After a kill the journal is still there, and the next run
takes the steps that are left.

Where folders can be renamed, the earlier ones move into the draft and the new ones out of it. An
object store can only copy, one file at a time, so the new parts get names that the earlier ones do
not have: undoing then needs no room, and no earlier part is ever written over.
"""

import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from pyarrow import fs

TABLES = ("files", "connections", "packets", "requests", "violations")
SUMMARY, REPORT = "summary.json", "report.html"
ENTRIES = (*TABLES, REPORT, SUMMARY)  # the summary comes last: it marks a whole result
JOURNAL = "tbus-unfinished.json"
DRAFT_PREFIX = ".tbus-draft-"
PART = re.compile(r"part-\d+(-[0-9a-f]+)?\.parquet")
_NOTE = "Do not read this result yet. The next run of tbus-analyze with this --out completes it."
_VERSION = 1
_EARLIER = "earlier"
_LARGEST_COPY = 5 << 30  # that S3 makes in one request
_COPIES_AT_ONCE = 8


class Unfinished(OSError):
    """The steps could be neither completed nor undone. The journal and the draft stay."""


def replace_result(filesystem: fs.FileSystem, folder: str, draft: str) -> None:
    steps = _steps(filesystem, folder, draft)
    journal = {"note": _NOTE, "format_version": _VERSION, "draft": draft, **steps.prepare()}
    with filesystem.open_output_stream(f"{folder}/{draft}/{JOURNAL}") as file:
        file.write(json.dumps(journal, indent=1).encode())
    _sync(filesystem, [f"{folder}/{draft}/{JOURNAL}"])
    steps.take(is_begun=False)


def complete_unfinished(filesystem: fs.FileSystem, folder: str) -> None:
    if not exists(filesystem, f"{folder}/{JOURNAL}"):
        return
    try:
        journal = json.loads(read(filesystem, f"{folder}/{JOURNAL}"))
        steps = _steps(filesystem, folder, journal["draft"])
        steps.earlier_parts, steps.suffix = journal["earlier_parts"], journal["suffix"]
        is_valid = journal["format_version"] == _VERSION and all(
            [
                re.fullmatch(rf"{DRAFT_PREFIX}[\w-]+", journal["draft"]),
                re.fullmatch(r"(-[0-9a-f]+)?", steps.suffix),
                *(re.fullmatch(rf"\w+/{PART.pattern}", part) for part in steps.earlier_parts),
            ]
        )
    except (ValueError, TypeError, KeyError):
        is_valid = False
    if not is_valid or not exists(filesystem, f"{folder}/{journal['draft']}/{_EARLIER}/{JOURNAL}"):
        raise OSError(f"its {JOURNAL} is damaged or has lost its draft: remove that file")
    steps.take(is_begun=True)


def has_folders(filesystem: fs.FileSystem) -> bool:
    return filesystem.type_name in ("local", "hdfs")


def exists(filesystem: fs.FileSystem, path: str) -> bool:
    return bool(filesystem.get_file_info(path).type != fs.FileType.NotFound)


def names_in(filesystem: fs.FileSystem, folder: str) -> list[str]:
    """On an object store, an empty folder is not there, or is an object that lists as itself."""
    infos = filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True))
    paths = {info.path.rstrip("/") for info in infos} - {folder}
    return sorted(path.rpartition("/")[2] for path in paths)


def read(filesystem: fs.FileSystem, path: str) -> bytes:
    with filesystem.open_input_stream(path) as file:
        return bytes(file.read())


def move_file(filesystem: fs.FileSystem, source: str, target: str) -> None:
    if has_folders(filesystem):
        filesystem.move(source, target)
    else:
        _copy_file(filesystem, source, target)
        filesystem.delete_file(source)


def _copy_file(filesystem: fs.FileSystem, source: str, target: str) -> None:
    if (filesystem.get_file_info(source).size or 0) <= _LARGEST_COPY:
        filesystem.copy_file(source, target)
        return
    with filesystem.open_input_stream(source) as old, filesystem.open_output_stream(target) as new:
        shutil.copyfileobj(old, new, 8 << 20)


class _Steps:
    def __init__(self, filesystem: fs.FileSystem, folder: str, draft: str) -> None:
        self._filesystem, self._folder = filesystem, folder
        self._draft = f"{folder}/{draft}"
        self._earlier = f"{self._draft}/{_EARLIER}"
        self.earlier_parts: list[str] = []  # that are deleted one by one
        self.suffix = ""  # of the new parts' names

    def prepare(self) -> dict[str, object]:
        """Changes nothing outside the draft, and gives what the journal has to hold."""
        self._filesystem.create_dir(self._earlier)
        self._prepare()
        # Shows that the draft is still there, even when all else has moved out of it.
        self._filesystem.open_output_stream(f"{self._earlier}/{JOURNAL}").close()
        return {"earlier_parts": self.earlier_parts, "suffix": self.suffix}

    def take(self, is_begun: bool) -> None:
        journal = f"{self._folder}/{JOURNAL}"
        try:
            if not is_begun:
                move_file(self._filesystem, f"{self._draft}/{JOURNAL}", journal)
            self._forward()
        except BaseException as failure:
            with _to_the_end(failure):
                # Without the journal, nothing has begun, or another run has done the rest.
                if self._has(journal):
                    if not self._has(*(f"{self._folder}/{part}" for part in self.earlier_parts)):
                        raise OSError("some of the earlier parts are deleted already") from failure
                    self._back()
                    self._filesystem.delete_file(journal)
            raise
        with _to_the_end():
            self._delete(self.earlier_parts)
            _sync(self._filesystem, [self._folder])
            self._delete([JOURNAL])
            with contextlib.suppress(OSError):
                self._filesystem.delete_dir(self._draft)

    def _has(self, *paths: str) -> bool:
        return all(exists(self._filesystem, path) for path in paths)

    def _delete(self, names: Iterable[str]) -> None:
        for name in names:
            if self._has(f"{self._folder}/{name}"):
                self._filesystem.delete_file(f"{self._folder}/{name}")

    def _parts(self, folder: str) -> list[str]:
        return [
            f"{table}/{name}"
            for table in TABLES
            for name in names_in(self._filesystem, f"{folder}/{table}")
            if PART.fullmatch(name)
        ]

    def _prepare(self) -> None:
        raise NotImplementedError

    def _forward(self) -> None:
        raise NotImplementedError

    def _back(self) -> None:
        raise NotImplementedError


class _Renaming(_Steps):
    def _prepare(self) -> None:
        if self._has(f"{self._folder}/{SUMMARY}"):  # or a power cut could take both results
            names = [*self._parts(self._draft), *ENTRIES]
            _sync(self._filesystem, [f"{self._draft}/{name}" for name in names])

    def _forward(self) -> None:
        waiting = [entry for entry in ENTRIES if self._has(f"{self._draft}/{entry}")]
        self._move(reversed(waiting), self._folder, self._earlier)
        self._move(waiting, self._draft, self._folder)

    def _back(self) -> None:
        placed = [entry for entry in ENTRIES if not self._has(f"{self._draft}/{entry}")]
        self._move(reversed(placed), self._folder, self._draft)
        self._move(ENTRIES, self._earlier, self._folder)

    def _move(self, entries: Iterable[str], source: str, target: str) -> None:
        for entry in entries:
            if self._has(f"{source}/{entry}"):
                self._filesystem.move(f"{source}/{entry}", f"{target}/{entry}")


class _Copying(_Steps):
    def _prepare(self) -> None:
        self.earlier_parts = self._parts(self._folder)
        if set(self.earlier_parts) & set(self._parts(self._draft)):
            self.suffix = f"-{secrets.token_hex(4)}"
        for name in (REPORT, SUMMARY):
            if self._has(f"{self._folder}/{name}"):
                self._filesystem.copy_file(f"{self._folder}/{name}", f"{self._earlier}/{name}")

    def _forward(self) -> None:
        def copy(part: str) -> None:
            target = f"{self._folder}/{self._new_name(part)}"
            _copy_file(self._filesystem, f"{self._draft}/{part}", target)

        for table in TABLES:
            self._filesystem.create_dir(f"{self._folder}/{table}")
        with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
            list(pool.map(copy, self._parts(self._draft)))
        for name in (REPORT, SUMMARY):
            self._filesystem.copy_file(f"{self._draft}/{name}", f"{self._folder}/{name}")

    def _back(self) -> None:
        self._delete(map(self._new_name, self._parts(self._draft)))
        for name in (SUMMARY, REPORT):
            kept, placed = f"{self._earlier}/{name}", f"{self._folder}/{name}"
            if not self._has(kept):
                self._delete([name])
            elif read(self._filesystem, kept) != read(self._filesystem, placed):
                self._filesystem.copy_file(kept, placed)

    def _new_name(self, part: str) -> str:
        return part.replace(".parquet", f"{self.suffix}.parquet")


def _steps(filesystem: fs.FileSystem, folder: str, draft: str) -> _Steps:
    return (_Renaming if has_folders(filesystem) else _Copying)(filesystem, folder, draft)


def _sync(filesystem: fs.FileSystem, paths: Iterable[str]) -> None:
    if filesystem.type_name != "local":
        return
    for path in paths:
        with contextlib.suppress(OSError):  # not every system can, least of all for a folder
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


@contextlib.contextmanager
def _to_the_end(failure: BaseException | None = None) -> Iterator[None]:
    """No interrupt stops these steps, and an error leaves the rest of them to the next run."""
    is_main = threading.current_thread() is threading.main_thread()
    stops = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {stop: signal.signal(stop, signal.SIG_IGN) for stop in stops}
    try:
        yield
    except OSError as error:
        raise Unfinished(str(failure or "") or str(error)) from error
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
