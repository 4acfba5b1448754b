"""Every fenced block of the README and the manual is run here, or is accounted for.

A new `sh`, `console` or `python` block needs no entry: a page's blocks run in order in one folder,
a command at a time. Any other block needs a line in CHECKS, ELSEWHERE or NOT_RUNNABLE.
"""

import json
import re
import shutil
import tomllib

import pytest

from tbus.conformance.engine import selection
from tbus.conformance.suites.tbus.broker_suite import BROKER_SUITE
from tbus.generators.rendering import sources
from tbus.spec import Dialect, load_dialect
from tbus.spec.protocols.tbus.extensions import ENTRY_POINTS
from tests.generators.cpp.building import program, run
from tests.shared_files import CHECKOUT
from tests.site.blocks import DOCS, PAGES, blocks_of
from tests.site.shell import Shell

# A key is (page, language, how the block begins).
ELSEWHERE = {
    ("route-ports.md", "python", ""): "router/test_kernel.py::test_the_manuals_port_plugs_in",
    ("route-ports.md", "toml", "[project"): "router/test_kernel.py::test_the_manuals_port_plugs_in",
    ("README.md", "console", ""): (
        "test_packaging.py::test_wheel_holds_the_packages_and_its_commands_work_in_an_empty_venv"
    ),
    ("write-an-extension.md", "cpp", ""): "extensions/vendor/test_targets.py::test_cpp_client",
    (
        "analyze.md",
        "python",
        "",
    ): "spark/test_on_spark.py::test_notebook_and_failure_under_submit",
    ("analyze.md", "text", "tbus analyze --protocol"): (
        "spark/test_on_spark.py::test_executors_need_neither_the_schema_file_nor_construct"
    ),
    ("auth.md", "toml", "version = 2"): (
        "extensions/auth/test_ownership.py::test_the_manuals_rights_keep_the_auditor_out"
    ),
    ("cpp-client.md", "cmake", "find_package"): (
        "generators/cpp/test_package.py"
        "::test_published_style_sample_builds_against_the_installed_package"
    ),
    ("cpp-client.md", "cpp", "#include <iostream>\n#include <tbus/client.hpp>\n\nusing"): (
        "generators/cpp/test_package.py"
        "::test_published_style_sample_builds_against_the_installed_package"
    ),
    ("cpp-client.md", "cpp", "#include <iostream>\n#include <tbus/client.hpp>\n\nstruct"): (
        "generators/cpp/test_package.py"
        "::test_typed_sample_and_example_build_as_a_subdirectory_of_two_units"
    ),
    ("services.md", "cpp", ""): (
        "generators/stubs/test_talking.py::test_example_of_the_manual_serves_python"
    ),
    ("resilient.md", "cmake", "find_package"): "generators/cpp/test_sessions.py::test_scenario",
    ("resilient.md", "cpp", "#include"): (
        "generators/cpp/test_sessions.py::test_the_manuals_sample_builds_as_a_subdirectory"
    ),
    ("dissect.md", "console", "$ tshark"): (
        "generators/wireshark/test_manual.py::test_wireshark_commands_print_what_the_page_says"
    ),
    ("dissect.md", "pycon", ">>>"): (
        "generators/wireshark/test_manual.py::test_scapy_samples_print_what_the_page_says"
    ),
    ("fuzz.md", "python", "from construct"): (
        "fuzz/test_strategies.py::test_the_manuals_sample_runs"
    ),
    ("python-client.md", "python", ""): (
        "client/test_manual.py::test_samples_print_what_they_say_with_the_standalone_copy_too"
    ),
}

NOT_RUNNABLE = {
    ("analyze.md", "text", "request to broker"): "a diagram",
    ("analyze.md", "text", "tbus analyze /shared"): (
        "needs a cluster and HDFS; spark/test_on_spark.py runs both forms on this host"
    ),
    ("check-an-mqtt-broker.md", "sh", "tbus conform"): (
        "whole runs, which conformance/suites/mqtt/test_mqtt_runs.py makes"
    ),
    ("bench.md", "text", ""): "output, with figures",
    ("fuzz.md", "text", "FINDING"): "output, which differs with the seed",
    ("run-a-broker.md", "text", "cc "): "reference_broker/test_command.py builds it likewise",
    ("run-a-broker.md", "text", "2026-"): "output, with a time",
}

COMMANDS_LEFT_OUT = {
    "pip install .": "test_packaging.py builds and installs the wheel",
    "make serve": "a plain file server; test_browser.py serves the same build",
    "make test": "it is what runs these tests",
}

EXIT_CODES = {
    "tbus decode --protocol sensor.py 01000000050468616c6c 020000000a0002000053fc000054c4 "
    "02000000020005": 1,
    "tbus fuzz --protocol sensor.py --spawn 'python server.py {port}' --seconds 10": 1,
    "tbus decode 3003057400": 1,
}


def run_commands(shell, block):
    for command, shown in block.commands():
        if command not in COMMANDS_LEFT_OUT:
            printed = shell.run(command, EXIT_CODES.get(command, 0))
            if shown is not None:
                pattern = re.escape(shown).replace(re.escape("...\n"), r"(.*\n)+")
                assert re.fullmatch(pattern, printed), f"{command}\n{printed}"


def run_python(shell, block):
    """A comment after a `print` is what it prints."""
    assert shell.python(block.text).splitlines() == re.findall(r"print\(.*  # (.*)", block.text)


def run_workflow_step(shell, block):
    """test_content.py lints the whole."""
    [step] = re.findall(r"run: >\n((?: {10}.*\n)+)", block.text)
    shell.run(" ".join(step.split()))
    reports = {path.name for path in shell.home.glob("reports/*")}
    assert reports == {"junit.xml", "index.html", "run.pcap"}


def read_known_failures(shell, block):
    (path := shell.home / "known").write_text(block.text)
    assert len(selection.known_failures(BROKER_SUITE, path)) == len(block.text.splitlines())


def compare_with_the_default_dialect(shell, block):
    (path := shell.home / "defaults.toml").write_text(block.text)
    assert load_dialect(path) == Dialect()
    shown, detected = map(tomllib.loads, (block.text, (shell.home / "dialect.toml").read_text()))
    assert shown == detected


def run_with_the_cpp_codec(shell, block):
    """A comment after a `cout` is what it prints."""
    files = sources(shell.home / "include", "include/") | {"main.cpp": block.text}
    printed = run(program(files, ["main.cpp"]))
    assert printed.splitlines() == re.findall(r"cout.*  // (.*)", block.text)


def find_in_the_example(shell, block):
    """A block that begins with a file's name is a part of that file."""
    name, _, text = block.text.removeprefix("# ").partition("\n")
    assert text in (CHECKOUT / name).read_text("utf-8")


def write_the_named_file(shell, block):
    (shell.home / block.text.removeprefix("# ").partition("\n")[0]).write_text(block.text)


def read_the_entry_point(shell, block):
    assert tomllib.loads(block.text)["project"]["entry-points"][ENTRY_POINTS] == {"acme": "acme"}


def write_the_routers_file(shell, block):
    """A block that begins with a file's name is that file. A router that runs uses our ports."""
    name = block.text.partition("\n")[0].removeprefix("# ")
    text = shell.with_our_sessions(block.text) if name == "first.toml" else block.text
    (shell.home / name).write_text(text)


CHECKS = {
    ("route.md", "toml", "# "): write_the_routers_file,
    ("route-ports.md", "toml", "# "): write_the_routers_file,
    ("generate.md", "cpp", "#include"): run_with_the_cpp_codec,
    ("write-an-extension.md", "python", "# tracing.py"): write_the_named_file,
    ("pytest.md", "python", "# test_"): write_the_named_file,
    ("write-an-extension.md", "python", "# examples/"): find_in_the_example,
    ("write-an-extension.md", "toml", "# examples/"): find_in_the_example,
    ("write-an-extension.md", "toml", "[project"): read_the_entry_point,
    ("check-in-ci.md", "yaml", "name: conformance"): run_workflow_step,
    ("check-in-ci.md", "text", "MESH"): read_known_failures,
    ("dialects.md", "toml", "version"): compare_with_the_default_dialect,
}
RUNNERS = {"sh": run_commands, "console": run_commands, "python": run_python}


def install_the_python_client(shell):
    shell.run("tbus-gen python --out client && pip install ./client")


def write_a_dialect_and_the_schema(shell):
    blocks = blocks_of(DOCS / "manual/generate.md")
    (shell.home / "sensor.py").write_text(next(b.text for b in blocks if "PACKET =" in b.text))
    (shell.home / "dialect.toml").write_text('byte_order = "little"\n')


def write_the_greeter(shell):
    blocks = blocks_of(DOCS / "manual/decode.md")
    (shell.home / "greeter.py").write_text(next(b.text for b in blocks if "PORT =" in b.text))


def write_the_meters_schema(shell):
    blocks = blocks_of(DOCS / "manual/dissect.md")
    (shell.home / "meter.py").write_text(next(b.text for b in blocks if "PACKET =" in b.text))


def copy_the_service_file(shell):
    shutil.copy(CHECKOUT / "examples/house/house.py", shell.home)


def write_the_cpp_sample(shell):
    blocks = blocks_of(DOCS / "manual/cpp-client.md")
    (shell.home / "main.cpp").write_text(next(b.text for b in blocks if b.language == "cpp"))


def write_a_finding_and_a_server(shell):
    (findings := shell.home / "fuzz-results/findings").mkdir(parents=True)
    shutil.copy(CHECKOUT / "tests/fuzz/stored/v1a.plus-is-wildcard.json", findings / "NAME.json")
    shutil.copy(CHECKOUT / "tests/fuzz/generic/sensor.py", shell.home)
    server = (CHECKOUT / "tests/fuzz/generic/server.py").read_text()
    (program := shell.home / "my-server").write_text(f"#!/usr/bin/env python\n{server}")
    program.chmod(0o755)


def copy_the_example(shell):
    shutil.copytree(CHECKOUT / "examples/acme", shell.home / "examples/acme")


def copy_the_sensor_example(shell):
    shutil.copytree(CHECKOUT / "examples/sensor", shell.home, dirs_exist_ok=True)
    assert (shell.home / "sensor.py").read_text() in (DOCS / "manual/your-protocol.md").read_text()


# What a page takes the reader to have.
BEFORE = {
    "your-protocol.md": copy_the_sensor_example,
    "write-an-extension.md": copy_the_example,
    "check-a-client.md": install_the_python_client,
    "cpp-client.md": write_the_cpp_sample,
    "services.md": copy_the_service_file,
    "decode.md": write_the_greeter,
    "dissect.md": write_the_meters_schema,
    "fuzz.md": write_a_finding_and_a_server,
    "generate.md": write_a_dialect_and_the_schema,
}


def the_window_holds_slow_requests(shell):
    summary = json.loads((shell.home / "result/summary.json").read_text())
    assert summary["packets"] and summary["findings"], summary


# What a page says has happened by its end.
AFTER = {
    "analyze.md": the_window_holds_slow_requests,
    "python-client.md": lambda shell: shell.await_log("sensors/hall\t21.5"),
    "run-a-broker.md": lambda shell: shell.await_log("neighbor connected"),
    "tls.md": lambda shell: shell.await_log("neighbor connected"),
}


def is_meant(key, block):
    page, language, beginning = key
    return (page, language) == (block.page, block.language) and block.text.startswith(beginning)


def runner_of(block):
    """None for a block that is not run here."""
    if any(is_meant(key, block) for key in ELSEWHERE | NOT_RUNNABLE):
        return None
    for key, check in CHECKS.items():
        if is_meant(key, block):
            return check
    assert block.language in RUNNERS, f"no test covers {block}"
    return RUNNERS[block.language]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_works_as_written(page, tmp_path):
    blocks = blocks_of(page)
    assert 2 * len(blocks) == len(re.findall("(?m)^[ >]*(```|~~~)", page.read_text("utf-8")))
    runs = [(runner, block) for block in blocks if (runner := runner_of(block))]
    with Shell(tmp_path) as shell:
        if page.name in BEFORE:
            BEFORE[page.name](shell)
        for runner, block in runs:
            runner(shell, block)
        if page.name in AFTER:
            AFTER[page.name](shell)
        shell.stop_servers()


def test_the_tables_name_only_what_exists():
    blocks = [block for page in PAGES for block in blocks_of(page)]
    for key in ELSEWHERE | NOT_RUNNABLE | CHECKS:
        assert any(is_meant(key, block) for block in blocks), key
    for (page, _, _), test in ELSEWHERE.items():
        module, name = test.split("::")
        source = (CHECKOUT / "tests" / module).read_text("utf-8")
        assert f"def {name}(" in source and page in source, test
    shell_blocks = [block for block in blocks if block.language in ("sh", "console")]
    commands = {command for block in shell_blocks for command, _ in block.commands()}
    assert commands >= {*COMMANDS_LEFT_OUT, *EXIT_CODES}
    assert {page.name for page in PAGES} >= {*BEFORE, *AFTER}


def test_a_port_that_the_page_did_not_open_is_not_contacted(tmp_path):
    with Shell(tmp_path) as shell, pytest.raises(AssertionError, match="opened port 6000"):
        shell.run("echo localhost:6000")
