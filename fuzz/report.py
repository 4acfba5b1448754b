"""What a campaign shows: live progress, each finding, and the summary."""

import asyncio
import sys
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.text import Text

from tbus.codec.text import printable
from tbus.conformance.reports import wording
from tbus.spec import RULES, Level
from tbus.spec.lifecycles import LIFECYCLES
from tbus.spec.version import VERSION

from .campaign import Campaign
from .finding import Finding, write_json
from .trial import Failure

FORMAT_VERSION = 1
_STDERR_LINES = 8
_MUSTS = {each.id for each in RULES.values() if each.level is Level.MUST and each.role == "broker"}
_TRANSITIONS = {
    (lifecycle.name, state, row.event)
    for lifecycle in LIFECYCLES
    for row in lifecycle.transitions
    for state in row.states
}


def _reached(campaign: Campaign) -> str:
    coverage = campaign.trials.coverage
    return (
        f"{len(coverage.rules & _MUSTS)}/{len(_MUSTS)} MUST rules, "
        f"{len(coverage.transitions & _TRANSITIONS)}/{len(_TRANSITIONS)} transitions"
    )


def _rate(campaign: Campaign) -> float:
    return campaign.trials.steps / max(campaign.elapsed, 0.001)


async def show_progress(campaign: Campaign) -> None:
    """Until it is cancelled, and only on a terminal."""
    if not sys.stderr.isatty():
        return
    with Live(
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=sys.stdout.isatty(),
    ) as live:
        while True:
            text = (
                f"{campaign.elapsed:.0f}/{campaign.seconds:g} s, {_rate(campaign):.0f} steps/s, "
                f"{_reached(campaign)}\n"
                f"{wording.counted(len(campaign.findings), 'finding')}, {campaign.activity}"
            )
            live.update(Text(text, "dim"), refresh=True)
            await asyncio.sleep(0.25)


def show_failure(heading: str, rule: str, failure: Failure, *more: tuple[str, str]) -> None:
    rows = [("Rule", f"{rule} ({RULES[rule].level}): {wording.plain(RULES[rule].text)}")]
    rows += [("Script" * (n == 1), f"{n}. {line}") for n, line in enumerate(failure.play.story, 1)]
    rows += [("Expected", failure.expected), ("Got", failure.observed), ("Broker", failure.broker)]
    last_words = failure.stderr.splitlines()[-_STDERR_LINES:]
    rows += [("Stderr" * (n == 0), line) for n, line in enumerate(last_words)]
    rows.append(("Page", wording.where_to_read(RULES[rule])))
    print(heading)
    for label, text in (*rows, *more):
        print(f"  {label:<10}{printable(text, 2000)}")
    print(flush=True)


def show_finding(finding: Finding, replay: str) -> None:
    if not finding.doubt:
        show_failure(f"FINDING {finding.name}", finding.rule, finding.failure, ("Replay", replay))


def summarise(campaign: Campaign, out: Path, seed: int, *, disruptive: bool) -> None:
    coverage = campaign.trials.coverage
    write_json(
        out / "report.json",
        {
            "format_version": FORMAT_VERSION,
            "toolkit_version": VERSION,
            "seed": seed,
            "disruptive": disruptive,
            "seconds": round(campaign.elapsed, 1),
            "scripts": campaign.scripts,
            "steps": campaign.trials.steps,
            "steps_a_second": round(_rate(campaign)),
            "rules_reached": [rule for rule in RULES if rule in coverage.rules],
            "transitions_reached": sorted(coverage.transitions & _TRANSITIONS),
            "findings": [_entry(each, out) for each in campaign.findings],
            "flaky": [_entry(each, out) for each in campaign.flaky],
            "duplicates": campaign.duplicates,
            "ended_early": campaign.ending,
        },
    )
    for each in campaign.flaky:
        print(printable(f"Flaky, as {each.doubt}: {each.path}"))
    if campaign.ending:
        print(printable(f"Ended early: {campaign.ending}."))
    print(
        f"{campaign.trials.steps} steps in {campaign.elapsed:.0f} s "
        f"({_rate(campaign):.0f} a second) with --seed {seed} reached {_reached(campaign)}."
    )
    if not disruptive:
        print("The mesh and the store's limit were left out; --disruptive includes them.")
    if campaign.findings:
        rules = ", ".join(dict.fromkeys(each.rule for each in campaign.findings))
        found = wording.counted(len(campaign.findings), "finding")
        print(printable(f"{found} ({rules}) in {out / 'findings'}."))
    else:
        print("No finding.")


def _entry(finding: Finding, out: Path) -> dict[str, object]:
    assert finding.path
    return {
        "rule": finding.rule,
        "page": wording.page(RULES[finding.rule]),
        "check": finding.failure.check,
        "steps": len(finding.failure.play.story),
        "found_after": round(finding.found_after, 1),
        "file": finding.path.relative_to(out).as_posix(),
        "capture": f"{finding.name}.pcap",
    }
