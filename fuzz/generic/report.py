"""What a campaign on any protocol shows: each finding, and the summary."""

from pathlib import Path

from tbus.common.text import printable
from tbus.common.version import VERSION
from tbus.conformance.reports.wording import counted

from ..engine.files import write_json
from ..engine.findings import Finding
from ..engine.outcome import Failure
from ..engine.printing import Row, outcome_rows, show_ending, show_rows
from .campaign import Campaign
from .describing import story
from .script import Script
from .server import Sign

FORMAT_VERSION = 1
_LIMITS = {
    Sign.CLOSES: "The server answered no probe. A hang could be seen only if it stopped accepting "
    "or reading new connections.",
    Sign.LISTENS: "The server answered no probe, and does not close when a client does. It could "
    "be seen to exit or to stop listening, but not to hang.",
}


def progress(campaign: Campaign) -> str:
    return counted(campaign.runner.coverage.steps, "packet")


def show_failure(heading: str, failure: Failure[Script], *more: Row) -> None:
    lines = enumerate(story(failure.play.script), 1)
    rows = [("Sent" * (number == 1), f"{number}. {line}") for number, line in lines]
    show_rows(heading, [*rows, *outcome_rows(failure, "Server"), *more])


def summarise(campaign: Campaign, out: Path, seed: int, title: str) -> None:
    log, server = campaign.log, campaign.server
    left_out = [_LIMITS[server.sign]] if server.sign in _LIMITS and not campaign.ending else []
    if not server.disruptive:
        left_out.append("Large packets and full speed were left out; --disruptive adds them.")
    write_json(
        out / "report.json",
        {
            "format_version": FORMAT_VERSION,
            "toolkit_version": VERSION,
            "protocol": title,
            "seed": seed,
            "disruptive": server.disruptive,
            "seconds": round(campaign.elapsed, 1),
            "scripts": campaign.scripts,
            "steps": campaign.runner.coverage.steps,
            "sign_of_life": server.sign,
            "left_out": left_out,
            "findings": [_entry(each, out) for each in log.findings],
            "flaky": [_entry(each, out) for each in log.flaky],
            "duplicates": log.duplicates,
            "ended_early": campaign.ending,
        },
    )
    show_ending(campaign)
    print(f"{progress(campaign)} in {campaign.elapsed:.0f} s with --seed {seed}.")
    for note in left_out:
        print(note)
    found = f"{counted(len(log.findings), 'finding')} in {out / 'findings'}."
    print(printable(found) if log.findings else "No finding.")


def _entry(finding: Finding[Script], out: Path) -> dict[str, object]:
    assert finding.path
    return {
        "check": finding.failure.check,
        "steps": sum(len(each.steps) for each in finding.failure.play.script.connections),
        "found_after": round(finding.found_after, 1),
        "file": finding.path.relative_to(out).as_posix(),
        "capture": f"{finding.name}.pcap",
    }
