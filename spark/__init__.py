"""Captures to tables, on Spark. It needs the `spark` extra."""

from typing import TYPE_CHECKING

from .common.errors import AnalysisError

__all__ = ["AnalysisError", "read_packets", "register"]

if TYPE_CHECKING:
    from .api import read_packets, register
else:
    # Loaded on first use: `--help` and `tbus-sample` need no Spark, and executors no Construct.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            from . import api
        except ModuleNotFoundError as error:
            raise ImportError(f"{error}: install tbus with its spark extra") from error
        return getattr(api, name)
