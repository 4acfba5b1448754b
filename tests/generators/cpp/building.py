"""Compiling generated C++. Programs are kept in build/, under a digest of what they are made of."""

import fcntl
import hashlib
import json
import shutil
import subprocess
from functools import cache
from pathlib import Path

from tbus.generators.tbus.cpp import render
from tbus.spec.protocols.tbus.protocol import tbus

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[2] / "build" / "cpp"
STRICT = ("-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror")
ADDRESS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
THREAD = ("-fsanitize=thread", "-g1")


@cache
def generated():
    return render(tbus())


@cache
def _compiler_version():
    return subprocess.run(["g++", "--version"], capture_output=True, text=True, check=True).stdout


def run(*command, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(
        [*map(str, command)], capture_output=True, encoding="utf-8", timeout=600, **options
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-8000:]
    return done.stdout


def cached_build(files, *commands):
    """A folder that holds `files`, in which `commands` have been run."""
    recipe = json.dumps([files, commands, _compiler_version()], sort_keys=True)
    folder = CACHE / hashlib.sha256(recipe.encode()).hexdigest()[:20]
    CACHE.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "built").exists():
            shutil.rmtree(folder, ignore_errors=True)
            for name, text in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text, encoding="utf-8")
            for command in commands:
                run(*command, cwd=folder)
            (folder / "built").touch()
    return folder


def program(files, units, *flags):
    command = ["g++", *STRICT, *flags, "-pthread", "-Iinclude", *units, "-o", "program"]
    return cached_build(files, command) / "program"


def driver_path(optimization="-O0"):
    """The driver in the default dialect."""
    return program(generated(), ["driver/driver.cpp"], optimization)
