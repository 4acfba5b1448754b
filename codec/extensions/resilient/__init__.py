"""A ReTCP session without I/O, and the file that it lives in."""
