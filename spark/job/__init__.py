"""Runs the stages on Spark, and writes the result folder."""
