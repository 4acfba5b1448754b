"""Runs a module with the broker's scanner in C built under AddressSanitizer and UBSan.

python -m tests.fuzz.coverage_guided.sanitized MODULE [its arguments]
"""

import importlib.util
import os
import runpy
import subprocess
import sys
import sysconfig

from tests.shared_files import CHECKOUT

NAME = "tbus.reference_broker.core._speedups"
SOURCE = CHECKOUT / "reference_broker/core/_speedups.c"
BUILT = CHECKOUT / "build/sanitized/_speedups.so"
FLAGS = "-g", "-O1", "-Wall", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"


def build_and_start_again():
    BUILT.parent.mkdir(parents=True, exist_ok=True)
    headers = sysconfig.get_path("include")
    subprocess.check_call(["gcc", *FLAGS, "-shared", "-fPIC", f"-I{headers}", SOURCE, "-o", BUILT])
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    # Python's own allocator would hide the ends of small objects, and Python never frees it all.
    changes = {"LD_PRELOAD": runtime, "PYTHONMALLOC": "malloc", "ASAN_OPTIONS": "detect_leaks=0"}
    os.execve(sys.executable, sys.orig_argv, os.environ | changes)


if __name__ == "__main__":
    if "libasan" not in os.environ.get("LD_PRELOAD", ""):
        build_and_start_again()
    sys.modules[NAME] = importlib.util.module_from_spec(
        importlib.util.spec_from_file_location(NAME, BUILT)
    )
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
