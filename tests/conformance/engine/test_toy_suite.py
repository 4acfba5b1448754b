"""The engine and the reports serve a protocol that they have never heard of."""

import asyncio
import contextlib
import json
import shlex
import sys
from enum import IntEnum
from pathlib import Path

from tbus.common.address import Address
from tbus.conformance.engine.case import Registry, Stage
from tbus.conformance.engine.harness import Harness
from tbus.conformance.engine.outcome import Breach, Details
from tbus.conformance.engine.run import check
from tbus.conformance.engine.selection import select
from tbus.conformance.engine.server_run import ServerRun
from tbus.conformance.engine.settings import Settings
from tbus.conformance.engine.specification import Specification
from tbus.conformance.engine.suite import ServerSuite
from tbus.conformance.reports import terminal
from tbus.conformance.reports.explain import explanation
from tbus.conformance.reports.outputs import Outputs
from tbus.conformance.transport.decoder import Decoder, Step
from tbus.conformance.transport.trace import Endpoints, EventKind
from tbus.spec.rules import Level, Rule

TEXTS = {"SAY-1": "Text comes back in capitals.", "BAD-1": "An unknown verb gets `WHAT`."}
RULES = {
    name: Rule(id=name, level=Level.MUST, role="server", section="Lines", title=text, text=text)
    for name, text in TEXTS.items()
}
SHOUT = Specification(name="Shout", command="shout-conform", rules=RULES)
Feature = IntEnum("Feature", ["CONNECT"])
registry = Registry(RULES)


class Lines(Decoder):
    def steps(self, event):
        yield Step(event, event.data, event.data)

    def describe(self, packet):
        return packet.decode().strip()


class Caller(Harness):
    def __init__(self, target, case=None, careful=False):
        super().__init__(target, Lines(), careful=careful)
        self._writers = contextlib.ExitStack()

    async def expect(self, line, answer):
        reader, writer = await asyncio.open_connection(*self.target.address)
        self._writers.callback(writer.close)
        ends = Endpoints("caller", Address(*writer.get_extra_info("sockname")), self.target.address)
        self.trace.add(ends, EventKind.OPENED)
        self.trace.add(ends, EventKind.SENT, line)
        writer.write(line)
        got = await asyncio.wait_for(reader.readline(), self.target.timeout)
        self.trace.add(ends, EventKind.RECEIVED, got)
        if got != answer:
            raise Breach(*map(self.decoder.describe, (answer, got)), sent=line, got=got)

    def close(self):
        self._writers.close()


async def is_alive(target):
    with contextlib.closing(Caller(target)) as caller, contextlib.suppress(OSError, Breach):
        await caller.expect(b"SAY a\n", b"HEAR A\n")
        return True
    return False


@registry.case("SAY-1", proves=Feature.CONNECT)
async def one_word(caller):
    """A word comes back."""
    await caller.expect(b"SAY hi\n", b"HEAR HI\n")


@registry.case("SAY-1", each={"spaces": b"a b", "digits": b"r2d2", "signs": b"+-"})
async def texts(caller, text):
    """Any text comes back."""
    await caller.expect(b"SAY %s\n" % text, b"HEAR %s\n" % text.upper())


@registry.case("BAD-1", stage=Stage.HOSTILE)
async def unknown_verb(caller):
    """The server refuses it."""
    await caller.expect(b"SING la\n", b"WHAT\n")


SUITE = ServerSuite(
    specification=SHOUT,
    role="server",
    cases=registry.cases(),
    examine=ServerRun.examine,
    handshake=Feature.CONNECT,
    new_harness=Caller,
    is_alive=is_alive,
    survival_rule="BAD-1",
    service_rule="SAY-1",
)


def test_a_toy_suite_goes_from_selection_to_every_report(tmp_path, capsys):
    server = shlex.join([sys.executable, str(Path(__file__).with_name("shout_server.py"))])
    chosen = select(SUITE, only=["SAY-1/texts", "BAD"], skip=["SAY-1/texts.signs"])
    settings = Settings(
        program=SHOUT.command, spawn=f"{server} {{port}}", keep_exchanges=True, **vars(chosen)
    )
    paths = {name: tmp_path / name for name in ("json_report", "junit", "html", "pcap")}
    with Outputs(paths, SHOUT, role=SUITE.role, target=server, details=Details()) as outputs:
        outputs.write(report := asyncio.run(check(SUITE, settings)))
    terminal.show(report)

    document = json.loads(paths["json_report"].read_text())
    assert {case["id"]: case["verdict"] for case in document["cases"]} == {
        "SAY-1/texts.spaces": "pass",
        "SAY-1/texts.digits": "fail",
        "SAY-1/texts.signs": "skip",
        "BAD-1/unknown-verb": "pass",
    }
    assert document["conclusion"] == "FAIL: the server breaks SAY-1."
    failure = document["cases"][1]
    assert [it["text"] for it in failure["exchange"] if it["marked"]] == ["SAY r2d2", "HEAR RD"]
    assert "rerun_note" not in failure  # so it has failed on a fresh server too
    assert b"HEAR RD\n" in paths.pop("pcap").read_bytes()

    texts = [capsys.readouterr().out, *(path.read_text("utf-8") for path in paths.values())]
    for text in texts:
        assert "HEAR RD" in text and "shout-conform --spawn" in text
    texts.append("\n".join(explanation("say-1", SHOUT, lambda role: SUITE)))
    assert "SAY-1/texts (3 forms)" in texts[-1]
    for text in texts:
        # The checkout's own path may hold any word.
        words = text.replace(sys.executable, "").replace(str(Path(__file__).parent), "").lower()
        assert [it for it in ("tbus", "broker", "dialect", "connack", "mesh") if it in words] == []
