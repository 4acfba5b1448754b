"""A progress bar with an ETA, from Spark's count of finished tasks."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

from py4j.protocol import Py4JError
from pyspark import SparkContext
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

_GROUP = "tbus-analyze"
# What the stages of the main job do, and their usual shares of its time.
_STAGES = (("Reading captures", 0.3), ("Following connections", 0.55), ("Joining requests", 0.15))
_POLL_SECONDS = 0.3


def announce(text: str) -> None:
    if sys.stderr.isatty():
        print(f"{text}\x1b[K", end="\r", file=sys.stderr, flush=True)


@contextlib.contextmanager
def showing_progress(spark: SparkContext) -> Iterator[None]:
    spark.setJobGroup(_GROUP, "Analyse captures")
    if not sys.stderr.isatty():
        yield
        return
    columns = TextColumn("{task.description:22}"), BarColumn(), TaskProgressColumn()
    eta = TextColumn("{task.fields[eta]}")
    stop = threading.Event()
    with Progress(*columns, eta, console=Console(stderr=True), transient=True) as bar:
        watcher = threading.Thread(target=_watch, args=(spark, bar, stop), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()


def _watch(spark: SparkContext, bar: Progress, stop: threading.Event) -> None:
    task = bar.add_task("Finding frames", total=1, eta="ETA -:--")
    started = time.monotonic()
    last_done, finish = 0.0, None
    with contextlib.suppress(Py4JError, OSError):  # the job reports a Spark that has died
        while not stop.wait(_POLL_SECONDS):
            now = time.monotonic()
            if not (state := _state(spark)):
                started = now
                continue
            title, done = state
            if done > last_done:
                last_done, finish = done, started + (now - started) / done
            minutes, seconds = divmod(round(max(0, (finish or now) - now)), 60)
            eta = f"ETA {minutes}:{seconds:02}" if finish and finish > now else "ETA -:--"
            bar.update(task, description=title, completed=done, eta=eta)


def _state(spark: SparkContext) -> tuple[str, float] | None:
    """What the main job is doing and how much of it is done, once it has begun."""
    tracker = spark.statusTracker()
    jobs = tracker.getJobIdsForGroup(_GROUP)
    job = tracker.getJobInfo(max(jobs)) if jobs else None
    if job is None or len(job.stageIds) != len(_STAGES):
        return None
    done = 0.0
    for stage_id, (title, weight) in zip(sorted(job.stageIds), _STAGES, strict=True):
        stage = tracker.getStageInfo(stage_id)
        share = min(1, stage.numCompletedTasks / stage.numTasks) if stage else 0
        done += weight * share
        if share < 1:
            return title, done
    return "Writing the report", 1
