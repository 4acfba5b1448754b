"""The output as a user takes it: through CMake, with the manual's samples and the example."""

import re

import pytest

from tests.conformance.running import REFERENCE, serving
from tests.generators.cpp import building
from tests.shared_files import CHECKOUT

MANUAL = (CHECKOUT / "site" / "docs" / "manual" / "cpp-client.md").read_text("utf-8")
PROJECT = "cmake_minimum_required(VERSION 3.14)\nproject(app CXX)\n"
LIBRARY = {f"tbus/{name}": text for name, text in building.generated().items()}
SYSTEM_HEADERS = """
    X11/Xlib.h X11/Xutil.h X11/Xatom.h X11/Xos.h X11/keysym.h ncurses.h term.h termios.h syslog.h
    sys/param.h sys/sysmacros.h sys/mount.h sys/queue.h sys/wait.h complex.h tgmath.h assert.h
    netinet/ip.h netinet/ip_icmp.h netinet/tcp.h netinet/udp.h net/if.h arpa/nameser.h arpa/tftp.h
    arpa/telnet.h resolv.h elf.h regex.h signal.h
"""
INCLUDES = "".join(f"#include <{name}>\n" for name in SYSTEM_HEADERS.split())
BEFORE = f"""{INCLUDES}
#undef min
#undef max
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
"""
MACROS_ARE_INTACT = """
static_assert(Success == 0 && None == 0 && max(1, 2) == 2 && min(1, 2) == 1);
#if !defined(timeout) || defined(Normal)
#error the macros have changed
#endif
"""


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
    """It comes after the system's headers, which saves a compilation of their own."""
    files = LIBRARY | {
        "app/CMakeLists.txt": PROJECT + samples("cmake")[0],
        "app/main.cpp": BEFORE + on_given_port(samples("cpp")[0]) + MACROS_ARE_INTACT,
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
@pytest.mark.parametrize("flags", [("-std=gnu++17", "-DTBUS_TLS"), ("-std=c++20",)], ids=" ".join)
@pytest.mark.parametrize("is_first", [True, False])
def test_every_header_goes_before_and_after_those_of_the_system(is_first, flags):
    public = [name for name in building.generated() if re.fullmatch(r"include/tbus/\w+.hpp", name)]
    ours = "".join(f"#include <{name.removeprefix('include/')}>\n" for name in public)
    use = """
        void use(tbus::TBusClient& client) {
            using Value = std::map<std::string, std::vector<std::optional<double>>>;
            tbus::Service<Value, int>(client, "a").callAsync({}).get();
            tbus::Topic<Value>(client, "a").subscribe([](Value) {});
        }
    """
    main = (ours + BEFORE if is_first else BEFORE + ours) + use + MACROS_ARE_INTACT
    check = ["g++", *building.STRICT, *flags, "-fsyntax-only", "-Iinclude", "main.cpp"]
    building.cached_build(building.generated() | {"main.cpp": main}, check)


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
