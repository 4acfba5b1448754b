"""Captures to tables, on Spark. It needs the `spark` extra."""

from typing import TYPE_CHECKING

from .common.errors import AnalysisError

__all__ = ["AnalysisError", "read_packets"]

if TYPE_CHECKING:
    from .api import read_packets
else:
    # Loaded on first use: `--help` and `tbus-sample` need no Spark, and executors no Construct.
    def __getattr__(name):
        if name != "read_packets":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            from .api import read_packets
        except ModuleNotFoundError as error:
            raise ImportError(f"{error}: install tbus with its spark extra") from error
        return read_packets
