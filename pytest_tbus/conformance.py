"""The hooks that `--tbus-conform` adds: it collects the suite, and runs the chosen cases once."""

import fcntl
import os
import pickle
import shlex
from collections.abc import Collection, Generator
from dataclasses import replace
from pathlib import Path

import pytest
import typer

from tbus.common.cli import application
from tbus.common.errors import CannotDo
from tbus.common.text import printable
from tbus.conformance.cli import conform
from tbus.conformance.engine.case import Case
from tbus.conformance.engine.settings import Settings
from tbus.conformance.engine.suite import Suite
from tbus.conformance.reports.outputs import Outputs
from tbus.conformance.suites.tbus.registry import REGISTRY
from tbus.conformance.suites.tbus.specification import TBUS

from . import outcomes
from .items import FOUND, SUITE_NAME, CaseItem, Outcome, SuiteCollector
from .outcomes import Outcomes
from .own_cases import guarded

_SUMMARY = "tbus_verdict"


class Conformance:
    def __init__(self, target: str | None, flags: str) -> None:
        self._suite, self._settings, self._outputs = _parse(target, flags)
        self._outcomes: Outcomes | None = None
        self._last: pytest.Item | None = None
        self._summary = ""
        self._named: list[str] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        """Take the ids of the suite's items from the arguments: pytest would look for a file."""
        given, prefix = session.config.args, f"{SUITE_NAME}::"
        self._named = [each.removeprefix(prefix) for each in given if each.startswith(prefix)]
        session.config.args = [each for each in given if not each.startswith(prefix)]
        return (yield)

    # First, so that -k, -m and --lf see these items.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        collected = session.config.stash.get(FOUND, set())
        offered = {case.id: case for case in self._offered() if case not in collected}
        if unknown := [name for name in self._named if name not in offered]:
            raise pytest.UsageError(f"not found: {SUITE_NAME}::{printable(unknown[0])}")
        if self._named or not all("::" in argument for argument in session.config.args or [""]):
            cases = [offered[name] for name in dict.fromkeys(self._named or offered)]
            suite = SuiteCollector.from_parent(
                session,
                name=SUITE_NAME,
                nodeid=SUITE_NAME,
                path=session.path / SUITE_NAME,
                cases=cases,
            )
            items.extend(session.genitems(suite))
        return (yield)

    def _offered(self) -> list[Case]:
        """The suite's cases, and the user's in modules that pytest does not collect."""
        wanted = {*self._settings.selected, *self._settings.if_offered}
        others = [case for case in REGISTRY.cases() if _is_own(case) and self._fits(case)]
        return [
            *(case for case in self._suite.cases if case in wanted),
            *(case for case in others if case not in self._suite.cases),
        ]

    # Outermost, so that no plug-in's time limit for one test is applied to the whole run.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if isinstance(item, CaseItem) and self._outcomes is None:
            self._outcomes = self._run_once(item.session)
        return (yield)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not isinstance(item, CaseItem) or self._outcomes is None:
            return
        found = self._outcomes
        if found.unfinished and not found.by_id:
            item.session.shouldstop = f"{SUITE_NAME}: {printable(found.unfinished)}"
            pytest.fail(item.session.shouldstop, pytrace=False)
        item.outcome = found.by_id.get(item.case.id) or Outcome("skip", self._why_not(item.case))
        if item.outcome.kind == "fail" and found.stderr:
            item.add_report_section("call", f"stderr of the {self._suite.role}", found.stderr)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        yield
        if item is self._last and (found := self._outcomes) and found.by_id:
            item.user_properties.append((_SUMMARY, found.summary))
            if found.unfinished:
                item.session.shouldstop = f"{SUITE_NAME}: {printable(found.unfinished)}"
            if problem := found.objection or found.unfinished:
                pytest.fail(f"The run as a whole fails.\n\n{problem}", pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem) and report.when == "call":
            report.duration = item.outcome.seconds
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # By way of a report, because with pytest-xdist another process has run the suite.
        self._summary = str(dict(report.user_properties).get(_SUMMARY, self._summary))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._summary:
            terminalreporter.section(SUITE_NAME)
            for line in self._summary.splitlines():
                terminalreporter.line(printable(line))

    def _run_once(self, session: pytest.Session) -> Outcomes:
        """Of the workers of pytest-xdist, the first to get here runs every worker's cases."""
        items = [item for item in session.items if isinstance(item, CaseItem)]
        self._last = items[-1]
        worker = getattr(session.config, "workerinput", None)
        if worker is None:
            return self._run(items)
        shared = Path(session.config.getoption("basetemp")).parent / f"tbus-{worker['testrunuid']}"
        with shared.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            if not (data := file.read()):
                file.write(data := pickle.dumps(self._run(items)))
        found: Outcomes = pickle.loads(data)
        return found

    def _run(self, items: list[CaseItem]) -> Outcomes:
        chosen = {item.case: item for item in items if not _is_skipped(item)}
        own = {
            case: guarded(case)
            for case in (*self._suite.cases, *chosen)
            if _is_own(case) and self._fits(case)
        }
        settings = self._settings_for(chosen, own)
        if not settings.selected:
            return Outcomes()
        reruns = {case.id: _rerun(item) for case, item in chosen.items() if case in own}
        return outcomes.run(_with_own_cases(self._suite, own), settings, self._outputs, reruns)

    def _settings_for(self, chosen: Collection[Case], own: dict[Case, Case]) -> Settings:
        """`own` gives, for each case of the user's, the one that runs in its place."""
        ours = [case for case in self._suite.cases if case in chosen and case not in own]
        optional = set(self._settings.if_offered)
        selected = [case for case in ours if case not in optional]
        selected += [own[case] for case in chosen if case in own]
        if_offered = [case for case in ours if case in optional]
        if not selected:  # as with --only: who names just these, wants them
            selected, if_offered = if_offered, []
        return replace(self._settings, selected=selected, if_offered=if_offered)

    def _fits(self, case: Case) -> bool:
        return self._suite.specification.name == TBUS.name and case.rule.role == self._suite.role

    def _why_not(self, case: Case) -> str:
        if not self._fits(case):
            return f"it is for a TBus {case.rule.role}"
        return f"the {self._suite.role} does not list the extension {case.rule.extension}"


def _parse(target: str | None, flags: str) -> tuple[Suite, Settings, Outputs]:
    """Has `tbus conform` read its command line, and stop before the run."""
    asked: list[tuple[Suite, Settings, Outputs]] = []
    subject = (
        [] if target is None else ["--spawn", target] if "{port}" in target else ["--", target]
    )
    try:
        arguments = [*shlex.split(flags), *subject]
        application(conform)(arguments, standalone_mode=False, obj=lambda *run: asked.append(run))
    except (CannotDo, ValueError) as error:
        raise pytest.UsageError(f"--tbus-conform: {printable(str(error))}") from None
    except typer.TyperException as error:
        raise pytest.UsageError(f"--tbus-options: {printable(error.format_message())}") from None
    if not asked:
        raise pytest.UsageError(f"--tbus-options: with {printable(flags)} no case is run")
    return asked[0]


def _with_own_cases(suite: Suite, own: dict[Case, Case]) -> Suite:
    cases = [*(case for case in suite.cases if case not in own), *own.values()]
    rules = {**suite.specification.rules, **{case.rule.id: case.rule for case in own}}
    return replace(suite, cases=cases, specification=replace(suite.specification, rules=rules))


def _is_own(case: Case) -> bool:
    return not case.script.__module__.startswith("tbus.")


def _is_skipped(item: pytest.Item) -> bool:
    conditions = (each for mark in item.iter_markers("skipif") for each in mark.args)
    return bool(item.get_closest_marker("skip")) or any(each is True for each in conditions)


def _rerun(item: CaseItem) -> str:
    options = item.config.option
    words = ["--tbus-conform", options.tbus_conform] * (options.tbus_conform is not None)
    words += [f"--tbus-options={options.tbus_options}"] * bool(options.tbus_options)
    path = os.path.relpath(item.path, item.config.invocation_params.dir)
    in_file = f"{path}::{item.nodeid.partition('::')[2]}"
    which = ["-k", item.case.id] if isinstance(item.parent, SuiteCollector) else [in_file]
    return shlex.join(["pytest", *words, *which])
