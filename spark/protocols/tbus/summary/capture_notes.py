"""What was recognised in the captures or put right in them. None of it is anyone's fault."""

from collections.abc import Iterator

from tbus.spark.report.capture import corrections
from tbus.spark.report.wording import Json, counted


def capture_notes(summary: Json) -> Iterator[str]:
    yield from summary["notes"]
    if extensions := summary["extensions"]:
        used = (f"{name} ({counted(count, 'connection')})" for name, count in extensions.items())
        yield f"Extensions in use: {', '.join(used)}."
    if links := (retcp := summary["retcp"])["connections"]:
        resent = counted(retcp["resent_frames"], "frame")
        yield f"ReTCP carried {counted(links, 'connection')}, with {resent} sent again."
    yield from corrections(summary)
