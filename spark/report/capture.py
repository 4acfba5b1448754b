"""What a summary says of the capture files, whatever the protocol."""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

import pyarrow as pa

from .columns import integers
from .names import LONGEST_SENTENCE, shortened
from .wording import Json, counted, duration, share

TROUBLES = ("retransmissions", "out_of_order", "gaps", "gap_bytes", "zero_windows")
_FILES = 100


def file_facts(files: pa.Table, zone: ZoneInfo) -> Json:
    errors, steps = _file_errors(files), _clock_steps(files, zone)
    doubled = [row for row in _by_path(files, "doubled_frames") if row["doubled_frames"]]
    return {
        "files": files.num_rows,
        "frames": int(integers(files, "frames").sum()) if files.num_rows else 0,
        "files_with_errors": len(errors),
        "file_errors": errors[:_FILES],
        "doubled_frames": sum(row["doubled_frames"] for row in doubled),
        "files_with_doubled_frames": len(doubled),
        "doubled_frames_by_file": doubled[:_FILES],
        "clock_step_count": len(steps),
        "clock_steps": steps[:_FILES],
    }


def corrections(summary: Json) -> Iterator[str]:
    """Sentences on what was put right in the captures."""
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


def _by_path(files: pa.Table, column: str) -> list[Json]:
    return sorted(files.select(["path", "frames", column]).to_pylist(), key=lambda row: row["path"])


def _file_errors(files: pa.Table) -> list[Json]:
    rows = (row for row in _by_path(files, "error") if row["error"])
    return [row | {"error": shortened(row["error"], LONGEST_SENTENCE)} for row in rows]


def _clock_steps(files: pa.Table, zone: ZoneInfo) -> list[Json]:
    return [
        {"path": row["path"], **step}
        | {"time": step["time"].astimezone(zone).isoformat(timespec="microseconds")}
        for row in _by_path(files, "clock_steps")
        for step in row["clock_steps"] or ()
    ]
