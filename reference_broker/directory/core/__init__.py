"""What the directory decides. It does no I/O and reads no clock."""
