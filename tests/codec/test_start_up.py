"""Start-up is quick because of what is not imported."""

import subprocess
import sys

import pytest

SLOW = {"construct", "jinja2", "tbus.codec.wire"}


def modules_after(program, *arguments):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    command = [sys.executable, "-c", f"{report}\n{program}", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    return set(done.stderr.split())


@pytest.mark.parametrize("flag", ["--help", "--version"])
@pytest.mark.parametrize("module", ["codec.decode.cli", "reference_broker.cli", "conformance.cli"])
def test_help_and_version_render_nothing(module, flag):
    loaded = modules_after(f"from tbus.{module} import main; main()", flag)
    assert loaded & {*SLOW, "typer"} == {"typer"}


def test_small_modules_render_nothing():
    loaded = modules_after("from tbus.common import address, cli, text")
    assert loaded & {*SLOW, "typer"} == {"typer"}


def test_first_use_of_a_codec_loads_the_rest():
    assert modules_after("import tbus.codec; tbus.codec.codec_for()") >= SLOW - {"jinja2"}
