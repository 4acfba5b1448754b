"""Embedded Spark starts this in place of PySpark's daemon, which forks the Python workers."""

import runpy
import sys

if __name__ == "__main__":
    # Spark's zipped PySpark would be compiled anew by every process. The installed one is not.
    sys.path[:] = [path for path in sys.path if not path.endswith(("pyspark.zip", ".jar"))]
    runpy.run_module("pyspark.daemon", run_name="__main__")
