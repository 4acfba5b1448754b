"""`read_packets`, which chooses between the analysis of TBus and that of any other protocol."""

import os
from collections.abc import Iterable
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from tbus.common.errors import CannotDo
from tbus.spec import Dialect
from tbus.spec.loading import load_protocol
from tbus.spec.protocol import Protocol
from tbus.spec.protocols.tbus.protocol import TBus, tbus

from .common.errors import AnalysisError
from .generic import analysis as generic
from .job import dataframes, sources
from .protocols.tbus import analysis


def read_packets(
    spark: SparkSession,
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    protocol: Protocol | str | os.PathLike[str] | None = None,
    ports: Iterable[int] | None = None,
    dialect: Dialect | None = None,
    extensions: Iterable[str] = (),
    split_size: int = dataframes.DEFAULT_SPLIT_SIZE,
) -> DataFrame:
    """The `packets` table of some files, folders, globs or URIs, as a DataFrame.

    `protocol` is a schema file, the name of a built-in protocol or a `Protocol`. It is TBus by
    default, and `dialect` and `extensions` describe that default. The packets of another protocol
    are in the nested column `fields`.

    TBus brokers are found on any port, and another protocol is read on its own port, unless `ports`
    names the ports to read. If there is no such traffic, a warning says what the captures hold.

    Each action reads the captures again, so `cache()` what you will use twice.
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
    named = [paths] if isinstance(paths, str | os.PathLike) else paths
    inputs = sources.for_dataframe(spark, [os.fspath(path) for path in named])
    if not inputs or split_size < 1:
        raise ValueError("read_packets needs a path, and a split_size above 0")
    protocol = protocol or tbus(dialect)
    if isinstance(protocol, TBus):
        return analysis.read_packets(spark, inputs, protocol, ports, extensions, split_size)
    return generic.read_packets(spark, inputs, protocol, ports, split_size)
