"""report.html: one page that needs no script and no other file."""

from .wording import Json


def render_report(summary: Json) -> str:
    return f"<!DOCTYPE html><title>TBus traffic</title>{summary['packets']:d} packets"
