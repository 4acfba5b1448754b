"""Judging a client: the suite plays the broker."""
