"""Trace ids on messages, and a count of the messages that had one."""

LONGEST_TRACE_ID = 64
