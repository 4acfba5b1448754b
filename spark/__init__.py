"""Captures to tables, on Spark."""
