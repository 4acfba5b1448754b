"""What the campaigns of all protocols print in the same way."""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from tbus.common.text import printable
from tbus.conformance.reports.wording import counted

from .campaign import BaseCampaign
from .outcome import Failure

Row = tuple[str, str]  # a label, and a line of text
_STDERR_LINES = 8


async def run_with_progress(campaign: BaseCampaign[Any, Any], figures: Callable[[], str]) -> None:
    progress = asyncio.create_task(_show_progress(campaign, figures))
    try:
        await campaign.run()
    finally:
        progress.cancel()
        await asyncio.wait([progress])


async def _show_progress(campaign: BaseCampaign[Any, Any], figures: Callable[[], str]) -> None:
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
                f"{campaign.elapsed:.0f}/{campaign.seconds:g} s, {figures()}\n"
                f"{counted(len(campaign.log.findings), 'finding')}, {campaign.activity}"
            )
            live.update(Text(text, "dim"), refresh=True)
            await asyncio.sleep(0.25)


def outcome_rows(failure: Failure[Any], server_label: str) -> list[Row]:
    rows = [("Expected", failure.expected), ("Got", failure.observed)]
    rows.append((server_label, failure.server))
    stderr = failure.stderr.splitlines()[-_STDERR_LINES:]
    return rows + [("Stderr" * (n == 0), line) for n, line in enumerate(stderr)]


def show_rows(heading: str, rows: list[Row]) -> None:
    print(heading)
    for label, line in rows:
        print(f"  {label:<10}{printable(line, 2000)}")
    print(flush=True)


def show_ending(campaign: BaseCampaign[Any, Any]) -> None:
    for each in campaign.log.flaky:
        print(printable(f"Flaky, because {each.why_flaky}: {each.path}"))
    if campaign.ending:
        print(printable(f"Ended early: {campaign.ending}."))
