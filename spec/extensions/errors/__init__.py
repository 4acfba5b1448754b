"""The constants of error replies."""

ERRORS_TOPIC = "$SYS/errors"  # a client opts in by subscribing to it
