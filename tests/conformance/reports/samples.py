"""A real run, and the reports that can be made from it."""

import asyncio
import shlex
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

from tbus.codec import wire
from tbus.common.address import Address
from tbus.conformance.engine.blame import blocked
from tbus.conformance.engine.conclusion import conclude
from tbus.conformance.engine.excerpt import write_lines
from tbus.conformance.engine.run import check
from tbus.conformance.suites.tbus.broker import CASES
from tbus.conformance.suites.tbus.broker_suite import BROKER_SUITE
from tbus.conformance.suites.tbus.harness.decoder import TBusDecoder
from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.conformance.transport.trace import Endpoints, EventKind, Trace

MARKUP = "</pre></title></text><script>alert(1)</script><img src=x onerror=alert(1)>]]>&amp;[red]"
CONTROLS = "\x00\x07\x1b[2J\x9b\r\u202e\ufffe\udc80"
SPELLED_OUT = r"\x00\x07\x1b[2J\x9b\r\u202e\ufffe\udc80"
HOSTILE = f"\"'{MARKUP}{CONTROLS}"
HARMLESS = "\U0001f469\u200d\U0001f52c/\u0645\u06cc\u200c\u0631\u0648\u0645/a\u3000b"


def spawn_command(broker):
    script = Path(__file__).parents[2] / "brokers" / "run.py"
    return shlex.join([sys.executable, str(script), broker]) + " --port {port}"


@cache
def _real_run():
    settings = TBusSettings(
        spawn=spawn_command("wildcard-crosses-level"),
        selected=[c for c in CASES if c.rule.id in ("SUB-3", "SUB-4", "SUB-5", "SUB-9", "MESH-1")],
        skipped={case for case in CASES if case.rule.id == "SUB-4"},
        disruptive=True,
        keep_exchanges=True,
    )
    return asyncio.run(check(BROKER_SUITE, settings))


def failing():
    """It breaks SUB-3, which is made to block SUB-5; SUB-4 is skipped, and SUB-9 is FREE."""
    run = _real_run()
    root = breaches(run)[0].case
    results = [blocked(r.case, root) if r.rule.id == "SUB-5" else replace(r) for r in run.results]
    return replace(run, results=results, notes=[], objections=[])


def breaches(report):
    return [result for result in report.results if result.is_breach]


def concluded(report, **flags):
    report.strict, report.exit_code = flags.get("strict", False), 0
    conclude(report, TBusSettings(selected=[result.case for result in report.results], **flags))
    return report


def hostile():
    """Markup and control characters wherever a broker or a user has a say."""
    report = failing()
    report.target = report.unfinished = HOSTILE
    report.conclusion = f"FAIL: {HOSTILE}"
    report.stderr = f"first line\n{HOSTILE}\n"
    report.notes, report.objections = [HOSTILE], [f"also {HOSTILE}"]
    for result in report.results:
        result.observed = result.observed and HOSTILE
        result.reason = result.reason and HOSTILE
    codec = wire.CODEC
    ends = Endpoints(HOSTILE, Address("::1", 40000), Address("::1", 5035))
    packet = wire.Publish(topic="<script>\x1b[2J", payload=b"</svg>\x00\xff")
    trace = Trace()
    trace.add(ends, EventKind.OPENED)
    trace.add(ends, EventKind.RECEIVED, codec.encode(packet))
    write_lines(trace, TBusDecoder(codec), "broker")
    for result in breaches(report):
        result.expected = result.rerun = HOSTILE
        result.trace = trace
    return report
