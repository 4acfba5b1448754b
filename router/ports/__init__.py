"""The built-in ports, which are found by entry point like any other, and what they share."""
