"""The wheel, as someone without the checkout gets it. pip fetches its dependencies."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile

import pytest

from tbus.common.version import VERSION
from tbus.generators.targets import TARGETS
from tests.shared_files import CHECKOUT, unavailable
from tests.site.blocks import blocks_of
from tests.site.shell import Shell
from tests.site.test_manual import run_commands

PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def run(*command, cwd, path=None, code=0):
    # Nothing may lead back to the checkout, and each module is compiled only once.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    env["PATH"] = path or env["PATH"]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + (done.stderr if code else "")


def tracked_files():
    if not (CHECKOUT / ".git").exists():
        unavailable("this is not a git checkout")
    names = run("git", "ls-files", "-z", cwd=CHECKOUT).split("\0")
    return [name for name in names if (CHECKOUT / name).is_file()]


def build_wheel(tracked, folder):
    for name in tracked:
        (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, folder / "source" / name)
    run(*PIP, "wheel", "--no-deps", "./source", cwd=folder)
    shutil.rmtree(folder / "source")
    [wheel] = folder.glob("*.whl")
    return wheel


def install(wheel, folder, *pins):
    venv.create(folder / "venv", symlinks=True)
    scripts = folder / "venv" / "bin"
    words = ("install", "--no-compile", f"{wheel}[site]", *pins)
    run(*PIP, "--python", scripts / "python", *words, cwd=folder)
    return scripts


def lowest_versions(project, *extras):
    """Each requirement that has a lower bound, held to that bound."""
    wanted = project["dependencies"] + [
        each for extra in extras for each in project["optional-dependencies"][extra]
    ]
    return [re.sub(r">=([\d.]+)(,<[\d.]+)?", r"==\1", each) for each in wanted]


def needs_of(target):
    return ("--services", CHECKOUT / "examples/house/house.py") if "stubs" in target else ()


def installed_names(tracked, project):
    folders = project["tool"]["setuptools"]["package-dir"]
    return {
        package.replace(".", "/") + name.removeprefix(folder)
        for package, folder in folders.items()
        for name in tracked
        if name.startswith(folder + "/")
    }


# One test, because parallel workers would each build and install for a fixture.
def test_wheel_holds_the_packages_and_its_commands_work_in_an_empty_venv(tmp_path):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))
    tracked = tracked_files()
    wheel = build_wheel(tracked, tmp_path)

    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    packaged = {name for name in names if not name.startswith(f"tbus-{VERSION}.dist-info/")}
    assert {name.split("/")[0] for name in packaged} == {"tbus", "pytest_tbus"}
    [compiled] = (name for name in packaged if "/_speedups." in name and not name.endswith(".c"))
    assert packaged == installed_names(tracked, project) | {compiled}

    scripts = install(wheel, tmp_path)

    def command(*words):
        return run(*words, cwd=tmp_path, path=str(scripts))

    assert project["project"]["scripts"].keys() >= {"tbus-broker", "tbus-conform", "tbus-decode"}
    for name in project["project"]["scripts"]:
        assert command(name, "--help").startswith(f"Usage: {name} ")
        assert command(name, "--version") == f"tbus {VERSION}\n"
    assert json.loads(command("tbus-decode", "c000")) == {"type": "PINGREQ"}

    for target in TARGETS:
        command("tbus-gen", target, "--out", "generated", *needs_of(target))
    assert "SUB-3" in (tmp_path / "generated/spec/rules.html").read_text(encoding="utf-8")
    broker = "tbus-broker --port {port}"
    assert "No finding." in command("tbus-fuzz", "--spawn", broker, "--seconds", "1")
    assert "the spark extra" in run(
        "tbus", "analyze", "x", "--out", "y", cwd=tmp_path, path=str(scripts), code=2
    )
    first_screen = [it for it in blocks_of(CHECKOUT / "README.md") if it.language == "console"]
    assert len(first_screen) >= 3
    with Shell(tmp_path, installed=scripts) as shell:
        for block in first_screen:
            run_commands(shell, block)
        shell.stop_servers()
    command("tbus-conform", "--spawn", broker, "--only", "CONN-1", "--json", "report.json")
    cases = json.loads((tmp_path / "report.json").read_text(encoding="utf-8"))["cases"]
    assert {case["verdict"] for case in cases if case["rule"] == "CONN-1"} == {"pass"}


@pytest.mark.slow
def test_main_jobs_work_at_the_lowest_versions(tmp_path):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    pins = lowest_versions(project, "site", "spark")
    scripts = install(build_wheel(tracked_files(), tmp_path), tmp_path, *pins)

    def command(*words, code=0):
        return run(*words, cwd=tmp_path, path=f"{scripts}:{os.environ['PATH']}", code=code)

    for name in project["scripts"].keys() - {"tbus", "tbus-broker", "tbus-sample"}:
        for words in ((), ("--no-such-flag",)):
            assert "Traceback" not in command(name, *words, code=2)
    assert "PASS" in command("tbus-conform", "--spawn", "tbus-broker --port {port}", "--html", "r")
    faulty = f"{scripts}/python {CHECKOUT}/tests/brokers/run.py plus-is-wildcard --port {{port}}"
    assert "SUB-4" in command("tbus-fuzz", "--spawn", faulty, "--seconds", "60", code=1)
    for target in TARGETS:
        command("tbus-gen", target, "--out", target, *needs_of(target))
    command("tbus-sample", "--out", "captures")
    command("tbus-analyze", "captures", "--out", "result")
    assert (tmp_path / "result/report.html").exists()
