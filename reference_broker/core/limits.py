"""Sizes that the command line must know without loading the `wire` module."""

MIB = 1024 * 1024
DEFAULT_MAX_PACKET = 16 * MIB  # WIRE-7
SMALLEST_MAX_PACKET = 64
# A request grows by its client's id, itself up to a packet long, and must still fit a varint.
LARGEST_MAX_PACKET = 127 * MIB
