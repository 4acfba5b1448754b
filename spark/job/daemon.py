"""Embedded Spark starts this in place of PySpark's daemon, which forks the Python workers."""

import runpy
import sys


class _WithoutPandas:
    """PyArrow loads pandas if it can, which doubles a worker's start. No stage uses it."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


if __name__ == "__main__":
    # Spark's zipped PySpark would be compiled anew by every process, unlike the installed one.
    sys.path[:] = [path for path in sys.path if not path.endswith(("pyspark.zip", ".jar"))]
    sys.meta_path.insert(0, _WithoutPandas())
    runpy.run_module("pyspark.daemon", run_name="__main__")
