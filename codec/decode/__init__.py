"""The `tbus-decode` command."""
