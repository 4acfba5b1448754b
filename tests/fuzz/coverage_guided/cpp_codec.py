"""Coverage-guided fuzzing of the generated C++ codec with libFuzzer: `make fuzz-parsers`.

python -m tests.fuzz.coverage_guided.cpp_codec [libFuzzer flags]
"""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.fuzz.coverage_guided.checks import seeds
from tests.generators.cpp.building import cached_build, generated

if __name__ == "__main__":
    if not shutil.which("clang++"):
        sys.exit("This needs clang and its runtime: sudo apt-get install clang libclang-rt-dev")
    files = generated() | {"fuzz.cpp": Path(__file__).with_suffix(".cpp").read_text()}
    flags = "-std=c++17", "-O1", "-g", "-fsanitize=fuzzer,address,undefined"
    build = ["clang++", *flags, "-fno-sanitize-recover=all", "-Iinclude", "fuzz.cpp", "-o", "fuzz"]
    corpus = seeds("cpp")
    command = [cached_build(files, build) / "fuzz", f"-artifact_prefix={corpus}-", corpus]
    sys.exit(subprocess.call([*command, *sys.argv[1:]]))
