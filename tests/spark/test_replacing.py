"""Whichever step of replacing a result fails, one of the two results is whole."""

import json
import re
from itertools import count

import pytest
from fsspec.implementations.memory import MemoryFileSystem
from pyarrow import fs

from tbus.spark import AnalysisError
from tbus.spark.job import replacing, result
from tbus.spark.job.replacing import JOURNAL, REPORT, SUMMARY
from tbus.spark.job.result import check_replaceable, drafting

WRITES = {"open_output_stream", "copy_file", "create_dir"}
CHANGES = WRITES | {"move", "delete_file", "delete_dir"}
PARTS = {1: ["files/part-00000", "packets/part-00000", "packets/part-00001"]}
PARTS[2] = ["files/part-00000", "packets/part-00000", "requests/part-00003"]


class ObjectStore(MemoryFileSystem):
    """It has no empty folders, and no renaming."""

    cachable = False

    def __init__(self):
        super().__init__()
        self.store, self.pseudo_dirs = {}, [""]

    def mkdir(self, *_, **__):
        pass

    def mv(self, *_, **__):
        raise NotImplementedError


class Killed(BaseException):
    pass


class Failing:
    """A file system whose changes fail, from the one with the number `at`."""

    def __init__(self, inner, failure, at):
        self.inner, self.failure, self.left = inner, failure, at

    def __getattr__(self, name):
        if name in CHANGES:
            self.left -= 1
            if self.left < 0 and self.failure == "kill":
                raise Killed
            if self.left == -1 and self.failure == "interrupt":
                raise KeyboardInterrupt
            is_refused = self.failure == "outage" or (self.failure == "full" and name in WRITES)
            if self.left == -1 or (self.left < 0 and is_refused):
                raise OSError("refused")
        return getattr(self.inner, name)


@pytest.fixture(params=["disk", "object store"])
def new_store(request, tmp_path, monkeypatch):
    monkeypatch.setattr(replacing.os, "fsync", lambda _: None)
    folders = (f"{tmp_path}/{number}" for number in count())

    def make():
        is_disk = request.param == "disk"
        inner = (
            fs.LocalFileSystem() if is_disk else fs.PyFileSystem(fs.FSSpecHandler(ObjectStore()))
        )
        store, folder = Failing(inner, None, 1 << 30), next(folders)
        monkeypatch.setattr(result, "locate", lambda _: (store, folder))
        return store, folder

    return make


def expected(number):
    summary = {"format_version": 1, "frames": number, "violations": 0}
    parts = {f"{part}.parquet": str(number) for part in PARTS[number]}
    return sorted({**parts, REPORT: f"tbus-analyze {number}", SUMMARY: json.dumps(summary)}.items())


def write(number):
    with drafting("store://out", overwrite=True) as draft:
        for name, text in expected(number):
            draft.write_text(name, text)


def files(store, folder):
    """All of them, hidden ones too. A part goes by its number."""
    found = []
    for info in store.get_file_info(fs.FileSelector(folder, recursive=True, allow_not_found=True)):
        if info.is_file:
            name = re.sub(r"(part-\d+)-\w+", r"\1", info.path.removeprefix(f"{folder}/"))
            found.append((name, replacing.read(store, info.path).decode()))
    return sorted(found)


def visible(found):
    return [each for each in found if not each[0].startswith(".")]


@pytest.mark.parametrize("failure", ["error", "interrupt", "full", "outage", "kill"])
def test_a_failure_at_any_step_leaves_a_whole_result(new_store, failure):
    outcomes = set()
    for at in count():
        store, folder = new_store()
        write(1)
        store.failure, store.left = failure, at
        try:
            write(2)
            said = None
        except (AnalysisError, KeyboardInterrupt, Killed) as error:
            said = str(error)
        if store.left >= 0:
            break
        store.left = 1 << 30
        found = files(store, folder)
        if JOURNAL in dict(found):
            assert failure in ("kill", "interrupt") or "half replaced" in said
            texts = [text for _, text in found]
            assert any(
                all(texts.count(text) >= 1 for _, text in expected(each))
                and texts.count(str(each)) >= len(PARTS[each])
                for each in (1, 2)
            )
            check_replaceable("store://out", overwrite=True)
            assert files(store, folder) == expected(2)
            outcomes.add("completed later")
        elif visible(found) == expected(1):
            assert said is not None
            outcomes.add("earlier")
        else:
            assert visible(found) == expected(2)
            assert said is None or failure in ("kill", "interrupt")
    assert outcomes == {"earlier", "completed later"}
    assert files(store, folder) == expected(2)


def test_a_table_without_parts_is_counted_as_empty(new_store):
    new_store()
    with drafting("store://out", overwrite=False) as draft:
        assert draft.parts("violations") == 0
        for name, text in expected(1):
            draft.write_text(name, text)
    with pytest.raises(AnalysisError, match="holds an earlier result"):
        check_replaceable("store://out", overwrite=False)


def test_an_object_too_large_for_one_request_is_streamed(new_store, monkeypatch):
    monkeypatch.setattr(replacing, "_LARGEST_COPY", 0)
    store, folder = new_store()
    write(1)
    write(2)
    assert files(store, folder) == expected(2)


@pytest.mark.parametrize(
    "journal",
    [
        "",
        '{"format_version": 1, "draft": ".tbus-draft-gone", "earlier_parts": [], "suffix": ""}',
        '{"format_version": 1, "draft": "..", "earlier_parts": ["notes.txt"], "suffix": ""}',
    ],
)
def test_a_journal_that_cannot_be_followed_changes_nothing(new_store, journal):
    store, folder = new_store()
    write(1)
    with store.open_output_stream(f"{folder}/{JOURNAL}") as file:
        file.write(journal.encode())
    before = files(store, folder)
    with pytest.raises(AnalysisError, match="remove that file"):
        write(2)
    assert files(store, folder) == before
