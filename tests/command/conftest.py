import os
import subprocess

import pytest

from tests.conformance.running import BIN


@pytest.fixture
def start(tmp_path):
    """Starts `tbus` with pipes of bytes."""
    started = []

    def tbus(*words, **settings):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen([BIN / "tbus", *words], cwd=tmp_path, **pipes | settings))
        return started[-1]

    yield tbus
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def tbus(start):
    """Runs `tbus`, and gives its exit code, output and errors."""

    def run(*words, stdin=b"", **variables):
        process = start(*words, env=os.environ | variables)
        out, err = process.communicate(stdin, timeout=60)
        return process.returncode, out.decode(errors="surrogateescape"), err.decode()

    return run
