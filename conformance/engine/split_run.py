"""With --spawn, the repetitions run beside the rest: in a second process on a second server.

A case and its server mostly take turns, so one run keeps only one core busy. Each half is a whole
run, with its own prerequisites and reruns, and only their reports are joined.
"""

import asyncio
import contextlib
import io
import multiprocessing
import os
import pickle
from dataclasses import replace
from functools import cached_property
from multiprocessing.connection import Connection
from typing import Any

from tbus.common.errors import CannotDo
from tbus.spec.rules import Rule

from .case import Case
from .command_line import run_interruptibly
from .conclusion import conclude
from .outcome import Report
from .run import check
from .settings import Settings
from .signals import INTERRUPTED
from .specification import Specification
from .suite import Progress, Suite

_SPECIFICATION = "specification"


class SplitRun:
    """Make it before any thread or event loop starts, as it forks."""

    def __init__(self, suite: Suite, settings: Settings) -> None:
        self._suite, self._settings = suite, settings
        self._counts = [(0, 0), (0, 0)]
        self._halves = _halves(suite, settings)
        if self._halves:
            context = multiprocessing.get_context("fork")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=self._serve, args=(self._halves[1], theirs))
            self._process.start()
            theirs.close()

    def close(self) -> None:
        if self._halves:
            self._pipe.close()
            self._process.terminate()
            self._process.join()

    async def check(self, progress: Progress) -> Report:
        suite, settings = self._suite, self._settings
        if not self._halves:
            return await check(suite, settings, progress)
        first, second = self._halves
        is_started = False

        def tell(half: int, done: int, total: int, case: str) -> None:
            nonlocal is_started
            self._counts[half] = done, total
            progress(sum(n for n, _ in self._counts), sum(n for _, n in self._counts), case)
            if not is_started:  # only now, in case the command cannot run twice at once
                is_started = True
                with contextlib.suppress(OSError):
                    self._pipe.send_bytes(b"go")

        other = asyncio.create_task(self._receive(lambda *step: tell(1, *step)))
        try:
            report = await suite.examine(suite, first, lambda *step: tell(0, *step))
            if report.is_interrupted:
                self._process.terminate()
            try:
                theirs = await asyncio.shield(other)
            except asyncio.CancelledError:
                self._process.terminate()
                theirs, report.unfinished = await other, report.unfinished or INTERRUPTED
        finally:
            other.cancel()
        if theirs is None and not report.is_interrupted:
            try:
                theirs = await suite.examine(suite, second, lambda *step: tell(1, *step))
            except CannotDo as error:
                report.unfinished = report.unfinished or f"the repetitions could not run: {error}"
        if theirs:
            _join(report, theirs, suite)
        conclude(report, settings)
        return report

    async def _receive(self, progress: Progress) -> Report | None:
        """None if the other process could not do its half."""
        with contextlib.suppress(EOFError, OSError):
            while True:
                await _readable(self._pipe)
                message = _Unpickler(self._pipe.recv_bytes(), self._suite).load()
                if isinstance(message, Report):
                    return message
                progress(*message)
        return None

    def _serve(self, settings: Settings, pipe: Connection) -> None:
        self._pipe.close()

        def send(message: object) -> None:
            _Pickler(data := io.BytesIO()).dump(message)
            pipe.send_bytes(data.getvalue())

        async def job() -> Report:
            await _readable(pipe)
            pipe.recv_bytes()
            return await self._suite.examine(self._suite, settings, lambda *step: send(step))

        # OSError and EOFError: the first process has gone.
        with contextlib.suppress(CannotDo, OSError, EOFError):
            send(run_interruptibly(job()))


async def _readable(pipe: Connection) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor := pipe.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(descriptor)


def _halves(suite: Suite, settings: Settings) -> tuple[Settings, Settings] | None:
    if not settings.spawn or settings.jobs or settings.after or (os.cpu_count() or 1) < 2:
        return None
    repeats = {bool(case.repeats) for case in suite.plan(suite.cases, settings).cases}
    if len(repeats) < 2:
        return None
    first = [case for case in settings.selected if not case.repeats]
    second = [case for case in settings.selected if case.repeats or case.id == suite.all_packets]
    return replace(settings, selected=first), replace(settings, selected=second, if_offered=[])


def _join(report: Report, other: Report, suite: Suite) -> None:
    results = {result.case: result for result in report.results}
    for result in other.results:
        ours = results.get(result.case)
        if ours is None or (result.is_breach and not ours.is_breach):
            results[result.case] = result
    report.results = [results[case] for case in suite.cases if case in results]
    ended = other.started.timestamp() + other.seconds - report.started.timestamp()
    report.seconds = max(report.seconds, ended)
    report.notes = list(dict.fromkeys(report.notes + other.notes))
    report.objections = list(dict.fromkeys(report.objections + other.objections))
    report.unfinished = (
        other.unfinished if other.is_interrupted else report.unfinished or other.unfinished
    )
    report.details = report.details.joined(other.details)
    if other.stderr and other.stderr != report.stderr:
        report.stderr += f"\n--- the {report.role} of the repetitions ---\n{other.stderr}"


class _Pickler(pickle.Pickler):
    """Both processes have the cases and the rules, which are compared by identity."""

    def persistent_id(self, obj: Any) -> str | None:
        if isinstance(obj, Specification):
            return _SPECIFICATION
        return obj.id if isinstance(obj, Case | Rule) else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, suite: Suite) -> None:
        super().__init__(io.BytesIO(data))
        self._suite = suite

    @cached_property
    def _shared(self) -> dict[str, object]:
        specification, cases = self._suite.specification, self._suite.cases
        return {_SPECIFICATION: specification, **specification.rules, **{c.id: c for c in cases}}

    def persistent_load(self, pid: Any) -> object:
        return self._shared[pid]
