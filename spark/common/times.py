"""All times are nanoseconds since 1970, in 64 bits."""

SECOND = 1_000_000_000
EARLIEST, LATEST = -(1 << 62), (1 << 63) - 1
LAST_FRAME_TIME = 1 << 62  # in 2116; any timeout can be added to it without overflow
