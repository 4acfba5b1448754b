"""The load test and the benchmark of `tbus route`, and the processes that its tests share."""
