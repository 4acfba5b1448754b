"""tbus-analyze, as a file to give to spark-submit."""

from tbus.spark.cli import main

if __name__ == "__main__":
    main()
