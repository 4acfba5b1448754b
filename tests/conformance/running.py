"""Starting brokers and running the suite on them, as a command or in this process."""

import asyncio
import contextlib
import json
import shlex
import socket
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from tbus.common.cli import Exit
from tbus.common.errors import CannotDo
from tbus.conformance.engine import selection
from tbus.conformance.engine.run import check
from tbus.conformance.suites.tbus.broker import CASES
from tbus.conformance.suites.tbus.broker_suite import BROKER_SUITE
from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.conformance.transport.spawn import free_port

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[2]
BROKERS = ROOT / "tests" / "brokers"
REFERENCE = f"{shlex.quote(str(BIN / 'tbus-broker'))} --port {{port}}"


def command_for(name):
    """The --spawn command of a broker of the catalog."""
    return f"{shlex.join([sys.executable, str(BROKERS / 'run.py'), name])} --port {{port}}"


def proxy_to(address, jitter_ms, seed=1):
    words = [sys.executable, str(BROKERS / "proxy.py"), "--to", address.rpartition(":")[2]]
    return f"{shlex.join(words)} --jitter-ms {jitter_ms} --seed {seed} --port {{port}}"


@contextlib.contextmanager
def serving(command, *flags, port=None):
    """Run a `{port}` command, and give its address."""
    port = port or free_port()
    words = [*shlex.split(command.replace("{port}", str(port))), *flags]
    # The broker opens a port for sessions a moment after its main one.
    ports = [port, *(int(it) for flag, it in pairwise(words) if flag == "--retcp-port")]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 30
            while not all(map(_is_listening, filter(None, ports))):
                assert process.poll() is None and time.monotonic() < deadline, words
                time.sleep(0.02)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Conform:
    """One tbus-conform process. `finish` waits for it and reads its JSON report."""

    def __init__(self, folder, *arguments):
        self.path = folder / f"report-{time.monotonic_ns()}.json"
        self.process = subprocess.Popen(
            [BIN / "tbus-conform", *map(str, arguments), "--json", self.path],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, seconds=900):
        try:
            self.out, self.err = self.process.communicate(timeout=seconds)
        finally:
            self.process.terminate()
        assert "Traceback" not in self.err, self.err
        self.code = self.process.returncode
        self.report = json.loads(self.path.read_text()) if self.path.exists() else None
        return self

    def cases(self, *verdicts):
        return [case for case in self.report["cases"] if case["verdict"] in verdicts]

    @property
    def verdicts(self):
        return {case["id"]: case["verdict"] for case in self.report["cases"]}

    @property
    def broken_rules(self):
        return {case["rule"] for case in self.cases("fail", "warn")}


def conform(folder, *arguments):
    return Conform(folder, *arguments).finish()


def written_cases(*names):
    """The ids of the cases that these names select, without the sweeps, which take longer."""
    chosen = selection.chosen(BROKER_SUITE, names, "--only")
    return [case.id for case in CASES if case in chosen and not is_sweep(case)]


def is_sweep(case):
    return ".sweeps." in case.script.__module__


def only(*names):
    return [word for name in names for word in ("--only", name)]


def judge_all(jobs, *, at_once, **settings):
    """The report for each `key: (command, names to select)`, from runs in this one process.

    So many runs can starve each other. One that reaches no verdict is repeated, alone.
    """
    settings.setdefault("tries_fresh_servers", False)

    async def judge(command, names):
        chosen = selection.chosen(BROKER_SUITE, names, "--only") if names else set(CASES)
        selected = [case for case in CASES if case in chosen]
        asked = TBusSettings(spawn=command, disruptive=True, selected=selected, **settings)
        return await check(BROKER_SUITE, asked)

    async def verdict_if_any(slots, job):
        async with slots:
            with contextlib.suppress(CannotDo):
                report = await judge(*job)
                return None if report.exit_code == Exit.NOT_DONE else report

    async def run():
        slots = asyncio.Semaphore(at_once)
        first = await asyncio.gather(*(verdict_if_any(slots, job) for job in jobs.values()))
        return {
            key: report or await judge(*jobs[key]) for key, report in zip(jobs, first, strict=True)
        }

    return asyncio.run(run())


def breaches(report):
    return {
        result.case.id: (result.rule.id, result.verdict.value, result.expected, result.observed)
        for result in report.results
        if result.is_breach
    }


def odd_broker(name):
    words = ["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "tests.conformance.odd_brokers"]
    return f"{shlex.join([*words, name])} --port {{port}}"
