"""`retcp://`: the connection inside a ReTCP session, which outlives links and processes."""
