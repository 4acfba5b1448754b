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
SANITIZERS = "-fsanitize=address,undefined", "-fsanitize-undefined-trap-on-error"


def address_sanitizer():
    """Atheris sees no coverage under any but its own."""
    if sys.argv[1].endswith("python_parsers"):
        import atheris

        return os.path.join(atheris.path(), "asan_with_fuzzer.so")
    return subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()


def build_and_start_again():
    BUILT.parent.mkdir(parents=True, exist_ok=True)
    unlinked, headers = BUILT.with_suffix(".o"), sysconfig.get_path("include")
    flags = "-g", "-O1", "-Wall", "-Werror", "-fPIC", f"-I{headers}", *SANITIZERS
    subprocess.check_call(["gcc", "-c", *flags, SOURCE, "-o", unlinked])
    subprocess.check_call(["gcc", "-shared", unlinked, "-o", BUILT])
    runtime = address_sanitizer()
    # Python's own allocator would hide the ends of small objects, and Python never frees it all.
    changes = {"LD_PRELOAD": runtime, "PYTHONMALLOC": "malloc", "ASAN_OPTIONS": "detect_leaks=0"}
    os.execve(sys.executable, sys.orig_argv, os.environ | changes)


if __name__ == "__main__":
    if "asan" not in os.environ.get("LD_PRELOAD", ""):
        build_and_start_again()
    sys.modules[NAME] = importlib.util.module_from_spec(
        importlib.util.spec_from_file_location(NAME, BUILT)
    )
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
