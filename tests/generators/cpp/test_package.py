"""The output as a user takes it: through CMake, with the manual's samples and the example."""

import re

import pytest

from tests.conformance.running import REFERENCE, serving
from tests.generators.cpp import building
from tests.shared_files import CHECKOUT

MANUAL = (CHECKOUT / "site" / "docs" / "manual" / "cpp-client.md").read_text("utf-8")
PROJECT = "cmake_minimum_required(VERSION 3.14)\nproject(app CXX)\n"
LIBRARY = {f"tbus/{name}": text for name, text in building.generated().items()}


def samples(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def on_given_port(sample):
    assert "5035" in sample
    main = sample.replace("int main()", "int main(int, char** argv)")
    return main.replace("5035", "std::stoi(argv[1])")


def build(folder, *options):
    flags = f"-DCMAKE_CXX_FLAGS={' '.join(building.STRICT[1:])}"
    return ["cmake", "-S", folder, "-B", "out", flags, *options], ["cmake", "--build", "out"]


def test_published_style_sample_builds_against_the_installed_package():
    files = LIBRARY | {
        "app/CMakeLists.txt": PROJECT + samples("cmake")[0],
        "app/main.cpp": on_given_port(samples("cpp")[0]),
    }
    folder = building.cached_build(
        files,
        ["cmake", "-S", "tbus", "-B", "staging", "-DTBUS_BUILD_PROGRAMS=OFF"],
        ["cmake", "--install", "staging", "--prefix", "installed"],
        ["rm", "-r", "tbus"],
        *build("app", "-DCMAKE_INSTALL_PREFIX=installed"),
    )
    with serving(REFERENCE) as address:
        assert building.run(folder / "out" / "app", address.rpartition(":")[2]) == "126\n"


@pytest.mark.slow
def test_typed_sample_and_example_build_as_a_subdirectory_of_two_units():
    _, typed = samples("cpp")
    lists = """
        add_subdirectory(tbus)
        add_executable(app main.cpp second.cpp)
        target_link_libraries(app PRIVATE tbus::client)
        add_executable(example tbus/examples/triple.cpp)
        target_link_libraries(example PRIVATE tbus::client)
    """
    files = LIBRARY | {
        "CMakeLists.txt": PROJECT + lists,
        "main.cpp": on_given_port(typed),
        "second.cpp": "#include <tbus/typed.hpp>\n",
    }
    out = building.cached_build(files, *build(".")) / "out"
    with serving(REFERENCE) as address:
        host, port = address.split(":")
        assert building.run(out / "app", port) == "12 30\n"
        assert building.run(out / "example", host, port) == "3 * 14 = 42\n"
