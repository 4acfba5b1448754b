"""What a campaign shows: live progress, each finding, and the summary."""

from pathlib import Path

from tbus.common.text import printable
from tbus.common.version import VERSION
from tbus.conformance.reports import wording
from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.conformance.suites.tbus.specification import TBUS
from tbus.spec import RULES, Level
from tbus.spec.protocols.tbus.extensions import all_rules
from tbus.spec.protocols.tbus.lifecycles import LIFECYCLES

from ..engine.files import write_json
from ..engine.findings import Finding
from ..engine.outcome import Failure
from ..engine.printing import outcome_rows, show_ending, show_rows
from .campaign import Campaign
from .script import Script

FORMAT_VERSION = 1
_MUSTS = {each.id for each in RULES.values() if each.level is Level.MUST and each.role == "broker"}
_TRANSITIONS = {
    (lifecycle.name, state, row.event)
    for lifecycle in LIFECYCLES
    for row in lifecycle.transitions
    for state in row.states
}


def _reached(campaign: Campaign) -> str:
    coverage = campaign.runner.coverage
    return (
        f"{len(coverage.rules & _MUSTS)}/{len(_MUSTS)} MUST rules, "
        f"{len(coverage.transitions & _TRANSITIONS)}/{len(_TRANSITIONS)} transitions"
    )


def _rate(campaign: Campaign) -> float:
    return campaign.runner.coverage.steps / max(campaign.elapsed, 0.001)


def progress(campaign: Campaign) -> str:
    return f"{_rate(campaign):.0f} steps/s, {_reached(campaign)}"


def show_failure(heading: str, rule: str, failure: Failure[Script], *more: tuple[str, str]) -> None:
    text = all_rules()[rule]
    rows = [("Rule", f"{rule} ({text.level}): {wording.plain(text.text)}")]
    if earlier := len(failure.play.script.before):
        rows.append(("First", f"{wording.counted(earlier, 'earlier script')}, also in the file"))
    rows += [("Script" * (n == 1), f"{n}. {line}") for n, line in enumerate(failure.play.story, 1)]
    rows += outcome_rows(failure, "Broker")
    rows.append(("Page", wording.where_to_read(TBUS, text)))
    show_rows(heading, [*rows, *more])


def show_finding(finding: Finding[Script], replay: str) -> None:
    if not finding.why_flaky:
        heading = f"{'WARNING' if finding.is_warning else 'FINDING'} {finding.name}"
        show_failure(heading, finding.rule, finding.failure, ("Replay", replay))


def _left_out(campaign: Campaign, settings: TBusSettings) -> list[str]:
    notes = []
    if not settings.disruptive:
        notes.append(
            "Floods, the mesh and the store's limit were left out; --disruptive adds them."
        )
    if campaign.why_not_stored:
        notes.append(f"Storage was not fuzzed: {campaign.why_not_stored}.")
    if campaign.why_no_timers:
        notes.append(f"Timers were not fuzzed: {campaign.why_no_timers}.")
    flags = sorted(each for each in campaign.runner.coverage.skipped if "--spawn command" in each)
    return notes + [f"Left out: {each}." for each in flags]


def summarise(campaign: Campaign, out: Path, seed: int, settings: TBusSettings) -> None:
    coverage, log = campaign.runner.coverage, campaign.log
    left_out = _left_out(campaign, settings)
    write_json(
        out / "report.json",
        {
            "format_version": FORMAT_VERSION,
            "toolkit_version": VERSION,
            "seed": seed,
            "profile": settings.profile,
            "disruptive": settings.disruptive,
            "strict": settings.strict,
            "extensions": campaign.plan.extensions,
            "seconds": round(campaign.elapsed, 1),
            "scripts": campaign.scripts,
            "steps": coverage.steps,
            "steps_a_second": round(_rate(campaign)),
            "depths": dict(sorted(coverage.depths.items())),
            "left_out": left_out,
            "rules_reached": [rule for rule in all_rules() if rule in coverage.rules],
            "transitions_reached": sorted(coverage.transitions & _TRANSITIONS),
            "findings": [_entry(each, out) for each in log.findings],
            "warnings": [_entry(each, out) for each in log.warnings],
            "flaky": [_entry(each, out) for each in log.flaky],
            "duplicates": log.duplicates,
            "ended_early": campaign.ending,
        },
    )
    show_ending(campaign)
    deepest = max((n for name, n in coverage.depths.items() if name.startswith("cycle")), default=0)
    print(
        f"{coverage.steps} steps in {campaign.elapsed:.0f} s with --seed {seed} reached "
        f"{_reached(campaign)}; the longest cycle had {deepest:,} rounds."
    )
    for note in left_out:
        print(printable(note))
    if log.warnings:
        print(
            printable(f"{_count_by_rule(log.warnings, 'warning', out)}; --strict makes them count.")
        )
    verdict = _count_by_rule(log.findings, "finding", out) if log.findings else "No finding"
    print(printable(f"{verdict}. Profile: {settings.profile}."))


def _count_by_rule(findings: list[Finding[Script]], noun: str, out: Path) -> str:
    rules = ", ".join(dict.fromkeys(each.rule for each in findings))
    return f"{wording.counted(len(findings), noun)} ({rules}) in {out / f'{noun}s'}"


def _entry(finding: Finding[Script], out: Path) -> dict[str, object]:
    assert finding.path
    return {
        "rule": finding.rule,
        "page": wording.page(all_rules()[finding.rule]),
        "check": finding.failure.check,
        "steps": len(finding.failure.play.story),
        "found_after": round(finding.found_after, 1),
        "file": finding.path.relative_to(out).as_posix(),
        "capture": f"{finding.name}.pcap",
    }
