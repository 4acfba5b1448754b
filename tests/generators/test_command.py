"""tbus-gen is deterministic, and harms no file that is not its own."""

import os
import subprocess

import pytest

from tbus.generators.targets import TARGETS
from tests.conformance.running import BIN
from tests.dialects import ALL_DIFFERENT, write_dialect


def gen(target, out, *flags, hash_seed="1"):
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    words = [BIN / "tbus-gen", target, "--out", out, *flags]
    return subprocess.run(words, capture_output=True, text=True, env=environment)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_all_targets_share_a_folder_and_come_out_the_same_again(tmp_path):
    assert [gen(target, tmp_path).returncode for target in TARGETS] == [0] * len(TARGETS)
    for target in TARGETS:
        assert gen(target, tmp_path, "--check", hash_seed="2").returncode == 0
    promised = [
        "tbus_client",
        "include/tbus/client.hpp",
        "tbus_broker",
        "tbus.lua",
        "tbus_scapy.py",
    ]
    assert [name for name in promised if not (tmp_path / name).exists()] == []


def test_check_names_what_differs_and_writes_nothing(tmp_path):
    out = tmp_path / "out"
    assert (gen("broker", out, "--check").returncode, out.exists()) == (1, False)
    gen("broker", out)
    (out / "tbus_broker" / "__main__.py").unlink()
    before = contents(out)
    checked = gen("broker", out, "--check", "--dialect", write_dialect(ALL_DIFFERENT, tmp_path))
    assert checked.returncode == 1
    assert checked.stdout.splitlines() == [
        f"{out}/tbus_broker/__main__.py: missing",
        f"{out}/tbus_broker/wire.py: outdated",
    ]
    assert contents(out) == before


def test_own_files_are_replaced_even_with_windows_line_ends(tmp_path):
    gen("broker", tmp_path)
    wire = tmp_path / "tbus_broker" / "wire.py"
    wire.write_bytes(b"\xef\xbb\xbf" + wire.read_bytes().replace(b"\n", b"\r\n"))
    again = gen("broker", tmp_path, "--dialect", write_dialect(ALL_DIFFERENT, tmp_path))
    assert (again.returncode, ": 1 of " in again.stdout) == (0, True)
    assert '"little"' in wire.read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text + b"# mine\n", "has been edited"),
        (lambda text: b"mine = 1\n", "is not from tbus-gen broker"),
        (lambda text: b"", "is not from tbus-gen broker"),
        (lambda text: b"\xff\xfe", "is not from tbus-gen broker"),
    ],
)
def test_users_file_stops_the_whole_job(tmp_path, change, cause):
    gen("broker", tmp_path)
    (tmp_path / "tbus_broker" / "__init__.py").unlink()
    wire = tmp_path / "tbus_broker" / "wire.py"
    wire.write_bytes(change(wire.read_bytes()))
    before = contents(tmp_path)
    refused = gen("broker", tmp_path)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert f"wire.py {cause}" in refused.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("target", "out", "cause"),
    [("pyhton", ".", "the nearest is 'python'"), ("broker", "/dev/null", "Not a directory")],
)
def test_job_that_cannot_be_done_gets_one_sentence(target, out, cause):
    refused = gen(target, out)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert cause in refused.stderr
