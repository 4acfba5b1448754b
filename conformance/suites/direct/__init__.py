"""The suites for Direct: one judges a directory, and one a node."""
