"""What the driver does with the captures before executors can read them."""

import atexit
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pyspark.sql import SparkSession

from ..capture.inputs import Input, find_inputs
from ..capture.locations import InputError, local_path, shown
from ..capture.pipes import copy_pipes
from ..capture.reading import refusal
from ..common.errors import AnalysisError
from . import cluster
from .hadoop import with_s3a_settings
from .result import Draft, is_result_file


def find_captures(paths: Sequence[str | Input], out: str) -> list[Input]:
    inputs = find_inputs(paths, exclude=out)
    wanted = [each for each in inputs if not is_result_file(each.path, out)]
    if not wanted:
        raise AnalysisError(f"there is no capture outside the result in {shown(out)}")
    return [replace(each, index=index) for index, each in enumerate(wanted)]


def check_readable(inputs: Sequence[Input]) -> None:
    """Refuses inputs among which no file even begins like a capture."""
    if all(map(refusal, inputs)):
        others = f", and {len(inputs) - 1} more like it" if len(inputs) > 1 else ""
        why = str(refusal(inputs[0])).rstrip(".")
        raise InputError(f"no readable capture ({inputs[0].path}: {why}{others})")


def for_dataframe(spark: SparkSession, paths: Sequence[str]) -> list[Input]:
    """A DataFrame may be read at any time, so the copy of a pipe stays until Python ends."""
    inputs = find_inputs([with_s3a_settings(spark, path) for path in paths])
    if pipe := next((each for each in inputs if each.is_pipe), None):
        if not cluster.is_on_this_machine(spark):
            raise InputError(f"Executors cannot read the pipe {pipe.path}: save it to a file.")
        folder = tempfile.mkdtemp(prefix="tbus-pipes-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        inputs = copy_pipes(inputs, Path(folder))
    check_readable(inputs)
    return inputs


def visible_to_executors(
    spark: cluster.Spark, inputs: Sequence[Input], draft: Draft
) -> list[Input]:
    """Copies of pipes go to the result's draft, the one place that every executor must see."""
    if cluster.is_on_this_machine(spark):
        return list(inputs)
    origin = None if local_path(draft.out) else draft.out
    return [
        replace(each, name=draft.upload(Path(each.name)), origin=origin) if each.is_pipe else each
        for each in inputs
    ]
