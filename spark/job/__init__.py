"""Runs the stages on Spark, and writes the result folder.

The job reads byte ranges of files, follows each bucket of TCP flows in time order, and for TBus
joins each bucket of PacketIds. Rows cross the shuffles packed in Arrow batches. Executors write the
Parquet files, and only tallies that can be merged reach the driver.

A protocol states its stages once, and a `Runner` runs them: as RDDs for the command, as DataFrames
for `spark.read`, and in one task for SQL. The last two keep one table and write no folder.

A file larger than a split is first walked in parallel, from guessed record starts. The driver
checks that each range ends where the next begins, and has any that do not walked again. Within a
stage, NumPy takes whatever is in order and well-formed, and Python visits only the rest.

The servers' ports come from the heads of a few files. The first stage also weighs each segment on
other ports, and the second notes where it presumed an extension. If either proves the plan wrong,
the driver corrects it and runs the job again.
"""
