"""A run of the suite in a process of its own, and its results in pytest's terms.

The engine runs cases side by side, tries doubtful ones again and shares out blame. So the chosen
cases are one run, as in `tbus conform`, and each item then only reports its part of it.
"""

import multiprocessing
import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from threading import Thread

from tbus.common.errors import CannotDo
from tbus.common.text import printable
from tbus.conformance.engine.command_line import run_interruptibly
from tbus.conformance.engine.outcome import Report, Result, SkipCause, Verdict
from tbus.conformance.engine.settings import Settings
from tbus.conformance.engine.split_run import SplitRun
from tbus.conformance.engine.suite import Suite
from tbus.conformance.reports import failure_text, terminal, wording
from tbus.conformance.reports.by_rule import blocked_by_root, fails_the_run
from tbus.conformance.reports.outputs import Outputs

from .items import Outcome
from .own_cases import BROKEN, EXPECTED, OWN_RULE

_WIDTH = 100


@dataclass(frozen=True)
class Outcomes:
    by_id: dict[str, Outcome] = field(default_factory=dict)
    summary: str = ""
    # Why the run fails, or has no verdict, although no chosen case says so.
    objection: str = ""
    unfinished: str = ""
    stderr: str = ""


def run(suite: Suite, settings: Settings, outputs: Outputs, reruns: Mapping[str, str]) -> Outcomes:
    """`reruns` has, by id, the commands that repeat the user's own cases."""

    def in_child(pipe: Connection) -> None:
        ours.close()
        Thread(target=_end_with_pytest, daemon=True).start()
        try:
            with outputs:
                with closing(SplitRun(suite, settings)) as split, terminal.progress_bar() as bar:
                    report = run_interruptibly(split.check(bar))
                for result in report.results:
                    result.rerun = result.rerun and reruns.get(result.case.id, result.rerun)
                outputs.write(report)
            found = _outcomes(report, settings)
        except CannotDo as error:
            found = Outcomes(unfinished=str(error))
        with suppress(BrokenPipeError):  # pytest was interrupted
            pipe.send(found)

    # A fork has the user's cases, and keeps the engine's signal handlers away from pytest.
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=in_child, args=(theirs,))
    process.start()
    theirs.close()
    try:
        outcomes: Outcomes = ours.recv()
    except EOFError:
        return Outcomes(unfinished="the suite's process ended without a result")
    except BaseException:
        ours.close()
        process.terminate()
        raise
    finally:
        process.join()
    return outcomes


def _end_with_pytest() -> None:
    """If pytest is killed, stop the run and the brokers that it has spawned."""
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel])
        os.kill(os.getpid(), signal.SIGTERM)


def _outcomes(report: Report, settings: Settings) -> Outcomes:
    blocked = blocked_by_root(report)
    by_id = {
        result.case.id: _outcome(result, report, len(blocked.get(result.case.id, [])))
        for result in report.results
    }
    chosen = {case.id for case in (*settings.selected, *settings.if_offered)}
    # A prerequisite runs although nobody chose it, and its failure blocks those who did.
    roots = [it.text for name, it in by_id.items() if it.kind == "fail" and name not in chosen]
    return Outcomes(
        by_id=by_id,
        summary="\n".join(filter(None, [wording.depth(report), *report.notes, report.conclusion])),
        objection="\n\n".join([*report.objections, *roots]),
        unfinished=report.unfinished if _has_tried(report) else "",
        stderr="\n".join(wording.printable_lines(report.stderr)),
    )


def _has_tried(report: Report) -> bool:
    """To pytest, a run in which every case chose to be skipped has not gone wrong."""
    return any(result.skip_cause is not SkipCause.LEFT_OUT for result in report.results)


def _outcome(result: Result, report: Report, blocked: int) -> Outcome:
    if result.verdict is Verdict.SKIP:
        if result.reason.startswith(EXPECTED):
            return Outcome("known", result.reason.removeprefix(EXPECTED), result.seconds)
        is_broken = result.reason.startswith(BROKEN)
        return Outcome("fail" if is_broken else "skip", result.reason, result.seconds)
    if not result.is_breach:
        return Outcome("pass", result.observed, result.seconds)
    message = f"{result.rule.id}: expected {result.expected}; got {result.observed}"
    lines = [printable(message)]
    if fails_the_run(result, report):
        lines += ["", *_details(result, report, blocked)]
        return Outcome("fail", "\n".join(lines), result.seconds)
    return Outcome("known" if result.known else "warn", lines[0], result.seconds)


def _details(result: Result, report: Report, blocked: int) -> Iterator[str]:
    for row in failure_text.rows(report, result, blocked, _WIDTH, in_full=False):
        if result.rule is not OWN_RULE or row.label.strip() not in ("Rule", "Page"):
            yield row.label + row.text
    yield from wording.marks_in(report, [result])
