"""Finds the MUST rules that captured traffic breaks."""
