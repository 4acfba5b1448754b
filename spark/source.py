"""The format `tbus`, for SQL and for `spark.read`.

The analysis needs shuffles: a connection spans files, and a request spans connections. Spark gives
a Python data source neither a shuffle nor a session, so `Source` runs the whole job in one task.
That serves SQL. The session's `read` is made to go further: it takes the same options, and hands
the same job to the cluster.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from .capture.inputs import find_inputs
from .common.errors import AnalysisError
from .job.keeping import OneTask, TableJob
from .job.sources import check_readable

FORMAT = "tbus"
_OWN_SCHEMA = f"the format {FORMAT} takes no schema: select the columns that you want"
Load = Callable[[SparkSession, list[str], dict[str, str]], DataFrame]


class Source(DataSource):
    @classmethod
    def name(cls) -> str:
        return FORMAT

    def schema(self) -> StructType:
        return from_arrow_schema(self._job.schema)

    def reader(self, schema: StructType) -> DataSourceReader:
        if schema.simpleString() != self.schema().simpleString():
            raise AnalysisError(_OWN_SCHEMA)
        return _SourceReader(self._job)

    @cached_property
    def _job(self) -> TableJob:
        from .query import read_options  # executors need no Construct

        options = dict(self.options)
        paths = _take_paths(options)
        query, inputs = read_options(options), find_inputs(paths)
        check_readable(inputs)
        return query.job(inputs, OneTask.cores)


class _SourceReader(DataSourceReader):
    def __init__(self, job: TableJob) -> None:
        self._job = job

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return self._job.run(OneTask())[0]


def add_to_reader(spark: SparkSession, load: Load) -> None:
    """From now on `load` serves the format in this session's `read`. No other session changes."""
    if not isinstance(spark.read, _Reading):
        reader = type("DataFrameReader", (_Reading, type(spark.read)), {})
        read = property(lambda session: reader(session, load))
        spark.__class__ = type("SparkSession", (type(spark),), {"read": read})


class _Reading(DataFrameReader if TYPE_CHECKING else object):  # type: ignore[misc]
    """Goes before the DataFrameReader of either kind of session, and notes what that is told."""

    def __init__(self, spark: SparkSession, load: Load) -> None:
        super().__init__(spark)
        self.__load, self.__is_ours, self.__has_schema = partial(load, spark), False, False
        self.__options: dict[str, str] = {}

    def format(self, source: str) -> Any:
        self.__is_ours = str(source).lower() == FORMAT
        return super().format(source)

    def schema(self, schema: StructType | str) -> Any:
        self.__has_schema = True
        return super().schema(schema)

    def option(self, key: str, value: Any) -> Any:
        if value is not None:
            self.__options[key.lower()] = ",".join(map(str, _listed(value)))
        return super().option(key, value)

    def options(self, **options: Any) -> Any:
        for key, value in options.items():
            self.option(key, value)
        return self

    def load(self, path: Any = None, format: Any = None, schema: Any = None, **options: Any) -> Any:
        if format is not None:
            self.format(format)
        if not self.__is_ours:
            return super().load(path, schema=schema, **options)
        if schema is not None or self.__has_schema:
            raise AnalysisError(_OWN_SCHEMA)
        self.options(**options)
        given = dict(self.__options)
        named = [] if path is None else list(map(os.fspath, _listed(path)))
        return self.__load(_take_paths(given, named), given)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _take_paths(options: dict[str, str], named: Sequence[str] = ()) -> list[str]:
    """Spark has two options for them."""
    paths = [*named, *json.loads(options.pop("paths", "[]"))]
    paths += [options.pop("path")] if "path" in options else []
    if not paths:
        raise AnalysisError(f"the format {FORMAT} needs the path of a capture")
    return paths
