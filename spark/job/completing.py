"""What the driver adds to a draft when the executors have written their parts."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa

from ..capture.inputs import Input
from ..capture.locations import shown
from ..capture.stats import CaptureStats
from ..common.errors import AnalysisError
from ..common.tables import FILES
from ..report.wording import Json
from .result import REPORT, SUMMARY, Draft, Part


def files_table(stats: CaptureStats, inputs: Sequence[Input]) -> pa.Table:
    files = stats.files_table(inputs)
    if not stats.is_readable:
        first = files.slice(0, 1).to_pylist()[0]
        others = f", and {len(files) - 1} more like it" if len(files) > 1 else ""
        raise AnalysisError(
            f"no readable capture ({first['path']}: {first['error'].rstrip('.')}{others})"
        )
    return files


def complete_tables(
    draft: Draft,
    inputs: Sequence[Input],
    stats: CaptureStats,
    schemas: Mapping[str, pa.Schema],
    parts: Counter[str],
) -> pa.Table:
    """Writes the table `files` and gives it. A table for which there are no `parts` gets an empty
    one, so that it can be read."""
    files = files_table(stats, inputs)
    part = Part(draft, "files", 0)
    part.write(files)
    part.close(FILES)
    for table, schema in schemas.items():
        if draft.parts(table) != parts[table]:
            out = shown(draft.out)
            raise AnalysisError(f"the executors and the driver do not see the same {out}")
        if not parts[table]:
            Part(draft, table, 0).close(schema)
    return files


def write_summary(draft: Draft, summary: Json, report: str) -> None:
    draft.write_text(REPORT, report)
    draft.write_text(SUMMARY, json.dumps(summary, indent=1, allow_nan=False) + "\n")
