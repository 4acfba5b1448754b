"""The rendered `wire` module, as source that others check, ship and extend."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tbus.codec import codec_for, compiler
from tbus.codec.tbus.plain import from_plain
from tbus.spec.protocols.tbus.protocol import tbus
from tests.codec.samples import examples
from tests.dialects import ALL_DIFFERENT, DEFAULT
from tests.schema_change import NEW_PACKETS, with_additions
from tests.shared_files import CHECKOUT

PACKAGES = {"default_wire": DEFAULT, "other_wire": ALL_DIFFERENT}


def python(*arguments, cwd, **options):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def rendered(tmp_path):
    for name, dialect in PACKAGES.items():
        package = tmp_path / name
        package.mkdir()
        (package / "__init__.py").touch()
        (package / "wire.py").write_text(compiler.module_source(tbus(dialect)), encoding="utf-8")
        shutil.copy(CHECKOUT / "codec" / "runtime.py", package)
    return tmp_path


def test_stub_is_current():
    stub = (CHECKOUT / "codec" / "wire.pyi").read_text(encoding="utf-8")
    assert stub == compiler.stub_source(tbus()), "run `make stubs`"


def test_source_passes_ruff(rendered):
    checked = python(
        "-m", "ruff", "check", "--isolated", "--select=F,E9,B", *PACKAGES, cwd=rendered
    )
    assert checked == "All checks passed!\n"


def test_source_passes_strict_mypy(rendered):
    checked = python("-m", "mypy", "--strict", f"--cache-dir={os.devnull}", *PACKAGES, cwd=rendered)
    assert "no issues found in 6 source files" in checked


@pytest.mark.parametrize(("name", "dialect"), PACKAGES.items(), ids=PACKAGES)
def test_source_runs_with_only_the_runtime_beside_it(rendered, name, dialect):
    sent = [from_plain(each) for each in examples(tbus(dialect))]
    stream = b"".join(map(codec_for(dialect).encode, sent))
    program = f"""
from {name}.wire import CODEC, Framer
framer = Framer(CODEC)
framer.feed({stream!r})
got = list(framer)
print(ascii(got), b"".join(map(CODEC.encode, got)).hex())
"""
    # -S and -E leave only the standard library.
    assert python("-SE", "-c", program, cwd=rendered) == f"{sent!a} {stream.hex()}\n"


def test_new_property_and_packet_reach_the_codec_with_no_other_edit(tmp_path):
    for package in "common", "spec", "codec":
        shutil.copytree(CHECKOUT / package, tmp_path / "tbus" / package)
    (tmp_path / "tbus" / "__init__.py").touch()
    schema = tmp_path / "tbus" / "spec/protocols/tbus/packets.py"
    schema.write_text(with_additions(schema.read_text("utf-8")), "utf-8")

    program = """
import json, sys
from tbus.codec import codec_for, wire
from tbus.codec.tbus.plain import to_plain
from tbus.spec.protocols.tbus.dialect_file import dialect_from
codec, moved = codec_for(), codec_for(dialect_from({"property_ids": {"HopCount": 0x77}}))
got = [codec.decode(bytes.fromhex(each)) for each in sys.argv[1:]]
try:
    codec.decode(bytes.fromhex("700100"))
except wire.MalformedPacket as error:
    missing = str(error)
print(json.dumps({
    "packets": {codec.encode(each).hex(): to_plain(each) for each in got},
    "moved": moved.encode(wire.Bulk(packets=[wire.Probe(hop_count=1)])).hex(),
    "missing": missing,
    "head": codec.scan(bytes.fromhex(sys.argv[1]), 0, 99)[0][0][0].hex(),
}))
"""
    assert json.loads(python("-c", program, *NEW_PACKETS, cwd=tmp_path)) == {
        "packets": NEW_PACKETS,
        "moved": "60057003027701",
        "missing": "missing property HopCount in PROBE.hop_count at byte 3",
        "head": "71017000",
    }
