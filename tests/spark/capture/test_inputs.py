"""Files, folders, wildcards and URIs."""

import os
import sys
from types import SimpleNamespace

import pytest
from pyarrow import fs

from tbus.spark.capture import inputs
from tbus.spark.capture.inputs import InputError, find_inputs, locate
from tests.spark.capture import builders as build
from tests.spark.capture.pipeline import read

NAMES = ["a.pcap", "b[1].pcap", "b1.pcap", "day 1/c.pcap", "day 1/deep/d.cap", "out/x.pcap"]


@pytest.fixture(autouse=True)
def tree(write, tmp_path, monkeypatch):
    for name in NAMES:
        write(build.pcap([build.frame(name.encode())] * 4), name)
    monkeypatch.chdir(tmp_path)


def names(*paths, exclude=None):
    return [os.path.relpath(file.path) for file in find_inputs(paths, exclude)]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (".", NAMES),
        ("day 1/", NAMES[3:5]),
        ("*.pcap", NAMES[:3]),
        ("b[1].pcap", ["b[1].pcap"]),
        ("b[12].pcap", ["b1.pcap"]),
        ("d*", NAMES[3:5]),
        ("*/?.pcap", ["day 1/c.pcap", "out/x.pcap"]),
        ("**/*.pcap", [name for name in NAMES if name.endswith(".pcap")]),
        ("day 1/**", NAMES[3:5]),
    ],
)
def test_path_names_its_files(tmp_path, path, expected):
    assert names(path) == sorted(expected)
    assert names(f"file://{tmp_path}/{path.replace(' ', '%20')}") == sorted(expected)


def test_each_file_comes_once_despite_links_and_loops(tmp_path):
    (tmp_path / "day 1/up").symlink_to("..")
    (tmp_path / "day 1/deep/up").symlink_to("..")
    (tmp_path / "z.pcap").symlink_to("a.pcap")
    found = find_inputs(["z.pcap", ".", "**/*.pcap", "a.pcap"])
    assert [file.path for file in found] == sorted(str(tmp_path / name) for name in NAMES)
    assert [file.index for file in found] == list(range(len(NAMES)))
    assert all(file.size == os.path.getsize(file.path) for file in found)


def test_output_folder_is_left_out_unless_it_is_named():
    for path in (".", "*", "**/*"):
        assert names(path, exclude="out/") == sorted(NAMES[:-1])
    assert names("out/*.pcap", exclude="out") == names("out", exclude="out") == NAMES[-1:]


def test_name_that_is_not_utf8_is_read_and_shown(write):
    result = read(write(build.pcap([build.frame()]), os.fsdecode(b"caf\xe9.pcap")))
    assert result.file["path"].endswith("caf\\xe9.pcap")
    assert result.file["frames"] == 1


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("gone.pcap", "gone.pcap does not exist."),
        ("*.gone", "No file matches *.gone."),
        ("empty", "There are no files in empty."),
        ("", "'' is not a path."),
        (
            "nosuch://me:secret@store/a",
            "Cannot use nosuch://store/a: PyArrow does not read nosuch://, "
            "and fsspec is not installed.",
        ),
    ],
)
def test_path_that_names_nothing_is_refused(monkeypatch, path, message):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    os.mkdir("empty")
    with pytest.raises(InputError) as refusal:
        find_inputs(["a.pcap", path])
    assert str(refusal.value) == message


def test_unknown_scheme_goes_to_fsspec(monkeypatch):
    core = SimpleNamespace(url_to_fs=lambda uri, **_: ("back end", uri.removeprefix("nosuch://")))
    monkeypatch.setitem(sys.modules, "fsspec", SimpleNamespace(core=core))
    filesystem, path = locate("nosuch://store/a")
    assert (filesystem.handler.fs, path) == ("back end", "store/a")


def test_local_path_is_located_absolutely(tmp_path):
    assert locate("new") == locate(f"file://{tmp_path}/new")
    assert locate("new") == (fs.LocalFileSystem(), str(tmp_path / "new"))


def test_files_of_another_file_system_are_found_and_split(tmp_path, monkeypatch):
    store = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    monkeypatch.setattr(
        inputs, "locate", lambda uri: (store, uri.partition("@host/")[2].partition("?key")[0])
    )
    result = read("store://me:secret@host/day 1/**/?.*?key=secret", split_size=100)
    assert [(row["path"], row["frames"], row["error"]) for row in result.files] == [
        (f"store://host/{name}", 4, None) for name in NAMES[3:5]
    ]
    assert len(result.splits) > 4
