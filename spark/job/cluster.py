"""Runs the stages on Spark, and brings our code to the executors."""

import atexit
import io
import os
import pickle
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from hashlib import sha256
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from ..common.shuffle import ORDER, SPARK_SCHEMA, Chunk, from_spark, note, to_spark

if TYPE_CHECKING:
    from pyspark import SparkContext  # which the pyspark-client package lacks

_SHIPPED = ("tbus.common", "tbus.spec", "tbus.codec", "tbus.spark")
_TASKS_PER_CORE = 4
_LOCAL_MASTER = re.compile(r"local(-cluster)?(\[.*\])?|spark://(localhost|127\.0\.0\.1):\d+")
_Batches = Iterable[pa.RecordBatch]
_supplied: WeakSet[SparkSession] = WeakSet()  # Spark Connect sessions that have our code


def cores(spark: SparkSession) -> int:
    if context := _context(spark):
        return context.defaultParallelism
    # Spark cuts a range into as many partitions.
    last = spark.range(1 << 16).selectExpr("spark_partition_id()").groupBy().max().collect()
    return int(last[0][0]) + 1


def is_local(master: str) -> bool:
    """Whether only this machine can run executors. A master under our name may have others."""
    return bool(_LOCAL_MASTER.fullmatch(master))


def is_on_this_machine(spark: SparkSession) -> bool:
    return is_local(spark.conf.get("spark.master", None) or "")


def ship_code(spark: SparkSession) -> None:
    """Executors then need only NumPy and PyArrow."""
    if context := _context(spark):
        _choose_python(context)
        if (context.master or "").partition("[")[0] == "local" and (
            context.pythonExec == sys.executable
        ):
            return
        if not any(name.endswith(_archive().name) for name in context.listFiles):
            context.addPyFile(str(_archive()))
    elif spark not in _supplied:
        spark.addArtifacts(str(_archive()), pyfile=True)
        _supplied.add(spark)


def _context(spark: SparkSession) -> "SparkContext | None":
    """A Spark Connect session has none."""
    return getattr(spark, "sparkContext", None)


def _choose_python(context: "SparkContext") -> None:
    """PySpark reads only PYSPARK_PYTHON, and else runs whichever `python3` it finds first."""
    if named := context.getConf().get("spark.pyspark.python"):
        context.pythonExec = named
    elif is_local(context.master or "") and context.pythonExec == "python3":
        context.pythonExec = os.environ.get("PYSPARK_PYTHON") or sys.executable


def spread(
    spark: SparkSession, work: Callable[[Any], Iterable[Chunk]], shares: Sequence[Any]
) -> DataFrame:
    """A task for each share."""

    def run(batches: _Batches) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for index in batch["id"].to_pylist():
                yield from to_spark(work(shares[index]))

    return spark.range(len(shares), numPartitions=len(shares)).mapInArrow(run, SPARK_SCHEMA)


def by_bucket(chunks: DataFrame, buckets: int) -> DataFrame:
    return chunks.repartitionById(buckets, "bucket").sortWithinPartitions(*ORDER)


def then(
    chunks: DataFrame, buckets: int, work: Callable[[int, Iterable[Chunk]], Iterable[Chunk]]
) -> DataFrame:
    """A shuffle, and a task for each bucket."""

    def run(batches: _Batches) -> Iterator[pa.RecordBatch]:
        arriving = from_spark(batches)
        if first := next(arriving, None):
            yield from to_spark(work(first.bucket, chain([first], arriving)))

    return by_bucket(chunks, buckets).mapInArrow(run, SPARK_SCHEMA)


def map_on(spark: SparkSession, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`map`, on the executors, for small results."""
    tasks = min(len(items), _TASKS_PER_CORE * cores(spark))
    shares = [(start, items[start::tasks]) for start in range(tasks)]
    results: list[Any] = [None] * len(items)
    for row in spread(spark, partial(_map_share, function), shares).collect() if items else ():
        results[row.bucket :: tasks] = pickle.loads(row.content)
    return results


def _map_share(function: Callable[[Any], Any], share: tuple[int, Sequence[Any]]) -> list[Chunk]:
    start, items = share
    return [note(start, "results", pickle.dumps([function(item) for item in items]))]


@cache
def _archive() -> Path:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo("tbus/__init__.py"), "")
        for package in _SHIPPED:
            folder = Path(str(files(package)))
            for source in sorted(folder.rglob("*.py")):
                name = f"{package.replace('.', '/')}/{source.relative_to(folder).as_posix()}"
                archive.writestr(zipfile.ZipInfo(name), source.read_bytes())
    home = tempfile.mkdtemp(prefix="tbus-code-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    path = Path(home, f"tbus-{sha256(content.getvalue()).hexdigest()[:12]}.zip")
    path.write_bytes(content.getvalue())
    return path
