"""The client as installed with TBUS_TLS, against brokers that speak TLS."""

import re

import pytest

from tests.generators.cpp import building
from tests.generators.cpp.test_package import LIBRARY, PROJECT, build, samples
from tests.tls_brokers import REFUSALS, as_flags, files, port_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tls")]


@pytest.fixture(scope="module")
def probe():
    sources = LIBRARY | {
        "app/CMakeLists.txt": PROJECT + samples("cmake")[0],
        "app/main.cpp": (building.HERE / "tls_probe.cpp").read_text("utf-8"),
    }
    folder = building.cached_build(
        sources,
        ["cmake", "-S", "tbus", "-B", "staging", "-DTBUS_BUILD_PROGRAMS=OFF", "-DTBUS_TLS=ON"],
        ["cmake", "--install", "staging", "--prefix", "installed"],
        *build("app", "-DCMAKE_INSTALL_PREFIX=installed", "-DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON"),
    )

    def run(host, kind, options):
        return building.run(folder / "out" / "app", host, port_of(kind), *as_flags(options))

    return run


@pytest.mark.parametrize("host", ["localhost", "localhost.", "127.0.0.1"])
def test_large_payloads_cross_both_ways_at_once(probe, host):
    assert probe(host, "demanding", files("ca", "client")) == "echoed"


@pytest.mark.parametrize("name", REFUSALS)
def test_refusal_is_a_tls_error_that_says_why(probe, name):
    kind, chosen, words = REFUSALS[name]
    assert re.match(f"TlsError: .*{words}", probe("127.0.0.1", kind, files(*chosen)))


def test_host_name_is_verified_too(probe):
    assert "hostname mismatch" in probe("localhost", "misnamed", files("ca")).lower()


@pytest.mark.parametrize("option", ["cafile", "certfile", "keyfile"])
def test_unusable_file_is_an_invalid_argument(probe, option):
    said = probe("localhost", "good", {option: __file__})
    assert said.startswith("InvalidArgument") and option in said
