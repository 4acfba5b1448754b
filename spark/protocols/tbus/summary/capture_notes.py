"""What was recognised in the captures or put right in them. None of it is anyone's fault."""

from collections.abc import Iterator

from tbus.spark.report.wording import Json, counted, duration, share


def capture_notes(summary: Json) -> Iterator[str]:
    yield from summary["notes"]
    if extensions := summary["extensions"]:
        used = (f"{name} ({counted(count, 'connection')})" for name, count in extensions.items())
        yield f"Extensions in use: {', '.join(used)}."
    if links := (retcp := summary["retcp"])["connections"]:
        resent = counted(retcp["resent_frames"], "frame")
        yield f"ReTCP carried {counted(links, 'connection')}, with {resent} sent again."
    if doubled := summary["doubled_frames"]:
        yield (
            f"Doubled frames: {doubled:,} of {summary['frames']:,}"
            f" ({share(doubled, summary['frames'])}) repeat another captured frame."
            " They were left out, and do not count as retransmissions."
        )
    if count := summary["clock_step_count"]:
        first = summary["clock_steps"][0]
        more = f", and {counted(count - 1, 'more clock change')}" if count > 1 else ""
        yield (
            f"Clock {clock_step(first)} at frame {first['frame']} of {first['path']}{more}."
            " Times are corrected, so they differ from those in the files."
        )


def clock_step(step: Json) -> str:
    amount, is_later = duration(abs(step["seconds"]) * 1000), step["seconds"] > 0
    if step["kind"] == "offset":
        return f"{amount} {'ahead of' if is_later else 'behind'} another file's"
    return f"set {'forward' if is_later else 'back'} by {amount}"
