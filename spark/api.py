"""The tables as DataFrames: `register` and `read_packets`."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from tbus.common.errors import CannotDo
from tbus.spec import Dialect
from tbus.spec.loading import load_protocol
from tbus.spec.protocol import Protocol
from tbus.spec.protocols.tbus.protocol import tbus

from .common.errors import AnalysisError
from .job import cluster, sources
from .job.dataframes import DataFrames
from .job.plan import DEFAULT_SPLIT_SIZE
from .query import Query, read_options
from .source import Source, add_to_reader


def register(spark: SparkSession) -> None:
    """Adds the format `tbus` to a classic or a Spark Connect session.

    `spark.read.format("tbus").option("table", "requests").load(path)` then gives a table that
    `tbus-analyze` would write. The other options are `protocol`, `port`, `since`, `until`,
    `timezone`, `dialect`, `extension` and `split_size`, as the command has them.

    `load` runs the analysis. It raises `AnalysisError` for an unknown table or option, or a path
    without captures, and it warns of damaged files and of captures without the protocol.
    """
    cluster.ship_code(spark)
    spark.dataSource.register(Source)
    add_to_reader(spark, _load)


def _load(spark: SparkSession, paths: list[str], options: dict[str, str]) -> DataFrame:
    query = read_options(options, spark.conf.get("spark.sql.session.timeZone"))
    return _read(spark, paths, query, stacklevel=4)


def _read(spark: SparkSession, paths: list[str], query: Query, stacklevel: int) -> DataFrame:
    inputs, runner = sources.for_dataframe(spark, paths), DataFrames(spark)
    job = query.job(inputs, runner.cores)
    rows, notes = job.run(runner)
    if notes:
        warnings.warn(" ".join(notes), stacklevel=stacklevel)
    return rows


def read_packets(
    spark: SparkSession,
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    protocol: Protocol | str | os.PathLike[str] | None = None,
    ports: Iterable[int] | None = None,
    dialect: Dialect | None = None,
    extensions: Iterable[str] = (),
    split_size: int = DEFAULT_SPLIT_SIZE,
) -> DataFrame:
    """The `packets` table of some files, folders, globs or URIs, as a DataFrame.

    `protocol` is a schema file, the name of a built-in protocol or a `Protocol`. It is TBus by
    default, and `dialect` and `extensions` describe that default. The packets of another protocol
    are in the nested column `fields`.

    TBus and Direct are found on any port, and another protocol is read on its own port, unless
    `ports` names the ports to read. Without such traffic, a warning says what the captures hold.

    The call runs the analysis, and actions on the DataFrame do not read the captures again.
    """
    extensions = tuple(extensions)
    if not isinstance(protocol, Protocol | str | os.PathLike | None):
        raise TypeError(f"protocol must be a path, a name or a Protocol, not {protocol!r}")
    if protocol is not None and (dialect is not None or extensions):
        raise ValueError("read_packets takes a protocol, or a dialect and extensions, not both")
    if isinstance(protocol, str | os.PathLike):
        try:
            protocol = load_protocol(protocol if isinstance(protocol, str) else Path(protocol))
        except CannotDo as error:
            raise AnalysisError(str(error)) from None
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    named = [os.fspath(path) for path in given]
    if not named or split_size < 1:
        raise ValueError("read_packets needs a path, and a split_size above 0")
    protocol = protocol or tbus(dialect)
    query = Query(protocol, "packets", tuple(ports or ()), extensions, split_size=split_size)
    return _read(spark, named, query, stacklevel=3)
