"""The command with --protocol direct: its flags, its reports, and what it takes for a directory."""

import asyncio
import contextlib
import json
import socket

import pytest

from tbus.common.cli import application
from tbus.common.errors import CannotDo
from tbus.conformance.cli import conform
from tbus.conformance.reports import html, json_report, junit, pcap, terminal
from tests.conformance.suites.direct import directories, nodes
from tests.conformance.suites.direct.judging import (
    breaches,
    judge_directory,
    judge_node,
    judge_port,
)
from tests.conformance.suites.direct.plain_wire import encode, message


def command(*flags):
    """Gives the suite and the settings of the run, which does not take place."""
    arguments = ["--protocol", "direct", *flags]
    return application(conform)(arguments, standalone_mode=False, obj=lambda *run: run[:2])


def test_an_address_judges_a_directory_and_a_driver_a_node():
    suite, settings = command("direct://localhost", "--published-only")
    assert (suite.role, settings.address) == ("directory", ("localhost", 5055))
    assert settings.command().endswith("localhost:5055 --protocol direct --published-only")
    assert command("--client", "driver {port}")[0].role == "node"


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ([], "give either the directory's ADDRESS or --spawn .* or else --client"),
        (["tbus://host"], "not an address.*direct://host:port"),
        (["host", "--cafile", "ca.pem"], "--cafile cannot go with --protocol direct"),
        (["host", "--user", "ann"], "--user cannot go with --protocol direct"),
        (["host", "--profile", "core"], "--profile cannot go with --protocol direct"),
        (["host", "--client", "x {port}"], "ADDRESS is for checking a directory"),
        (["--client", "driver"], "must contain {port}"),
        (["host", "--only", "NODE-1"], "is about nodes; use --client"),
        (["--client", "x {port}", "--only", "DIR"], "is about directories; drop --client"),
    ],
)
def test_a_wrong_flag_is_refused(flags, error):
    with pytest.raises(CannotDo, match=error):
        command(*flags)


def test_explain_and_list_know_both_roles(capsys):
    for flags in ["--explain", "dir-22"], ["--explain", "NODE-4"], ["--list", "--only", "NODE-8"]:
        assert command(*flags) == 0
    printed = capsys.readouterr().out
    for words in "DIR-22/own-cache-comes-first", "NODE-4/relay-is-", "NODE-8/topic-must-match\t":
        assert words in printed


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (None, "no directory answers .* let 1 s pass"),
        (b"", "no directory answers .* closed the connection"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "no directory answers .* sent something else"),
        (encode(message("ClientHello", version=1, self_id="")), "sent something else"),
        (encode(message("Error", text="full\x1b[2J")), r"refuses the suite: Error .*full\\x1b"),
    ],
)
def test_what_is_no_directory_gets_no_verdict(reply, why):
    async def answer(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            await reader.read(-1 if reply is None else 100)
            writer.write(reply or b"")

    async def run():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            await judge_port(server.sockets[0].getsockname()[1], timeout=1)

    with pytest.raises(CannotDo, match=why):
        asyncio.run(run())


def test_a_closed_port_gets_no_verdict():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(CannotDo, match=r"cannot connect .* refused"):
            asyncio.run(judge_port(held.getsockname()[1]))


def test_a_gentle_run_keeps_to_its_own_topics_and_shows_no_other_user():
    class InUse(directories.CoversEverything):
        def __init__(self):
            super().__init__()
            owner = type("Owner", (), {"self_id": "other"})
            for topic in ("*",), ("private", "x"):
                values = {"sub_id": 1, "priority": 9, "remote": ("127.0.0.1", 0), "timer": None}
                self.table.append(
                    message("Subscribe", topic=topic, node=owner, request=True, **values)
                )

        async def Subscribe(self, node, asked):
            firsts.add(asked.topic[0][:3])
            await super().Subscribe(node, asked)

    firsts, rules = set(), ("DIR-18", "DIR-22", "DIR-24", "DIR-25", "DIR-26")
    report = asyncio.run(judge_directory(InUse, *rules, disruptive=False, keep_exchanges=True))
    assert (breaches(report), report.exit_code, firsts) == ({}, 0, {"tbc"})
    events = [event for it in report.results if it.trace for event in it.trace.events]
    assert events and not any(b"private" in event.data for event in events)


@pytest.mark.parametrize(
    ("judge", "kind", "rule", "role"),
    [
        (judge_directory, directories.NeedsNoListen, "DIR-9", "directory"),
        (judge_node, nodes.RefusesWithoutTheFlag, "NODE-7", "node"),
    ],
)
def test_every_report_names_the_role_and_shows_the_messages(
    judge, kind, rule, role, tmp_path, capsys
):
    report = asyncio.run(judge(kind, rule, keep_exchanges=True))
    terminal.show(report)
    for module in html, json_report, junit, pcap:
        module.write(report, tmp_path / module.__name__)
    page, document, xml = ((tmp_path / m.__name__).read_text() for m in (html, json_report, junit))
    for text in capsys.readouterr().out, page, document, xml:
        assert f"{role} breaks {rule}" in text and "--protocol direct" in text
        assert ("SubAck sub_id=7" if role == "directory" else "NoReply error corr_id=77") in text
    assert json.loads(document)["role"] == role
    assert ">ClientHello<" in page and "broker" not in page.replace("broker-closed", "")
