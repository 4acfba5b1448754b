"""tbus-gen is deterministic, and harms no file that is not its own."""

import json
import os
import subprocess
import sys

import pytest

from tbus.common.errors import CannotDo
from tbus.generators import cli, manifest
from tbus.generators.targets import TARGETS
from tests.conformance.running import BIN
from tests.dialects import ALL_DIFFERENT, write_dialect
from tests.generators.stubs.service_files import HOUSE

ECHO = 'from construct import *\nPORT = 7000\nPACKET = Struct("text" / CString("utf8"))\n'
GENERIC = [name for name, target in TARGETS.items() if target.generic]


def gen(target, out, *flags, hash_seed="1"):
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    words = [BIN / "tbus-gen", target, "--out", out, *flags]
    return subprocess.run(words, capture_output=True, text=True, env=environment)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_all_targets_share_a_folder_and_come_out_the_same_again(tmp_path):
    flags = {name: [] for name in TARGETS} | {"python-stubs": ["--services", HOUSE]}
    assert [gen(name, tmp_path, *flags[name]).returncode for name in TARGETS] == [0] * len(TARGETS)
    for target in TARGETS:
        assert gen(target, tmp_path, "--check", *flags[target], hash_seed="2").returncode == 0
    promised = [
        "tbus_client",
        "include/tbus/client.hpp",
        "tbus_broker",
        "tbus.lua",
        "tbus_scapy.py",
        "tbus_codec",
        "include/tbus_codec/codec.hpp",
        "vectors.jsonl",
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
    dialect = ["--dialect", write_dialect(ALL_DIFFERENT, tmp_path)]
    again = gen("broker", tmp_path, *dialect)
    assert (again.returncode, ": 1 of " in again.stdout) == (0, True)
    gen("broker", tmp_path / "fresh", *dialect)
    assert wire.read_bytes() == (tmp_path / "fresh" / "tbus_broker" / "wire.py").read_bytes()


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


def schema_file(folder, name, text=ECHO):
    (path := folder / f"{name}.py").write_text(text)
    return str(path)


@pytest.mark.slow
def test_no_target_touches_the_files_of_another_even_for_another_protocol(tmp_path):
    out, before = tmp_path / "out", {}
    for target in GENERIC:
        schema = schema_file(tmp_path, "echo", ECHO.replace("text", target[::-1]))
        assert cli.gen(target, out, schema) == 0
        assert contents(out).items() > before.items()
        before = contents(out)


@pytest.mark.parametrize(
    ("target", "path", "words"),
    [
        ("python-codec", "echo_codec/wire.py", "from echo_codec import *"),
        ("cpp-codec", "include/echo_codec/codec.hpp", "#include <echo_codec/codec.hpp>"),
        ("wireshark", "echo.lua", "out/echo.lua"),
        ("scapy", "echo_scapy.py", "from echo_scapy import *"),
        ("vectors", "vectors.jsonl", "out/vectors.jsonl"),
    ],
)
def test_output_and_next_step_are_named_after_the_schema(tmp_path, capsys, target, path, words):
    schema, out = schema_file(tmp_path, "echo"), tmp_path / "out"
    assert [cli.gen(target, out, schema, check) for check in (True, False, True)] == [1, 0, 0]
    [next_step] = [line for line in capsys.readouterr().out.splitlines() if "Next:" in line]
    assert words in next_step and (out / path).is_file()


@pytest.mark.parametrize(
    ("target", "instead"),
    [("python", "python-codec"), ("cpp", "cpp-codec"), ("broker", "python-codec")],
)
def test_target_for_tbus_names_the_one_for_other_protocols(tmp_path, target, instead):
    with pytest.raises(CannotDo, match=f"for MQTT, use the target {instead}$"):
        cli.gen(target, tmp_path, "mqtt")
    assert contents(tmp_path) == {}


def test_schema_that_a_back_end_refuses_gets_one_sentence(tmp_path):
    huge = ECHO + 'PACKET = Struct("n" / Int64ub, "data" / Bytes(this.n' + " * this.n" * 8 + "))"
    refused = gen("cpp-codec", tmp_path, "--protocol", schema_file(tmp_path, "huge", huge))
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "cannot generate cpp-codec for huge: " in refused.stderr


def test_python_codec_needs_no_toolkit_and_may_have_any_name(tmp_path):
    for name in "class", "json", "2fa":
        cli.gen("python-codec", tmp_path / "out", schema_file(tmp_path, name))
    cli.gen("python-codec", tmp_path / "out", "mqtt")
    program = """
import class_codec, json_codec, protocol_2fa_codec
from mqtt_codec import Framer, v5, v311
for each in class_codec, json_codec, protocol_2fa_codec:
    print(each.CODEC.decode(b"hi\\0").text)
for each in v311, v5:
    framer = Framer(each.CODEC)
    framer.feed(b"\\xc0\\0\\xc0")
    print(*(type(packet).__module__ for packet in framer))
"""
    words = [sys.executable, "-S", "-c", program]
    printed = subprocess.check_output(words, cwd=tmp_path / "out", text=True)
    assert printed.split() == ["hi", "hi", "hi", "mqtt_codec.v311", "mqtt_codec.v5"]


def test_site_takes_over_the_list_of_an_earlier_release_and_vectors_leave_it_alone(tmp_path):
    (tmp_path / "old.html").write_bytes(b"")
    listed = {"format_version": 1, "files": {"old.html": ["e3b0c44298fc1c14"]}}
    (tmp_path / ".tbus-gen.json").write_text(json.dumps(listed))
    manifest.write(tmp_path, "vectors", {"vectors.jsonl": b"1"})
    assert (tmp_path / "old.html").exists()
    manifest.write(tmp_path, "site", {"new.html": b"2"})
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"new.html", "vectors.jsonl"}
