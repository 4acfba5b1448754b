"""The result folder. A run writes beside the earlier result, and replaces it only when whole."""

import contextlib
import json
import os
import re
import secrets
import shutil
import socket
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from ..capture.locations import local_path, locate, reason, shown
from ..common.errors import AnalysisError
from ..common.shuffle import Chunk
from ..common.tables import FORMAT_VERSION
from .replacing import (
    DRAFT_PREFIX,
    ENTRIES,
    JOURNAL,
    PART,
    REPORT,
    SUMMARY,
    TABLES,
    Unfinished,
    complete_unfinished,
    exists,
    move_file,
    names_in,
    read,
    replace_result,
)

__all__ = [
    "REPORT",
    "SUMMARY",
    "TABLES",
    "Draft",
    "Part",
    "check_replaceable",
    "drafting",
    "is_result_file",
]

# A draft's name says when, on which machine and by which process it was begun.
_DRAFT = re.compile(rf"{DRAFT_PREFIX}(\d+)-(\d+)-(\d{{1,9}})-\w+")
_LONGEST_RUN_SECONDS = 7 * 86_400
_ROW_GROUP = 1 << 16


@dataclass(frozen=True)
class Draft:
    """A hidden folder inside the result folder, which executors write to."""

    out: str
    name: str

    def locate(self) -> tuple[fs.FileSystem, str]:
        filesystem, folder = _locate(self.out)
        return filesystem, f"{folder}/{self.name}"

    def open(self, number: int) -> "Parts":
        return Parts(self, number)

    def write_text(self, name: str, text: str) -> None:
        filesystem, folder = self.locate()
        with _writing(self.out), filesystem.open_output_stream(f"{folder}/{name}") as file:
            file.write(text.encode())

    def upload(self, source: Path) -> str:
        """Gives the path of a copy that lasts as long as the draft."""
        filesystem, folder = self.locate()
        target = f"{folder}/{source.name}"
        with _writing(self.out), source.open("rb") as old:  # noqa: SIM117
            with filesystem.open_output_stream(target) as new:
                shutil.copyfileobj(old, new, 8 << 20)
        return target

    def parts(self, table: str) -> int:
        filesystem, folder = self.locate()
        with _writing(self.out):
            return len(names_in(filesystem, f"{folder}/{table}"))


class Part:
    """One Parquet file of a table. A task that is run twice leaves it once."""

    def __init__(self, draft: Draft, table: str, number: int) -> None:
        self._out = draft.out
        self._filesystem, folder = draft.locate()
        self._unfinished = f"{folder}/{secrets.token_hex(8)}"
        self._finished = f"{folder}/{table}/part-{number:05}.parquet"
        self._writer: pq.ParquetWriter | None = None
        self._held: list[pa.Table] = []
        self._held_rows = 0

    def write(self, rows: pa.Table) -> None:
        if len(rows):
            self._held.append(rows)
            self._held_rows += len(rows)
        if self._held_rows >= _ROW_GROUP // 4:
            self._flush()

    def close(self, if_empty: pa.Schema | None = None) -> bool:
        """Whether there is a file. Without rows, there is one only if a schema is given."""
        if self._writer is None and not self._held and if_empty is not None:
            self._held.append(if_empty.empty_table())
        self._flush()
        if self._writer is None:
            return False
        self._writer.add_key_value_metadata({"tbus.format_version": str(FORMAT_VERSION)})
        with _writing(self._out):
            self._writer.close()
            move_file(self._filesystem, self._unfinished, self._finished)
        return True

    def _flush(self) -> None:
        if not self._held:
            return
        rows = pa.concat_tables(self._held)
        if len(self._held) > 1:
            rows = rows.unify_dictionaries()
        with _writing(self._out):
            self._writer = self._writer or self._open(rows.schema)
            self._writer.write_table(rows)
        self._held, self._held_rows = [], 0

    def _open(self, schema: pa.Schema) -> pq.ParquetWriter:
        texts = [each.name for each in schema if pa.types.is_dictionary(each.type)]
        return pq.ParquetWriter(
            self._unfinished,
            schema,
            filesystem=self._filesystem,
            use_dictionary=texts,
            write_statistics=[name for name in ("time", "time_ns") if name in schema.names],
            write_batch_size=1 << 14,
            store_schema=False,  # readers are to see text, not our dictionaries
        )


class Parts:
    """What one task adds to the tables."""

    def __init__(self, draft: Draft, number: int) -> None:
        self._draft, self._number = draft, number
        self._parts: dict[str, Part] = {}

    def write(self, table: str, rows: pa.Table) -> Iterable[Chunk]:
        """Gives what the task must pass on, which is nothing."""
        if table not in self._parts:
            self._parts[table] = Part(self._draft, table, self._number)
        self._parts[table].write(rows)
        return ()

    def close(self) -> list[str]:
        """The tables that got a file."""
        return [table for table, part in self._parts.items() if part.close()]


def is_result_file(path: str, out: str) -> bool:
    """Whether an input is part of an earlier result, as when that lies among the captures."""
    inside = path.removeprefix(shown(local_path(out) or out).rstrip("/") + "/")
    first = inside.partition("/")[0]
    return inside != path and (first in (*ENTRIES, JOURNAL) or first.startswith(DRAFT_PREFIX))


def check_replaceable(out: str, overwrite: bool) -> None:
    """Also completes the work of a run that was killed while it replaced the result."""
    filesystem, folder = _locate(out)
    with _writing(out):
        if filesystem.get_file_info(folder or "/").type == fs.FileType.File:
            raise AnalysisError(f"{shown(out)} is a file, and the result needs a folder")
        complete_unfinished(filesystem, folder)
        for entry in ENTRIES:
            info = filesystem.get_file_info(f"{folder}/{entry}")
            if info.type == fs.FileType.NotFound:
                continue
            if not _is_ours(filesystem, info, entry):
                raise AnalysisError(
                    f"{shown(out)} holds a {entry!r} that tbus-analyze did not write, or not alone:"
                    " move it, or choose another --out"
                )
            # An object store may keep the name of a folder from which all has been deleted.
            if not overwrite and (info.is_file or names_in(filesystem, info.path)):
                raise AnalysisError(
                    f"{shown(out)} holds an earlier result: --overwrite replaces it"
                )


class WrongPlan(Exception):
    """Discards a draft, so that the job can be repeated."""


@contextlib.contextmanager
def drafting(out: str, overwrite: bool) -> Iterator[Draft]:
    check_replaceable(out, overwrite)
    filesystem, folder = _locate(out)
    name = f"{DRAFT_PREFIX}{int(time.time())}-{_machine()}-{os.getpid()}-{secrets.token_hex(4)}"
    draft = Draft(local_path(out) or out, name)  # executors have working folders of their own
    with _writing(out):
        was_there = exists(filesystem, folder or "/")
    try:
        with _writing(out):
            for table in TABLES:
                filesystem.create_dir(f"{folder}/{name}/{table}")
        with contextlib.suppress(OSError):
            for abandoned in filter(_is_abandoned, names_in(filesystem, folder)):
                filesystem.delete_dir(f"{folder}/{abandoned}")
        yield draft
        check_replaceable(out, overwrite)
        with _writing(out):
            replace_result(filesystem, folder, name)
        with contextlib.suppress(OSError):
            for table in TABLES:  # not every protocol has them all
                if not names_in(filesystem, f"{folder}/{table}"):
                    filesystem.delete_dir(f"{folder}/{table}")
    finally:
        with contextlib.suppress(OSError):
            if not exists(filesystem, f"{folder}/{JOURNAL}"):  # which needs the draft
                filesystem.delete_dir(f"{folder}/{name}")
                if not was_there and not names_in(filesystem, folder):
                    filesystem.delete_dir(folder)


def _locate(out: str) -> tuple[fs.FileSystem, str]:
    filesystem, folder = locate(out)
    return filesystem, folder.rstrip("/")


def _machine() -> int:
    return zlib.crc32(socket.gethostname().encode())


def _is_abandoned(name: str) -> bool:
    """Whether it is the draft of a run that was killed."""
    if not (found := _DRAFT.fullmatch(name)):
        return False
    begun, machine, process = map(int, found.groups())
    if machine == _machine() and os.name == "posix":
        try:
            os.kill(process, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return time.time() - begun > _LONGEST_RUN_SECONDS


def _is_ours(filesystem: fs.FileSystem, info: fs.FileInfo, entry: str) -> bool:
    if info.is_file == (entry in TABLES):
        return False
    if entry in TABLES:
        names = names_in(filesystem, info.path)
        return all(PART.fullmatch(name) or name == ".DS_Store" for name in names)
    content = read(filesystem, info.path)
    if entry == REPORT:
        return b"tbus-analyze" in content
    try:
        keys = set(json.loads(content))
        return {"format_version", "frames"} <= keys and bool({"violations", "protocol"} & keys)
    except (ValueError, TypeError):
        return False


@contextlib.contextmanager
def _writing(out: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        # Without Arrow's errno, and its advice to programmers.
        why = reason(error).rpartition("] ")[2].partition(". To create buckets")[0]
        sentence = f"cannot write to {shown(out)}: {why}"
        if isinstance(error, Unfinished):
            sentence += "; it is half replaced, and the next run with this --out completes it"
        raise AnalysisError(sentence) from error
