"""Direct's suites pass what is correct, and catch each fault under its own rule."""

import asyncio
import contextlib
import socketserver
import threading
from pathlib import Path

import pytest

from tbus.client.direct.driver import AsyncDriver, Driver
from tbus.conformance.suites.direct.directory_suite import DIRECTORY_SUITE
from tbus.conformance.suites.direct.node_suite import NODE_SUITE
from tbus.spec.protocols.direct.rules import RULES
from tests.conformance.suites.direct import directories, nodes
from tests.conformance.suites.direct.judging import (
    breaches,
    broken_rules,
    judge_all,
    judge_directory,
    judge_driver_at,
    judge_node,
    judge_port,
)
from tests.direct.rig import Directory

ROLES = {"directory": (directories, judge_directory), "node": (nodes, judge_node)}
each_role = pytest.mark.parametrize(("variants", "judge"), ROLES.values(), ids=ROLES)


def rule_of(shown_by):
    return shown_by.partition("/")[0]


def test_every_rule_has_a_case_and_a_fault_or_if_free_a_variant():
    assert {case.rule.id for case in (*DIRECTORY_SUITE.cases, *NODE_SUITE.cases)} == set(RULES)
    faulty = {rule_of(it) for _, it in (*directories.FAULTY.values(), *nodes.FAULTY.values())}
    assert faulty == {rule.id for rule in RULES.values() if rule.level != "FREE"}
    for rule in set(RULES) - faulty:
        assert any(rule in (it.__doc__ or "") for it in directories.LEGAL.values())


def test_case_ids_are_stable():
    """Users keep them in files of known failures."""
    listed = Path(__file__).with_name("case_ids.txt").read_text().split()
    assert sorted(listed) == sorted(it.id for it in (*DIRECTORY_SUITE.cases, *NODE_SUITE.cases))


@each_role
def test_each_fault_is_caught_under_its_rule_and_no_other(variants, judge):
    reports = judge_all(judge, variants.FAULTY, timeout=2, strict=True)
    found = {name: (broken_rules(it), it.exit_code) for name, it in reports.items()}
    assert found == {name: ({rule_of(it)}, 1) for name, (_, it) in variants.FAULTY.items()}


def expect_no_accusation(judge, kinds):
    for name, report in judge_all(judge, {it.__name__: [it] for it in kinds}, strict=True).items():
        assert (breaches(report), report.exit_code) == ({}, 0), name
        assert report.summary["pass"] > 0.8 * len(report.results), name


def test_legal_directories_are_not_accused():
    class Unhurried(directories.Slow, directories.SplitsAndJoins, directories.CoversMore):
        pass

    class Wary(directories.AnswersForOneUse, directories.RelaysEveryNode):
        pass

    expect_no_accusation(judge_directory, [Unhurried, Wary])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [directories.Directory, *directories.LEGAL.values()])
def test_no_legal_choice_of_a_directory_is_accused_by_itself(kind):
    expect_no_accusation(judge_directory, [kind])


def test_legal_nodes_are_not_accused():
    expect_no_accusation(judge_node, nodes.LEGAL.values())


@each_role
def test_no_case_for_a_must_relies_on_a_should(variants, judge, request):
    rules = [it for it in RULES.values() if it.role == request.node.callspec.id]
    musts = [it.id for it in rules if it.level == "MUST"]
    report = asyncio.run(judge(variants.KeepsOnlyMusts, *musts, strict=True))
    assert (breaches(report), report.exit_code) == ({}, 0)


def test_our_directory_passes_strictly():
    with Directory() as ours:
        report = asyncio.run(judge_port(ours.port, strict=True))
    assert breaches(report) == {}
    assert report.conclusion == "PASS: the directory conforms in every case."


@pytest.mark.parametrize("driver", [Driver, AsyncDriver])
def test_our_nodes_pass_strictly(driver):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                driver(f"127.0.0.1:{int(self.rfile.readline())}", self.say).serve(self.rfile)

        def say(self, line):
            with contextlib.suppress(OSError, ValueError):  # the case is over
                self.wfile.write(line.encode())

    class Server(socketserver.ThreadingTCPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            report = asyncio.run(judge_driver_at(server.server_address[1], strict=True))
        finally:
            server.shutdown()
    assert breaches(report) == {}
    assert report.conclusion == "PASS: the node conforms in every case."
