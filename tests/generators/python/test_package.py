"""What is generated: its quality, its codec, and its verdict from the suite."""

import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tbus.codec.tbus.plain import to_plain
from tbus.spec.protocols.tbus.protocol import tbus
from tests.codec import oracle
from tests.codec.damage import byte_damage
from tests.codec.samples import packets
from tests.conformance.running import ROOT, conform
from tests.dialects import DIALECTS
from tests.generators.python.generated import folder_for, load
from tests.shared_files import read_vectors


def python(*words, **options):
    done = subprocess.run(
        [sys.executable, *map(str, words)], capture_output=True, text=True, timeout=200, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_package_passes_ruff_and_strict_mypy():
    rules = ["--isolated", "--no-cache", "--target-version=py311", "--select=F,E9,B,UP"]
    assert "passed" in python("-m", "ruff", "check", *rules, ".", cwd=folder_for())
    cache = ROOT / "build" / "mypy-python-client"
    checked = python("-m", "mypy", "--strict", "--cache-dir", cache, ".", cwd=folder_for())
    assert checked.startswith("Success")


def test_every_module_imports_without_the_toolkit():
    paths = (path.relative_to(folder_for()) for path in folder_for().rglob("*.py"))
    modules = {".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths}
    assert "tbus_client.extensions.resilient.client" in modules
    python("-S", "-c", f"import {', '.join(modules)}", cwd=folder_for())


def test_codec_agrees_with_the_vectors():
    wire = load("wire")
    for vector in read_vectors("packet"):
        packet = wire.CODEC.decode(bytes.fromhex(vector["hex"]))
        assert to_plain(packet) == vector["packet"]
        assert wire.CODEC.encode(packet).hex() == vector["hex"]
    for vector in read_vectors("malformed"):
        with pytest.raises(wire.MalformedPacket):
            wire.CODEC.decode(bytes.fromhex(vector["hex"]))


@pytest.mark.parametrize("name", ["default", "all-different"])
@given(st.data())
def test_codec_agrees_with_the_schema_on_valid_and_damaged_packets(name, data):
    wire, dialect = load("wire", name), DIALECTS[name]
    plain = data.draw(packets(tbus(dialect)))
    encoded = oracle.build(plain, dialect)
    assert to_plain(wire.CODEC.decode(encoded)) == plain
    assert wire.CODEC.encode(wire.CODEC.decode(encoded)) == encoded
    for damaged in data.draw(st.lists(byte_damage(encoded), min_size=3, max_size=3)):
        try:
            packet, end = wire.CODEC.decode_at(damaged)
        except wire.MalformedPacket:
            assert oracle.parse(damaged, dialect) is None
        else:
            assert oracle.parse(damaged, dialect) == (to_plain(packet), end)


@pytest.mark.parametrize(
    ("kind", "value", "default", "different"),
    [
        ("2_bytes", 258, "0102", "0201"),
        ("4_bytes", 258, "00000102", "02010000"),
        ("var_len_int", 300, "ac02", "822c"),
        ("string", "é", "02c3a9", "02c3a9"),
    ],
)
def test_payload_helpers_follow_the_dialect(kind, value, default, different):
    for dialect, text in {"default": default, "all-different": different}.items():
        helpers, data = vars(load("messaging", dialect)), bytes.fromhex(text)
        assert helpers[f"encode_{kind}"](value) == data
        assert helpers[f"decode_{kind}"](data + b"rest") == (value, len(data))
        with pytest.raises(ValueError):
            helpers[f"decode_{kind}"](data[:-1])


@pytest.mark.parametrize("flags", ["", " --asyncio"])
def test_client_passes_the_suite_strictly(tmp_path, flags):
    words = ["env", f"PYTHONPATH={folder_for()}", sys.executable, "-m", "tbus_client.driver"]
    run = conform(tmp_path, "--client", shlex.join(words) + " {host} {port}" + flags, "--strict")
    assert run.code == 0, run.out
    assert run.cases("pass") and not run.cases("skip")
