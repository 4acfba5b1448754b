"""Correct clients pass, each fault is caught under its rule, and a bad driver ends the run."""

import asyncio
import json
from xml.etree import ElementTree

import pytest
from scapy.utils import RawPcapReader

from tbus.common.errors import CannotDo
from tbus.conformance.engine import selection
from tbus.conformance.engine.run import check
from tbus.conformance.reports import html, json_report, junit, pcap, terminal
from tbus.conformance.suites.tbus.client.cases import CASES
from tbus.conformance.suites.tbus.client_suite import CLIENT_SUITE
from tbus.conformance.suites.tbus.settings import TBusSettings
from tests.clients.listing import CORRECT, FAULTS, RULE_OF, command_for
from tests.conformance.running import breaches

HANDSHAKE = "CLI-1/connect-comes-first"
WHOLE = "Client", "Published"
GREET = """echo '{"driver": 1}'"""
NO_DRIVERS = {
    "echo no such module >&2; exit 4": "exited with status 4 .*no such module",
    "sleep 60": "did not print .* within 2 s",
    "yes": "flooded its stdout",
    """echo '{"driver": 2}'; sleep 60""": "speaks driver version '2'",
}


async def judge(command, *names, **settings):
    chosen = selection.chosen(CLIENT_SUITE, names, "--only") if names else CASES
    selected = [case for case in CASES if case in chosen]
    asked = TBusSettings(client=command, selected=selected, keep_exchanges=True, **settings)
    return await check(CLIENT_SUITE, asked)


def judge_all(jobs):
    async def run():
        return await asyncio.gather(*jobs.values(), return_exceptions=True)

    return dict(zip(jobs, asyncio.run(run()), strict=True))


def test_correct_clients_draw_no_failure_or_warning():
    """Two of them in every case, and the other variants under their own rules."""
    rules = {name: [] if name in WHOLE else [RULE_OF[name]] for name in CORRECT}
    reports = judge_all(
        {name: judge(command_for(name), *rules[name], strict=True) for name in CORRECT}
    )
    for name, report in reports.items():
        assert (breaches(report), report.exit_code) == ({}, 0), name
    for name in WHOLE:
        assert reports[name].conclusion == "PASS: the client conforms in every case.", name

    def seen(name, case_id):
        return next(each.observed for each in reports[name].results if each.case.id == case_id)

    assert "none came in a BULK" in seen("Client", "CLI-6/burst-with-bulking.on")
    assert "none" not in seen("Published", "CLI-6/burst-with-bulking.on")
    assert seen("Client", "CLI-7/flush").startswith("sends no")
    assert seen("Flushes", "CLI-7/flush").startswith("flushes")
    assert seen("Client", "CLI-8/redials").startswith("does not dial")
    assert seen("Redials", "CLI-8/redials").startswith("dials again")


def test_each_fault_is_caught_under_its_rule():
    reports = judge_all({name: judge(command_for(name), case) for name, case in FAULTS.items()})
    broken = {name: [r[0] for r in breaches(report).values()] for name, report in reports.items()}
    assert broken == {name: [RULE_OF[name]] for name in FAULTS}


def test_one_fault_blocks_what_depends_on_it():
    names = "CLI-3/any-packet-id", "CLI-3/priority-is-kept", "CLI-5/bulk-of-every-kind"
    report = asyncio.run(judge(command_for("OmitsDestination"), *names))
    (root,) = breaches(report)
    assert [result.blocked_by for result in report.results] == [None, root, root, root]


def test_a_command_that_is_no_driver_names_the_cause():
    errors = judge_all({command: judge(command, wait=2) for command in NO_DRIVERS})
    for command, cause in NO_DRIVERS.items():
        with pytest.raises(CannotDo, match=cause):
            raise errors[command]


def test_an_unruly_driver_cannot_hang_the_run():
    hangs, floods, chatters = judge_all(
        {
            "hangs": judge(f"{GREET}; sleep 60", timeout=0.5),
            "floods": judge(f"{GREET}; read line; yes"),
            "chatters": judge(f"echo banner; echo [1]; {command_for('Client')}", HANDSHAKE),
        }
    ).values()
    assert (list(breaches(hangs)), hangs.summary["skip"]) == ([HANDSHAKE], len(CASES) - 1)
    assert (floods.exit_code, floods.unfinished) == (2, "the driver flooded its stdout")
    assert chatters.exit_code == 0
    assert "'banner'" in chatters.notes[0]


def test_every_report_speaks_of_the_client(tmp_path, capsys):
    name = "CrashesOnUnknownResponse"
    report = asyncio.run(judge(command_for(name), FAULTS[name], strict=True))
    terminal.show(report)
    for module in html, json_report, junit, pcap:
        module.write(report, tmp_path / module.__name__)
    page, document, xml = ((tmp_path / m.__name__).read_text() for m in (html, json_report, junit))
    for text in capsys.readouterr().out, page, document, xml:
        for words in "client breaks CLI-5", "exited with status 3", "no such request", "await":
            assert words in text
        assert "the broker breaks" not in text and "\x1b" not in text
    assert "request <b>" not in page
    assert ElementTree.fromstring(xml).get("failures") == "1"
    assert "no such request" in json.loads(document)["client_stderr"]
    with RawPcapReader(str(tmp_path / pcap.__name__)) as capture:
        frames = b"".join(frame for frame, _ in capture)
    assert b"stray" in frames and b'"op"' not in frames
