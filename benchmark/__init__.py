"""Measures the throughput and latency of a broker."""
