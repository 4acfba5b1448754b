"""Starts Spark without its noise, and turns its failures into sentences."""

import contextlib
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException

from ..common.errors import AnalysisError
from . import daemon
from .cluster import is_local

_SETTINGS = {
    "spark.app.name": "tbus-analyze",
    "spark.ui.showConsoleProgress": "false",
}
_LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
# Embedded, Java only copies bytes to a local disk and back. Compressing them, and optimising the
# code that does, would take half of all the time. Verifying Spark's own classes slows the start.
_EMBEDDED = {
    "spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseParallelGC"
    " -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",
    "spark.shuffle.compress": "false",
    "spark.shuffle.spill.compress": "false",
    "spark.shuffle.checksum.enabled": "false",
    "spark.broadcast.compress": "false",
    "spark.buffer.size": str(1 << 20),
    # Workers keep the memory of one batch for the next, and spare the page faults.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "spark.executorEnv.MIMALLOC_PURGE_DELAY": "2000",
}
_NEEDS_JAVA = "Spark needs Java 17 or later"
_OWN_SENTENCE = re.compile(r"^\s*tbus\.spark\.[\w.]+Error: (.+)$", re.M)  # from an executor
_CAUSE = re.compile(r"^\s*(?:Caused by: |: )?(?:[\w.]+\.)?(\w*(?:Error|Exception)\b: .+)$", re.M)


def is_submitted() -> bool:
    """Whether spark-submit has started us: Java runs already, and has a master."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def check_java() -> None:
    if is_submitted():
        return
    home = os.environ.get("JAVA_HOME")
    if home and not shutil.which("java", path=os.path.join(home, "bin")):
        raise AnalysisError(f"{_NEEDS_JAVA}, and JAVA_HOME ({home}) holds none")
    if not home and not shutil.which("java"):
        raise AnalysisError(
            f"{_NEEDS_JAVA}: install it, as with `apt install default-jre-headless`"
        )


@contextlib.contextmanager
def start_session(
    master: str | None = None,
    conf: Mapping[str, str] | None = None,
    temp_dir: Path | None = None,
    show_log: bool = False,
) -> Iterator[SparkContext]:
    """For a process that starts Spark once. It has no SQL session, which takes seconds to make."""
    conf = dict(conf or {})
    check_java()
    if not show_log:
        # Py4J would log the traceback of a Ctrl-C to the root logger.
        logging.basicConfig(handlers=[logging.NullHandler()])
    if not is_submitted():
        master = master or conf.get("spark.master", "local[*]")
    with scratch_folder(temp_dir) as scratch:
        place = {} if is_submitted() else _place(master or "", scratch, conf)
        settings = _SETTINGS | place | conf
        if master:
            settings["spark.master"] = master
        log = scratch / "spark.log"
        try:
            with contextlib.nullcontext() if show_log else _output_to(log):
                spark = SparkContext.getOrCreate(SparkConf().setAll(list(settings.items())))
        except KeyboardInterrupt as interrupt:
            _end_starting_java(interrupt)
            raise
        except (PySparkException, Py4JError) as error:
            said = log.read_text(errors="replace") if log.exists() else ""
            if "UnsupportedClassVersionError" in said:
                raise AnalysisError(f"{_NEEDS_JAVA}, and this one is older") from error
            raise AnalysisError(f"Spark did not start: {_cause(f'{said}{error}')}") from error
        try:
            if is_submitted() and not show_log:
                spark.setLogLevel("ERROR")
            yield spark
        except (PySparkException, Py4JError) as error:
            _raise_any_interrupt_behind(error)
            if own := _OWN_SENTENCE.search(str(error)):
                raise AnalysisError(own[1]) from error
            raise AnalysisError(f"Spark failed: {_cause(str(error))}") from error
        finally:
            accumulators: Any = spark._accumulatorServer
            accumulators.handle_error = lambda *_: None  # Java is about to hang up on it
            with contextlib.suppress(Py4JError, OSError):
                spark._jsc.stop()  # PySpark's own `stop` then idles for a second


def _raise_any_interrupt_behind(error: BaseException | None) -> None:
    """Py4J drops its connection at Ctrl-C, so PySpark's tidying up may fail and hide the cause."""
    while error:
        if isinstance(error, KeyboardInterrupt):
            raise error from None
        error = error.__context__


def _end_starting_java(interrupt: KeyboardInterrupt) -> None:
    """Until it has started, Java would outlive us, and only PySpark's frames know its process."""
    for frame, _ in traceback.walk_tb(interrupt.__traceback__):
        for value in frame.f_locals.values():
            if isinstance(value, subprocess.Popen):
                value.terminate()


def _place(master: str, scratch: Path, conf: Mapping[str, str]) -> dict[str, str]:
    """The settings that depend on where Spark runs."""
    settings = {"spark.local.dir": str(scratch)}
    if is_local(master):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        settings |= _LOOPBACK | {"spark.ui.enabled": "false"}
    if master.startswith("local"):
        os.environ["SPARK_LOCAL_DIRS"] = conf.get("spark.local.dir", str(scratch))
        settings |= _EMBEDDED
        settings["spark.driver.memory"] = f"{max(1024, 192 * (os.cpu_count() or 1))}m"
        python = conf.get("spark.pyspark.python") or os.environ.get("PYSPARK_PYTHON")
        if python in (None, sys.executable):  # another may lack the toolkit
            settings["spark.python.daemon.module"] = daemon.__name__
    return settings


@contextlib.contextmanager
def scratch_folder(parent: Path | None) -> Iterator[Path]:
    try:
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="tbus-spark-", dir=parent)).absolute()
    except OSError as error:
        where = parent or tempfile.gettempdir()
        raise AnalysisError(f"cannot use {where} for temporary files: {error.strerror}") from error
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """A process that is started meanwhile keeps writing there."""
    sys.stdout.flush()
    sys.stderr.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with log.open("ab") as file:
            for descriptor in saved:
                os.dup2(file.fileno(), descriptor)
        yield
    finally:
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)


def _cause(report: str) -> str:
    """The innermost error in a Java or Python stack trace."""
    causes = _CAUSE.findall(report) or report.strip().splitlines()[:1] or ["no reason given"]
    return f"{causes[-1][:400].rstrip('. ')} (--verbose shows Spark's log)"
