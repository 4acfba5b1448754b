import errno
import os
from pathlib import Path

import pytest

from tbus.conformance.reports.files import replacing


@pytest.fixture
def old(tmp_path):
    (tmp_path / "report").write_bytes(b"old")
    return tmp_path / "report"


def write(path):
    with replacing(path) as file:
        file.write(b"new")


def test_a_failed_write_leaves_the_old_report_and_no_litter(old):
    with pytest.raises(KeyboardInterrupt), replacing(old) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [each.read_bytes() for each in old.parent.iterdir()] == [b"old"]


def test_a_link_and_a_mode_survive(old):
    old.chmod(0o640)
    link = old.with_name("latest")
    link.symlink_to(old)
    write(link)
    assert link.is_symlink()
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == (b"new", 0o640)


def test_a_file_that_cannot_be_replaced_is_written_to(old, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EBUSY, "a mount point")

    monkeypatch.setattr(Path, "replace", refuse)
    write(old)
    assert [each.read_bytes() for each in old.parent.iterdir()] == [b"new"]


def test_a_pipe_is_written_to():
    reader, writer = os.pipe()
    with open(reader, "rb", 0) as pipe, open(writer, "wb"):
        write(Path(f"/dev/fd/{writer}"))
        assert pipe.read(10) == b"new"


def test_stdout_that_is_redirected_to_a_file_is_added_to(capfd):
    os.write(1, b"before ")
    write(Path("/dev/stdout"))
    os.write(1, b" after")
    assert capfd.readouterr().out == "before new after"
