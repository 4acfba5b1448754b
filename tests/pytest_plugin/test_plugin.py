"""The plug-in, in a pytest of its own. The manual's samples run in site/test_manual.py."""

import json
import os
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from pytest_tbus import Broker
from tbus.client import TBusClient
from tbus.conformance.transport.spawn import free_port
from tests.conformance.running import ROOT, command_for

OWN_CASES = """
import pytest
from pytest_tbus import case

@case
async def mine_asserts(bus):
    publisher, subscriber = await bus.pair("a")
    got = await subscriber.receive(await publisher.publish("a", b"\\x1b[31m"))
    assert got.payload == b"other"

@case("SUB-2", each={"one": 1, "zero": 0})
async def test_mine_divides(bus, number):
    1 / number

@case
async def mine_skips(bus):
    pytest.skip("not today")

@pytest.mark.skip
@case
async def mine_is_marked(bus):
    open("it-ran", "w").close()
"""
IN_CONFTEST = """
from tbus.extend import case

@case("SUB-2")
async def mine_in_conftest(bus):
    with open("runs", "a") as runs:
        runs.write("x")
"""


def run(folder, *arguments, plugins=()):
    """The process, and by name each test's JUnit elements as {tag: text}."""
    loaded = [word for name in ("pytest_tbus.plugin", *plugins) for word in ("-p", name)]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *loaded, "--junitxml=junit.xml", *arguments],
        cwd=folder,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
        timeout=120,
    )
    report = folder / "junit.xml"
    tests = ElementTree.parse(report).iter("testcase") if report.exists() else ()
    return done, {
        test.get("name"): {
            each.tag: f"{each.get('message')} {each.text}"
            for each in test
            if each.tag != "properties"
        }
        for test in tests
    }


@pytest.mark.tbus_broker("--extension", "shared")
def test_the_fixture_takes_flags_and_comes_back_on_its_port(tbus_broker):
    assert tbus_broker.address == f"127.0.0.1:{tbus_broker.port}"
    tbus_broker.kill()
    with pytest.raises(ConnectionError):
        socket.create_connection((tbus_broker.host, tbus_broker.port))
    tbus_broker.start()
    with TBusClient("app", tbus_broker.host, tbus_broker.port) as client:
        assert b"shared" in client.request("$SYS/capabilities", b"", timeout=30)
    tbus_broker.stop()
    assert tbus_broker.log.count(" stopped") == 1


def test_a_broker_that_cannot_start_says_why(tmp_path):
    with pytest.raises(pytest.fail.Exception, match=r"did not start: .*--no-such-flag"):
        Broker(["--no-such-flag"], tmp_path).start()


def test_unused_it_imports_nothing_of_the_toolkit(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert {it for it in sys.modules if 'tbus' in it and 'editable' not in it} == "
        "{'pytest_tbus', 'pytest_tbus.plugin'}\n"
    )
    done, tests = run(tmp_path, "-W", "error")
    assert (done.returncode, tests) == (0, {"test_it": {}}), done.stdout


def test_own_cases_are_skipped_without_a_broker(tmp_path):
    (tmp_path / "test_own.py").write_text(OWN_CASES)
    done, tests = run(tmp_path)
    assert (done.returncode, [[*tags] for tags in tests.values()]) == (0, [["skipped"]] * 5)


def test_workers_share_one_run_of_our_cases_and_the_users(tmp_path):
    (tmp_path / "test_own.py").write_text(OWN_CASES)
    (tmp_path / "conftest.py").write_text(IN_CONFTEST)
    chosen = "mine or SUB-8 or SHARE-1"
    done, tests = run(
        tmp_path,
        *("--tbus-conform", command_for("copy-per-filter"), "-k", chosen, "-n", "2"),
        "--tbus-options=--json report.json",
        plugins=["xdist"],
    )
    assert done.returncode == 1, done.stdout
    assert {name for name, tags in tests.items() if {"failure", "error"} & {*tags}} == {
        "mine_asserts",
        "test_mine_divides[zero]",
    }
    failure = tests["mine_asserts"]["failure"]
    assert 'got.payload == b"other" (line 9)' in failure and "-> CONNECT" in failure
    assert "test_own.py::mine_asserts" in failure and "\x1b" not in done.stdout
    assert "ZeroDivisionError" in tests["test_mine_divides[zero]"]["failure"]
    assert "not today" in tests["mine_skips"]["skipped"]
    assert tests["SUB-2/mine-in-conftest"] == tests["test_mine_divides[one]"] == {}
    assert (tmp_path / "runs").read_text() == "x" and not (tmp_path / "it-ran").exists()
    shared = [tags["skipped"] for name, tags in tests.items() if name.startswith("SHARE-1")]
    assert shared and all("does not list the extension shared" in text for text in shared)
    assert "ConformanceWarning: SUB-8: expected" in done.stdout
    conclusion = json.loads((tmp_path / "report.json").read_text())["conclusion"]
    assert conclusion.startswith("FAIL: the broker breaks OWN-1") and conclusion in done.stdout


def test_a_fault_fails_its_case_and_a_known_one_is_expected(tmp_path):
    words = "--tbus-conform", command_for("glued-wildcard-accepted"), "-k", "SUB-7"
    done, tests = run(tmp_path, *words, "--tbus-options=--strict")
    failed = [name for name, tags in tests.items() if "failure" in tags]
    assert done.returncode == 1 and failed and len(failed) < len(tests)
    assert f"--only {failed[0]}" in tests[failed[0]]["failure"]
    (tmp_path / "known").write_text("SUB-7")
    named = [f"tbus-conform::{name}" for name in failed]
    done, tests = run(
        tmp_path, *words[:2], *named, "--tbus-options=--strict --known-failures known"
    )
    assert [*tests] == failed
    assert (done.returncode, f"{len(failed)} xfailed" in done.stdout) == (0, True)


def test_a_failed_prerequisite_that_nobody_chose_fails_the_run(tmp_path):
    (tmp_path / "broker.py").write_text(
        f"import sys; sys.path.append({str(ROOT)!r})\n"
        "from tests.brokers import CATALOG, run\n"
        "CATALOG['wildcard-one-level'].broker.is_below = lambda *_: False\n"
        "run.main()\n"
    )
    broker = f"{sys.executable} broker.py wildcard-one-level --port {{port}}"
    (tmp_path / "test_own.py").write_text(
        "from pytest_tbus import case\n"
        "@case\n"
        "async def deep(bus):\n"
        "    publisher, subscriber = await bus.pair('a/#')\n"
        "    await subscriber.receive(await publisher.publish('a/b/c'))\n"
    )
    done, tests = run(
        tmp_path, "test_own.py::deep", "--tbus-conform", broker, "--tbus-options=--timeout 1"
    )
    assert (done.returncode, [*tests]) == (1, ["deep"]), done.stdout
    assert "SUB-3/wildcard" in tests["deep"]["skipped"] and "SUB-3: " in tests["deep"]["error"]


def test_no_broker_is_one_error_and_exit_code_2(tmp_path):
    done, tests = run(tmp_path, "--tbus-conform", address := f"127.0.0.1:{free_port()}")
    [tags] = tests.values()
    assert (done.returncode, address in tags["error"]) == (2, True), done.stdout


def test_bad_flags_are_one_sentence(tmp_path):
    done, _ = run(tmp_path, "--tbus-conform", "5035")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert done.stderr.strip().startswith("ERROR: --tbus-conform: '5035' names no host")


def test_cases_may_be_methods_and_may_share_a_name(tmp_path, tbus_broker):
    (tmp_path / "test_a.py").write_text(
        "import pytest\n"
        "from pytest_tbus import case\n"
        "@case\n"
        "async def same(bus): pytest.xfail('later')\n"
        "class TestGood:\n"
        "    is_good = True\n"
        "    @case\n"
        "    async def same(self, bus): assert self.is_good\n"
        "class TestBad(TestGood):\n"
        "    is_good = False\n"
    )
    (tmp_path / "test_b.py").write_text(
        "from pytest_tbus import case\n@case\nasync def same(bus): pass\n"
    )
    done, _ = run(tmp_path, "--tbus-conform", tbus_broker.address, "-k", "OWN-1", "-W", "error")
    assert "1 failed, 2 passed" in done.stdout and "1 xfailed" in done.stdout, done.stdout
    assert f"{tbus_broker.address} test_a.py::TestBad::same\n" in done.stdout


def test_the_run_ends_when_pytest_is_killed(tmp_path, tbus_broker):
    (tmp_path / "test_it.py").write_text(
        "import asyncio, os\n"
        "from pytest_tbus import case\n"
        "PYTEST = os.getpid()\n"
        "@case(seconds=100)\n"
        "async def kills(bus):\n"
        "    os.kill(PYTEST, 9)\n"
        "    await asyncio.sleep(100)\n"
        "    open('went-on', 'w').close()\n"
    )
    # This returns once no process holds the output's pipes.
    done, _ = run(tmp_path, "-s", "test_it.py::kills", "--tbus-conform", tbus_broker.address)
    assert (done.returncode, (tmp_path / "went-on").exists()) == (-9, False)
