"""The result folder. A run writes beside the earlier result, and replaces it only when whole."""

import contextlib
import json
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from .capture.inputs import locate
from .capture.locations import local_path
from .errors import AnalysisError
from .tables import FORMAT_VERSION

TABLES = ("files", "connections", "packets", "requests", "violations")
SUMMARY, REPORT = "summary.json", "report.html"
_ENTRIES = (*TABLES, REPORT, SUMMARY)  # the summary comes last: it marks a whole result
_DRAFT_PREFIX = ".tbus-draft-"
_PART = re.compile(r"part-\d+\.parquet|\.DS_Store")
_ROW_GROUP = 1 << 16


@dataclass(frozen=True)
class Draft:
    """A hidden folder inside the result folder, which executors write to."""

    out: str
    name: str

    def locate(self) -> tuple[fs.FileSystem, str]:
        filesystem, folder = locate(self.out)
        return filesystem, f"{folder.rstrip('/')}/{self.name}"

    def write_text(self, name: str, text: str) -> None:
        filesystem, folder = self.locate()
        with filesystem.open_output_stream(f"{folder}/{name}") as file:
            file.write(text.encode())

    def parts(self, table: str) -> int:
        filesystem, folder = self.locate()
        return len(filesystem.get_file_info(fs.FileSelector(f"{folder}/{table}")))


class Part:
    """One Parquet file of a table. A task that is run twice leaves it once."""

    def __init__(self, draft: Draft, table: str, number: int) -> None:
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
        self._writer.close()
        self._filesystem.move(self._unfinished, self._finished)
        return True

    def _flush(self) -> None:
        if not self._held:
            return
        rows = pa.concat_tables(self._held)
        if len(self._held) > 1:
            rows = rows.unify_dictionaries()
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


def is_result_file(path: str, out: str) -> bool:
    """Whether an input is part of an earlier result, as when that lies among the captures."""
    inside = path.removeprefix(locate(out)[1].rstrip("/") + "/")
    first = inside.partition("/")[0]
    return inside != path and (first in _ENTRIES or first.startswith(_DRAFT_PREFIX))


def check_replaceable(out: str, overwrite: bool) -> None:
    filesystem, folder = locate(out)
    with _writing(out):
        if filesystem.get_file_info(folder).type == fs.FileType.File:
            raise AnalysisError(f"{out} is a file, and the result needs a folder")
        for entry in _present(filesystem, folder):
            if not _is_ours(filesystem, folder, entry):
                raise AnalysisError(
                    f"{out} holds a {entry!r} that tbus-analyze did not write, or not alone:"
                    " move it, or choose another --out"
                )
            if not overwrite:
                raise AnalysisError(f"{out} holds an earlier result: --overwrite replaces it")


@contextlib.contextmanager
def drafting(out: str, overwrite: bool) -> Iterator[Draft]:
    check_replaceable(out, overwrite)
    filesystem, folder = locate(out)
    # Executors have working folders of their own.
    draft = Draft(local_path(out) or out, _DRAFT_PREFIX + secrets.token_hex(6))
    hidden = draft.locate()[1]
    was_there = filesystem.get_file_info(folder).type != fs.FileType.NotFound
    try:
        with _writing(out):
            for table in TABLES:
                filesystem.create_dir(f"{hidden}/{table}")
        yield draft
        check_replaceable(out, overwrite)
        with _writing(out):
            _swap(filesystem, hidden, folder)
    finally:
        with contextlib.suppress(OSError):
            filesystem.delete_dir(hidden)
            if not was_there and not filesystem.get_file_info(fs.FileSelector(folder)):
                filesystem.delete_dir(folder)


def _swap(filesystem: fs.FileSystem, hidden: str, folder: str) -> None:
    # Not inside the draft, which is deleted even if putting the earlier result back fails.
    earlier = f"{hidden}-earlier"
    filesystem.create_dir(earlier)
    moves = [(folder, earlier, entry) for entry in reversed(_present(filesystem, folder))]
    moves += [(hidden, folder, entry) for entry in _ENTRIES]
    done: list[tuple[str, str, str]] = []
    try:
        for source, target, entry in moves:
            _move(filesystem, f"{source}/{entry}", f"{target}/{entry}")
            done.append((source, target, entry))
    except BaseException:
        for source, target, entry in reversed(done):
            _move(filesystem, f"{target}/{entry}", f"{source}/{entry}")
        filesystem.delete_dir(earlier)
        raise
    filesystem.delete_dir(earlier)


def _move(filesystem: fs.FileSystem, source: str, target: str) -> None:
    is_folder = filesystem.get_file_info(source).type == fs.FileType.Directory
    if not is_folder or filesystem.type_name in ("local", "hdfs"):
        filesystem.move(source, target)
        return
    filesystem.create_dir(target)  # an object store cannot rename a folder
    for info in filesystem.get_file_info(fs.FileSelector(source)):
        filesystem.move(info.path, f"{target}/{info.base_name}")
    filesystem.delete_dir(source)


def _present(filesystem: fs.FileSystem, folder: str) -> list[str]:
    infos = filesystem.get_file_info([f"{folder}/{entry}" for entry in _ENTRIES])
    return [info.base_name for info in infos if info.type != fs.FileType.NotFound]


def _is_ours(filesystem: fs.FileSystem, folder: str, entry: str) -> bool:
    try:
        if entry in TABLES:
            infos = filesystem.get_file_info(fs.FileSelector(f"{folder}/{entry}"))
            return all(_PART.fullmatch(info.base_name) for info in infos)
        with filesystem.open_input_stream(f"{folder}/{entry}") as file:
            if entry == REPORT:
                return b"tbus-analyze" in file.read()
            return {"format_version", "frames", "violations"} <= set(json.loads(file.read()))
    except (OSError, ValueError, TypeError):
        return False


@contextlib.contextmanager
def _writing(out: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        reason = str(error).rpartition("] ")[2]
        raise AnalysisError(f"cannot write to {out}: {reason}") from error
