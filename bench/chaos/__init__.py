"""Exactly once and in order while links are cut and processes killed, and what that costs."""
