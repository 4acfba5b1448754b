"""Coverage-guided fuzzing of a generated C++ codec with libFuzzer: `make fuzz-parsers`.

python -m tests.fuzz.coverage_guided.cpp_codec FILE.py|NAME [libFuzzer flags]
"""

import shutil
import subprocess
import sys
from pathlib import Path

from tbus.common.errors import CannotDo
from tbus.generators.codecs import cpp
from tbus.generators.rendering import environment_for
from tbus.spec.loading import load_protocol
from tbus.spec.protocols.tbus.protocol import TBus
from tests.conformance.running import ROOT
from tests.fuzz.coverage_guided.checks import seeds
from tests.generators.cpp.building import STRICT, cached_build
from tests.generators.cpp.probing import valid_packets

FLAGS = "-O1", "-g", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"


def fuzzer(protocol):
    template = environment_for(Path(__file__).parent).get_template("cpp_codec.cpp.j2")
    entry = template.render(
        protocol=protocol,
        library=f"{protocol.name}_codec",
        has_one_form=isinstance(protocol, TBus),  # it has no padding and no over-long varints
    )
    # Unlike g++, clang counts a change of sign under -Wconversion.
    build = ["clang++", *STRICT, "-Wno-sign-conversion", *FLAGS, "-Iinclude", "fuzz.cpp", "-ofuzz"]
    return cached_build(cpp.render(protocol) | {"fuzz.cpp": entry}, build) / "fuzz"


def corpus(protocol):
    if isinstance(protocol, TBus):
        return seeds("cpp")
    folder = ROOT / "build" / "corpus" / f"cpp-{protocol.name}"
    folder.mkdir(parents=True, exist_ok=True)
    packets = (packet for variant in protocol.variants for packet in valid_packets(variant))
    for number, packet in enumerate(packets):
        (folder / f"seed-{number}").write_bytes(packet)
    return folder


def main(name, *flags):
    if not shutil.which("clang++"):
        raise CannotDo("This needs clang: sudo apt-get install clang libclang-rt-dev")
    protocol = load_protocol(name)
    folder = corpus(protocol)
    return subprocess.call([fuzzer(protocol), f"-artifact_prefix={folder}-", folder, *flags])


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
    except CannotDo as error:
        sys.exit(str(error))
