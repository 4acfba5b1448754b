"""Where the executors are, and how our code gets to them."""

import atexit
import io
import os
import re
import shutil
import sys
import tempfile
import zipfile
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, cast
from weakref import WeakSet

from pyspark.sql import SparkSession

if TYPE_CHECKING:
    from pyspark import SparkContext  # which the pyspark-client package lacks

Spark: TypeAlias = "SparkSession | SparkContext"
_SHIPPED = ("tbus.common", "tbus.spec", "tbus.codec", "tbus.spark")
_SUFFIXES = (".py", ".toml", ".j2", ".md")
_UNPACKING = Path(__file__).with_name("unpacking.py")
_LOCAL_MASTER = re.compile(r"local(-cluster)?(\[.*\])?|spark://(localhost|127\.0\.0\.1):\d+")
_supplied: WeakSet[Spark] = WeakSet()  # Spark Connect sessions that have our code


def cores(spark: SparkSession) -> int:
    if context := _context(spark):
        return context.defaultParallelism
    # Spark cuts a range into as many partitions.
    last = spark.range(1 << 16).selectExpr("spark_partition_id()").groupBy().max().collect()
    return int(last[0][0]) + 1


def is_local(master: str) -> bool:
    """Whether only this machine can run executors. A master under our name may have others."""
    return bool(_LOCAL_MASTER.fullmatch(master))


def is_on_this_machine(spark: Spark) -> bool:
    return is_local(setting(spark, "spark.master") or "")


def setting(spark: Spark, key: str) -> str | None:
    return (spark.conf if hasattr(spark, "conf") else spark.getConf()).get(key, None)


def ship_code(spark: Spark) -> None:
    """Executors then need only NumPy and PyArrow."""
    if context := _context(spark):
        _choose_python(context)
        if (context.master or "").partition("[")[0] == "local" and (
            context.pythonExec == sys.executable
        ):
            return
        if not any(name.endswith(_archive().name) for name in context.listFiles):
            context.addPyFile(str(_archive()))
    elif hasattr(spark, "addArtifacts") and spark not in _supplied:
        spark.addArtifacts(str(_archive()), pyfile=True)
        _supplied.add(spark)


def _context(spark: Spark) -> "SparkContext | None":
    """A Spark Connect session has none."""
    context = spark if hasattr(spark, "parallelize") else getattr(spark, "sparkContext", None)
    return cast("SparkContext | None", context)


def _choose_python(context: "SparkContext") -> None:
    """PySpark reads only PYSPARK_PYTHON, and else runs whichever `python3` it finds first."""
    if named := context.getConf().get("spark.pyspark.python"):
        context.pythonExec = named
    elif is_local(context.master or "") and context.pythonExec == "python3":
        context.pythonExec = os.environ.get("PYSPARK_PYTHON") or sys.executable


@cache
def _archive() -> Path:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo("tbus/__init__.py"), _UNPACKING.read_bytes())
        for package in _SHIPPED:
            folder = Path(str(files(package)))
            for source in sorted(each for each in folder.rglob("*") if each.suffix in _SUFFIXES):
                name = f"{package.replace('.', '/')}/{source.relative_to(folder).as_posix()}"
                archive.writestr(zipfile.ZipInfo(name), source.read_bytes())
    home = tempfile.mkdtemp(prefix="tbus-code-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    path = Path(home, f"tbus-{sha256(content.getvalue()).hexdigest()[:12]}.zip")
    path.write_bytes(content.getvalue())
    return path
